// Solves the proof of work: finds the number whose SHA-256, after the salt, is the challenge.
// It runs as a worker, or as a plain script where the page cannot start one.
"use strict";

/** @typedef {{challenge: string, salt: string, maxnumber: number}} Puzzle */

/**
 * Tries `from` to `to`, inclusive. SHA-256 (FIPS 180-4) is written out because `crypto.subtle`
 * costs a promise for each hash, and pages served over plain HTTP do not have it.
 * @param {Puzzle} puzzle
 * @param {number} from
 * @param {number} to
 * @returns {number | null}
 */
function dropgateSearch(puzzle, from, to) {
  /** @type {number[]} */
  const primes = [];
  for (let n = 2; primes.length < 64; n += 1) if (primes.every((prime) => n % prime)) primes.push(n);
  const fraction = (/** @type {number} */ root) => Math.floor((root % 1) * 2 ** 32);
  const K = Int32Array.from(primes, (prime) => fraction(Math.cbrt(prime)));
  const start = Int32Array.from(primes.slice(0, 8), (prime) => fraction(Math.sqrt(prime)));
  const w = new Int32Array(64);
  const rotate = (/** @type {number} */ x, /** @type {number} */ n) => (x >>> n) | (x << (32 - n));

  const salt = new TextEncoder().encode(puzzle.salt);
  const message = new Uint8Array(salt.length + 128);
  const words = new DataView(message.buffer);
  message.set(salt);

  /**
   * @param {Int32Array} state
   * @param {number} offset of a 64-byte block in the message
   */
  function compress(state, offset) {
    for (let i = 0; i < 16; i += 1) w[i] = words.getInt32(offset + 4 * i);
    for (let i = 16; i < 64; i += 1) {
      const x = w[i - 15], y = w[i - 2];
      w[i] = w[i - 16] + (rotate(x, 7) ^ rotate(x, 18) ^ (x >>> 3)) + w[i - 7] + (rotate(y, 17) ^ rotate(y, 19) ^ (y >>> 10));
    }
    let a = state[0], b = state[1], c = state[2], d = state[3], e = state[4], f = state[5], g = state[6], h = state[7];
    for (let i = 0; i < 64; i += 1) {
      const t1 = (h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + K[i] + w[i]) | 0;
      const t2 = ((rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c))) | 0;
      h = g; g = f; f = e; e = (d + t1) | 0;
      d = c; c = b; b = a; a = (t1 + t2) | 0;
    }
    state[0] += a; state[1] += b; state[2] += c; state[3] += d;
    state[4] += e; state[5] += f; state[6] += g; state[7] += h;
  }

  // The salt's whole blocks are the same for every number, so they are hashed once.
  const shared = salt.length - (salt.length % 64);
  for (let offset = 0; offset < shared; offset += 64) compress(start, offset);

  const target = Int32Array.from(puzzle.challenge.match(/.{8}/g) ?? [], (hex) => parseInt(hex, 16));
  const state = new Int32Array(8);
  for (let number = from; number <= to; number += 1) {
    const digits = String(number);
    const length = salt.length + digits.length;
    const end = Math.ceil((length + 9) / 64) * 64;
    for (let i = 0; i < digits.length; i += 1) message[salt.length + i] = digits.charCodeAt(i);
    message[length] = 0x80;
    message.fill(0, length + 1, end);
    words.setUint32(end - 4, length * 8);
    state.set(start);
    for (let offset = shared; offset < end; offset += 64) compress(state, offset);
    if (state[0] === target[0] && state.every((word, i) => word === target[i])) return number;
  }
  return null;
}

if (typeof document === "undefined") {
  self.onmessage = ({ data }) => self.postMessage(dropgateSearch(data, 0, data.maxnumber));
}
