#!/usr/bin/env bash
# Runs the shop behind Dropgate, with fresh data that is removed at the end. `make oscar` installs what it needs.
# Usage: run.sh [PUBLIC_PORT ADMIN_PORT SHOP_PORT]
set -euo pipefail
example=$(cd "$(dirname "$0")" && pwd)
dropgate=${DROPGATE_BIN:-$example/../../target/debug/dropgate}
python=${PYTHON:-$example/../../target/oscar-venv/bin/python}
public=127.0.0.1:${1:-8080} admin=127.0.0.1:${2:-9090} shop=127.0.0.1:${3:-8000}

data=$(mktemp -d)
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; rm -r "$data"' EXIT
trap 'exit 0' INT TERM

"$dropgate" init "$data" >/dev/null
sed -e "s/127.0.0.1:8080/$public/;t" -e "s/127.0.0.1:9090/$admin/;t" -e "s/127.0.0.1:8000/$shop/" \
  "$example/dropgate.yaml" >"$data/dropgate.yaml"
random() { "$python" -c 'import secrets; print(secrets.token_hex())'; }
DROPGATE_SHOP_TOKEN=$(random)
export DROPGATE_SHOP_TOKEN

echo "Making the shop's database…"
SHOP_DATA=$data SHOP_SECRET_KEY=$(random) DROPGATE_URL=http://$admin \
  PYTHONPATH=$example DJANGO_SETTINGS_MODULE=shop.settings "$python" -m shop "$shop" &
pids+=($!)
until (: <"/dev/tcp/${shop/://}") 2>/dev/null; do
  kill -0 "${pids[0]}"
  sleep 0.2
done
"$dropgate" run -c "$data/dropgate.yaml" &
pids+=($!)

cat <<END

The drop:       http://$public/catalogue/limited-sneaker_1/
The dashboard:  http://$admin/#token=$(<"$data/admin.token")
At the checkout, sign in as ann@shop.example or bob@shop.example, with the password "sneakers". Ctrl-C stops it.
END
wait -n
