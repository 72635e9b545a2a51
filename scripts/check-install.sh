#!/usr/bin/env bash
# Installs Dropgate outside the checkout in three ways, and runs a sale with each: from a git URL
# (the last commit), from the output of `cargo package`, and as a .deb, which it then removes.
# Arguments go to `cargo install`; --debug is quicker. CARGO_TARGET_DIR may name a folder of built libraries,
# but not one that this has used before: cargo would take the earlier commit's build for the new one.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
PATH=$PATH:/usr/sbin:/sbin

for path in /usr/bin/dropgate /etc/dropgate /var/lib/dropgate; do
  [[ ! -e $path ]] || die "$path exists; use a machine where Dropgate is not installed"
done
if getent passwd dropgate >/dev/null; then die "the user dropgate exists; use a machine without it"; fi

checkout=$PWD
crate=dropgate-$(crate_version)
work=$(mktemp -d)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$work/target}
server=
package=
# What goes before a command to run it as the user who serves.
run_as=()

stop_server() {
  [[ -z $server ]] || "${run_as[@]}" kill "$server"
  server=
  wait
}

clean_up() {
  stop_server || true
  if [[ -n $package ]]; then
    as_root dpkg --purge dropgate
    as_root rm -rf /etc/dropgate /var/lib/dropgate
    as_root deluser --quiet --system dropgate
  fi
  rm -rf "$work"
}
trap clean_up EXIT

read -r http admin < <(python3 -c '
import socket
listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(listener.getsockname()[1] for listener in listeners))')
# Turns the shipped configuration into a sale of three units on free ports.
small_sale="s/:8080$/:$http/; s/:9090$/:$admin/; s/stock: 1000,/stock: 3,/"

dropgate() { "${run_as[@]}" "$binary" "$@" -c "$config"; }

# Prints the given user's order, or the refusal of their token or purchase.
buy() {
  local product=http://127.0.0.1:$http/drop/sales/launch/products/phone login reply token
  login="Authorization: Bearer $(dropgate jwt "$1")"
  reply=$(curl -sS -X POST -H "$login" "$product/token")
  if token=$(jq -er .token <<<"$reply"); then
    reply=$(curl -sS -X POST -H "$login" -H "X-Drop-Token: $token" "$product/buy")
  fi
  echo "$reply"
}

# Usage: run_sale BINARY CONFIG. Three buyers win and pay; a fourth is told that it is sold out.
run_sale() {
  local binary=$1 config=$2 user order
  dropgate check
  "${run_as[@]}" "$binary" run -c "$config" &
  server=$!
  curl -fs --retry 30 --retry-delay 1 --retry-all-errors -o /dev/null "http://127.0.0.1:$admin/readyz"
  server=$(dropgate status --json | jq -e .pid)
  curl -fsS -o /dev/null "http://127.0.0.1:$admin/"
  curl -fsS -o /dev/null "http://127.0.0.1:$http/drop/dropgate.js"
  for user in 1 2 3; do
    order=$(buy "buyer-$user" | jq -er .order) || die "buyer $user got no order"
    dropgate pay "$order"
  done
  [[ $(buy buyer-4 | jq -r .code) == sold_out ]] || die "the fourth buyer was not told sold_out"
  dropgate audit launch --json | jq -e '.ok and .products[0].paid == 3' >/dev/null || die "the audit is wrong"
  stop_server
}

# Usage: check_cargo_install NAME CARGO_ARGUMENT...
check_cargo_install() {
  local root=$work/$1
  cargo install --locked --features kafka --root "$root" "${@:2}"
  (cd "$root" && bin/dropgate init shop)
  sed -i "$small_sale" "$root/shop/dropgate.yaml"
  cd "$root"
  run_sale "$root/bin/dropgate" shop/dropgate.yaml
  cd "$checkout"
}

say "From a git URL"
check_cargo_install git --git "file://$checkout" dropgate "$@"

say "From cargo package"
cargo package --locked --allow-dirty --no-verify
tar -xzmf "$CARGO_TARGET_DIR/package/$crate.crate" -C "$work"
check_cargo_install crate --path "$work/$crate" "$@"

say "From the .deb, installed on this machine until the check ends"
package=$(scripts/deb.sh "$work/crate/bin/dropgate" "$work")
as_root dpkg --install "$package"
as_root sed -i "$small_sale" /etc/dropgate/dropgate.yaml
secrets=$(as_root cat /etc/dropgate/{secret.key,jwt.key,admin.token})
as_root dpkg --install "$package"
[[ $(as_root cat /etc/dropgate/{secret.key,jwt.key,admin.token}) == "$secrets" ]] || die "an upgrade changed a secret"
if ((EUID == 0)); then
  run_as=(setpriv --reuid dropgate --regid dropgate --init-groups)
else
  run_as=(sudo -u dropgate)
fi
cd /
run_sale /usr/bin/dropgate /etc/dropgate/dropgate.yaml

say "All three sold their stock"
