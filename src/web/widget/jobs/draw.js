// Recomputes one entry's place from the draw's public record, as docs/fairness.md specifies.

/**
 * @typedef {object} DrawRecord
 * @property {string} sale
 * @property {string} seed_hash
 * @property {string} seed
 * @property {number} entries
 * @property {string | null} public_source
 * @property {string | null} public_value
 * @property {{round: number, signature: string | null} | null} [beacon]
 */

const MOST_ENTRIES = 10_000_000;

/** @param {string} hex */
const fromHex = (hex) => Uint8Array.from(hex.match(/../g) ?? [], (byte) => parseInt(byte, 16));

/**
 * @param {DrawRecord} record
 * @param {string} seedHash
 */
function holdsTogether({ seed, seed_hash, entries, public_source, public_value, beacon }, seedHash) {
  // A drand round's randomness is the hash of its signature.
  const valueFits = beacon ? public_value === sha256(fromHex(beacon.signature ?? "")) : (public_source === null) === (public_value === null);
  return valueFits && seed_hash === seedHash && sha256(seed) === seedHash && entries <= MOST_ENTRIES;
}

/**
 * Counts the entries that rank before this one, which needs neither a sort nor memory.
 * Gives null if the record does not hold together.
 * @param {{record: DrawRecord, seedHash: string, number: number}} input
 */
function* findPlace({ record, seedHash, number }) {
  const { sale, seed, entries, public_value: value } = record;
  if (!holdsTogether(record, seedHash)) return null;
  if (number > entries) return number;
  const hasher = new Hasher(fromHex(sha256(["dropgate-draw-1", sale, seed, entries, value ?? ""].join("\n"))));
  const bytes = new Uint8Array(8), view = new DataView(bytes.buffer);
  const rank = (/** @type {number} */ entry) => {
    view.setUint32(4, entry);
    return hasher.hash(bytes);
  };
  const own = rank(number).slice();
  let place = 1;
  for (let entry = 1; entry <= entries; entry += 1) {
    const other = rank(entry);
    let at = 0;
    while (at < 7 && other[at] === own[at]) at += 1;
    if (other[at] >>> 0 < own[at] >>> 0) place += 1;
    if (entry % HASHES_PER_SLICE === 0) yield;
  }
  return place;
}

offerJob(findPlace);
