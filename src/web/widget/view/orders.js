// The panels of the buyer's orders: an offer to confirm, the basket, and what is paid.
/* exported orderPanels, ordersToShow, statusOf */

/**
 * An order's status as the messages name it.
 * @param {Order} order
 */
const statusOf = ({ status, offer }) => (offer && { held: "offer", expired: "unconfirmed" }[status]) || status;

/**
 * The entry tells of a win before the list of orders does.
 * @type {(entry: EntryState | null, orders: Order[]) => boolean}
 */
const isOfferOnItsWay = (entry, orders) => entry?.outcome === "won" && Boolean(entry.order) && !orders.some(({ order }) => order === entry.order);

/**
 * The element's own orders, and live ones that the page would not show otherwise. "Pay now" is for the whole basket,
 * so an element that offers it lists all of it.
 * @param {State} state
 */
function ordersToShow({ orders, product }) {
  const isOwn = (/** @type {Order} */ order) => !product || order.product === product.id;
  const hasBasket = orders.some((order) => isOwn(order) && isUnsettled(order));
  return orders.filter((order) => isOwn(order) || (hasBasket && isUnsettled(order)) || (isLive(order) && !order.isElsewhere));
}

/**
 * @param {State} state
 * @param {OrderState[]} orders
 * @returns {Panel[]} the most urgent first
 */
function orderPanels({ sale, entry, product, orders: all }, orders) {
  const unsettled = orders.filter(isUnsettled), overdue = unsettled.filter((order) => order.status === "held" && order.dueIn <= 0);
  const running = unsettled.filter((order) => !overdue.includes(order)), basket = running.filter((order) => !order.offer);
  const held = basket.filter((order) => order.status === "held");
  const paid = orders.filter((order) => order.status === "paid" && (!product || order.product === product.id));
  const panels = running.filter((order) => order.offer).map((offer) => entryCode.offerPanel(sale, offer));
  const figure = countdown("pay_within", Math.min(...held.map((order) => order.dueIn)));
  if (held.length) panels.push(panel("held", { tone: "good", figure, lines: basket, action: action("pay") }));
  else if (basket.length) panels.push(panel("confirming", { lines: basket, action: WAIT }));
  if (isOfferOnItsWay(entry, all)) panels.push(panel("confirming", { action: WAIT }));
  if (overdue.length) panels.push(panel("overdue", { title: overdue[0].offer ? "lapsed" : "overdue", hint: "overdue.hint", lines: overdue }));
  if (paid.length && !panels.length) panels.push(panel("paid", { tone: "good", lines: paid }));
  return panels;
}
