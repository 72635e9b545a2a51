// Solves the proof of work: finds the number whose SHA-256, after the salt, is the challenge.

/** @param {{challenge: string, salt: string, maxnumber: number}} puzzle */
function* search({ challenge, salt, maxnumber }) {
  const hasher = new Hasher(new TextEncoder().encode(salt));
  const firstWord = parseInt(challenge.slice(0, 8), 16) | 0;
  const digits = [0];
  for (let number = 0; number <= maxnumber; number += 1) {
    const text = `${number}`;
    for (let i = 0; i < text.length; i += 1) digits[i] = text.charCodeAt(i);
    const hash = hasher.hash(digits);
    if (hash[0] === firstWord && toHex(hash) === challenge) return number;
    if (number % HASHES_PER_SLICE === 0) yield;
  }
  return null;
}

offerJob(search);
