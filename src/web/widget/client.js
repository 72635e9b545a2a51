// The widget's side of the buyer API: requests, the event stream, the server's clock and storage.
/* exported Client, Clock, Poller, Saved, jitter, sleep, solveProof */

/** @typedef {{order: string, status: string, quantity: number, pay_by: string | null, test: boolean}} Order */
/**
 * `status` is 0 when no reply came. `retryMs` is the Retry-After header, or 0.
 * @typedef {{status: number, code: string, body: any, retryMs: number}} Reply
 */
/** @typedef {() => string | null | undefined | Promise<string | null | undefined>} JwtSource */

const REQUEST_TIMEOUT_MS = 10_000;
const LOGIN_FAULT_MS = 120_000;
// The gateway speaks at once and ends a stream after five minutes. Longer silence is a proxy
// that buffers, or a dead connection.
const FIRST_EVENT_MS = 5_000;
const LATER_EVENT_MS = 310_000;
// A browser opens six HTTP/1.1 connections to a host; streams must leave some for the rest.
const MAX_STREAMS = 3;
let openStreams = 0;

const ownScript = /** @type {HTMLScriptElement | null} */ (
  document.currentScript ?? document.querySelector('script[src*="/dropgate.js"]')
);
const API_BASE = new URL(".", ownScript?.src || new URL("/drop/", location.href)).href;

/**
 * Never less than `ms`, so that a crowd spreads out without anyone coming back early.
 * @param {number} ms
 */
function jitter(ms) {
  return ms + Math.random() * Math.min(ms * 0.3, 3_000);
}

/**
 * Resolves after `ms`, or as soon as `signal` aborts.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
function sleep(ms, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", done);
  });
}

/** The gateway's time. The device's own clock may be minutes wrong, so it is never read. */
class Clock {
  #offset = 0;

  /** @param {string} serverNow */
  set(serverNow) {
    // Every sample is late by its journey, so the highest is the best. One far behind means
    // that the gateway's clock was stepped.
    const offset = Date.parse(serverNow) - performance.now();
    if (offset > this.#offset || offset < this.#offset - 3_000) this.#offset = offset;
  }

  now() {
    return performance.now() + this.#offset;
  }

  /**
   * Milliseconds until `time`: negative once it has passed, and NaN when there is none.
   * @param {string | null | undefined} time
   */
  until(time) {
    return Date.parse(time ?? "") - this.now();
  }
}

/** Repeats a step, one run at a time. The step says how long to rest. */
class Poller {
  #rest = new AbortController();

