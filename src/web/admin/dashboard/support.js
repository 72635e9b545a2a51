// What support can do to an order or a user that a look-up has found.
import { actionButton, outcomeLine } from "./actions.js";
import { call, may } from "./api.js";

/** It is made when the button is drawn, so pressing that again after a lost reply repeats the same step. */
const newReference = () => `dashboard-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;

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
  const refund = actionButton("Refund", outcome, async () => {
    if (confirm(`Refund ${units.value} of ${quantity}? The units go back on sale.`)) await post(`refund?quantity=${encodeURIComponent(units.value)}`);
  });
  return h("div", "", h("div", "field", units, refund), outcome);
}

/** @typedef {{code: string, check: string, at: string, verified: boolean}} Refusal */

/**
 * @param {{user: string, banned?: boolean, last_refusal?: Refusal | null}} found
 * @param {() => Promise<void>} refresh
 */
export function userActions({ user, banned, last_refusal: refusal }, refresh) {
  const [outcome, path] = [outcomeLine(), `users/${encodeURIComponent(user)}`];
  const erase = actionButton(`Erase ${user}`, outcome, async () => {
    if (confirm(`Erase ${user}? This cannot be undone.`)) await call("DELETE", path, 60_000).then(refresh);
  });
  const ban = actionButton(`${banned ? "Unban" : "Ban"} ${user}`, outcome, async () => {
    if (banned || confirm(`Ban ${user}? Their held orders are cancelled.`)) await call("POST", `${path}/${banned ? "unban" : "ban"}`).then(refresh);
  });
  const refused = refusal && h("p", "", `Last refused ${when(refusal.at)}: ${refusal.code}, by the check ${refusal.check}${refusal.verified ? "" : ", before the login was checked"}.`);
  return h("div", "", refused ?? "", h("div", "actions", ban, erase), outcome);
}
