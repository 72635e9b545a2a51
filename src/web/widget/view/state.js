// All that a card depends on, as plain data: no clock, no request and no page.
/* exported stateOf */

/**
 * A time is in milliseconds from now, and NaN when there is none.
 * @typedef {object} State
 * @property {SaleState} sale
 * @property {"in" | "out" | "anonymous"} login `anonymous` is nobody yet, in a sale that makes a guest at the first click
 * @property {boolean} canSignIn
 * @property {ProductState | null} product the element's one product, or null if the buyer chooses
 * @property {ProductState[]} products those that the element sells
 * @property {Picks | null} picks
 * @property {EntryState | null} entry
 * @property {boolean} isEntryKnown
 * @property {OrderState[]} orders in the whole sale, oldest first
 * @property {boolean} areOrdersKnown they were read after the stock ran out, so the last unit is not this buyer's
 * @property {"up" | "down" | "orders_down"} network
 * @property {Attempt | null} attempt
 * @property {Refusal | null} refusal
 * @property {{ms: number, won: string | null}} cooldown after a win it holds only for that product
 */
/**
 * @typedef {object} SaleState
 * @property {SaleDocument["mode"]} mode
 * @property {"upcoming" | "open" | "paused" | "closed"} stage
 * @property {boolean} waitlist
 * @property {boolean} needsEntry
 * @property {number} opensIn
 * @property {number} closesIn
 * @property {number} entriesOpenIn
 * @property {number} entriesCloseIn
 * @property {number} waveIn
 */
/** @typedef {Product & {allowance: number}} ProductState `allowance` is the units that this buyer may still order */
/** @typedef {{ids: string[], quantity: number, ranks: boolean}} Picks not sent yet; `ranks` says that they are for a lottery's entry */
/**
 * @typedef {object} EntryFacts
 * @property {number} ahead places to be called before this one
 * @property {"ahead" | "on" | "over" | "second_round"} turn in a queue
 * @property {number} turnEndsIn
 * @property {number} waitSeconds
 * @typedef {Omit<OwnEntry, "turn"> & EntryFacts} EntryState
 */
/** @typedef {Order & {dueIn: number, isElsewhere: boolean}} OrderState `isElsewhere`: another element of the page shows it */

/**
 * @param {Model} model
 * @param {Widget} widget
 * @param {Picks | null} picks
 * @returns {State | "loading" | "offline" | "unknown"} a word while there is nothing to say of the sale
 */
function stateOf(model, widget, picks) {
  const { sale, entry, orders, purchase, signedIn, widgets } = model, { doc, fault } = sale;
  const id = widget.product() ?? (doc?.product_count === 1 ? doc.products[0].id : null), found = sale.product(id);
  if (fault === "not_found" || (doc && id && found === null)) return "unknown";
  if (!doc || !model.ready || (id && !found)) return fault ? "offline" : "loading";
  const until = (/** @type {string | null | undefined} */ time) => sale.clock.until(time);
  const products = (found ? [found] : doc.products).map((each) => ({ ...each, allowance: orders.allowance(each) }));
  const { own = null, ahead = NaN, turn = "ahead" } = entry ?? {};
  const isElsewhere = (/** @type {Order} */ { product }) => widget !== widgets[0] || widgets.some((other) => (other.product() ?? product) === product);
  return {
    sale: {
      mode: doc.mode,
      stage: sale.state === "sold_out" ? "open" : sale.state,
      waitlist: doc.waitlist,
      needsEntry: doc.entry.required,
      opensIn: until(doc.opens),
      closesIn: until(doc.closes),
      entriesOpenIn: until(doc.entry.opens),
      entriesCloseIn: until(doc.entry.closes),
      waveIn: until(doc.next_wave),
    },
    login: signedIn ? "in" : doc.guests ? "anonymous" : "out",
    canSignIn: !doc.guests || (doc.logins && widget.hasLogin()),
    product: found ? products[0] : null,
    products,
    picks,
    entry: own && { ...own, ahead, turn, turnEndsIn: until(own.turn_ends), waitSeconds: ahead / (doc.admit ?? Infinity) },
    isEntryKnown: !signedIn || own !== null || Boolean(entry?.isAbsent),
    orders: orders.list.map((order) => ({ ...order, dueIn: until(order.pay_by), isElsewhere: isElsewhere(order) })),
    areOrdersKnown: !signedIn || orders.isCurrent,
    network: fault ? "down" : orders.failures ? "orders_down" : "up",
    attempt: purchase.attempt,
    refusal: purchase.refusal,
    cooldown: purchase.cooldown,
  };
}
