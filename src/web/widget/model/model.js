// One model for each sale, which all its elements on the page share. Nothing in this folder touches the page.
/* exported reconcile */

/**
 * An element, as the model sees it.
 * @typedef {object} Widget
 * @property {() => string | null} sale
 * @property {() => string | null} product
 * @property {() => string | JwtSource | null} jwt
 * @property {() => boolean} hasLogin
 * @property {(siteKey: string | null, stop: AbortSignal) => Promise<string>} captcha
 * @property {() => number} cooldownMs
 * @property {(model: Model) => void} render
 * @property {(name: string, detail: object) => void} tell
 */

/** @type {Set<Widget>} the elements that are in the document */
const widgets = new Set();
/** @type {Map<string, Model>} */
const models = new Map();

/** Whether a refusal shuts the buyer out of the whole sale. */
const isBar = (/** @type {string | undefined} */ code) => code === "denied" || code === "not_eligible";

/** Gives each sale on the page its model, and ends the others. Several changes in a row cause one start. */
function reconcile() {
  queueMicrotask(() => {
    for (const model of models.values()) if (!model.widgets.length || model.hadJwt !== Boolean(model.jwt)) model.end();
    for (const widget of widgets) {
      const id = widget.sale();
      if (!id) continue;
      const model = models.get(id) ?? new Model(id);
      if (model.sale.doc && model.sale.product(widget.product()) === undefined) model.sale.wake();
      widget.render(model);
    }
  });
}

class Model {
  /** @type {boolean | null} null until the gateway has been asked */
  signedIn = null;
  /** The buyer's entry and orders have been asked for, so there is something true to show. */
  ready = false;
  /** @type {string | undefined} the gateway's name for whoever is signed in */
  account;
  /** @type {Entry | undefined} in a sale that takes entries */
  entry;

  #id;
  #stop = new AbortController();
  /** @type {BroadcastChannel | undefined} */
  #tabs;

  /** @param {string} id */
  constructor(id) {
    models.set(id, this);
    this.#id = id;
    this.stop = this.#stop.signal;
    this.path = `sales/${encodeURIComponent(id)}`;
    this.hadJwt = Boolean(this.jwt);
    this.client = new Client(() => (typeof this.jwt === "function" ? this.jwt.call(null) : this.jwt), this.stop);
    this.saved = new Saved(API_BASE + this.path);
    this.sale = new Sale(this);
    this.orders = new Orders(this);
    this.purchase = new Purchase(this);

    const until = { signal: this.stop };
    document.addEventListener("visibilitychange", () => this.#wake(), until);
    // A window that lies beside another is never hidden.
    for (const name of ["online", "focus"]) window.addEventListener(name, () => this.#wake(), until);
    window.addEventListener("pageshow", (event) => event.persisted && this.restart(), until);
    try {
      this.#tabs = new BroadcastChannel(`dropgate:${API_BASE}${this.path}`);
      this.#tabs.onmessage = ({ data: account }) => account !== (this.account ?? "") && this.readBuyer();
    } catch {
      // Blocked with storage. A tab still catches up when it is shown.
    }
  }

  get widgets() {
    return [...widgets].filter((widget) => widget.sale() === this.#id);
  }

  /** A page has one buyer, so one element's login serves them all. */
  get jwt() {
    return this.widgets.map((widget) => widget.jwt()).find(Boolean);
  }

  /** @param {string} id */
  productPath(id) {
    return `${this.path}/products/${encodeURIComponent(id)}`;
  }

  /** @param {Widget} widget */
  #draft(widget) {
    return new Saved(API_BASE + this.productPath(widget.product() ?? ""));
  }

  /**
   * What the buyer picked stays through a refresh and a sign-in; what was another account's does not.
   * @param {Widget} widget
   */
  picks(widget) {
    const picks = this.#draft(widget).get("picks");
    return picks?.account && this.account && picks.account !== this.account ? null : picks;
  }

  /**
   * @param {Widget} widget
   * @param {Picks | null} picks
   */
  setPicks(widget, picks) {
    this.#draft(widget).set("picks", picks && { ids: picks.ids, quantity: picks.quantity, ranks: picks.ranks, account: this.#owner });
    if (this.purchase.refusal?.code === "sold_out") this.purchase.refusal = null;
    this.changed();
  }

  /** Whose stored values are kept apart from others'. A guest's account changes when they sign in, and they keep theirs. */
  get #owner() {
    return this.sale.doc?.guests ? undefined : this.account;
  }

  changed() {
    if (this.stop.aborted) return;
    this.ready ||= this.signedIn === false || (this.signedIn === true && this.entry?.isKnown !== false && this.orders.isKnown);
    for (const widget of this.widgets) widget.render(this);
  }

  readBuyer() {
    this.entry?.wake();
    this.orders.wake();
  }

  /**
   * Has the other tabs ask the gateway again, which keeps it the only source of truth.
   * @param {string} [unlessAccount] tabs that already show this account need not ask
   */
  tellTabs(unlessAccount) {
    if (!this.stop.aborted) this.#tabs?.postMessage(unlessAccount ?? null);
  }

  /**
   * Takes from a reply who is signed in.
   * @param {Reply} reply to a request for the buyer's entry or orders
   * @returns {boolean} whether the rest of the reply is of use
   */
  identify({ status, code, body: { account, test } }) {
    if (this.account && (account ? account !== this.account : status === 401)) this.restart();
    if (this.stop.aborted) return false;
    if (status === 401 && this.signedIn !== false) this.tellTabs("");
    // Not knowing must not hide the button: the gateway decides at the click.
    this.signedIn = status === 0 || status >= 429 ? (this.signedIn ?? true) : status !== 401;
    if (isBar(code)) this.purchase.refusal = { code, does: "buy", product: null };
    if (account && !this.account) {
      this.account = account;
      if (this.#owner) this.saved = new Saved(`${API_BASE}${this.path}:${account}`);
      this.tellTabs(account);
    }
    if (test) this.sale.usePracticeStock();
    return status !== 401 && !isBar(code);
  }

  end() {
    if (this.stop.aborted) return;
    this.#stop.abort();
    this.#tabs?.close();
    models.delete(this.#id);
  }

  restart() {
    this.end();
    reconcile();
  }

  #wake() {
    if (document.hidden) return void (this.orders.list.some(isUnsettled) && this.orders.wake());
    // The buyer may have met the sale's conditions meanwhile, or been unbanned.
    if (isBar(this.purchase.refusal?.code)) this.purchase.refusal = null;
    this.sale.wake();
    // The sale's document tells a queue all that it needs.
    if (!(this.signedIn && this.entry?.isQueueing)) this.readBuyer();
  }
}
