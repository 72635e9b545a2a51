// What support, or the checkout, can do to an order or a user that a look-up has found.
import { actionButton, ask, button, field, outcomeLine } from "./actions.js";
import { call, may } from "./api.js";

/** @typedef {import("./lookup.js").FoundOrder} FoundOrder */
/** @typedef {(step: string, query?: Record<string, string>) => Promise<void>} OrderCall */

/** It is made when the dialog opens, so pressing again after a lost reply repeats the same step. */
const newReference = () => `dashboard-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;

/**
 * @param {FoundOrder} order
 * @param {number} units
 */
export const amountOf = ({ price, currency }, units) => (price ? money(price * units, currency) : "");
const goods = (/** @type {FoundOrder} */ { quantity, product, user }) => `${quantity} × ${product} for ${user}`;

/**
 * @param {HTMLInputElement} input
 * @param {number} most
 */
const wholeNumber = ({ valueAsNumber: value }, most) => (Number.isInteger(value) && value >= 1 && value <= most ? value : 0);

/** @type {Record<string, (order: FoundOrder, post: OrderCall) => void>} */
const DIALOGS = {
  Extend(order, post) {
    const minutes = field("Minutes", { type: "number", min: "1", max: "60", value: "10" }), reference = newReference();
    ask("Give the buyer longer to pay", [`${goods(order)}, to be paid by ${when(order.pay_by)}.`, minutes.node], "Extend", async () => {
      if (!wholeNumber(minutes.input, 60)) throw new Error("Enter a whole number of minutes from 1 to 60.");
      await post("extend", { by: `${minutes.input.valueAsNumber}m`, reference });
    });
  },
  Cancel(order, post) {
    ask("Cancel the order", [`${goods(order)}.`, "The units go back on sale. This cannot be undone."], "Cancel the order", () => post("cancel"));
  },
  "Mark paid"(order, post) {
    const payment = field("The payment’s reference, if it has one");
    ask("Mark the order as paid", [`${goods(order)}. ${amountOf(order, order.quantity)}`, "No money moves: take the payment in your shop.", payment.node], "Mark paid", () => {
      const reference = payment.input.value.trim();
      return post("pay", reference ? { reference } : {});
    });
  },
  Refund(order, post) {
    const { input, node } = field("Units to refund", { type: "number", min: "1", max: `${order.quantity}`, value: `${order.quantity}` });
    const amount = h("p", ""), reference = newReference();
    const showAmount = () => {
      const due = amountOf(order, wholeNumber(input, order.quantity));
      amount.replaceChildren("No money moves: pay ", ...(due && wholeNumber(input, order.quantity) ? [h("b", "", due)] : ["the buyer"]), " back in your shop.");
    };
    input.addEventListener("input", showAmount);
    showAmount();
    ask("Refund the order", [`${goods(order)}.`, node, amount, "The units go back on sale. This cannot be undone."], "Refund", async () => {
      if (!wholeNumber(input, order.quantity)) throw new Error(order.quantity > 1 ? `Enter a whole number of units from 1 to ${order.quantity}.` : "The order has one unit, so enter 1.");
      await post("refund", { quantity: `${input.valueAsNumber}`, reference });
    });
  },
};

/**
 * @param {FoundOrder} order
 * @param {() => void} refresh
 */
export function orderActions(order, refresh) {
  /** @type {OrderCall} */
  const post = (step, query) => call("POST", `orders/${order.order}/${step}?${new URLSearchParams(query)}`).then(() => {}).finally(refresh);
  const names = order.status === "held" ? ["Extend", "Cancel", ...(may("checkout") ? ["Mark paid"] : [])] : order.status === "paid" && may("support") ? ["Refund"] : [];
  return names.length ? h("div", "actions", ...names.map((name) => button(`${name}…`, () => DIALOGS[name](order, post)))) : "";
}

/**
 * @param {{user: string, banned?: boolean, last_refusal?: {at: string, message: string} | null}} found
 * @param {() => void} refresh
 */
export function userActions({ user, banned, last_refusal: refusal }, refresh) {
  const [outcome, path] = [outcomeLine(), `users/${encodeURIComponent(user)}`];
  const run = (/** @type {Parameters<typeof call>} */ ...request) => () => call(...request).then(() => void refresh());
  const ban = banned
    ? actionButton("Unban", outcome, run("POST", `${path}/unban`))
    : button("Ban…", () => ask(`Ban ${user}`, ["Their held orders are cancelled, and an unban does not bring those back."], "Ban", run("POST", `${path}/ban`)));
  const erase = button("Erase…", () => ask(`Erase ${user}`, ["Their orders and entries lose the id. This cannot be undone."], "Erase", run("DELETE", path, 60_000)));
  const refused = refusal ? h("p", "", `Last refused ${when(refusal.at)}. ${refusal.message}`) : "";
  return h("div", "user", h("div", "actions", h("span", "note", `User “${user}”`), banned ? pill("red", "banned") : "", ban, erase), outcome, refused);
}
