// Finds a user's entries and orders, or one order, in the ledger and in the queue before it.
import { ApiError, call, isOutage, may, reason, session } from "./api.js";
import { amountOf, orderActions, userActions } from "./support.js";

/** @typedef {{order: string, sale: string, product: string, user: string, quantity: number, status: string, test: boolean, created_at?: string, pay_by?: string | null, price?: number, currency?: Currency}} FoundOrder */
/** @typedef {{at: string | null, event: string, sale: string | null, order?: string} & Record<string, unknown>} Step */
/** @typedef {{user?: string, banned?: boolean, last_refusal?: {at: string, message: string} | null, currencies?: Record<string, Currency>, timeline?: Step[], entries?: {sale: string, number: number, place: number | null}[], orders?: FoundOrder[], problem?: string, isOutage?: boolean}} Findings */

const ORDER_ID = /^[0-9a-f]{32}$/i;

let latest = 0;
/** A look-up that a store could not answer, to repeat when the stores are back. @type {string | null} */
let incomplete = null;

/**
 * One source's failure must not hide what the others found.
 * @param {string} source
 * @param {Promise<Findings>} asking
 * @returns {Promise<Findings>}
 */
const tolerate = (source, asking) => asking.catch((error) =>
  (error instanceof ApiError && error.status === 404 ? {} : { problem: `${source} could not be searched: ${reason(error)}`, isOutage: isOutage(error) }));

/** @param {string} query */
async function inQueue(query) {
  const { orders, complete } = await call("GET", `queue?${query}`);
  return { orders, problem: complete ? undefined : "The queue is too long to search all of it." };
}

/** @param {string} typed */
async function search(typed) {
  // An id may really have spaces around it, so both spellings are tried.
  const users = [...new Set([typed.trim(), typed])].map(encodeURIComponent);
  const order = ORDER_ID.test(typed.trim()) ? [typed.trim().toLowerCase()] : [];
  // The queue comes first, so an order that moves on to the ledger meanwhile is not missed.
  const queued = await Promise.all([...users.map((user) => `user=${user}`), ...order.map((id) => `order=${id}`)].map((query) => tolerate("The queue", inQueue(query))));
  const stored = await Promise.all([
    ...users.map((user) => call("GET", `users/${user}`)),
    ...order.map(async (id) => {
      const one = await call("GET", `orders/${id}`);
      return { ...await call("GET", `users/${encodeURIComponent(one.user)}`), entries: [], orders: [one] };
    }),
  ].map((asking) => tolerate("The ledger", asking)));
  /** @type {Findings[]} */
  const all = [...queued, ...stored];
  const currencies = new Map(all.flatMap((found) => Object.entries(found.currencies ?? {})));
  // Someone who has done nothing yet can still be banned.
  const known = all.filter((found) => found.timeline?.length || found.banned || found.last_refusal);
  const people = known.length || order.length ? known : stored.slice(0, 1);
  return {
    users: people.flatMap((found) => (found.user ? [{ ...found, user: found.user }] : [])),
    timeline: all.flatMap((found) => found.timeline ?? []),
    entries: all.flatMap((found) => found.entries ?? []),
    orders: [...new Map(all.flatMap((found) => found.orders ?? []).map((one) => [one.order, { ...one, currency: currencies.get(one.sale) }])).values()],
    metOutage: all.some((found) => found.isOutage),
    problems: [...new Set(all.flatMap((found) => found.problem ?? []))],
  };
}

/** @param {FoundOrder} order */
function orderRow(order) {
  const { sale, product, user, quantity, status, test, created_at: placed, pay_by: payBy } = order;
  const state = h("span", "", test ? `${status} (test)` : status, status === "held" ? h("span", "note", ` until ${moment(payBy)}`) : "");
  return [h("code", "", order.order), sale, product, user, quantity, amountOf(order, quantity), state, moment(placed)];
}

/** @param {Step} step */
function stepRow(step) {
  const { number, place, product, quantity, seconds, reference, by } = step;
  const facts = [
    number && `entry ${number}`, place && `place ${place}`, quantity ? `${quantity} × ${product}` : product,
    seconds && `by ${duration(Number(seconds))}`, reference && `reference ${reference}`, by && `by ${by}`,
  ].filter(Boolean);
  return [moment(step.at), step.event.replace("_", " "), step.sale ?? "", step.order ? h("code", "", step.order) : "", facts.join(", ")];
}

/** Forgets what is shown, and any look-up that is under way. */
export function clearLookUp() {
  for (const id of ["found", "lookup-problem", "entries", "orders", "timeline", "users"]) byId(id).replaceChildren();
  incomplete = null;
  byId("clear").hidden = true;
  return ++latest;
}

/**
 * What is shown stays until the answer is there, so the page does not jump after an action.
 * @param {string} typed
 */
async function lookUp(typed) {
  const number = ++latest;
  incomplete = null;
  const { users, timeline, entries, orders, problems, metOutage } = await search(typed);
  if (number !== latest) return;
  if (metOutage) incomplete = typed;
  byId("clear").hidden = false;
  byId("found").textContent = typed.trim();
  byId("lookup-problem").textContent = problems.join(" ");
  const nothing = (/** @type {string} */ text) => (problems.length ? "" : text);
  fillTable(byId("entries"), ["Sale", "Entry number", "Place"], entries.map((entry) => [entry.sale, entry.number, entry.place]), "");
  const refresh = () => byId("found").textContent === typed.trim() && lookUp(typed);
  const rows = orders.map((order) => [...orderRow(order), orderActions(order, refresh)]);
  fillTable(byId("orders"), ["Order", "Sale", "Product", "User", "Units", "Amount", "Status", "Placed", "Actions"], rows, nothing(entries.length ? "No orders." : "No orders and no entries."));
  fillTable(byId("timeline"), ["Time", "Event", "Sale", "Order", "Detail"], timeline.map(stepRow), "");
  if (may("support")) byId("users").replaceChildren(...users.map((user) => userActions(user, refresh)));
}

export function showLookUp() {
  byId("support").hidden = !may("support", "checkout");
}

byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = /** @type {HTMLInputElement} */ (byId("user")).value;
  if (!typed.trim()) return;
  clearLookUp();
  byId("found").textContent = "Looking…";
  lookUp(typed);
});
byId("clear").addEventListener("click", clearLookUp);
session.addEventListener("healthy", () => incomplete && lookUp(incomplete));
