// Decides what one element shows: one phase, chosen from what the model knows.
/* exported viewOf */

/** @typedef {[key: string, n?: string | number]} Phrase a message, and what goes in place of its `{n}` */
/**
 * `phase` names the title in the messages, unless `title` does, and `hint` the line under it.
 * @typedef {object} View
 * @property {string} phase
 * @property {string} [title]
 * @property {string} [hint]
 * @property {"good" | "bad"} [tone]
 * @property {Figure} [figure]
 * @property {Figure} [then] a second countdown
 * @property {number} [waitSeconds]
 * @property {Action} [action]
 * @property {Order} [order]
 * @property {string} [notice]
 * @property {boolean} [picker] the products may be chosen from
 */
/** @typedef {{label: string, ms?: number, count?: number}} Figure a countdown or a place */
/**
 * `products` are what is bought or entered for, and `most` is the largest quantity.
 * @typedef {{does: "login" | "enter" | "buy" | "confirm" | "pay" | "wait", label: string, products?: string[], most?: number}} Action
 */
/**
 * What an element is about.
 * @typedef {object} Scope
 * @property {Model} model
 * @property {SaleDocument} doc
 * @property {Product | null} product its one product, or null if the buyer chooses
 * @property {Product[]} chosen best first
 * @property {number} quantity
 * @property {boolean} edited the buyer has changed the choices or the quantity, and not yet sent them
 * @property {Order[]} orders
 */

const MAX_CHOICES = 5;
const NOTICES = [
  "rate_limited", "try_again", "unavailable", "unsent", "bad_token", "challenge_required", "entry_required", "not_your_turn",
  "limit_reached", "too_few", "bad_request",
];
/** @type {Action} */
const WAIT = { does: "wait", label: "wait.button" };
/** @type {Action} */
const LOGIN = { does: "login", label: "login.button" };

/**
 * An order comes before the sale's state, so that its holder is never shown "sold out".
 * @param {Model} model
 * @param {Scope | null | undefined} scope null if there is no such product, and undefined until enough is known
 * @returns {View}
 */
function viewOf({ sale: { fault }, orders, purchase: { attempt, refusal } }, scope) {
  if (!scope) {
    if (scope === null || fault === "not_found") return { phase: "unknown", tone: "bad" };
    return fault ? { phase: "offline", hint: "offline.hint" } : { phase: "loading" };
  }
  const concerns = (/** @type {string | null} */ id) => !id || !scope.product || id === scope.product.id;
  const view = orderView(scope) ?? saleView(scope), last = scope.orders.at(-1);
  if (attempt && view.phase !== "held" && view.phase !== "confirming") {
    const { step, product } = attempt;
    return concerns(product) ? { phase: step, hint: `${step}.hint`, picker: view.picker, action: WAIT } : { ...view, action: view.action && WAIT };
  }
  // While their orders cannot be read, this buyer may be the one who holds the last unit.
  if (view.phase === "sold_out" && orders.failures && !orders.version) return { phase: "offline", hint: "offline.hint" };
  const isRefused = refusal && NOTICES.includes(refusal.code) && concerns(refusal.product);
  if (isRefused && (refusal.code === "limit_reached" || (view.action && view.phase !== "held"))) view.notice = `refused.${refusal.code}`;
  else if (fault) view.notice = "offline.hint";
  else if (last && !view.order && !isLive(last)) view.notice = `order.${last.status}`;
  return view;
}

/**
 * @param {Scope} scope
 * @param {string} label
 * @param {string | null | undefined} time
 */
function countdown({ model }, label, time) {
  const ms = model.sale.clock.until(time);
  return ms > 0 ? { label, ms } : undefined;
}

/**
 * @param {Scope} scope
 * @param {"buy" | "enter"} does
 * @param {string} label
 * @param {Product[]} products
 * @returns {Action}
 */
function actionOn({ model }, does, label, products) {
  if (!products.length) return { does: "wait", label: "choose.button" };
  const most = Math.min(...products.map((product) => model.orders.allowance(product)));
  return most > 0 ? { does, label, products: products.map(({ id }) => id), most } : { does: "wait", label: "limit.button" };
}

/**
 * @param {Scope} scope
 * @param {string} label
 */
const buyAction = (scope, label = "buy.button") => actionOn(scope, "buy", label, scope.chosen.slice(0, 1).filter(({ left }) => left !== 0));

/** @param {Scope} scope */
const canBuyAny = ({ model, doc, product }) =>
  model.sale.state === "open" && (product ? [product] : doc.products).some((each) => each.left !== 0 && model.orders.allowance(each) > 0);

/**
 * @param {Scope} scope
 * @returns {View | undefined}
 */
