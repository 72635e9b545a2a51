// The waiting room for a page's own calls. One that must wait is repeated until the visitor is in.
/* exported PASS_HEADER, endCall, mayBeWait, passToSend, standingIn, takeReply */

/** @typedef {{place: number, wait: number}} Standing `wait` is in seconds */
/** @typedef {{url: string, signal: AbortSignal}} Call */
/** @typedef {{status: number, headers: Headers}} ReplyHead */

const PASS_HEADER = "X-Drop-Pass";
const NO_PASS = "none";
/** A page that polls on a timer must not pile up calls for as long as it waits. */
const MOST_WAITING_CALLS = 100;
/** The gateway says "wait" within this time, so a call that is still unanswered is with the shop. */
const POLL_ANSWER_MS = 5_000;

const scriptFolder = new URL(".", /** @type {HTMLScriptElement | null} */ (document.currentScript)?.src || new URL("/", document.baseURI));
/** The buyer API never waits, and a pass would cost its public documents a preflight. */
const isBuyerApi = (/** @type {string} */ url) => scriptFolder.pathname !== "/" && url.startsWith(scriptFolder.href);

/** @type {Map<Call, (value?: unknown) => void>} the calls that wait, oldest first, each with what sends it again */
const waitingCalls = new Map();
/** @type {Call | undefined} the one that has been sent again, on behalf of all */
let pollingCall;
let pollTimer = 0;

/** @type {(name: string, detail?: Standing) => boolean} false if the page cancels it */
const tellPage = (name, detail) => document.dispatchEvent(new CustomEvent(`dropgate:${name}`, { detail, bubbles: true, cancelable: !!detail }));

function poll() {
  const [[call, resume]] = waitingCalls;
  pollingCall = call;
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
 * Resolves when the call is to be sent again, or is aborted.
 * @param {Call} call
 * @param {Standing} standing
 * @param {number} retryMs
 */
function waitInLine(call, standing, retryMs) {
  return new Promise((resume) => {
    waitingCalls.set(call, resume);
    if (!pollTimer || call === pollingCall) {
      clearTimeout(pollTimer);
      [pollTimer, pollingCall] = [setTimeout(poll, retryMs), undefined];
    }
    call.signal.onabort = resume;
    if (tellPage("room-waiting", standing)) showNotice(standing);
    else hideNotice();
  });
}

/**
 * With the header, the gateway says "wait" as JSON even to a call that asks for HTML. Across origins it costs a preflight.
 * @type {(call: Call, accept: string | null) => string} the header's value, or "" for no header
 */
function passToSend({ url }, accept) {
  const { origin } = new URL(url);
  return isBuyerApi(url) ? "" : passHeader(origin) || (origin === location.origin && accept?.includes("text/html") ? NO_PASS : "");
}

/** @type {(head: ReplyHead) => boolean} */
const mayBeWait = ({ status, headers }) => status === 503 && Boolean(headers.get("Content-Type")?.includes("json"));

/** @type {(body: any) => Standing | undefined} for the gateway's "wait", and not for a shop's own 503 */
const standingIn = (body) => (body?.code === "waiting" && body.place > 0 ? { place: Number(body.place), wait: Number(body.wait) } : undefined);

/**
 * @param {Call} call
 * @param {string} sent what `passToSend` gave for this attempt
 * @param {ReplyHead} head
 * @param {Standing | undefined} standing
 * @returns {Promise<unknown> | undefined} when to send the call again; nothing if the reply is for the caller
 */
function takeReply(call, sent, { headers }, standing) {
  const { origin } = new URL(call.url), latest = passHeader(origin);
  // Calls that set out together each get a place. The first of those is kept, and none replaces a pass to go in.
  if (standing && (call.signal.aborted || (latest && latest !== sent))) return Promise.resolve();
  const hasNewPass = keepPasses(origin, headers.get(PASS_HEADER));
  // Any other call may have been answered from a cache.
  if (!standing && (call === pollingCall || hasNewPass)) endWait();
  const hasRoom = waitingCalls.size < MOST_WAITING_CALLS || waitingCalls.has(call);
  return standing && hasRoom ? waitInLine(call, standing, Number(headers.get("Retry-After")) * 1000 || 1000) : undefined;
}

/** @param {Call} call it was answered, failed or was aborted */
function endCall(call) {
  waitingCalls.delete(call);
  if (!waitingCalls.size) endWait();
  // The poll failed or was aborted, so the next call takes its turn.
  else if (call === pollingCall) {
    clearTimeout(pollTimer);
    poll();
  }
}
