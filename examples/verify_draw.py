#!/usr/bin/env python3
"""Recomputes the places and offers of a draw from its public record, as docs/fairness.md specifies.

It shares no code with Dropgate and needs only Python's standard library.
"""

import argparse
import hashlib
import json
import sys
import time
import urllib.error
import urllib.request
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
    if beacon := record.get("beacon"):
        if hashlib.sha256(bytes.fromhex(beacon["signature"])).hexdigest() != record["public_value"]:
            return "public_value is not the hash of the beacon's signature"
        # The standard library cannot check a BLS signature.
        print(f"compare public_value with the randomness of drand round {beacon['round']}", file=sys.stderr)
    return None


def places(record: dict[str, Any]) -> dict[int, int]:
    """Maps the number of each entry in the draw to its place."""
    count = record["entries"]
    lines = ["dropgate-draw-1", record["sale"], record["seed"], str(count), record.get("public_value") or ""]
    key = hashlib.sha256("\n".join(lines).encode()).digest()
    line = sorted(range(1, count + 1), key=lambda number: hashlib.sha256(key + number.to_bytes(8, "big")).digest())
    return {number: place for place, number in enumerate(line, start=1)}


def fetch(url: str) -> dict[str, Any]:
    for _ in range(30):
        try:
            with urllib.request.urlopen(url, timeout=10) as reply:
                page: dict[str, Any] = json.load(reply)
                return page
        except urllib.error.HTTPError as error:
            if error.code not in (429, 503):
                sys.exit(f"{url}: {error}")
            time.sleep(1)
    sys.exit(f"{url}: the gateway stays busy")


def read_entries(source: str) -> list[dict[str, Any]]:
    """Reads the published choices from their URL, or from a file with one page on each line."""
    if "://" not in source:
        return [entry for page in Path(source).read_bytes().splitlines() for entry in json.loads(page)["entries"]]
    entries: list[dict[str, Any]] = []
    while True:
        page = fetch(f"{source}?from={len(entries) + 1}")
        entries += page["entries"]
        if page["next"] is None or not page["entries"]:
            return entries


def offers(record: dict[str, Any], entries: list[dict[str, Any]], drawn: dict[int, int]) -> dict[int, str]:
    """Maps the number of each entry that wins at the draw to what it gets."""
    left = {product["id"]: product["units"] for product in record["products"]}
    most = {product["id"]: product["per_user"] for product in record["products"]}
    won = {}
    for entry in sorted(entries, key=lambda entry: drawn[entry["number"]]):
        ranked = entry["choices"] or sorted(left, key=lambda product: (-left[product], product))
        product = next((product for product in ranked if left.get(product, 0) > 0), None)
        if product is not None and not entry["passed"]:
            quantity = min(entry["quantity"], left[product], most[product])
            left[product] -= quantity
            won[entry["number"]] = f"{quantity} of {product}"
    return won


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path, help="the saved reply of GET /drop/sales/SALE/draw")
    parser.add_argument("numbers", type=int, nargs="*", help="entry numbers; all of them by default")
    parser.add_argument("--seed-hash", help="the hash that you saved before entries opened")
    parser.add_argument("--entries", help="the URL of /drop/sales/SALE/draw/entries, or a file of its pages")
    args = parser.parse_args()

    record = json.loads(args.record.read_bytes())
    if reason := fault(record, args.seed_hash):
        sys.exit(reason)
    drawn = places(record)
    last = record.get("entered", sys.maxsize) if record.get("mode") == "queue" else record["entries"]
    if unknown := [number for number in args.numbers if not 1 <= number <= last]:
        sys.exit(f"the sale has no entry {unknown[0]}")
    won = None
    if args.entries:
        entries = read_entries(args.entries)
        if record.get("products") is None or [entry["number"] for entry in entries] != sorted(drawn):
            sys.exit("the record has no stock, or these are not its entries")
        won = offers(record, entries, drawn)
    for number in args.numbers or sorted(drawn):
        result = "" if won is None else f", gets {won.get(number, 'nothing')}"
        print(f"entry {number}: place {drawn.get(number, number)}{result}")


if __name__ == "__main__":
    main()
