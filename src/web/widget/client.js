// Requests to the buyer API, and its event stream.
/* exported Client */

/**
 * `status` is 0 when no reply came. `retryMs` is the Retry-After header, or 0.
 * @typedef {{status: number, code: string, body: any, retryMs: number, headers?: Headers}} Reply
 */
/** @typedef {() => string | null | undefined | Promise<string | null | undefined>} JwtSource */

/** @type {Reply} */
const NO_REPLY = { status: 0, code: "unavailable", body: {}, retryMs: 0 };
const REQUEST_TIMEOUT_MS = 10_000;
const LOGIN_FAULT_MS = 120_000;
// The gateway speaks at once, and then every 15 seconds. Longer silence is a proxy that buffers,
// or a dead connection.
const FIRST_EVENT_MS = 5_000;
const SILENCE_MS = 25_000;
// A browser opens six HTTP/1.1 connections to a host; streams must leave some for the rest.
const MAX_STREAMS = 3;
let openStreams = 0;

const ownScript = /** @type {HTMLScriptElement | null} */ (
  document.currentScript ?? document.querySelector('script[src*="/dropgate.js"]')
);
const API_BASE = new URL(".", ownScript?.src || new URL("/drop/", location.href)).href;

/** Calls the gateway that served this script, as one buyer. */
class Client {
  #jwt;
  #stop;
  /** When the `jwt` function last gave a token. */
  #tokenAt = -Infinity;

  /**
   * @param {JwtSource} jwt
   * @param {AbortSignal} stop
   */
  constructor(jwt, stop) {
    this.#jwt = jwt;
    this.#stop = stop;
  }

  /**
   * The guest's id, on a page of another origin, which may get no cookie from the gateway.
   * @returns {string | undefined}
   */
  get buyer() {
    return new Saved(API_BASE).get("buyer") ?? undefined;
  }

  async becomeGuest() {
    const ask = async () => {
      const reply = await this.call("POST", "guest");
      if (reply.code === "ok" && !API_BASE.startsWith(`${location.origin}/`)) new Saved(API_BASE).set("buyer", reply.body.buyer);
      return reply;
    };
    // One tab at a time, or a second id could replace the one that has just won. A browser may have or grant no locks.
    return navigator.locks?.request(API_BASE, ask).catch(ask) ?? ask();
  }

  /**
   * Never throws: a lost reply, or a page from a proxy on the way, is the code `unavailable`.
   * @param {"GET" | "POST" | "DELETE"} method
   * @param {string} path
   * @param {Record<string, string>} [headers]
   * @param {{anonymous?: boolean}} [options] without a bearer token, a CDN may answer, and a GET needs no CORS preflight
   * @returns {Promise<Reply>}
   */
  async call(method, path, headers = {}, { anonymous = false } = {}) {
    const limit = new Deadline(REQUEST_TIMEOUT_MS, this.#stop);
    let retryMs = 0;
    try {
      const response = await this.#fetch(method, path, headers, anonymous, limit.signal);
      retryMs = Number(response.headers.get("Retry-After")) * 1000 || 0;
      const body = await response.json();
      if (typeof body.code === "string") return { status: response.status, code: body.code, body, retryMs, headers: response.headers };
    } catch {
      // Falls through to the unknown outcome.
    } finally {
      limit.end();
    }
    return { ...NO_REPLY, retryMs };
  }

  /**
   * Reads server-sent events with fetch, because EventSource cannot send a bearer token.
   * @param {string} path
   * @param {(data: any) => void} onEvent
   * @param {AbortSignal} stop
   * @returns {Promise<boolean>} whether any event came, and the stream did not fall silent
   */
  async stream(path, onEvent, stop) {
    if (openStreams >= MAX_STREAMS) return false;
    openStreams += 1;
    const limit = new Deadline(FIRST_EVENT_MS, stop);
    let heard = false;
    try {
      const response = await this.#fetch("GET", path, { Accept: "text/event-stream" }, false, limit.signal);
      if (!response.ok || !response.body) return false;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines.filter((text) => text.startsWith("data:"))) {
          onEvent(JSON.parse(line.slice(5)));
          heard = true;
        }
        if (heard) limit.extend(SILENCE_MS);
      }
    } catch {
      heard &&= !limit.signal.aborted;
    } finally {
      limit.end();
      openStreams -= 1;
    }
    return heard;
  }

  /** Login libraries reject for a user who is signed out, but also when their provider falters. */
  async #token() {
    try {
      const jwt = await this.#jwt();
      if (jwt) this.#tokenAt = performance.now();
      return jwt;
    } catch (error) {
      if (performance.now() - this.#tokenAt < LOGIN_FAULT_MS) throw error;
      return null;
    }
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {Record<string, string>} headers
   * @param {boolean} anonymous
   * @param {AbortSignal} signal
   */
  async #fetch(method, path, headers, anonymous, signal) {
    // A function that hangs must not outlast the deadline.
    const jwt = anonymous ? null : await Promise.race([this.#token(), sleep(REQUEST_TIMEOUT_MS, signal)]);
    const buyer = !anonymous && this.buyer;
    return fetch(API_BASE + path, {
      method,
      signal,
      headers: { ...headers, ...(jwt && { Authorization: `Bearer ${jwt}` }), ...(buyer && { "X-Drop-Buyer": buyer }) },
      // To leave out the page's own cookies too, Chromium would open a second connection.
      credentials: jwt || anonymous ? "same-origin" : "include",
    });
  }
}
