// The latest revisions and operators' actions, in words, each with its way back.
import { actionButton, outcomeLine } from "./actions.js";
import { call, may, reason, session } from "./api.js";
import { setPaused } from "./products.js";
import { changeList, changeRules } from "./rules.js";

/** @typedef {{revision: number, at: string, who: string, cause: string, changes: string[]}} Revision */
/** @typedef {{at: string, who: string, call: string, target: string, detail: string, status: number}} Action */

const REFRESH_MS = 5_000;
const MAX_ROWS = 12;
const MAX_CHANGES = 4;

const revisionOutcome = outcomeLine(), actionOutcome = outcomeLine();
byId("revisions").after(revisionOutcome);
byId("operations").after(actionOutcome);

let askedAt = -Infinity;
let latest = 0;
/** @type {number | null} */
let shownRevision = null;
let shown = "";

/** By the last part of a call's path. @param {Action} action */
const verb = (action) => (action.call.startsWith("DELETE /users/") ? "erase" : action.call.split("/").at(-1) ?? "");
const queryOf = (/** @type {Action} */ { detail }) => new URLSearchParams(detail.split(" ")[0]);

/** @param {Action} action */
function inWords(action) {
  const query = queryOf(action), { target } = action;
  const order = `${action.call.includes("/checkouts") ? "checkout" : "order"} ${target}`, forced = query.get("force") === "true" ? ", by force" : "";
  const goods = query.has("product") ? `${query.get("product")} in ${target}` : `the sale ${target}`;
  /** @type {Record<string, string>} */
  const words = {
    pause: `Pause ${goods}`,
    resume: `Resume ${goods}`,
    ban: `Ban ${target}`,
    unban: `Unban ${target}`,
    erase: "Erase a user",
    cancel: `Cancel ${order}`,
    extend: `Extend ${order} by ${query.get("by")}`,
    refund: `Refund ${query.has("quantity") ? `${query.get("quantity")} of the units of ` : ""}${order}`,
    draw: `Give the draw of ${target} its public value`,
    reset: `Reset the practice stock of ${target}`,
    reload: `Reload the file${forced}`,
    apply: `Apply a file of rules${forced}`,
    rollback: `Go back to ${query.has("to") ? `revision ${query.get("to")}` : "the previous revision"}${forced}`,
    upgrade: "Upgrade a process",
    purge: `Purge the cache under ${query.get("prefix") || "/"}`,
    dismiss: `Dismiss the process ${target}`,
  };
  return words[verb(action)] ?? `${action.call.replace(/\{\w+\}/, () => target)} ${action.detail}`;
}

/** @type {Record<string, string>} */
const UNDOES = { resume: "pause", unban: "ban" };
/** Actions with one subject overrule each other. @param {Action} action */
const subjectOf = (action) => JSON.stringify([UNDOES[verb(action)] ?? verb(action), action.target, queryOf(action).get("product")]);

/**
 * An unban has no Undo, since a ban also cancels orders.
 * @param {Action} action
 * @param {Action[]} all newest first
 */
function undoButton(action, all) {
  const name = verb(action), { target } = action;
  if (all.find((other) => other.status < 300 && subjectOf(other) === subjectOf(action)) !== action) return "";
  if (name === "ban" && may("support")) return actionButton("Undo", actionOutcome, () => call("POST", `users/${encodeURIComponent(target)}/unban`));
  if (!["pause", "resume"].includes(name) || !may("operate")) return "";
  return actionButton("Undo", actionOutcome, () => setPaused(target, name === "pause" ? "resume" : "pause", queryOf(action).get("product") ?? undefined));
}

/**
 * @param {Revision} revision
 * @param {number} age 0 for the one in force
 */
function rollbackButton({ revision }, age) {
  const to = age === 0 ? revision - 1 : revision;
  if (!may("operate") || to < 1) return "";
  return actionButton(age === 0 ? "Undo…" : "Restore…", revisionOutcome, () => changeRules(`Go back to revision ${to}`, "rollback", { to: `${to}` }));
}

/**
 * @param {{at: string, who: string}} record
 * @param {HTMLElement | string} control
 * @param {(Node | string)[]} what
 */
const line = ({ at, who }, control, ...what) => h("li", "", h("div", "", ...what, h("p", "note", `${who} · ${moment(at)}`)), control);

async function refresh() {
  const number = ++latest;
  askedAt = performance.now();
  try {
    /** @type {{revisions: Revision[], actions: Action[]}} */
    const { revisions, actions } = await call("GET", `history?limit=${MAX_ROWS}`, REFRESH_MS - 500);
    if (number !== latest) return;
    byId("history-problem").textContent = "";
    // Drawing the same again would take the focus from a button.
    const reading = JSON.stringify([revisions, actions, session.scopes]);
    if (reading === shown) return;
    shown = reading;
    const fill = (/** @type {string} */ id, /** @type {HTMLElement[]} */ lines) =>
      byId(id).replaceChildren(lines.length ? h("ul", "records", ...lines) : h("p", "empty", "None yet."));
    fill("revisions", revisions.map((one, age) =>
      line(one, rollbackButton(one, age), h("p", "", h("b", "", `Revision ${one.revision}`), ` · ${one.cause}`), changeList(one.changes, MAX_CHANGES))));
    fill("operations", actions.map((one) =>
      line(one, undoButton(one, actions), h("p", "", inWords(one), " ", one.status < 300 ? "" : one.status < 500 ? pill("red", "refused") : pill("amber", "outcome unknown")))));
  } catch (error) {
    if (number === latest) byId("history-problem").textContent = `This may be old, as the history cannot be read: ${reason(error)}`;
  }
}

/** @param {import("./api.js").Status} status */
export function showHistory({ revision }) {
  if (revision !== shownRevision || performance.now() - askedAt > REFRESH_MS) refresh();
  shownRevision = revision;
}

session.addEventListener("changed", () => (askedAt = -Infinity));
