// The panels of an entry: making it, changing it, and what became of it.
/* exported describeEntry, enterPanel, enteredPanel, offerPanel, outcomePanel, queuePanel */

/**
 * A lottery's choices as the buyer has them on the screen.
 * @param {State} state
 * @returns {Choice}
 */
function ranking({ picks, entry, product, products }) {
  const draft = picks?.ranks ? picks : null, known = (/** @type {string} */ id) => products.some((each) => each.id === id);
  const ids = product ? (entry?.choices ?? [product.id]) : (draft?.ids.filter(known) ?? entry?.choices ?? []);
  const most = Math.min(...products.filter(({ id }) => product || ids.includes(id)).map(({ allowance }) => allowance));
  const enabled = products.map(({ id }) => id).filter((id) => ids.length < MAX_CHOICES || ids.includes(id));
  return { ids, ranks: true, enabled, most: most < Infinity ? most : 0, quantity: draft ? Math.min(draft.quantity, most) : (entry?.quantity ?? 1) };
}

/** @type {(state: State, entry: EntryState) => boolean} */
function isEdited(state, { choices, quantity }) {
  const wanted = ranking(state);
  return `${[wanted.ids, wanted.quantity]}` !== `${[choices, quantity]}`;
}

/**
 * Takes the element's product out of the entry. An entry with no choices would stand for any product, so the last
 * takes the entry with it.
 * @type {(state: State, entry: EntryState, name: string) => Action}
 */
function leaveAction({ product }, { choices, quantity }, name) {
  const ids = choices.filter((id) => product && id !== product.id);
  return ids.length ? enterWith("remove", { ids, quantity, ranks: true }) : action("leave", name);
}

/**
 * For a buyer with no entry, in a sale that needs one.
 * @param {State} state
 * @returns {Panel}
 */
function enterPanel(state) {
  const { sale: { mode, stage, entriesOpenIn, entriesCloseIn } } = state, isLottery = mode === "lottery";
  const choice = isLottery ? ranking(state) : picking(state, mayCome), hint = `${mode}.hint`;
  if (entriesOpenIn > 0) return { phase: "upcoming", hint, figure: countdown("entries_in", entriesOpenIn), choice };
  if (entriesCloseIn <= 0 || (isLottery && stage !== "upcoming")) {
    if (!state.isEntryKnown) return panel("offline");
    return state.login !== "in" && state.canSignIn ? signedOutPanel(state) : panel("entries_closed", { hint: "entries_closed.none" });
  }
  const enter = !isLottery ? action("enter", mode) : choice?.ids.length ? enterWith(mode, choice) : action("wait", "choose");
  return { phase: "enter", hint: mode === "queue" && stage !== "upcoming" ? "queue.late" : hint, ...deadlines(state), choice, action: enter };
}

/**
 * For an entrant, before the opening.
 * @param {State} state
 * @param {EntryState} entry
 * @returns {Panel}
 */
function enteredPanel(state, entry) {
  const { sale: { mode, entriesCloseIn }, product } = state, times = deadlines(state);
  const entered = panel("entered", { hint: `${mode}.entered`, tone: "good", ...times });
  if (mode !== "lottery") return { ...entered, choice: picking(state, mayCome) };
  const isOpen = !(entriesCloseIn <= 0), choice = ranking(state);
  if (product && !isChosen(entry, product.id)) {
    const other = panel(isOpen ? "enter" : "entries_closed", { title: "not_chosen", ...times });
    if (!isOpen) return other;
    const ids = [...entry.choices, product.id];
    return ids.length > MAX_CHOICES ? { ...other, hint: "not_chosen.full" } : { ...other, action: enterWith("add", { ...choice, ids }) };
  }
  if (!isOpen) return { ...entered, notice: missedNotice(state, entry) };
  const save = choice.ids.length || product ? enterWith("change", choice) : action("wait", "choose");
  return { ...entered, choice, action: isEdited(state, entry) ? save : undefined, leave: leaveAction(state, entry, "withdraw") };
}

/** @type {(state: State, entry: EntryState) => Phrase | undefined} */
const missedNotice = (state, entry) => (state.picks?.ranks && isEdited(state, entry) ? ["refused.missed"] : undefined);

