// The sale's public document. It is the same for everyone, so a CDN may serve it.
/* exported Sale, renewalMs */

/**
 * @typedef {object} Product
 * @property {string} id
 * @property {string | null} name
 * @property {number | null} price
 * @property {number} per_user
 * @property {number | null} left
 * @property {boolean} may_return
 * @property {boolean} [paused] this product alone
 * @property {number} [offered] the highest place that has been offered a unit
 */
/**
 * @typedef {object} SaleDocument
 * @property {"first_come" | "queue" | "lottery"} mode
 * @property {SaleState["stage"] | "sold_out"} state
 * @property {number | null} left
 * @property {boolean} may_return
 * @property {string} now
 * @property {string | null} opens
 * @property {string | null} closes
 * @property {string | null} next_wave
 * @property {number | null} per_user
 * @property {string | null} currency
 * @property {number | null} currency_exponent
 * @property {string | null} checkout
 * @property {{kind: "pow" | "captcha", before: "entry" | "token", site_key: string | null} | null} challenge
 * @property {{required: boolean, opens: string | null, closes: string | null}} entry
 * @property {boolean} guests
 * @property {boolean} logins
 * @property {boolean} waitlist
 * @property {number} turn in seconds
 * @property {number | null} admit places a second
 * @property {number} entries
 * @property {number} frontier
 * @property {number} lapsed
 * @property {boolean} second_round
 * @property {number} entry_changes
 * @property {boolean} drawn
 * @property {string | null} seed_hash
 * @property {number} product_count
 * @property {Product[]} products the first 100
 */

const USUAL_POLL_MS = 3_000;
const SLOW_POLL_MS = 30_000;
/** Any request renews a session, so the click at the opening need not wait for the shop. */
const renewalMs = () => 480_000 + Math.random() * 120_000;
/** A document that is older than the last one by more than this is no stale copy: the gateway's clock was stepped. */
const STALE_COPY_MS = 10_000;

class Sale extends Poller {
  clock = new Clock();
  /** @type {SaleDocument | null} */
  doc = null;
  /** @type {string | null} why the sale cannot be read */
  fault = null;

  #model;
  #path;
  /** @type {Map<string, Product | null>} products on the page that the document has no room for */
  #unlisted = new Map();
  /** When the newest thing that is known of the stock was true. */
  #knownAt = 0;

