#!/usr/bin/env python3
"""Recomputes the places of a draw from its public record, as docs/fairness.md specifies.

It shares no code with Dropgate and needs only Python's standard library.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path
from typing import Any


def fault(record: dict[str, Any], saved_hash: str | None) -> str | None:
    """Says why the record proves nothing, if it does not."""
    if record.get("seed") is None:
        return "the draw has not been made yet"
    if hashlib.sha256(record["seed"].encode()).hexdigest() != record["seed_hash"]:
        return "the seed does not match seed_hash"
    if saved_hash is not None and saved_hash.lower() != record["seed_hash"]:
        return "seed_hash is not the one that you saved"
    if (record.get("public_source") is None) != (record.get("public_value") is None):
        return "public_source and public_value must come together"
    return None


def places(record: dict[str, Any]) -> dict[int, int]:
    """Maps the number of each entry in the draw to its place."""
    count = record["entries"]
    lines = ["dropgate-draw-1", record["sale"], record["seed"], str(count), record.get("public_value") or ""]
    key = hashlib.sha256("\n".join(lines).encode()).digest()
    line = sorted(range(1, count + 1), key=lambda number: hashlib.sha256(key + number.to_bytes(8, "big")).digest())
    return {number: place for place, number in enumerate(line, start=1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path, help="the saved reply of GET /drop/sales/SALE/draw")
    parser.add_argument("numbers", type=int, nargs="*", help="entry numbers; all of them by default")
    parser.add_argument("--seed-hash", help="the hash that you saved before entries opened")
    args = parser.parse_args()

    record = json.loads(args.record.read_bytes())
    if reason := fault(record, args.seed_hash):
        sys.exit(reason)
    drawn = places(record)
    for number in args.numbers or sorted(drawn):
        print(f"entry {number}: place {drawn.get(number, number)}")


if __name__ == "__main__":
    main()
