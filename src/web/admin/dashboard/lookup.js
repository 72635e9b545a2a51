// Finds a user's entries and orders, or one order, in the ledger and in the queue before it.
import { ApiError, call, may, reason } from "./api.js";
import { orderActions, userActions } from "./support.js";

/** @typedef {{order: string, sale: string, product: string, user: string, quantity: number, status: string, test: boolean, created_at?: string, pay_by?: string | null}} FoundOrder */
/** @typedef {{at: string | null, event: string, sale: string, order?: string} & Record<string, unknown>} Step */
/** @typedef {{user?: string, banned?: boolean, last_refusal?: import("./support.js").Refusal | null, timeline?: Step[], entries?: {sale: string, number: number, place: number | null}[], orders?: FoundOrder[], problem?: string}} Findings */

const ORDER_ID = /^[0-9a-f]{32}$/i;
const FACTS = ["number", "place", "product", "quantity", "seconds", "reference"];

let latest = 0;

/**
 * One source's failure must not hide what the others found.
 * @param {string} source
 * @param {Promise<Findings>} asking
 * @returns {Promise<Findings>}
 */
const tolerate = (source, asking) => asking.catch((error) =>
  (error instanceof ApiError && error.status === 404 ? {} : { problem: `${source} could not be searched: ${reason(error)}` }));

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
  return {
    users: all.flatMap((found) => (found.user && (found.timeline?.length || found.banned || found.last_refusal) ? [{ ...found, user: found.user }] : [])),
    timeline: all.flatMap((found) => found.timeline ?? []),
    entries: all.flatMap((found) => found.entries ?? []),
    orders: [...new Map(all.flatMap((found) => found.orders ?? []).map((one) => [one.order, one])).values()],
    problems: [...new Set(all.flatMap((found) => found.problem ?? []))],
  };
}

/** @param {FoundOrder} order */
function orderRow({ order, sale, product, user, quantity, status, test, created_at: placed, pay_by: payBy }) {
  return [h("code", "", order), sale, product, user, quantity, test ? `${status} (test)` : status, when(placed), when(payBy)];
}

/** @param {Step} step */
function stepRow(step) {
  const facts = FACTS.filter((fact) => step[fact]).map((fact) => `${fact} ${step[fact]}`);
  return [when(step.at), step.sale, step.event.replace("_", " "), h("code", "", step.order ?? ""), facts.join(", ")];
}

/** Forgets what is shown, and any look-up that is under way. */
export function clearLookUp() {
  for (const id of ["found", "lookup-problem", "entries", "orders", "timeline", "erase"]) byId(id).replaceChildren();
  return ++latest;
}

/** @param {string} typed */
async function lookUp(typed) {
  const number = clearLookUp();
  byId("found").textContent = "Looking…";
  const { users, timeline, entries, orders, problems } = await search(typed);
  if (number !== latest) return;
  byId("found").textContent = typed.trim();
  byId("lookup-problem").textContent = problems.join(" ");
  const nothing = (/** @type {string} */ text) => (problems.length ? "" : text);
  fillTable(byId("entries"), ["Sale", "Entry number", "Place"], entries.map((entry) => [entry.sale, entry.number, entry.place]), nothing("No entries."));
  const refresh = async () => {
    if (number === latest) await lookUp(typed);
  };
  const rows = orders.map((order) => [...orderRow(order), orderActions(order, refresh)]);
  fillTable(byId("orders"), ["Order", "Sale", "Product", "User", "Quantity", "Status", "Placed", "Pay by", "Action"], rows, nothing("No orders."));
  fillTable(byId("timeline"), ["Time", "Sale", "Event", "Order", "Detail"], timeline.map(stepRow), "");
  if (may("support")) byId("erase").replaceChildren(...users.map((user) => userActions(user, refresh)));
}

export function showLookUp() {
  byId("support").hidden = !may("support", "checkout");
}

byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = /** @type {HTMLInputElement} */ (byId("user")).value;
  if (typed.trim()) lookUp(typed);
});
