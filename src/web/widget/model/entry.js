// The buyer's entry. It is asked for again only when the sale's document shows that it may have changed.
/* exported Entry */

/**
 * @typedef {object} OwnEntry
 * @property {string} [receipt] unless the request had it
 * @property {number} number
 * @property {string[]} choices best first; with none, any product will do
 * @property {number} quantity
 * @property {"pending" | "won" | "waiting" | "lost" | "lapsed"} outcome
 * @property {number | null} [place]
 * @property {number | null} [waiting_place]
 * @property {boolean} [passed]
 * @property {boolean} [turn]
 * @property {boolean} [lapsed]
 * @property {string | null} [order]
 * @property {string | null} [turn_ends]
 * @property {number} [poll_after]
 */

/** This near to the front, the gateway counts those who wait for the same product. */
const COUNTED_PLACES = 500;
/** Another gateway may not have heard of a new entry for this long. */
const NEW_ENTRY_MS = 10_000;
/** Latecomers go first in a queue's second round. For a wait shorter than this, the card does not change. */
const BRIEF_WAIT_S = 10;

class Entry extends Poller {
  /** @type {OwnEntry | null} */
  own = null;
  /** The gateway said that there is no entry. */
  isAbsent = false;

  #model;
  #asked = false;
  /** The last receipt that this browser had. With it the gateway need not search for the entry. */
  #lastUsed;
  /** @type {string | null} */
  #receipt;
  /** What the document said of this entry when it was last read. */
  #news = "";
  #madeAt = -Infinity;

  /** @param {Model} model */
  constructor(model) {
    super();
    this.#model = model;
    this.#lastUsed = new Saved(API_BASE + model.path);
    this.#receipt = this.#lastUsed.get("receipt");
    this.#news = this.#readNews();
    this.run(() => this.#read(), model);
  }

  get #isUsed() {
    const { doc } = this.#model.sale;
    return Boolean(doc?.entry.required || doc?.waitlist);
  }

  get isKnown() {
    return this.#asked || !this.#isUsed;
  }

  /** @returns {Record<string, string>} */
  get header() {
    return this.#receipt ? { "X-Drop-Entry": this.#receipt } : {};
  }

  /** Places that must be called before this one. In a queue it is 0 or less from the start of the turn. */
  get ahead() {
    const { sale } = this.#model, { place, choices = [] } = this.own ?? {};
    if (!place || !sale.doc) return NaN;
    if (sale.doc.mode === "queue") return place - sale.doc.frontier;
    const wanted = choices.length ? choices.map((id) => sale.product(id)) : sale.doc.products;
    return place - Math.max(...wanted.map((product) => product?.offered ?? place));
  }

  /** In a queue, and not called yet. */
  get isQueueing() {
    return this.#model.sale.doc?.mode === "queue" && this.own !== null && !(this.ahead <= 0);
  }

  /** @returns {EntryState["turn"]} */
  get turn() {
    const { doc } = this.#model.sale;
    if (doc?.mode !== "queue" || !(this.ahead <= 0)) return "ahead";
    if (doc.second_round && doc.entries - doc.frontier <= BRIEF_WAIT_S * (doc.admit ?? 0)) return "second_round";
    return doc.lapsed < (this.own?.place ?? 0) ? "on" : "over";
  }

  /** How soon the sale's document may have news for this entry, if it waits for any. A hidden tab waits too. */
  get pollMs() {
    const { doc, clock, state } = this.#model.sale, { own, ahead } = this;
    if (!doc || !own) return undefined;
    // A draw that waits for its public value may take hours.
    if (doc.mode !== "first_come" && !own.place) return clamp(-clock.until(doc.opens) / 10, 1_000, SLOW_POLL_MS);
    // The frontier moves no faster than `admit`, so half of the least wait cannot miss the turn.
    if (this.isQueueing) return clamp((ahead / (doc.admit ?? 1)) * 500, state === "open" ? 1_000 : USUAL_POLL_MS, SLOW_POLL_MS);
    // Many offers may end at once, so even the last in line looks several times in a turn.
    if (doc.mode !== "queue" && own.outcome === "waiting") return clamp(Math.min(ahead * 100, doc.turn * 200), USUAL_POLL_MS, SLOW_POLL_MS);
    return this.turn === "on" || this.turn === "second_round" ? USUAL_POLL_MS : undefined;
  }

