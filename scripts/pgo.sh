#!/usr/bin/env bash
# Builds the binary twice: once to count what the benchmark makes it do, and once optimised for those counts.
# Usage: scripts/pgo.sh [CARGO FLAGS]    The result is target/pgo/dropgate.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
PATH=$PATH:/usr/sbin:/sbin

# Code that no row runs is optimised for size, so every busy path needs one. What a crowd does runs longest.
crowd_rows=(visit refusal state token tls http2 cache proxy)
other_rows=(waiting-page session folder forged unknown reconnect handshake rs256 purchase purchase-wide sqlite expiry
  events audit catalogue entries challenge lottery)
out=$PWD/target/pgo
flags=("$@")
# Naming the target keeps RUSTFLAGS away from build scripts.
host=$(rustc --print host-tuple)

build() {
  RUSTFLAGS="${RUSTFLAGS:-} $2" cargo build "${flags[@]}" --release --bin dropgate --target "$host" --target-dir "$out"
  install "$out/$host/release/dropgate" "$out/$1"
}

train() {
  LLVM_PROFILE_FILE="$out/counts/%m.profraw" cargo bench "${flags[@]}" --profile dev --bench gateway -- \
    --binary "$out/counting" --alone --shrink 10 --rounds 1 "$@"
}

say "Building a binary that counts"
build counting -Cprofile-generate

say "Running the benchmark on it"
rm -rf "$out/counts"
{
  train --seconds 3 "${crowd_rows[@]}"
  train "${other_rows[@]}"
} >"$out/training.log"
target/llvm/bin/llvm-profdata merge --output "$out/counts/merged" "$out"/counts/*.profraw
# Cargo does not notice when the profile changes under one name.
profile=$out/counts/$(cksum <"$out/counts/merged" | cut -d ' ' -f 1).profdata
mv "$out/counts/merged" "$profile"

say "Building the optimised binary"
build dropgate "-Cprofile-use=$profile"
