// The panel of what this buyer can still get, or must wait for.
/* exported salePanel */

const MAX_CHOICES = 5;

/** @type {(entry: EntryState, id: string) => boolean} */
const isChosen = ({ choices }, id) => !choices.length || choices.includes(id);

/**
 * The opening, and before it the close of entries if that comes sooner.
 * @param {State} state
 */
function deadlines({ sale: { mode, needsEntry, opensIn, closesIn, entriesCloseIn } }) {
  const opening = countdown(mode === "lottery" ? "draw_in" : "opens_in", opensIn), next = opening ?? countdown("closes_in", closesIn);
  const closing = needsEntry ? countdown("entries_close", entriesCloseIn) : undefined;
  // Two readings of one time differ by a little.
  return closing && !(entriesCloseIn > (next?.ms ?? NaN) - 500) ? { figure: closing, then: next } : { figure: next };
}

/** @type {(name: string, choice: Picks) => Action} */
const enterWith = (name, { ids, quantity }) => action("enter", name, { products: ids, quantity });

/** @type {(product: ProductState) => boolean} */
const isOnSale = ({ left, paused, allowance }) => left !== 0 && !paused && allowance > 0;
/**
 * On sale now, or perhaps later.
 * @type {(product: ProductState) => boolean}
 */
const mayCome = ({ left, may_return: mayReturn, allowance }) => (left !== 0 || mayReturn) && allowance > 0;

/**
 * One product out of those that `isEnabled`, and a quantity.
 * @param {State} state
 * @param {(product: ProductState) => boolean} isEnabled
 * @returns {Choice}
 */
function picking({ picks, product, products }, isEnabled) {
  const draft = picks?.ranks ? null : picks, enabled = products.filter(isEnabled);
  const picked = enabled.find(({ id }) => id === (product?.id ?? draft?.ids[0]));
  const most = picked ? Math.min(picked.allowance, picked.left || Infinity) : 0;
  return { ids: picked ? [picked.id] : [], ranks: false, enabled: enabled.map(({ id }) => id), most, quantity: clamp(draft?.quantity ?? 1, 1, most) };
}

/**
 * @param {State} state
 * @returns {Panel}
 */
function salePanel(state) {
  const { sale: { mode, stage, needsEntry }, login, entry, products, orders } = state;
  if (login === "out") return signedOutPanel(state);
  if (!products.some(({ allowance }) => allowance > 0)) return panel("limit");
  if (stage === "closed") return panel("closed");
  if (stage === "upcoming") {
    if (entry && needsEntry) return entryCode.enteredPanel(state, entry);
    return needsEntry ? entryCode.enterPanel(state) : panel("upcoming", { ...deadlines(state), choice: picking(state, mayCome), action: action("wait", "buy") });
  }
  if (!products.some(mayCome)) return panel("sold_out", { hint: "sold_out.final", tone: "bad" });
  // Entries are taken during a pause, and their close does not wait for it.
  if (needsEntry && !entry) return entryCode.enterPanel(state);
  if (mode === "lottery") {
    // Any entrant may buy the units that no waiting entry wants.
    const isLeftOver = stage === "open" && entry?.outcome !== "pending" && !isOfferOnItsWay(entry, orders) && products.some(isOnSale);
    return isLeftOver ? buyPanel(state, "leftover.hint") : panel("limit", { hint: "leftover.later" });
  }
  if (stage === "paused") return panel("paused", { choice: picking(state, mayCome) });
  return mode === "queue" && entry ? entryCode.queuePanel(state, entry) : buyPanel(state);
}

/**
 * Whoever is signed out may have an order or an offer, so they are led to it and never turned away.
 * @param {State} state
 * @returns {Panel}
 */
function signedOutPanel(state) {
  const { sale: { mode, stage, waveIn, entriesCloseIn }, products } = state, isOver = stage === "closed" || !products.some(mayCome);
  const signIn = (/** @type {Partial<Panel>} */ rest) => panel("signed_out", { action: LOGIN, ...rest });
  if (mode === "lottery" && stage !== "upcoming") return signIn({ title: "result" });
  if (stage !== "upcoming" && (isOver || products.every(({ left }) => left === 0))) {
    return signIn({ title: "none", hint: isOver ? "none.final" : "none.may_return", figure: isOver ? undefined : countdown("next_wave", waveIn) });
  }
  const choice = mode !== "lottery" ? picking(state, mayCome) : entriesCloseIn <= 0 ? undefined : entryCode.ranking(state);
  return signIn({ ...deadlines(state), choice, notice: stage === "paused" ? ["paused"] : undefined });
}

/**
 * For a buyer who may buy whatever is on sale, or join the waiting list for what is not.
 * @param {State} state
 * @param {string} hint while something is on sale
 * @returns {Panel}
 */
function buyPanel(state, hint = "open.hint") {
  const { sale: { waitlist, closesIn, entriesCloseIn, waveIn }, entry, product, products, orders } = state;
  // An entry gets one offer. Choices that are gone for good make room for new ones.
  const kept = entry?.choices.filter((id) => products.every((each) => each.id !== id || mayCome(each))) ?? [];
  const mayJoin = waitlist && !(entriesCloseIn <= 0) && !entry?.order && !entry?.passed && kept.length < MAX_CHOICES;
  const choice = picking(state, (each) => mayCome(each) && (each.left !== 0 || (mayJoin && !(entry && isChosen(entry, each.id)))));
  const picked = products.find(({ id }) => id === choice.ids[0]), wave = countdown("next_wave", waveIn);
  const choose = action("wait", "choose"), soldOut = panel("sold_out", { hint: wave ? "sold_out.wave" : "sold_out.may_return", figure: wave });
  if (!choice.enabled.length) return entry && waitlist && !entry.order ? { ...soldOut, figure: undefined } : soldOut;
  if (picked?.left === 0 || !products.some((each) => each.left !== 0 && mayCome(each))) {
    const join = picked ? enterWith("waitlist", { ...choice, ids: [...kept, picked.id] }) : choose;
    return { ...soldOut, title: products.some(isOnSale) ? "waitlist" : undefined, hint: "waitlist.hint", choice, action: join };
  }
  if (picked?.paused || !products.some(isOnSale)) return panel("paused", { choice });
  const name = orders.some((order) => isLive(order) && (!product || order.product === product.id)) ? "more" : "buy";
  const buy = picked ? action("buy", name, { products: choice.ids, quantity: choice.quantity }) : choose;
  return panel("open", { hint, figure: countdown("closes_in", closesIn), choice, action: buy });
}
