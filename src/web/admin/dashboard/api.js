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
 * @property {Counts | null} orders
 * @property {{id: string, name: string | null, stock: number, left: number | null}[]} products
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

/** `locked` fires when the token is refused, and `changed` after an action, so that the page reads the status again. */
export const session = Object.assign(new EventTarget(), { token: "", scopes: /** @type {string[]} */ ([]) });

export const may = (/** @type {string[]} */ ...scopes) => scopes.some((scope) => session.scopes.includes(scope));
export const reason = (/** @type {unknown} */ error) => (error instanceof Error ? error.message : `${error}`);

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 when no reply came
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * Paths are relative, so the dashboard also works behind a proxy that adds a prefix.
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} path
 */
export async function send(method, path, timeoutMs = 10_000) {
  const { token } = session;
  const response = await fetch(path, { method, headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(timeoutMs) })
    .catch(() => Promise.reject(new ApiError(method === "GET" ? NO_ANSWER : `${NO_ANSWER} The action may have taken effect.`, 0)));
  if (response.status === 401 && token === session.token) session.dispatchEvent(new Event("locked"));
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({}));
  throw new ApiError(message ?? `Dropgate answered ${response.status}.`, response.status);
}

/** @param {Parameters<typeof send>} request */
export async function call(...request) {
  return (await send(...request)).json().catch(() => Promise.reject(new ApiError(NO_ANSWER, 0)));
}
