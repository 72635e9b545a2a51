#!/usr/bin/env bash
# Shows that the chaos checker catches faults. Takes one safeguard at a time out of a scratch copy of the
# source, and expects the chaos run to fail on that binary, naming the promise that the safeguard keeps.
#
#   scripts/mutants.sh [SEEDS]    # default 1-10; each mutant runs three at a time, until it is caught
set -euo pipefail
cd "$(dirname "$0")/.."

seeds=${1:-1-10}
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
scratch=$target/mutants

suite=$(cargo test --locked --features kafka --test suite --no-run 2>&1 | tee /dev/stderr | sed -n 's/.*Executable .*(\(.*\))$/\1/p')
rm -rf "$scratch"
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/target/debug"
cp "$suite" "$scratch/suite"
git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -cf - -T - | tar -xf - -C "$scratch"

# The copy gets a target folder of its own, so no mutant can be mistaken for the product, with links to the
# libraries that are already compiled.
cp -a "$target/debug/.fingerprint" "$target/debug/build" "$scratch/target/debug"
mkdir "$scratch/target/debug/deps"
find "$target/debug/deps" -name 'lib*' ! -name 'libdropgate-*' -exec ln -t "$scratch/target/debug/deps" {} +

survivors=0

# mutant NAME PROMISE FILE TEXT REPLACEMENT
mutant() {
  local name=$1 promise=$2 file=$scratch/$3 log=$target/mutant-${2// /-}.log original first last=${seeds#*-}
  original=$(<"$file")
  if [[ $original != *"$4"* ]]; then
    echo "$3 no longer contains: $4" >&2
    exit 1
  fi
  echo "== Without $name"
  printf '%s\n' "${original/"$4"/"$5"}" >"$file"
  (cd "$scratch" && CARGO_TARGET_DIR=$scratch/target cargo build --locked --quiet --features kafka)
  printf '%s\n' "$original" >"$file"

  for ((first = ${seeds%-*}; first <= last; first += 3)); do
    DROPGATE_TEST_BINARY=$scratch/target/debug/dropgate \
      DROPGATE_CHAOS_SEEDS=$first-$((first + 2 < last ? first + 2 : last)) \
      "$scratch/suite" chaos::the_promises_hold --nocapture >"$log" 2>&1 || true
    if grep -q "^$promise: " "$log"; then break; fi
  done
  if grep -q "^$promise: " "$log"; then
    grep -m1 'broke a promise' "$log"
    grep -m1 "^$promise: " "$log" | cut -c1-200
  else
    echo "NOT CAUGHT as \"$promise\" in seeds $seeds; see $log"
    survivors=$((survivors + 1))
  fi
}

mutant "the ledger's stock guard" oversold src/domain/selling/book.rs \
  'product.available() < quantity' 'false'
mutant "the script's repeat check" doubled lua/buy.lua \
  "orders ~= '' and string.find(orders, id, 1, true)" 'false'
mutant "the stopping of a hold's clock" 'could not pay' src/domain/selling/outage.rs \
  'now - last_write > LONGEST_GAP' 'false'

exit $((survivors > 0))