function orderView(scope) {
  const { model: { sale, entry, saved, purchase }, doc, orders } = scope;
  const find = (/** @type {string} */ status) => orders.find((order) => order.status === status);
  const held = find("held"), queued = find("queued"), last = orders.at(-1);
  if (held) {
    if (sale.clock.until(held.pay_by) <= 0) return { phase: "overdue", hint: "overdue.hint", order: held };
    // Confirming an offer moves its deadline on. The gateway takes that also during a pause and after the close.
    const isOffer = doc.mode !== "queue" && entry.own?.order === held.order && `${held.pay_by}` <= (entry.own.turn_ends ?? "") && saved.get("confirmed") !== held.order;
    if (isOffer) {
      const action = /** @type {Action} */ ({ does: "confirm", label: "confirm.button" });
      return { phase: "turn", title: `${doc.mode}.won`, hint: "won.hint", tone: "good", order: held, figure: countdown(scope, "confirm_within", held.pay_by), action };
    }
    const figure = countdown(scope, "pay_within", held.pay_by);
    return { phase: "held", hint: "held.hint", tone: "good", order: held, figure, action: { does: "pay", label: "pay.button" } };
  }
  if (queued) return { phase: "confirming", hint: "confirming.hint", order: queued, action: WAIT };
  if (last?.status !== "paid") return undefined;
  const more = (doc.mode !== "queue" || entry.hasTurn) && canBuyAny(scope) && purchase.refusal?.code !== "limit_reached";
  return { phase: "paid", hint: "paid.hint", tone: "good", order: last, picker: more, action: more ? buyAction(scope, "more.button") : undefined };
}

/**
 * @param {Scope} scope
 * @returns {View}
 */
function saleView(scope) {
  const { model: { sale, entry: { own }, orders, purchase: { refusal }, signedIn }, doc, product } = scope;
  const state = sale.state === "open" && scope.chosen[0]?.paused ? "paused" : sale.state, stock = product ?? doc;
  const isEmpty = stock.left === 0 && state !== "upcoming", isOver = state === "closed" || (isEmpty && !stock.may_return);
  const hasLine = doc.mode !== "first_come";

  // The order is for another product, and another element shows it.
  const hasOrder = signedIn && orders.list.some(isLive);
  const isAtLimit = hasOrder && (product ? [product] : doc.products).every((each) => orders.allowance(each) <= 0);
  if (isAtLimit) return { phase: "limit", hint: "limit.hint" };
  if (hasOrder && doc.mode === "lottery") return withLeftovers(scope, { phase: "limit", hint: "limit.hint" });
  if (signedIn && own && doc.mode === "lottery" && state !== "upcoming" && (isOver || state !== "paused")) return lotteryView(scope, own);
  if (state === "closed") return { phase: "closed", hint: "closed.hint" };
  if (isOver) return { phase: "sold_out", hint: "sold_out.final", tone: "bad" };
  if (refusal && isBar(refusal.code)) return { phase: "barred", hint: `refused.${refusal.code}`, tone: "bad" };
  if (state === "paused") return { phase: "paused", hint: "paused.hint", picker: true };
  if (!signedIn && isEmpty) return { ...soldOutView(scope), action: LOGIN };
  if (!signedIn) return { phase: "signed_out", hint: "signed_out.hint", ...deadlines(scope), picker: true, action: LOGIN };
  if (doc.entry.required && !own) return entryView(scope);
  if (state === "upcoming" && own) return enteredView(scope, own);
  if (state === "upcoming") return { phase: "upcoming", hint: "upcoming.hint", ...deadlines(scope), picker: true, action: { ...buyAction(scope), does: "wait" } };
  if (hasLine && !scope.model.entry.hasTurn) return queueView(scope, isEmpty);
  if (isEmpty || (doc.waitlist && scope.chosen[0]?.left === 0)) return doc.waitlist ? waitlistView(scope) : soldOutView(scope);
  const action = buyAction(scope);
  if (hasLine) return { phase: "turn", hint: "queue.turn", tone: "good", figure: countdown(scope, "turn_ends", own?.turn_ends), picker: true, action };
  return { phase: "open", hint: "open.hint", figure: countdown(scope, "closes_in", doc.closes), picker: true, action };
}

/**
 * The opening, and before it the close of entries if that comes sooner.
 * @param {Scope} scope
 */
function deadlines(scope) {
  const { opens, entry } = scope.doc;
  const opening = countdown(scope, scope.doc.mode === "lottery" ? "draw_in" : "opens_in", opens);
  const closing = entry.required ? countdown(scope, "entries_close", entry.closes) : undefined;
  const isSooner = closing && (opening ? Date.parse(entry.closes ?? "") < Date.parse(opens ?? "") : entry.closes !== scope.doc.closes);
  return isSooner ? { figure: closing, then: opening } : { figure: opening };
}

/**
 * @param {Scope} scope
 * @returns {View}
 */