  /**
   * @param {(woken: AbortSignal) => Promise<number>} step gives milliseconds, or Infinity for "until woken"
   * @param {AbortSignal} stop
   */
  async run(step, stop) {
    stop.addEventListener("abort", () => this.wake());
    while (!stop.aborted) {
      this.#rest = new AbortController();
      const ms = await step(this.#rest.signal);
      await sleep(Math.min(jitter(ms), 3_600_000), this.#rest.signal);
    }
  }

  wake() {
    this.#rest.abort();
  }
}

/**
 * A value that survives a refresh. Where storage is blocked, it lasts as long as the page.
 * @template T
 */
class Saved {
  #key;
  /** @type {T | null} */
  #value = null;

  /** @param {string} key */
  constructor(key) {
    this.#key = `dropgate:${key}`;
    try {
      this.#value = JSON.parse(localStorage.getItem(this.#key) ?? "null");
    } catch {
      // Blocked or damaged: start empty.
    }
  }

  get value() {
    return this.#value;
  }

  set value(value) {
    this.#value = value;
    try {
      if (value === null) localStorage.removeItem(this.#key);
      else localStorage.setItem(this.#key, JSON.stringify(value));
    } catch {
      // Blocked or full: the copy in memory serves.
    }
  }
}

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
   * Never throws: a lost reply, or a page from a proxy on the way, is the code `unavailable`.
   * @param {"GET" | "POST"} method
   * @param {string} path
   * @param {Record<string, string>} [headers]
   * @param {{anonymous?: boolean}} [options] without a bearer token, a GET needs no CORS preflight
   * @returns {Promise<Reply>}
   */
  async call(method, path, headers = {}, { anonymous = false } = {}) {
    const limit = new Deadline(REQUEST_TIMEOUT_MS, this.#stop);
    let retryMs = 0;
    try {
      const response = await this.#fetch(method, path, headers, anonymous, limit.signal);
      retryMs = Number(response.headers.get("Retry-After")) * 1000 || 0;
      const body = await response.json();
      if (typeof body.code === "string") return { status: response.status, code: body.code, body, retryMs };
    } catch {
      // Falls through to the unknown outcome.
    } finally {
      limit.end();
    }
    return { status: 0, code: "unavailable", body: {}, retryMs };
  }

  /**
   * Reads server-sent events with fetch, because EventSource cannot send a bearer token.
   * @param {string} path
   * @param {(data: any) => void} onEvent
   * @param {AbortSignal} stop
   * @returns {Promise<boolean>} whether any event came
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
          limit.extend(LATER_EVENT_MS);
        }
      }
    } catch {
      // The caller opens another stream, or polls.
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
    return fetch(API_BASE + path, {
      method,
      signal,
      headers: jwt ? { ...headers, Authorization: `Bearer ${jwt}` } : headers,
      credentials: jwt || anonymous ? "same-origin" : "include",
    });
  }
}

/** A signal that aborts after a time, or with its parent. `AbortSignal.any` is too new for old phones. */
class Deadline {
  #controller = new AbortController();
  #timer = 0;
  #parent;
  signal = this.#controller.signal;

  /**
   * @param {number} ms
   * @param {AbortSignal} parent
   */
  constructor(ms, parent) {
    this.#parent = parent;
    parent.addEventListener("abort", this.end);
    this.extend(ms);
    if (parent.aborted) this.end();
  }

  /** @param {number} ms */
  extend(ms) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.end, ms);
  }

  end = () => {
    clearTimeout(this.#timer);
    this.#parent.removeEventListener("abort", this.end);
    this.#controller.abort();
  };
}

/**
 * Solves a proof of work, and gives the value for X-Drop-Challenge.
 * @param {{algorithm: string, challenge: string, maxnumber: number, salt: string, signature: string}} puzzle
 * @param {AbortSignal} stop
 */
async function solveProof(puzzle, stop) {
  // A worker cannot come from another origin, and a page's policy may forbid one.
  const number = await solveInWorker(puzzle, stop).catch(() => solveInPage(puzzle, stop));
  if (number === null) throw new Error("the challenge was not solved");
  const { algorithm, challenge, salt, signature } = puzzle;
  const json = new TextEncoder().encode(JSON.stringify({ algorithm, challenge, number, salt, signature }));
  return btoa(String.fromCharCode(...json));
}

/**
 * @param {Puzzle} puzzle
 * @param {AbortSignal} stop
 * @returns {Promise<number | null>}
 */
async function solveInWorker(puzzle, stop) {
  const worker = new Worker(`${API_BASE}pow.js`);
  return new Promise((resolve, reject) => {
    worker.onmessage = (event) => resolve(event.data);
    worker.onerror = reject;
    stop.addEventListener("abort", () => resolve(null));
    worker.postMessage(puzzle);
  }).finally(() => worker.terminate());
}

/**
 * @param {Puzzle} puzzle
 * @param {AbortSignal} stop
 */
async function solveInPage(puzzle, stop) {
  if (typeof dropgateSearch === "undefined") {
    await new Promise((onload, onerror) => {
      const script = document.createElement("script");
      document.head.append(Object.assign(script, { nonce: ownScript?.nonce ?? "", onload, onerror, src: `${API_BASE}pow.js` }));
    });
  }
  const slice = 20_000;
  for (let from = 0; from <= puzzle.maxnumber && !stop.aborted; from += slice) {
    const number = dropgateSearch(puzzle, from, Math.min(from + slice - 1, puzzle.maxnumber));
    if (number !== null) return number;
    await sleep(0, stop);
  }
  return null;
}
