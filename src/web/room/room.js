// The waiting room for a single-page shop. It wraps `fetch`, and repeats a call that must wait until the visitor is in.

/** @typedef {{place: number, wait: number}} Standing `wait` is in seconds */

const PASS_HEADER = "X-Drop-Pass";
/** A page that polls on a timer must not pile up calls for as long as it waits. */
const MOST_WAITING_CALLS = 100;
/** The gateway says "wait" within this time, so a call that is still unanswered is with the shop. */
const POLL_ANSWER_MS = 5_000;

const plainFetch = fetch;
const scriptFolder = new URL(".", /** @type {HTMLScriptElement | null} */ (document.currentScript)?.src || new URL("/", document.baseURI));
/** The buyer API never waits, and a pass would cost its public documents a preflight. */
const isBuyerApi = (/** @type {string} */ url) => scriptFolder.pathname !== "/" && url.startsWith(scriptFolder.href);

/** @type {Map<Request, (value?: unknown) => void>} the calls that wait, oldest first, each with what sends it again */
const waitingCalls = new Map();
/** @type {Request | undefined} the one that has been sent again, on behalf of all */
let pollingCall;
let pollTimer = 0;

/** @type {(name: string, detail?: Standing) => boolean} false if the page cancels it */
const tellPage = (name, detail) => document.dispatchEvent(new CustomEvent(`dropgate:${name}`, { detail, bubbles: true, cancelable: !!detail }));

function poll() {
  const [[request, resume]] = waitingCalls;
  pollingCall = request;
  pollTimer = setTimeout(endWait, POLL_ANSWER_MS);
  resume();
}

function endWait() {
  if (!pollTimer) return;
  clearTimeout(pollTimer);
  [pollTimer, pollingCall] = [0, undefined];
  for (const resume of waitingCalls.values()) resume();
  waitingCalls.clear();
  hideNotice();
  tellPage("room-left");
}

/**
 * Resolves when the call is to be sent again. `fetch` then rejects for one that was aborted.
 * @param {Request} request
 * @param {Standing} standing
 * @param {number} retryMs
 */
function waitInLine(request, standing, retryMs) {
  return new Promise((resume) => {
    waitingCalls.set(request, resume);
    if (!pollTimer || request === pollingCall) {
      clearTimeout(pollTimer);
      [pollTimer, pollingCall] = [setTimeout(poll, retryMs), undefined];
    }
    request.signal.onabort = resume;
    if (tellPage("room-waiting", standing)) showNotice(standing);
    else hideNotice();
  });
}

/** @type {(response: Response) => Promise<Standing | undefined>} for the gateway's "wait", and not for a shop's own 503 */
async function standingIn(response) {
  if (response.status !== 503 || !response.headers.get("Content-Type")?.includes("json")) return undefined;
  const body = await response.clone().json().catch(() => null);
  return body?.code === "waiting" && body.place > 0 ? { place: Number(body.place), wait: Number(body.wait) } : undefined;
}

/** @type {typeof fetch} */
const fetchInTurn = async (input, init) => {
  const request = new Request(input, init), { origin } = new URL(request.url);
  try {
    for (;;) {
      const attempt = request.clone(), sent = passHeader(origin);
      if (sent && !isBuyerApi(request.url)) attempt.headers.set(PASS_HEADER, sent);
      const response = await plainFetch(attempt), standing = await standingIn(response);
      // Calls that set out together each get a place. The first of those is kept, and none replaces a pass to go in.
      if (standing && sent !== passHeader(origin)) continue;
      const hasNewPass = keepPasses(origin, response.headers.get(PASS_HEADER));
      if (!standing) {
        // Any other call may have been answered from a cache.
        if (request === pollingCall || hasNewPass) endWait();
        return response;
      }
      if (waitingCalls.size >= MOST_WAITING_CALLS && !waitingCalls.has(request)) return response;
      request.signal.throwIfAborted();
      await waitInLine(request, standing, Number(response.headers.get("Retry-After")) * 1000 || 1000);
    }
  } finally {
    waitingCalls.delete(request);
    if (!waitingCalls.size) endWait();
    // The poll failed or was aborted, so the next call takes its turn.
    else if (request === pollingCall) {
      clearTimeout(pollTimer);
      poll();
    }
  }
};

globalThis.fetch = fetchInTurn;
