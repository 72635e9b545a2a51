#!/usr/bin/env bash
# Packs a binary as `make image` does, and runs a sale from the image's own files: as its user, as process 1, on a
# read-only root, with the Compose file's configuration. It needs no container runtime.
# Usage: scripts/check-image.sh BINARY
set -euo pipefail
binary=$(realpath -e "${1:?usage: $0 BINARY}")
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
# shellcheck source=scripts/sale.sh
. scripts/sale.sh

work=$(mktemp -d)
root=$work/root
server=

stop_server() {
  [[ -z $server ]] || as_root kill "$server"
  server=
}
trap 'stop_server; wait; as_root rm -rf "$work"' EXIT

blob() { echo "$work/blobs/${1/://}"; }
tar -xf "$(scripts/image.sh "$binary" "$work")" -C "$work"
manifest=$(blob "$(jq -r '.manifests[0].digest' "$work/index.json")")
# Prints a line for each item of one of the image's settings.
setting() { jq -r ".config.$1" "$(blob "$(jq -r .config.digest "$manifest")")"; }
mkdir "$root"
for layer in $(jq -r '.layers[].digest' "$manifest"); do as_root tar -xf "$(blob "$layer")" --numeric-owner -C "$root"; done
IFS=: read -r user group < <(setting User)
((user != 0)) || die "the image runs as root"
grep -q 'BEGIN CERTIFICATE' "$root/etc/ssl/certs/ca-certificates.crt" || die "the image has no root certificates"
mapfile -t entrypoint < <(setting 'Entrypoint[]')
mapfile -t environment < <(setting 'Env[]')
for name in SECRET TOKEN JWT_SECRET; do environment+=("DROPGATE_$name=$(python3 -c 'import secrets; print(secrets.token_hex())')"); done

as_root cp deploy/compose/config/dropgate.yaml "$root/etc/dropgate/"
make_small_sale "$root/etc/dropgate/dropgate.yaml"

dropgate() {
  # shellcheck disable=SC2016
  as_root unshare --mount sh -ec '
    mount --bind "$0" "$0"
    mount --bind "$0/var/lib/dropgate" "$0/var/lib/dropgate"
    mount -o remount,bind,ro "$0"
    mount --rbind /dev "$0/dev"
    mount --bind "$0/proc" "$0/proc"
    exec "$@"' "$root" env -i "${environment[@]}" "$(command -v unshare)" --pid --fork --mount-proc --root "$root" \
    --wd "$(setting WorkingDir)" --setuid "$user" --setgid "$group" "${entrypoint[@]}" "$@"
}

# The process is the last in a line of only children.
start_server() {
  dropgate "$(setting 'Cmd[]')" &
  job=$!
  await_ready
  server=$job
  while child=$(pgrep --parent "$server"); do server=$child; done
}

dropgate check
start_server
[[ $(dropgate status --json | jq .pid) == 1 ]] || die "it is not process 1"
sell_the_stock
[[ $(dropgate upgrade 2>&1) == *"process 1"* ]] || die "process 1 did not refuse an upgrade"
stop_server
wait "$job" || die "SIGTERM did not end it cleanly"
start_server
check_all_paid
say "The image sold its stock, and kept the orders over a restart"
