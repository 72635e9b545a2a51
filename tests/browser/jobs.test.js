// The widget's own SHA-256, its proof of work and its check of the draw, against Node's hashes.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { it } from "node:test";

const sha256 = (...parts) => parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest("hex");

/** Runs a job as its worker would. */
function job(name) {
  const source = ["sha256", "job", name].map((file) => fs.readFileSync(new URL(`../../src/web/widget/jobs/${file}.js`, import.meta.url), "utf8"));
  let result;
  const worker = { postMessage: (value) => (result = value) };
  new Function("self", source.join("\n"))(worker);
  return (data) => {
    worker.onmessage({ data });
    return result;
  };
}

const [search, findPlace] = [job("pow"), job("draw")];
const puzzle = (salt, number, maxnumber) => ({ salt, maxnumber, challenge: sha256(`${salt}${number}`) });

it("finds the number for salts of every length around a block's end", () => {
  for (let length = 0; length < 200; length += 1) {
    for (const number of [0, 9, 10, 101]) assert.equal(search(puzzle("s".repeat(length), number, 101)), number, `salt of ${length}`);
  }
  assert.equal(search(puzzle("盐?expires=1&", 100_001, 1_000_000)), 100_001);
});

it("gives null when the number is out of range", () => {
  assert.equal(search(puzzle("salt", 101, 100)), null);
});

// The example in docs/fairness.md.
const RECORD = {
  sale: "launch",
  seed_hash: "a8ae6e6ee929abea3afcfc5258c8ccd6f85273e0d4626d26c7279f3250f77c8e",
  public_source: "Saturday's lottery numbers",
  entries: 5,
  seed: "0123456789abcdef".repeat(4),
  public_value: "04 08 15 16 23 42",
};
const place = (number, changes = {}, seedHash = RECORD.seed_hash) => findPlace({ record: { ...RECORD, ...changes }, seedHash, number });

it("gives the places of the manual's example, and a latecomer's number", () => {
  assert.deepEqual([1, 2, 3, 4, 5, 6].map((number) => place(number)), [1, 5, 2, 4, 3, 6]);
});

it("gives no place from a record that does not hold together", () => {
  const beacon = { round: 1, signature: "ab".repeat(48) };
  assert.ok(place(1, { beacon, public_value: sha256(Buffer.from(beacon.signature, "hex")) }));
  for (const changes of [{ seed: "f".repeat(64) }, { public_value: null }, { public_source: null }, { beacon }, { entries: 1e12 }]) {
    assert.equal(place(1, changes), null, JSON.stringify(changes));
  }
  assert.equal(place(1, {}, sha256("another seed")), null);
});

it("finds a place among a million entries", () => {
  const entries = 1_000_000, own = 654_321, bytes = Buffer.alloc(8);
  const key = Buffer.from(sha256(`dropgate-draw-1\nlaunch\n${RECORD.seed}\n${entries}\n${RECORD.public_value}`), "hex");
  const rank = (number) => bytes.writeUInt32BE(number, 4) && sha256(key, bytes), ownRank = rank(own);
  let expected = 1;
  for (let number = 1; number <= entries; number += 1) if (rank(number) < ownRank) expected += 1;
  assert.equal(place(own, { entries }), expected);
});
