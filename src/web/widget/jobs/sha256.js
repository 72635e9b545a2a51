// SHA-256 (FIPS 180-4). It is written out because `crypto.subtle` costs a promise for each hash,
// and pages served over plain HTTP do not have it.
/* exported Hasher, sha256, toHex */

/** @type {number[]} */
const PRIMES = [];
for (let n = 2; PRIMES.length < 64; n += 1) if (PRIMES.every((prime) => n % prime)) PRIMES.push(n);
const fraction = (/** @type {number} */ root) => Math.floor((root % 1) * 2 ** 32);
const K = Int32Array.from(PRIMES, (prime) => fraction(Math.cbrt(prime)));
const INITIAL = Int32Array.from(PRIMES.slice(0, 8), (prime) => fraction(Math.sqrt(prime)));
const w = new Int32Array(64);
const rotate = (/** @type {number} */ x, /** @type {number} */ n) => (x >>> n) | (x << (32 - n));

/**
 * @param {Int32Array} state
 * @param {DataView} message
 * @param {number} offset of a 64-byte block
 */
function compress(state, message, offset) {
  for (let i = 0; i < 16; i += 1) w[i] = message.getInt32(offset + 4 * i);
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

/** Hashes many messages that start alike. The prefix's whole blocks are hashed once. */
class Hasher {
  #start = INITIAL.slice();
  #state = new Int32Array(8);
  #message = new Uint8Array(192);
  #words = new DataView(this.#message.buffer);
  #prefixLength;

  /** @param {Uint8Array} prefix */
  constructor(prefix) {
    this.#prefixLength = prefix.length;
    const shared = prefix.length - (prefix.length % 64);
    for (let offset = 0; offset < shared; offset += 64) compress(this.#start, new DataView(prefix.buffer), offset);
    this.#message.set(prefix.subarray(shared));
  }

  /**
   * @param {ArrayLike<number>} suffix at most 64 bytes
   * @returns {Int32Array} the hash, which the next call overwrites
   */
  hash(suffix) {
    const from = this.#prefixLength % 64, length = from + suffix.length, end = Math.ceil((length + 9) / 64) * 64;
    for (let i = 0; i < suffix.length; i += 1) this.#message[from + i] = suffix[i];
    this.#message[length] = 0x80;
    this.#message.fill(0, length + 1, end);
    this.#words.setUint32(end - 4, (this.#prefixLength + suffix.length) * 8);
    this.#state.set(this.#start);
    for (let offset = 0; offset < end; offset += 64) compress(this.#state, this.#words, offset);
    return this.#state;
  }
}

/** @param {Int32Array} hash */
const toHex = (hash) => Array.from(hash, (word) => (word >>> 0).toString(16).padStart(8, "0")).join("");

/** @param {string | Uint8Array} data */
const sha256 = (data) => toHex(new Hasher(typeof data === "string" ? new TextEncoder().encode(data) : data).hash([]));