  /**
   * Takes the reply to entering.
   * @param {{receipt: string, number: number}} reply
   * @param {string[]} choices
   * @param {number} quantity
   */
  made({ receipt, number }, choices, quantity) {
    const { doc, state } = this.#model.sale;
    this.#madeAt = performance.now();
    this.#take({ ...this.own, outcome: "pending", waiting_place: null, receipt, number, choices, quantity });
    if (doc?.drawn || (doc?.mode === "first_come" && state !== "upcoming")) this.wake();
  }

  /** There is no entry, or no longer. */
  left() {
    this.own = null;
    this.isAbsent = true;
  }

  /** The receipt is another account's, so it stays in storage. */
  forget() {
    this.own = this.#receipt = null;
    this.wake();
  }

  saleChanged() {
    if (this.#news !== this.#readNews()) this.wake();
    this.#news = this.#readNews();
  }

  #readNews() {
    const { sale } = this.#model, { doc, state } = sale, { own } = this;
    const wanted = own?.choices.length ? own.choices.map((id) => sale.product(id)) : [doc];
    const gone = wanted.map((stock) => stock?.left === 0 && !stock.may_return);
    // Near the front, anyone who is served or leaves may have been ahead.
    const moves = own?.outcome === "waiting" && this.ahead <= COUNTED_PLACES && [doc?.entry_changes, doc?.products.map(({ offered }) => offered)];
    // A turn's clock stops and starts with the sale's state.
    const news = doc?.mode === "queue" ? this.turn === "on" && state : own && [this.ahead <= 0, state === "closed", gone, moves];
    return `${[this.#isUsed, doc?.drawn, news || ""]}`;
  }

  /** @param {OwnEntry} own */
  #take(own) {
    const { saved, sale: { doc } } = this.#model;
    this.own = own;
    this.isAbsent = false;
    if (own.receipt) this.#lastUsed.set("receipt", (this.#receipt = own.receipt));
    this.#news = this.#readNews();
    // Only a hash from before the draw proves anything.
    if (doc && !doc.drawn && !saved.get("seed_hash")) saved.set("seed_hash", doc.seed_hash);
  }

  async #read() {
    const model = this.#model, { orders } = model, before = this.own;
    if (!this.#isUsed) return Infinity;
    const reply = await model.client.call("GET", `${model.path}/entry`, this.header);
    if (reply.code === "entry_required" && this.#receipt && this.own === before) {
      this.forget();
      return 0;
    }
    const first = !this.#asked;
    this.#asked = true;
    const isUsable = model.identify(reply);
    if (first && reply.status !== 401) orders.wake();
    if (!isUsable) return Infinity;
    // The buyer entered meanwhile, so this reply is out of date.
    if (this.own !== before) return this.#restMs();
    if (reply.code === "ok") this.#take({ choices: [], ...before, ...reply.body });
    else if (reply.status === 404 && performance.now() - this.#madeAt > NEW_ENTRY_MS) this.left();

    const offer = this.own?.order;
    if (!before || (offer && !orders.find(offer))) orders.wake();
    return reply.status === 0 || reply.status >= 429 ? reply : this.#restMs();
  }

  #restMs() {
    const { sale: { doc, clock, state }, orders } = this.#model, { own } = this;
    if (!doc || state === "closed") return Infinity;
    if (state === "upcoming") return renewalMs();
    // A buyer who watches a queue may join it on another device.
    if (!own) return doc.mode === "queue" && doc.drawn && state === "open" && !document.hidden ? SLOW_POLL_MS : Infinity;
    const again = clamp((own.poll_after ?? 1) * 1000, 1_000, SLOW_POLL_MS);
    if (doc.mode === "queue") {
      if (this.turn === "on" && state === "open") return Math.max(clock.until(own.turn_ends) || 0, USUAL_POLL_MS);
      return doc.drawn && !own.place ? again : Infinity;
    }
    // Another gateway may be a moment behind the one that told of the draw, or of an order's end.
    const isBehind = own.outcome === "won" ? !orders.find(own.order) : own.outcome === "pending" && (doc.drawn || doc.waitlist);
    return isBehind || (own.outcome === "waiting" && this.ahead <= 0) ? again : Infinity;
  }
}
