// What the shop and its checkout share: requests, and showing their failures.
import { say } from "./words.js";

const REQUEST_TIMEOUT_MS = 10_000;

export const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** The request may or may not have been carried out. */
export class NoAnswer extends Error {
  message = "The demo does not answer. Is it still running?";
}

/**
 * @param {"GET" | "POST"} method
 * @param {string} path
 * @param {object} [body]
 */
export async function ask(method, path, body) {
  const request = { method, headers: body && { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { ...request, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (!response || !reply || response.status >= 429) throw new NoAnswer();
  // A conflict still tells the order's status.
  if (!response.ok && !(response.status === 409 && reply.status)) throw Object.assign(new Error(reply.message ?? reply.code), { status: response.status });
  return reply;
}

/** @param {string} english */
export function showProblem(english) {
  byId("problem").textContent = say(english);
}

/**
 * Runs an action, and shows its failure on the page.
 * @param {() => Promise<unknown>} action
 */
export function attempt(action) {
  return action().then(() => showProblem(""), (error) => showProblem(error.message));
}

/**
 * @param {Element | null} button
 * @param {() => Promise<unknown>} action
 */
export function onClick(button, action) {
  let running = false;
  button?.addEventListener("click", async () => {
    if (running) return;
    running = true;
    await attempt(action);
    running = false;
  });
}
