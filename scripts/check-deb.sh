#!/usr/bin/env bash
# Packs a binary as `make deb` does, installs the package on this machine, runs a sale with it, and removes it.
# Usage: scripts/check-deb.sh BINARY
set -euo pipefail
binary=$(realpath -e "${1:?usage: $0 BINARY}")
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
# shellcheck source=scripts/sale.sh
. scripts/sale.sh
PATH=$PATH:/usr/sbin:/sbin

for path in /usr/bin/dropgate /etc/dropgate /var/lib/dropgate; do
  [[ ! -e $path ]] || die "$path exists; use a machine where Dropgate is not installed"
done
if getent passwd dropgate >/dev/null; then die "the user dropgate exists; use a machine without it"; fi

work=$(mktemp -d)
server=
clean_up() {
  [[ -z $server ]] || as_root kill "$server" || true
  wait
  as_root dpkg --purge dropgate
  as_root rm -rf /etc/dropgate /var/lib/dropgate
  as_root deluser --quiet --system dropgate
  rm -rf "$work"
}
trap clean_up EXIT

dropgate() {
  as_root setpriv --reuid dropgate --regid dropgate --init-groups /usr/bin/dropgate "$@" -c /etc/dropgate/dropgate.yaml
}
secrets() { as_root cat /etc/dropgate/{secret.key,jwt.key,admin.token}; }

package=$(scripts/deb.sh "$binary" "$work")
as_root dpkg --install "$package"
make_small_sale /etc/dropgate/dropgate.yaml
before=$(secrets)
as_root dpkg --install "$package"
[[ $(secrets) == "$before" ]] || die "an upgrade changed a secret"

cd /
dropgate check
dropgate run &
await_ready
server=$(dropgate status --json | jq -e .pid)
sell_the_stock
say "The Debian package sold its stock"
