#!/usr/bin/env bash
# Builds the binary twice: once to count what a simulated crowd makes it do, and once optimised for those counts.
# Usage: scripts/pgo.sh [CARGO FLAGS]    The result is target/pgo/dropgate.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
PATH=$PATH:/usr/sbin:/sbin

out=$PWD/target/pgo
flags=("$@")
host=$(rustc --print host-tuple)

# A change of RUSTFLAGS would compile the C libraries again, so a wrapper adds the flag. Naming the target keeps it
# away from build scripts and macros.
mkdir -p "$out"
install /dev/stdin "$out/rustc" <<'END'
#!/bin/sh
case " $* " in
  *" --target "*) exec "$@" "$PGO_FLAG" ;;
  *) exec "$@" ;;
esac
END

# Usage: build NAME FLAG [FLAGS FOR THE LAST STEP]
build() {
  # Cargo does not see the flag, and compiles only what is missing.
  rm -rf "$out/$host/release/deps"
  PGO_FLAG=$2 RUSTC_WRAPPER=$out/rustc \
    cargo rustc "${flags[@]}" --release --bin dropgate --target "$host" --target-dir "$out" -- "${@:3}"
  install "$out/$host/release/dropgate" "$out/$1"
}

say "Building a binary that counts"
# Each library has its counters before it is linked, so optimising the whole would only take time.
build counting -Cprofile-generate -Copt-level=0

say "Playing a crowd against it"
rm -rf "$out/counts"
LLVM_PROFILE_FILE="$out/counts/%m.profraw" cargo bench "${flags[@]}" --profile dev --bench gateway -- \
  --train --binary "$out/counting" >"$out/training.log"
target/llvm/bin/llvm-profdata merge --output "$out/counts/merged.profdata" "$out"/counts/*.profraw

say "Building the optimised binary"
build dropgate "-Cprofile-use=$out/counts/merged.profdata"
