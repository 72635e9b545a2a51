// Calls the operator API, and describes what it answers.

/**
 * @typedef {object} SaleStatus
 * @property {string} id
 * @property {string} mode
 * @property {string} state
 * @property {boolean} paused
 * @property {string[]} paused_products
 * @property {string | null} opens
 * @property {string | null} closes
 * @property {number} product_count
 * @property {number} stock
 * @property {number | null} left
 * @property {number} to_come
 * @property {string | null} next_wave
 * @property {number} entries
 * @property {number} frontier
 * @property {string | null} awaits_value_from
 * @property {Counts | null} orders
 * @property {{id: string, name: string | null, stock: number, left: number | null, paused: boolean}[]} products
 */
/**
 * @typedef {object} SiteStatus
 * @property {number} limit
 * @property {number} at_origin
 * @property {number} queued
 * @property {boolean} saturated
 * @property {number} waiting
 * @property {number} admitted
 * @property {{path: string, reason: string, count: number}[]} misses
 */
/**
 * @typedef {object} ProcessStatus
 * @property {string} id
 * @property {string} name
 * @property {number} pid
 * @property {string} role
 * @property {string} version
 * @property {number | null} revision
 * @property {boolean} file_is_current
 * @property {string} at
 * @property {boolean} silent
 * @property {boolean} stopped
 * @property {{connections: number, codes: Counts, checks: Counts, latency: Bucket[]}} gateway
 * @property {SiteStatus | null} site
 */
/** @typedef {{ok: boolean, at: string, problems: string[]}} AuditResult */
/**
 * @typedef {object} Status
 * @property {string} role
 * @property {number | null} revision
 * @property {string} now
 * @property {{name: string, scopes: string[]}} caller
 * @property {string[]} alarms
 * @property {boolean} stock_is_old
 * @property {{depth: number, age: number} | null} queue
 * @property {SaleStatus[]} sales
 * @property {{redis: string | null, ledger: string, audits: Record<string, AuditResult>, processes: ProcessStatus[]}} fleet
 */

export const NO_ANSWER = "Dropgate does not answer at this address.";

/**
 * `locked` fires when the token is refused, and `changed` after an action, so that the page reads the status again.
 * `healthy` fires for each status in which the stores answer, and `outages` counts the others.
 */
export const session = Object.assign(new EventTarget(), { token: "", scopes: /** @type {string[]} */ ([]), outages: 0 });

export const may = (/** @type {string[]} */ ...scopes) => scopes.some((scope) => session.scopes.includes(scope));
export const isOutage = (/** @type {unknown} */ error) => error instanceof ApiError && (error.status === 0 || error.status >= 500);

/** The API's messages are fragments of a sentence. @param {unknown} error */
export function reason(error) {
  const text = error instanceof Error ? error.message : `${error}`;
  return text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/(?<![.?!])$/, ".");
}

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 when no reply came
   * @param {Status["caller"]} [caller] comes with 403
   */
  constructor(message, status, caller) {
    super(message);
    this.status = status;
    this.caller = caller;
  }
}

/**
 * Paths are relative, so the dashboard also works behind a proxy that adds a prefix.
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} path
 * @param {number} [timeoutMs]
 * @param {object} [json]
 */
export async function send(method, path, timeoutMs = 10_000, json) {
  const { token } = session;
  const headers = { Authorization: `Bearer ${token}`, ...(json && { "Content-Type": "application/json" }) };
  const response = await fetch(path, { method, headers, body: json && JSON.stringify(json), signal: AbortSignal.timeout(timeoutMs) })
    .catch(() => Promise.reject(new ApiError(method === "GET" ? NO_ANSWER : `${NO_ANSWER} The action may have taken effect.`, 0)));
  if (response.status === 401 && token === session.token) session.dispatchEvent(new Event("locked"));
  if (response.ok) return response;
  const { message, caller } = await response.json().catch(() => ({}));
  throw new ApiError(message ?? `Dropgate answered ${response.status}.`, response.status, caller);
}

/** @param {Parameters<typeof send>} request */
export async function call(...request) {
  return (await send(...request)).json().catch(() => Promise.reject(new ApiError(NO_ANSWER, 0)));
}
