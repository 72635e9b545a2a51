// The passes that each origin has given, for calls that carry no cookie. Tabs share them, and they outlast a reload.
/* exported passHeader, keepPasses */

/** @typedef {{at: number, passes: string[]}} GivenPasses oldest first, with the time of the newest */

/** As long as the cookie lasts. After that, calls need no preflight on our account. */
const PASS_LIFE_MS = 86_400_000;
const MOST_PASSES = 64;

/** @type {Map<string, GivenPasses>} for a page that may not use storage, or has filled it */
const unsavedPasses = new Map();

/** @type {(origin: string) => string[]} */
function givenPasses(origin) {
  try {
    const { at, passes } = unsavedPasses.get(origin) ?? JSON.parse(localStorage.getItem(`dropgate:room:${origin}`) ?? "{}");
    return Date.now() - at < PASS_LIFE_MS ? [...passes] : [];
  } catch {
    return [];
  }
}

/** @type {(origin: string) => string} the latest of each kind, or "" */
function passHeader(origin) {
  const byKind = new Map(givenPasses(origin).map((pass) => [pass.startsWith("holder."), pass]));
  return [...byKind.values()].join(",");
}

/**
 * A reply from the browser's cache repeats the pass that it was stored with, so only one that is new counts.
 * @param {string} origin
 * @param {string | null} header
 * @returns {boolean} whether there was a new one
 */
function keepPasses(origin, header) {
  if (!header) return false;
  const known = givenPasses(origin), fresh = header.split(/[\s,]+/).filter((pass) => pass && !known.includes(pass));
  if (!fresh.length) return false;
  const given = { at: Date.now(), passes: [...known, ...fresh].slice(-MOST_PASSES) };
  try {
    localStorage.setItem(`dropgate:room:${origin}`, JSON.stringify(given));
    unsavedPasses.delete(origin);
  } catch {
    unsavedPasses.set(origin, given);
  }
  return true;
}
