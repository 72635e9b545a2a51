// Changes to the rules and to this process. A change of rules is shown as a dry run before it is made.
import { actionButton, ask, button, field, outcomeLine } from "./actions.js";
import { ApiError, call, may, reason } from "./api.js";

const TIMEOUT_MS = 120_000;
const MAX_CHANGES = 50;

/**
 * @param {string[]} changes
 * @param {number} most
 */
export function changeList(changes, most) {
  const more = changes.length > most ? [`and ${changes.length - most} more`] : [];
  return h("ul", "", ...[...changes.slice(0, most), ...more].map((line) => h("li", "", h("code", "", line))));
}

/**
 * @param {string} title
 * @param {"reload" | "rollback"} step
 * @param {Record<string, string>} [query]
 */
export async function changeRules(title, step, query) {
  const post = (/** @type {Record<string, string>} */ more) => call("POST", `${step}?${new URLSearchParams({ ...query, ...more })}`, TIMEOUT_MS);
  let objection = "";
  /** @type {{changes: string[], notices: string[]}} */
  const { changes, notices } = await post({ dry_run: "true" }).catch((error) => {
    if (!(error instanceof ApiError && error.status === 409)) throw error;
    objection = reason(error);
    // This fails too, unless force would help.
    return post({ dry_run: "true", force: "true" });
  });
  const content = [changes.length ? changeList(changes, MAX_CHANGES) : "No setting would change.", ...notices];
  if (objection) ask(title, [h("p", "failed", objection), ...content], "Apply by force", () => post({ force: "true" }));
  else ask(title, content, "Apply", () => post({}));
}

function purge() {
  const prefix = field("Paths that start with", { value: "/" });
  ask("Purge this gateway’s cache", ["The pages are fetched from the origin again. Other gateways keep their copies.", prefix.node], "Purge", async () =>
    `Pages removed: ${(await call("POST", `cache/purge?prefix=${encodeURIComponent(prefix.input.value.trim())}`)).purged}.`);
}

function upgrade() {
  ask("Upgrade this process", ["It starts the binary that is now on its disk, and hands over its connections."], "Upgrade", async () =>
    `Process ${(await call("POST", "upgrade", TIMEOUT_MS)).pid} has taken over.`);
}

const outcome = outcomeLine(), purgeButton = button("Purge the cache…", purge);
const reload = actionButton("Reload the file…", outcome, () => changeRules("Reload this process’s file", "reload"));
byId("process-actions").append(h("div", "actions", reload, purgeButton, button("Upgrade…", upgrade)), outcome);

/** @param {{role?: string}} status */
export function showRules({ role }) {
  byId("process-actions").hidden = !may("operate");
  purgeButton.hidden = role === "worker";
}
