// The buyer's orders for every product of the sale, kept fresh while one of them can still change.
/* exported Orders */

/**
 * `offer` says that the ledger made it for an entry, and the buyer has not confirmed it.
 * @typedef {{order: string, product: string, status: string, quantity: number, price?: number | null, pay_by: string | null, test: boolean, offer?: boolean}} Order
 */

const MISSING_ORDER_GRACE_MS = 10_000;

/** @param {Order} order */
const isUnsettled = (order) => order.status === "queued" || order.status === "held";
/** @param {Order} order */
const isLive = (order) => isUnsettled(order) || order.status === "paid";

class Orders extends Poller {
  /** @type {Order[]} oldest first */
  list = [];
  /** How often the list has been replaced: 0 until it has come. */
  version = 0;

  #model;
  #asked = false;
  #streamAfter = 0;
  #orderedAt = -Infinity;
  #wasHidden = false;
  /** @type {string[] | null} what was gone before the list was last read, and still is; null until it has been */
  #goneBefore = null;

  /** @param {Model} model */
  constructor(model) {
    super();
    this.#model = model;
    this.run((woken) => this.#read(woken), model);
  }

  /** Nobody has an order before they have entered and been called, so a waiting crowd need not ask. */
  get #mayExist() {
    const { sale: { doc }, entry } = this.#model;
    if (!doc?.entry.required || !entry) return doc !== null;
    const isWaiting = entry.isQueueing && !entry.own?.turn && !entry.own?.lapsed;
    // The buyer may have entered and bought on another device.
    return entry.isKnown && !isWaiting && (!entry.isAbsent || this.#model.sale.gone.length > 0);
  }

  /** Whether the list would show it, had the buyer got the last unit of a product on another device. */
  get isCurrent() {
    return !this.#mayExist || (this.#goneBefore !== null && this.#model.sale.gone.every((id) => this.#goneBefore?.includes(id)));
  }

  saleChanged() {
    const { gone } = this.#model.sale;
    this.#goneBefore &&= this.#goneBefore.filter((id) => gone.includes(id));
    if (this.#asked && this.#model.signedIn && !this.isCurrent && !this.failures) this.wake();
  }

  /**
   * Takes it as known, from another reply, that the list lacks no order for these products.
   * @param {string[]} ids
   */
  vouchFor(ids) {
    this.#goneBefore = [...(this.#goneBefore ?? []), ...ids];
  }

  get isKnown() {
    return this.#asked || (this.#model.entry?.isKnown !== false && this.#model.sale.doc !== null && !this.#mayExist);
  }

  /** @param {string | null | undefined} id */
  find(id) {
    return this.list.find(({ order }) => order === id);
  }

  /**
   * Units of a product that this buyer may still order.
   * @param {Product} product
   */
  allowance({ id, per_user: limit }) {
    const units = (/** @type {Order[]} */ orders) => orders.filter(isLive).reduce((sum, order) => sum + order.quantity, 0);
    const saleLimit = this.#model.sale.doc?.per_user ?? Infinity;
    return Math.min(limit - units(this.list.filter((order) => order.product === id)), saleLimit - units(this.list));
  }

  /**
   * Takes the reply to a purchase or a release.
   * @param {string} product
   * @param {Omit<Order, "product">} reply
   */
  add(product, { order, status, quantity, price, pay_by, test, offer }) {
    const told = { order, product, status, quantity, price, pay_by, test, offer };
    this.#orderedAt = performance.now();
    this.#take(this.find(order) ? this.list.map((known) => (known.order === order ? told : known)) : [...this.list, told]);
    this.wake();
  }

  async fetch() {
    const model = this.#model, version = this.version, { gone } = model.sale;
    const reply = await model.client.call("GET", `${model.path}/orders`);
    if (reply.code === "ok" || reply.code === "closed") this.#goneBefore = gone;
    // A list that was under way when an order was won must not wipe that order.
    if (model.identify(reply) && reply.code === "ok" && version === this.version) this.#take(reply.body.orders);
    return reply;
  }

  /** @param {AbortSignal} woken */
  async #read(woken) {
    if (!this.list.length && !this.#mayExist) return Infinity;
    // A wake-up cuts the stream short and may be about another product, so then the whole list is read.
    // It is also read when the tab is shown again, as a stream tells of no other product or account.
    if (!this.#wasHidden && this.isCurrent && (await this.#stream(woken))) return this.list.some(isUnsettled) ? 1_000 : this.#idleMs;
    const { sale: { clock }, purchase } = this.#model;
    const reply = await this.fetch();
    this.#asked = true;
    this.#wasHidden = document.hidden;
    if (reply.status === 401 || reply.status === 403) return Infinity;
    // After the close a gateway says this once the sale has left Redis, but also during a passing fault.
    if (reply.code === "closed") this.list = this.list.filter((order) => order.status !== "held" || clock.until(order.pay_by) > 0);
    if (reply.code !== "ok") return reply;
    purchase.resume();
    if (!this.list.some(isUnsettled)) return this.#idleMs;
    if (this.#streamable) return 0;
    const usual = document.hidden ? 15_000 : this.list.some((order) => order.status === "queued") ? 1_000 : USUAL_POLL_MS;
    return this.#dueMs < -USUAL_POLL_MS ? usual : clamp(this.#dueMs, 1_000, usual);
  }

  get #idleMs() {
    const { sale: { state, doc }, entry } = this.#model;
    if (state === "upcoming" && !entry) return renewalMs();
    // A unit can return and go to the buyer's other device between two polls of the sale.
    return state === "sold_out" && doc?.may_return && !document.hidden ? SLOW_POLL_MS : Infinity;
  }

  /** Until the next payment is due. */
  get #dueMs() {
    const held = this.list.filter((order) => order.status === "held");
    return Math.min(...held.map((order) => this.#model.sale.clock.until(order.pay_by)));
  }

  /** The product whose stream would tell all that can change. With several, the list is polled. */
  get #streamable() {
    const [product, another] = new Set(this.list.filter(isUnsettled).map((order) => order.product));
    return another || document.hidden || this.#dueMs <= 0 || performance.now() < this.#streamAfter ? undefined : product;
  }

  /**
   * @param {AbortSignal} woken
   * @returns {Promise<boolean>} whether the stream ran to its end, so that the list is up to date
   */
  async #stream(woken) {
    const product = this.#streamable;
    if (!product) return false;
    // A stream may go silent without closing, so it is not trusted past a payment's deadline.
    const limit = new Deadline(Math.min(this.#dueMs, 3_600_000), woken);
    const onEvent = (/** @type {{orders: Order[]}} */ { orders }) => {
      const merged = [...this.list.filter((order) => order.product !== product), ...orders.map((order) => ({ ...order, product }))];
      const age = (/** @type {Order} */ { order }) => this.list.findIndex((known) => known.order === order) >>> 0;
      this.#take(merged.sort((a, b) => age(a) - age(b)));
    };
    const heard = await this.#model.client.stream(`${this.#model.productPath(product)}/events`, onEvent, limit.signal);
    if (!heard && !limit.signal.aborted) this.#streamAfter = performance.now() + jitter(30_000);
    limit.end();
    return heard;
  }

  /** @param {Order[]} orders as the store has them */
  #take(orders) {
    const model = this.#model;
    if (model.stop.aborted) return;
    const before = new Map(this.list.map((order) => [order.order, order.status]));
    // Another gateway may not have heard of a new order yet. Later, a missing order is one that
    // the store lost while it was only queued: its token is sent again or, failing that, its buyer is told.
    const fresh = performance.now() - this.#orderedAt < MISSING_ORDER_GRACE_MS;
    const resent = model.purchase.resendIfLost(orders, fresh);
    const missing = this.list.filter((known) => known.order !== resent && !orders.some(({ order }) => order === known.order));
    const lost = missing.filter(({ status }) => status === "queued" || status === "rejected").map((order) => ({ ...order, status: "rejected" }));
    this.list = fresh ? [...orders, ...missing] : [...lost, ...orders];
    this.version += 1;
    for (const order of this.list.filter(({ order: id, status }) => before.get(id) !== status)) {
      const settled = before.has(order.order) && !isUnsettled(order);
      // The limit holds until an order ends unpaid, however much else is learnt.
      if (model.purchase.refusal?.code !== "limit_reached" || (settled && !isLive(order))) model.purchase.refusal = null;
      if (settled) model.sale.wake();
      if (settled ? model.entry?.own : model.entry?.isAbsent) model.entry?.wake();
    }
    model.changed();
  }
}
