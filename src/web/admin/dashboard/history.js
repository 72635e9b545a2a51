// The latest revisions and operators' actions.
import { call, reason, session } from "./api.js";

const REFRESH_MS = 5_000;
const MAX_ROWS = 12;
const MAX_CHANGES = 4;

let askedAt = -Infinity;
let latest = 0;
/** @type {number | null} */
let shownRevision = null;

/** @param {string[]} changes */
function changeList(changes) {
  const more = changes.length > MAX_CHANGES ? [`and ${changes.length - MAX_CHANGES} more`] : [];
  return h("ul", "", ...[...changes.slice(0, MAX_CHANGES), ...more].map((line) => h("li", "", h("code", "", line))));
}

async function refresh() {
  const number = ++latest;
  askedAt = performance.now();
  try {
    /** @type {{revisions: {revision: number, at: string, who: string, cause: string, changes: string[]}[], actions: {at: string, who: string, call: string, target: string, detail: string, status: number}[]}} */
    const { revisions, actions } = await call("GET", `history?limit=${MAX_ROWS}`, REFRESH_MS - 500);
    if (number !== latest) return;
    byId("history-problem").textContent = "";
    fillTable(byId("revisions"), ["Revision", "When", "Who", "What"],
      revisions.map((one) => [`${one.revision}`, moment(one.at), one.who, h("div", "", one.cause, changeList(one.changes))]), "No revisions.");
    fillTable(byId("operations"), ["When", "Who", "What", "Result"], actions.map((one) => [
      moment(one.at), one.who, h("code", "", `${one.call.replace(/\{\w+\}/, () => one.target)} ${one.detail}`),
      one.status < 300 ? "done" : one.status < 500 ? "refused" : "unknown",
    ]), "No actions.");
  } catch (error) {
    if (number === latest) byId("history-problem").textContent = `This may be old, as the history cannot be read: ${reason(error)}`;
  }
}

const moment = (/** @type {string} */ at) => h("time", "", new Date(at).toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium" }));

/** @param {import("./api.js").Status} status */
export function showHistory({ revision }) {
  if (revision !== shownRevision || performance.now() - askedAt > REFRESH_MS) refresh();
  shownRevision = revision;
}

session.addEventListener("changed", () => (askedAt = -Infinity));
