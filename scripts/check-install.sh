#!/usr/bin/env bash
# Installs Dropgate outside the checkout in two ways, and runs a sale with each: from a git URL (the last commit), and
# from the output of `cargo package`.
# Arguments go to `cargo install`; --debug is quicker. CARGO_TARGET_DIR may name a folder of built libraries,
# but not one that this has used before: cargo would take the earlier commit's build for the new one.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
# shellcheck source=scripts/sale.sh
. scripts/sale.sh

crate=dropgate-$(crate_version)
work=$(mktemp -d)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$work/target}
server=

stop_server() {
  [[ -z $server ]] || kill "$server"
  server=
  wait
}
trap 'stop_server; rm -rf "$work"' EXIT

dropgate() { "$root/bin/dropgate" "$@" -c "$root/shop/dropgate.yaml"; }

# Usage: check_cargo_install NAME CARGO_ARGUMENT...
check_cargo_install() {
  root=$work/$1
  cargo install --locked --features kafka --root "$root" "${@:2}"
  "$root/bin/dropgate" init "$root/shop"
  make_small_sale "$root/shop/dropgate.yaml"
  dropgate check
  env -C "$root" bin/dropgate run -c shop/dropgate.yaml &
  server=$!
  sell_the_stock
  stop_server
}

say "From a git URL"
check_cargo_install git --git "file://$PWD" dropgate "$@"

say "From cargo package"
cargo package --locked --allow-dirty --no-verify
tar -xzmf "$CARGO_TARGET_DIR/package/$crate.crate" -C "$work"
check_cargo_install crate --path "$work/$crate" "$@"

say "Both sold their stock"
