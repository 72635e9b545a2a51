// Decides what the buyer sees: one phase, chosen from what the purchase knows.
/* exported viewOf */

/**
 * `phase` names the title in the messages, and `hint` the line under it.
 * @typedef {object} View
 * @property {string} phase
 * @property {string} [hint]
 * @property {"good" | "bad"} [tone]
 * @property {{label: string, ms?: number, count?: number}} [figure] a countdown or a place
 * @property {number | null} [waitSeconds]
 * @property {{does: "login" | "enter" | "buy" | "pay" | "wait", label: string}} [action]
 * @property {Order} [order]
 * @property {string} [notice]
 */

const NOTICES = ["rate_limited", "try_again", "unavailable", "bad_token", "challenge_required", "entry_required", "limit_reached", "too_few", "bad_request"];

/**
 * An order comes before the sale's state, so that its holder is never shown "sold out".
 * @param {Purchase} purchase
 * @returns {View}
 */
function viewOf(purchase) {
  const { details, stock, signedIn, fault, busy, refusal } = purchase;
  if (!details || !stock || signedIn === null) {
    if (!fault) return { phase: "loading" };
    return fault === "unknown_product" || fault === "not_found" ? { phase: "unknown", tone: "bad" } : { phase: "offline", hint: "offline.hint" };
  }
  if (busy && !purchase.orders.some(isUnsettled)) return { phase: busy, hint: `${busy}.hint`, action: { does: "wait", label: "wait.button" } };
  const view = (signedIn && orderView(purchase)) || saleView(purchase, details, stock);
  const last = purchase.orders.at(-1)?.status ?? "";
  if (fault) view.notice = "offline.hint";
  else if (refusal && NOTICES.includes(refusal) && view.action && !view.order) view.notice = `refused.${refusal}`;
  else if (!view.order && signedIn && ["expired", "cancelled", "refunded", "rejected"].includes(last)) view.notice = `order.${last}`;
  return view;
}

/**
 * @param {Purchase} purchase
 * @returns {View | null}
 */
function orderView(purchase) {
  const find = (/** @type {string} */ status) => purchase.orders.find((order) => order.status === status);
  const held = find("held"), queued = find("queued"), paid = find("paid");
  if (held) {
    const ms = purchase.clock.until(held.pay_by);
    if (ms <= 0) return { phase: "overdue", hint: "overdue.hint", order: held };
    const figure = ms > 0 ? { label: "pay_within", ms } : undefined;
    return { phase: "held", hint: "held.hint", tone: "good", order: held, figure, action: { does: "pay", label: "pay.button" } };
  }
  if (queued) return { phase: "confirming", hint: "confirming.hint", order: queued, action: { does: "wait", label: "wait.button" } };
  if (!paid) return null;
  const admitted = purchase.details?.mode === "first_come" || purchase.standing?.turn;
  const more = admitted && purchase.allowance > 0 && purchase.state === "open" && purchase.refusal !== "limit_reached";
  return { phase: "paid", hint: "paid.hint", tone: "good", order: paid, action: more ? { does: "buy", label: "more.button" } : undefined };
}

/**
 * @param {Purchase} purchase
 * @param {Details} details
 * @param {Stock} stock
 * @returns {View}
 */
function saleView(purchase, details, stock) {
  const { state, clock, refusal } = purchase;
  const countdown = (/** @type {string} */ label, /** @type {string | null} */ time) =>
    clock.until(time) > 0 ? { label, ms: clock.until(time) } : undefined;
  const opening = countdown("opens_in", stock.opens);
  const needsEntry = details.entry.required && !purchase.receipt.value;
  const waiting = details.entry.required && details.mode !== "first_come" && !purchase.standing?.turn;

  if (state === "closed") return { phase: "closed", hint: "closed.hint" };
  if (state === "sold_out" && !stock.may_return) return { phase: "sold_out", hint: "sold_out.final", tone: "bad" };
  if (refusal === "denied" || refusal === "not_eligible") return { phase: "barred", hint: `refused.${refusal}`, tone: "bad" };
  if (state === "paused") return { phase: "paused", hint: "paused.hint" };
  if (state === "sold_out" && !(purchase.signedIn && (needsEntry || waiting))) {
    const wave = countdown("next_wave", stock.next_wave);
    /** @type {View["action"]} */
    const action = purchase.signedIn ? undefined : { does: "login", label: "login.button" };
    return { phase: "sold_out", hint: wave ? "sold_out.wave" : "sold_out.may_return", figure: wave, action };
  }
  if (!purchase.signedIn) {
    return { phase: "signed_out", hint: "signed_out.hint", figure: opening, action: { does: "login", label: "login.button" } };
  }
  if (needsEntry) {
    const early = countdown("entries_in", details.entry.opens);
    if (early) return { phase: "upcoming", hint: `${details.mode}.hint`, figure: early };
    // An entry made on another device is found by entering again.
    if (clock.until(details.entry.closes) <= 0) {
      const action = refusal === "closed" ? undefined : { does: /** @type {const} */ ("enter"), label: "find.button" };
      return { phase: "entries_closed", hint: action ? "entries_closed.hint" : "entries_closed.none", action };
    }
    const hint = details.mode === "queue" && !opening ? "queue.late" : `${details.mode}.hint`;
    return { phase: "enter", hint, figure: opening, action: { does: "enter", label: `${details.mode}.button` } };
  }
  if (state === "upcoming" && details.entry.required) return { phase: "entered", hint: `${details.mode}.entered`, tone: "good", figure: opening };
  if (state === "upcoming") return { phase: "upcoming", hint: "upcoming.hint", figure: opening, action: { does: "wait", label: "buy.button" } };
  if (waiting) return waitingView(purchase.standing, details.mode, state);
  const buy = { does: /** @type {const} */ ("buy"), label: "buy.button" };
  if (details.mode === "first_come") return { phase: "open", hint: "open.hint", figure: countdown("closes_in", stock.closes), action: buy };
  return { phase: "turn", hint: `${details.mode}.turn`, tone: "good", action: buy };
}

/**
 * @param {Standing | null} standing
 * @param {string} mode
 * @param {string} state
 * @returns {View}
 */
function waitingView(standing, mode, state) {
  if (!standing?.place) return { phase: "drawing", hint: "drawing.hint" };
  if (standing.lapsed) return { phase: "lapsed", hint: "lapsed.hint" };
  const figure = { label: "place", count: standing.place };
  if (mode === "lottery") return { phase: "standby", hint: "standby.hint", figure };
  return { phase: "waiting", hint: state === "sold_out" ? "waiting.empty" : "waiting.hint", figure, waitSeconds: standing.wait };
}