  /** @param {Model} model */
  constructor(model) {
    super();
    this.#model = model;
    this.#path = model.path;
    this.run(() => this.#read(), model);
  }

  /** The sale's state. It opens and closes by the clock, so a crowd need not ask at that instant. */
  get state() {
    const { state = "upcoming", opens, closes } = this.doc ?? {};
    if (this.clock.until(closes) <= 0) return "closed";
    return state === "upcoming" && this.clock.until(opens) <= 0 ? "open" : state;
  }

  /**
   * @param {string | null} id
   * @returns {Product | null | undefined} null if there is no such product, and undefined until that is known
   */
  product(id) {
    if (!id || !this.doc) return null;
    const { products, product_count: count } = this.doc;
    return products.find((product) => product.id === id) ?? (count > products.length ? this.#unlisted.get(id) : null);
  }

  /** @param {string} id */
  name(id) {
    return this.product(id)?.name ?? id;
  }

  /**
   * What orders cost, in minor units. One that is only queued has no price of its own yet.
   * @param {Order[]} orders
   */
  amount(orders) {
    return orders.reduce((sum, { product, price, quantity }) => sum + quantity * (price ?? this.product(product)?.price ?? 0), 0);
  }

  /** The products on the page that nobody can buy now, and "" once the sale has closed. */
  get gone() {
    const ids = this.#model.widgets.flatMap((widget) => widget.product() ?? this.doc?.products.map(({ id }) => id) ?? []);
    return this.state === "closed" ? [""] : ids.filter((id) => this.state !== "upcoming" && this.product(id)?.left === 0);
  }

  /** A test account buys from the sale's twin. */
  usePracticeStock() {
    if (this.#path.endsWith("~test")) return;
    this.#path += "~test";
    this.#unlisted.clear();
    this.doc = null;
    this.wake();
  }

  /**
   * Takes the word of a refusal, which is newer than any cached document.
   * @param {string} id
   * @param {boolean} mayReturn
   */
  soldOut(id, mayReturn) {
    Object.assign(this.product(id) ?? {}, { left: 0, may_return: mayReturn });
    this.#knownAt = this.clock.now();
  }

  /** @param {string} path */
  #get(path) {
    return this.#model.client.call("GET", path, {}, { anonymous: true });
  }

  async #read() {
    const path = this.#path, reply = await this.#get(path);
    if (path !== this.#path) return 0;
    if (reply.code !== "ok") return this.#failed(reply);
    /** @type {SaleDocument} */
    const doc = reply.body, written = Date.parse(doc.now);
    // A cache tells how long it kept the document by Age, or by a Date of its own. Both are rounded, and
    // the button must not turn on early, so a second is taken off.
    const served = Math.max(written + Number(reply.headers?.get("Age")) * 1000 || 0, Date.parse(reply.headers?.get("Date") ?? "") || 0);
    this.clock.set(Math.max(written, served - 1_000));
    const model = this.#model;
    // Offers outlast a waiting list that a reload has taken away.
    const hasEntries = doc.entry.required || doc.waitlist || doc.entries > 0;
    if (hasEntries) {
      if (!(await loadEntryCode())) return this.#failed(NO_REPLY);
      if (path !== this.#path) return 0;
    }
    const first = !this.doc;
    if (first || written >= this.#knownAt || written < this.#knownAt - STALE_COPY_MS) {
      this.doc = doc;
      this.#knownAt = written;
    }
    if (hasEntries) model.entry ??= new entryCode.Entry(model);
    model.entry?.saleChanged();
    if (first) model.orders.wake();

    const ids = new Set(model.widgets.map((widget) => widget.product()));
    const failure = (await Promise.all([...ids].map((id) => id && this.#readUnlisted(id, doc)))).find(Boolean);
    if (failure) return this.#failed(failure);
    model.orders.saleChanged();
    this.fault = null;
    return this.#restMs(doc);
  }

  /**
   * @param {string} id
   * @param {SaleDocument} doc
   * @returns {Promise<Reply | undefined>} the reply that failed
   */
  async #readUnlisted(id, { products, product_count: count }) {
    if (count <= products.length || products.some((product) => product.id === id)) return undefined;
    const path = `${this.#path}/products/${encodeURIComponent(id)}`, known = this.#unlisted.get(id);
    const replies = await Promise.all((known ? [path] : [path, `${path}/details`]).map((each) => this.#get(each)));
    const failure = replies.find(({ code }) => code !== "ok");
    if (failure && failure.status !== 404) return failure;
    const bodies = replies.map(({ body }) => body);
    this.#unlisted.set(id, failure ? null : Object.assign({ id }, known, ...bodies, { paused: bodies[0].state === "paused" }));
    return undefined;
  }

  /** @param {Reply} reply */
  #failed(reply) {
    // One lost poll is not worth a warning over a page that works.
    if (!this.doc || this.failures > 0) this.fault = reply.code;
    return reply;
  }

  /** @param {SaleDocument} doc */
  #restMs({ state, may_return: mayReturn, opens, closes, next_wave: nextWave }) {
    const hopeful = state === "open" || state === "paused" || (state === "sold_out" && mayReturn);
    const usual = hopeful ? (this.#model.entry?.pollMs ?? (document.hidden ? SLOW_POLL_MS : USUAL_POLL_MS)) : SLOW_POLL_MS;
    // Just after a moment that changes the stock; the jitter spreads the crowd. A cached document may still be
    // from before it.
    const moments = [state === "upcoming" ? opens : null, nextWave, state === "closed" ? null : closes].map((time) => Math.max(this.clock.until(time), 0) + 1_000);
    return Math.min(usual, ...moments.filter(Boolean));
  }
}
