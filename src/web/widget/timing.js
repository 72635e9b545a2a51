// Time: the gateway's clock, waits, deadlines and polling.
/* exported Clock, Deadline, Poller, backoff, clamp */

const MAX_BACKOFF_MS = 15_000;

/** @type {(value: number, least: number, most: number) => number} */
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

/** @type {(failures: number, reply: Reply) => number} */
const backoff = (failures, reply) => Math.max(reply.retryMs, Math.min(1_000 * 2 ** failures, MAX_BACKOFF_MS));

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

  /** @param {number} serverNow */
  set(serverNow) {
    // Every sample is late by its journey, so the highest is the best. One far behind means
    // that the gateway's clock was stepped.
    const offset = serverNow - performance.now();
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
  /** Failed steps in a row. */
  failures = 0;
  #rest = new AbortController();

  /**
   * @param {(woken: AbortSignal) => Promise<number | Reply>} step gives milliseconds, Infinity for "until woken",
   *   or the reply that failed
   * @param {Model} model
   */
  async run(step, model) {
    model.stop.addEventListener("abort", () => this.wake());
    while (!model.stop.aborted) {
      this.#rest = new AbortController();
      const result = await step(this.#rest.signal);
      if (typeof result === "number") this.failures = 0;
      const ms = typeof result === "number" ? result : backoff(this.failures++, result);
      model.changed();
      await sleep(Math.min(jitter(ms), 3_600_000), this.#rest.signal);
    }
  }

  wake() {
    this.#rest.abort();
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
