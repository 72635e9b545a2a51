// The work that is loaded only when it is needed: entries, the proof of work, and the check of the draw.
/* exported checkDraw, loadEntryCode, solveProof */

/** @type {typeof ENTRY_CODE} there before a sale that takes entries is shown */
let entryCode;
/** @type {Promise<unknown> | undefined} */
let entryCodeLoading;

/**
 * Loads a script into the page. It leaves its exports on its own element, so the page gains no global name.
 * @param {string} name
 */
async function load(name, query = "") {
  const script = Object.assign(document.createElement("script"), { nonce: ownScript?.nonce ?? "", src: `${API_BASE}${name}.js${query}` });
  await new Promise((onload, onerror) => document.head.append(Object.assign(script, { onload, onerror }))).finally(() => script.remove());
  return Reflect.get(script, "exports");
}

/** The version keeps a cache from pairing this script with another release's. */
async function loadEntryCode() {
  entryCodeLoading ??= load("entries", `?v=${ENTRIES_VERSION}`)
    .then((start) => Object.assign(ENGLISH, (entryCode = start(sharedNames())).messages))
    .catch(() => (entryCodeLoading = undefined));
  await entryCodeLoading;
  return entryCode;
}

/**
 * Runs a script of the jobs folder, and gives its result.
 * @param {"pow" | "draw"} name
 * @param {object} input
 * @param {AbortSignal} stop
 * @returns {Promise<number | null>}
 */
async function compute(name, input, stop) {
  try {
    const worker = new Worker(`${API_BASE}${name}.js`);
    return await new Promise((resolve, reject) => {
      worker.onmessage = (event) => resolve(event.data);
      worker.onerror = reject;
      stop.addEventListener("abort", () => resolve(null));
      worker.postMessage(input);
    }).finally(() => worker.terminate());
  } catch {
    // A worker cannot come from another origin, and a page's policy may forbid one.
    for (const run = (await load(name))(input); !stop.aborted; await sleep(0, stop)) {
      const { done, value } = run.next();
      if (done) return value;
    }
    return null;
  }
}

/**
 * Gives the value for X-Drop-Challenge.
 * @param {{algorithm: string, challenge: string, maxnumber: number, salt: string, signature: string}} puzzle
 * @param {AbortSignal} stop
 */
async function solveProof(puzzle, stop) {
  const number = await compute("pow", puzzle, stop);
  if (number === null) throw new Error("the challenge was not solved");
  const { algorithm, challenge, salt, signature } = puzzle;
  const json = new TextEncoder().encode(JSON.stringify({ algorithm, challenge, number, salt, signature }));
  return btoa(String.fromCharCode(...json));
}

/**
 * @param {Model} model
 * @returns {Promise<Phrase[]>} the verdict
 */
async function checkDraw(model) {
  const { messages, verify } = await load("check");
  Object.assign(ENGLISH, messages);
  return verify(model, compute);
}
