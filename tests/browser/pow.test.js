// The widget's own SHA-256, against Node's.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { it } from "node:test";
import vm from "node:vm";

const source = fs.readFileSync(new URL("../../src/web/widget/pow.js", import.meta.url), "utf8");
const search = vm.runInNewContext(`${source}; dropgateSearch`, { TextEncoder, self: {} });
const puzzle = (salt, number) => ({ salt, challenge: createHash("sha256").update(`${salt}${number}`).digest("hex") });

it("finds the number for salts of every length around a block's end", () => {
  for (let length = 0; length < 200; length += 1) {
    for (const number of [0, 9, 10, 101]) assert.equal(search(puzzle("s".repeat(length), number), 0, 101), number, `salt of ${length}`);
  }
  assert.equal(search(puzzle("盐?expires=1&", 999_999), 999_000, 1_000_000), 999_999);
});

it("gives null when the number is out of range", () => {
  assert.equal(search(puzzle("salt", 101), 0, 100), null);
});
