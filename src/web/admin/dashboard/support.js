// What support can do to an order or a user that a look-up has found.
import { actionButton, outcomeLine } from "./actions.js";
import { call, may } from "./api.js";

/** It is made when the button is drawn, so pressing that again after a lost reply repeats the same step. */
const newReference = () => `dashboard-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;

/**
 * Keeps what cannot be undone from a single click.
 * @param {string} label
 * @param {string} effect
 * @param {HTMLElement[]} controls
 */
const twoSteps = (label, effect, ...controls) =>
  h("details", "", h("summary", "", label), h("p", "note", `${effect} This cannot be undone.`), ...controls);

/**
 * @param {{order: string, status: string, quantity: number}} order
 * @param {() => Promise<void>} refresh
 */
export function orderActions({ order, status, quantity }, refresh) {
  const [outcome, reference] = [outcomeLine(), newReference()];
  const post = (/** @type {string} */ step) => call("POST", `orders/${order}/${step}&reference=${reference}`).then(refresh);
  if (status === "held") return h("div", "", actionButton("Extend by 10 minutes", outcome, () => post("extend?by=10m")), outcome);
  if (status !== "paid" || !may("support")) return "";
  const units = Object.assign(document.createElement("input"), { type: "number", min: "1", max: `${quantity}`, value: `${quantity}`, ariaLabel: "Units to refund" });
  const refund = actionButton("Refund", outcome, () => post(`refund?quantity=${encodeURIComponent(units.value)}`));
  return twoSteps("Refund…", "The units go back on sale.", h("div", "field", units, refund), outcome);
}

/** @typedef {{code: string, check: string, at: string, verified: boolean}} Refusal */

/**
 * @param {{user: string, banned?: boolean, last_refusal?: Refusal | null}} found
 * @param {() => Promise<void>} refresh
 */
export function userActions({ user, banned, last_refusal: refusal }, refresh) {
  const [outcome, path] = [outcomeLine(), `users/${encodeURIComponent(user)}`];
  const button = (/** @type {string} */ label, /** @type {Parameters<typeof call>} */ ...request) => actionButton(label, outcome, () => call(...request).then(refresh));
  const erase = twoSteps(`Erase ${user}…`, "Their orders and entries lose the id.", button("Erase", "DELETE", path, 60_000));
  const ban = banned ? button(`Unban ${user}`, "POST", `${path}/unban`) : twoSteps(`Ban ${user}…`, "Their held orders are cancelled.", button("Ban", "POST", `${path}/ban`));
  const refused = refusal && h("p", "", `Last refused ${when(refusal.at)}: ${refusal.code}, by the check ${refusal.check}${refusal.verified ? "" : ", before the login was checked"}.`);
  return h("div", "", refused ?? "", ban, erase, outcome);
}