/**
 * What became of an entry in a lottery or on a waiting list. It stays after the sale has ended.
 * @param {State} state
 * @param {EntryState} entry
 * @returns {Panel | undefined} nothing where an order tells it, or there is nothing to tell yet
 */
function outcomePanel(state, entry) {
  const { sale: { mode, stage, waitlist, needsEntry }, orders, product, products } = state, isLottery = mode === "lottery";
  if (stage === "upcoming" || !(isLottery || waitlist)) return undefined;
  const { outcome, order, ahead, waiting_place: place } = entry, holds = orders.some(isLive);
  if (isOfferOnItsWay(entry, orders) || (isLottery ? holds : order)) return undefined;
  const wanted = products.filter(({ id }) => isChosen(entry, id)), isWaiting = outcome !== "lost" && stage !== "closed";
  // On a waiting list, what is on sale needs no waiting for.
  if (!isLottery && (!wanted.some(({ allowance }) => allowance > 0) || wanted.some((each) => isWaiting && isOnSale(each)))) return undefined;
  const notice = isLottery ? missedNotice(state, entry) : undefined;
  if (isLottery && outcome === "pending") return stage === "closed" ? undefined : panel("drawing", { notice });
  const later = stage !== "closed" && products.some(mayCome) && !(stage === "open" && products.some(isOnSale)) ? "leftover.later" : undefined;
  if (order || outcome === "lapsed") return panel("lapsed", { hint: later });
  if (!isWaiting) return panel("lost", { hint: later ?? "lost.hint", notice });
  if (product && !wanted.length) return panel("standby", { title: "not_chosen" });
  return panel("standby", {
    hint: isLottery ? "standby.hint" : "waitlist.joined",
    notice: stage === "paused" ? ["paused"] : notice,
    figure: place ? { label: "place", count: place } : ahead > 0 ? { label: "place.most", count: ahead } : undefined,
    then: countdown("next_wave", state.sale.waveIn),
    // A reservation would go with its place on the list.
    leave: needsEntry ? undefined : leaveAction(state, entry, "leave"),
  });
}

/**
 * For an entrant of a queue that has opened, while units may still be had.
 * @param {State} state
 * @param {EntryState} entry
 * @returns {Panel}
 */
function queuePanel(state, { place, turn, turnEndsIn, waitSeconds }) {
  if (!place) return panel("drawing");
  if (turn === "over") return panel("lapsed", { hint: "lapsed.later" });
  const buying = buyPanel(state, turn === "on" ? "queue.turn" : "leftover.hint"), isBuying = buying.phase === "open";
  if (turn === "second_round") return { ...buying, isTurn: isBuying };
  if (turn === "on") {
    const figure = countdown("turn_ends", turnEndsIn), first = figure && !(state.sale.closesIn < turnEndsIn) ? figure : buying.figure;
    return isBuying ? { ...buying, phase: "turn", tone: "good", isTurn: true, figure: first } : { ...buying, figure: figure ?? buying.figure, then: figure && buying.figure };
  }
  const waiting = panel("waiting", { figure: { label: "place", count: place }, choice: picking(state, mayCome) }), wave = countdown("next_wave", state.sale.waveIn);
  if (state.products.some(({ left }) => left !== 0)) return { ...waiting, waitSeconds };
  return { ...waiting, hint: wave ? "sold_out.wave" : "waiting.empty", then: wave };
}

/**
 * The gateway takes a confirmation also during a pause and after the close.
 * @type {(sale: SaleState, offer: OrderState) => Panel}
 */
const offerPanel = ({ mode }, offer) => ({
  phase: "turn",
  title: mode === "lottery" ? "lottery.won" : "first_come.won",
  hint: "won.hint",
  tone: "good",
  isTurn: true,
  figure: countdown("confirm_within", offer.dueIn),
  lines: [offer],
  action: action("confirm", "confirm", { products: [offer.product], quantity: offer.quantity }),
});

/**
 * The entry in a line. Once there is an offer, that says what the buyer has, which may be less than they asked for.
 * @type {(entry: EntryState, scene: Scene) => string}
 */
function describeEntry({ number, order, choices, quantity }, { words, sale }) {
  const names = sale.doc?.product_count === 1 && quantity === 1 ? [] : choices.map((id) => sale.name(id));
  return [words.say("entry", number), !order && `${quantity > 1 ? `${quantity} × ` : ""}${names.join(" › ")}`].filter(Boolean).join(" · ");
}