function entryView(scope) {
  const { model, doc: { mode, entry }, chosen } = scope;
  const early = countdown(scope, "entries_in", entry.opens);
  if (early) return { phase: "upcoming", hint: `${mode}.hint`, figure: early, picker: true };
  if (model.sale.clock.until(entry.closes) <= 0) return { phase: "entries_closed", hint: model.entry.isAbsent ? "entries_closed.none" : "offline.hint" };
  const hint = mode === "queue" && model.sale.state !== "upcoming" ? "queue.late" : `${mode}.hint`, label = `${mode}.button`;
  return { phase: "enter", hint, ...deadlines(scope), picker: true, action: mode === "lottery" ? actionOn(scope, "enter", label, chosen) : { does: "enter", label } };
}

/**
 * @param {Scope} scope
 * @param {OwnEntry} own
 * @returns {View}
 */
function enteredView(scope, { choices }) {
  const { model: { sale }, doc, product, chosen, edited } = scope;
  /** @type {View} */
  const view = { phase: "entered", hint: `${doc.mode}.entered`, tone: "good", ...deadlines(scope), picker: true };
  if (doc.mode !== "lottery") return view;
  if (sale.clock.until(doc.entry.closes) <= 0) return { ...view, picker: false };
  if (product && choices.length && !choices.includes(product.id)) {
    return choices.length < MAX_CHOICES ? { ...view, action: { does: "enter", label: "add.button", products: [...choices, product.id] } } : view;
  }
  const action = actionOn(scope, "enter", "change.button", chosen);
  if (product && choices.length) action.products = choices;
  // The quantity stays in view, so that it can be changed alone.
  return { ...view, action: edited ? action : (action.most ?? 0) > 1 ? { ...action, does: "wait" } : undefined };
}

/**
 * @param {Scope} scope
 * @param {boolean} isEmpty
 * @returns {View}
 */
function queueView({ model: { entry: { own, ahead } }, doc }, isEmpty) {
  if (!own?.place) return { phase: "drawing", hint: "drawing.hint" };
  if (ahead <= 0) return { phase: "lapsed", hint: "lapsed.hint" };
  const waitSeconds = isEmpty || !doc.admit ? 0 : ahead / doc.admit;
  return { phase: "waiting", hint: isEmpty ? "waiting.empty" : "waiting.hint", figure: { label: "place", count: own.place }, waitSeconds, picker: true };
}

/**
 * An entrant's outcome, which stays after the sale has ended. A winner's order is shown in its place.
 * @param {Scope} scope
 * @param {OwnEntry} own
 * @returns {View}
 */
function lotteryView(scope, { outcome, place, order }) {
  const { model: { sale, orders }, doc } = scope, isClosed = sale.state === "closed";
  const mayStillWin = outcome === "waiting" && !isClosed && (doc.may_return || doc.left !== 0);
  const ended = orders.find(order);
  if (outcome === "pending" || (outcome === "won" && !ended)) return isClosed ? { phase: "closed", hint: "closed.hint" } : { phase: "drawing", hint: "drawing.hint" };
  /** @type {View} */
  let view = { phase: "lapsed", hint: ended && ended.status !== "expired" ? undefined : "lapsed.hint" };
  if (mayStillWin) view = { phase: "standby", hint: "standby.hint", figure: { label: "place", count: place ?? 0 } };
  else if (outcome === "waiting" || outcome === "lost") view = { phase: "lost", hint: "lost.hint" };
  return withLeftovers(scope, view);
}

/**
 * Any entrant of a lottery may buy the units that no waiting entry wants.
 * @param {Scope} scope
 * @param {View} view
 * @returns {View}
 */
function withLeftovers(scope, view) {
  return canBuyAny(scope) ? { ...view, hint: "leftover.hint", picker: true, action: buyAction(scope) } : view;
}

/**
 * @param {Scope} scope
 * @returns {View}
 */
function waitlistView(scope) {
  const { model: { entry: { own }, orders }, chosen } = scope;
  // The entry tells of a win before the list of orders does.
  if (own?.outcome === "won" && !orders.find(own.order)) return { phase: "confirming", hint: "confirming.hint" };
  const isListed = own?.outcome === "waiting" && (!own.choices.length || chosen.every(({ id }) => own.choices.includes(id)));
  if (isListed) return { phase: "standby", hint: "waitlist.joined", figure: { label: "place", count: own.place ?? own.number }, picker: true };
  // An entry gets one offer.
  if (own?.order) return { ...soldOutView(scope), picker: true };
  const action = actionOn(scope, "enter", "waitlist.button", chosen);
  // Joining for one more product keeps the earlier ones.
  action.products &&= [...new Set([...(own?.choices ?? []), ...action.products])].slice(-MAX_CHOICES);
  return { ...soldOutView(scope), hint: "waitlist.hint", picker: true, action };
}

/**
 * @param {Scope} scope
 * @returns {View}
 */
function soldOutView(scope) {
  const wave = countdown(scope, "next_wave", scope.doc.next_wave);
  return { phase: "sold_out", hint: wave ? "sold_out.wave" : "sold_out.may_return", figure: wave };
}
