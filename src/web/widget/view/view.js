// What one element shows, as a pure function of its state.
//
// A card is a list of panels, each about one thing: an offer, the basket, the entry's outcome, what is on sale.
// Each is decided by itself, so none can hide another. The first gives the element its `state`.
/* exported LOGIN, countdown, viewOf */

/** @typedef {[key: string, n?: string | number]} Phrase a message, and what goes in place of its `{n}` */
/**
 * `phase` names the title in the messages, unless `title` does.
 * @typedef {object} Panel
 * @property {string} phase
 * @property {string} [title]
 * @property {string} [hint]
 * @property {Phrase} [notice]
 * @property {"good" | "bad"} [tone]
 * @property {boolean} [isTurn] worth telling a buyer who is in another tab
 * @property {Figure} [figure]
 * @property {Figure} [then] a second countdown
 * @property {number} [waitSeconds]
 * @property {OrderState[]} [lines]
 * @property {Choice} [choice]
 * @property {Action} [action]
 * @property {Action} [leave] gives up the entry, or one of its choices
 */
/** @typedef {{label: string, ms?: number, count?: number}} Figure a countdown or a place */
/**
 * What the buyer may set before they act. `most` is the largest quantity.
 * @typedef {Picks & {enabled: string[], most: number}} Choice
 */
/**
 * `wait` is a button that is off, and whose label says why.
 * @typedef {object} Action
 * @property {"login" | "enter" | "buy" | "confirm" | "pay" | "leave" | "release" | "refresh" | "wait"} does
 * @property {Phrase} label
 * @property {string[]} [products]
 * @property {number} [quantity]
 */
/** @typedef {{panels: Panel[], history: OrderState[]}} View `history` is the orders that no panel lists */

const NOTICES = [
  "rate_limited", "try_again", "unavailable", "unsent", "offline", "bad_token", "challenge_required", "entry_required", "not_your_turn",
  "too_few", "guest_limit", "bad_request",
];

/** @type {(does: Action["does"], name?: string, rest?: Partial<Action>) => Action} */
const action = (does, name = does, rest = {}) => ({ does, label: [`${name}.button`], ...rest });
/** @type {(phase: string, rest?: Partial<Panel>) => Panel} */
const panel = (phase, rest) => ({ phase, hint: `${rest?.title ?? phase}.hint`, ...rest });
/** @type {(label: string, ms: number) => Figure | undefined} */
const countdown = (label, ms) => (ms > 0 ? { label, ms } : undefined);

const WAIT = action("wait");
const LOGIN = action("login");

/**
 * @param {ReturnType<typeof stateOf>} state
 * @returns {View}
 */
function viewOf(state) {
  if (typeof state === "string") return { panels: [state === "offline" ? panel(state) : { phase: state, tone: state === "unknown" ? "bad" : undefined }], history: [] };
  const { product, attempt, refusal, network } = state;
  const orders = ordersToShow(state), ordered = orderPanels(state, orders);
  const concerns = (/** @type {{product: string | null}} */ about) => !product || !about.product || about.product === product.id;
  const isOwn = (/** @type {Panel} */ { lines }) => !lines || lines.some(concerns);
  const outcome = state.entry ? entryCode.outcomePanel(state, state.entry) : undefined, selling = truthful(state, salePanel(state));

  /** The panel whose button led to an attempt or a refusal. */
  const source = (/** @type {Attempt | Refusal} */ about) => {
    const isAbout = (/** @type {Order} */ line) => line.product === about.product && (about.does === "release" || (about.does === "confirm" && line.offer));
    return ordered.find(({ lines }) => lines?.some(isAbout)) ?? (concerns(about) ? (about.does === "leave" && outcome) || selling : undefined);
  };
  if (attempt?.step) Object.assign(source(attempt) ?? {}, panel(attempt.step), { title: undefined, tone: undefined, action: WAIT });
  // Below the first, a panel is worth its room only with something to do or to wait for.
  const panels = [...ordered.filter(isOwn), ...(outcome ? [outcome] : []), selling, ...ordered.filter((each) => !isOwn(each))]
    .filter((each, at) => at === 0 || each.action || each.figure || each.choice || each.leave || each.lines);

  const shownOr = (/** @type {Panel | undefined} */ wanted) => panels.find((each) => each === wanted) ?? panels[0];
  const last = orders.filter(concerns).at(-1), refused = refusal && source(refusal);
  // A buyer who has released one item of several needs no telling.
  if (last && !isLive(last) && !(last.status === "cancelled" && orders.some(isLive))) shownOr(selling).notice ??= [`order.${statusOf(last)}`];
  if (network === "down") panels[0].notice = ["offline.hint"];
  if (refused) shownOr(refused).notice = noticeOf(state, refusal, refused) ?? shownOr(refused).notice;

  for (const each of panels) holdBack(state, each);
  return { panels, history: orders.filter((order) => !panels.some(({ lines }) => lines?.includes(order))) };
}

/**
 * Says "sold out" or "ended" only to a buyer who is known to hold nothing.
 * @param {State} state
 * @param {Panel} selling
 * @returns {Panel}
 */
function truthful(state, selling) {
  const { login, canSignIn, orders, entry, areOrdersKnown, network, refusal } = state;
  const isOver = selling.phase === "sold_out" || selling.phase === "closed";
  if (isBar(refusal?.code) && !(isOver && areOrdersKnown)) {
    // The buyer may meet the conditions at any moment, and only the gateway can tell.
    const { action: usual = WAIT, figure, choice } = selling;
    const retry = usual.does === "wait" ? action("refresh", "retry") : { ...usual, label: action("wait", "retry").label };
    return { phase: "barred", hint: `refused.${refusal?.code}`, tone: "bad", figure, choice, action: retry };
  }
  if (!isOver) return selling;
  if (orders.some(isLive) || isOfferOnItsWay(entry, orders)) return { ...selling, title: selling.action ? "waitlist" : "no_more", tone: undefined };
  if (!areOrdersKnown) return network === "up" ? { phase: "loading" } : panel("offline");
  if (login === "in" || !canSignIn) return selling;
  return selling.action ? { ...selling, title: "waitlist" } : signedOutPanel(state);
}

/**
 * @param {State} state
 * @param {Refusal} refusal
 * @param {Panel} source
 * @returns {Phrase | undefined} nothing where the panel itself tells why, or the refusal no longer matters
 */
function noticeOf({ products, entry }, { code, does, product }, source) {
  const taken = products.find(({ id, left }) => id === product && left === 0);
  if (code === "sold_out") return taken && ["refused.sold_out", nameOf(taken)];
  if (code === "closed") return entry && (does === "enter" || does === "leave") ? ["refused.missed"] : undefined;
  return code === "limit_reached" || (NOTICES.includes(code) && (source.action || source.leave)) ? [`refused.${code}`] : undefined;
}

/**
 * Turns off the buttons that must wait for another request, or for the cool-down.
 * @param {State} state
 * @param {Panel} shown
 */
function holdBack({ attempt, cooldown: { ms, won } }, shown) {
  const { does = "", products = [] } = shown.action ?? {};
  if (attempt) shown.leave &&= WAIT;
  if (attempt && shown.choice) shown.choice.enabled = [];
  if (attempt && does !== "pay") shown.action &&= WAIT;
  else if (ms > 0 && ["buy", "confirm", "enter"].includes(does) && (!won || (does === "buy" && products[0] === won))) shown.action = { does: "wait", label: ["cooldown.button", Math.ceil(ms / 1000)] };
}
