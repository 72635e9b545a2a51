// One buyer's attempt at one product: what is known, how it is kept fresh, entering and buying.
// Nothing here touches the page.
/* exported Purchase */

/**
 * @typedef {object} Details
 * @property {string | null} name
 * @property {number | null} price
 * @property {string | null} currency
 * @property {number | null} currency_exponent
 * @property {number} per_user
 * @property {"first_come" | "queue" | "lottery"} mode
 * @property {{required: boolean, opens: string | null, closes: string | null}} entry
 * @property {{kind: "pow" | "captcha", before: "entry" | "token", site_key: string | null} | null} challenge
 * @property {string | null} checkout
 */
/** @typedef {{state: string, left: number | null, may_return: boolean, opens: string | null, closes: string | null, next_wave: string | null}} Stock */
/** @typedef {{number: number, place: number | null, turn: boolean, lapsed: boolean, wait: number | null}} Standing */
/**
 * `inDoubt`: the token was sent and no answer has settled it, so it may already be an order.
 * @typedef {{token: string, expires: string, quantity: number, inDoubt: boolean}} Ticket
 */
/**
 * @typedef {object} Host
 * @property {JwtSource} jwt
 * @property {(siteKey: string | null, stop: AbortSignal) => Promise<string>} captcha
 * @property {() => number} cooldownMs
 * @property {() => void} changed
 * @property {(name: string, detail: object) => void} tell
 */

const MAX_BACKOFF_MS = 15_000;
const MISSING_ORDER_GRACE_MS = 10_000;

/** @param {Order} order */
const isUnsettled = (order) => order.status === "queued" || order.status === "held";

class Purchase {
  clock = new Clock();
  /** @type {Details | null} */
  details = null;
  /** @type {Stock | null} */
  stock = null;
  /** @type {Standing | null} */
  standing = null;
  /** @type {Order[]} */
  orders = [];
  /** @type {boolean | null} null until the gateway has been asked */
  signedIn = null;
  /** @type {"checking" | "joining" | "buying" | "retrying" | null} */
  busy = null;
  /** @type {string | null} the code of the last refusal */
  refusal = null;
  /** @type {string | null} why the product cannot be read */
  fault = null;

  #host;
  #client;
  #salePath;
  #path;
  #stop = new AbortController();
  #pollers = { stock: new Poller(), standing: new Poller(), orders: new Poller() };
  #failures = { stock: 0, standing: 0, orders: 0, buy: 0 };
  #streamAfter = 0;
  #ordersVersion = 0;
  #orderedAt = -Infinity;
  /** A test account sees its practice stock only if it says who it is. */
  #isTester = false;

  /**
   * @param {string} sale
   * @param {string} product
   * @param {Host} host
   */
  constructor(sale, product, host) {
    this.#host = host;
    this.#client = new Client(host.jwt, this.#stop.signal);
    this.#salePath = `sales/${encodeURIComponent(sale)}`;
    this.#path = `${this.#salePath}/products/${encodeURIComponent(product)}`;
    /** @type {Saved<string>} */
    this.receipt = new Saved(`receipt:${API_BASE}${this.#salePath}`);
    /** @type {Saved<Ticket>} */
    this.ticket = new Saved(`ticket:${API_BASE}${this.#path}`);
    /** @type {Saved<{order: string, ticket: Ticket}>} kept until the ledger has the order, as Redis may lose it */
    this.queued = new Saved(`queued:${API_BASE}${this.#path}`);
    /** @type {Saved<number>} when the cool-down ends, on the gateway's clock */
    this.readyAt = new Saved(`ready:${API_BASE}${this.#path}`);
  }

  start() {
    const stop = this.#stop.signal;
    this.#pollers.stock.run(() => this.#readStock().finally(this.#host.changed), stop);
    this.#pollers.standing.run(() => this.#readStanding().finally(this.#host.changed), stop);
    this.#pollers.orders.run((woken) => this.#readOrders(woken).finally(this.#host.changed), stop);
  }

  stop() {
    this.#stop.abort();
  }

  /** Called when the tab is shown or hidden, and when the network returns. */
  wake() {
    if (!document.hidden) Object.values(this.#pollers).forEach((poller) => poller.wake());
    else if (this.orders.some(isUnsettled)) this.#pollers.orders.wake();
  }

  /** The sale's state. It opens and closes by the clock, so a crowd need not ask at that instant. */
  get state() {
    const { state = "upcoming", opens, closes } = this.stock ?? {};
    if (this.clock.until(closes) <= 0) return "closed";
    return state === "upcoming" && this.clock.until(opens) <= 0 ? "open" : state;
  }

  /** Units that this buyer may still order. */
  get allowance() {
    const live = this.orders.filter((order) => isUnsettled(order) || order.status === "paid");
    return (this.details?.per_user ?? 1) - live.reduce((sum, order) => sum + order.quantity, 0);
  }

  get coolingMs() {
    return Math.max(0, (this.readyAt.value ?? 0) - this.clock.now());
  }

  enter() {
    return this.#act("joining", async () => {
      const reply = await this.#post("entry", `${this.#salePath}/entry`, {});
      if (reply.code !== "ok") return this.#refused(reply);
      this.receipt.value = reply.body.receipt;
      this.#pollers.standing.wake();
    });
  }

  /** @param {number} quantity */
  buy(quantity) {
    return this.#act("buying", async () => {
      let ticket = this.ticket.value;
      // A token that was refused is still good, and using it again spares a challenge.
      if (!ticket?.inDoubt && !(ticket && this.clock.until(ticket.expires) > 5_000)) {
        const reply = await this.#post("token", `${this.#path}/token`, this.#entryHeader());
        if (reply.code !== "ok") return this.#refused(reply);
        ticket = { token: reply.body.token, expires: reply.body.expires, quantity, inDoubt: false };
      }
      await this.#spend(ticket.inDoubt ? ticket : { ...ticket, quantity });
    });
  }

  /**
   * Sends one token until the outcome is known. It is saved first, so a refresh carries on with it.
   * @param {Ticket} ticket
   */
  async #spend(ticket) {
    const stop = this.#stop.signal;
    let inDoubt = ticket.inDoubt;
    this.#failures.buy = 0;
    this.ticket.value = { ...ticket, inDoubt: true };
    while (!stop.aborted) {
      this.#setBusy(inDoubt ? "retrying" : "buying");
      const reply = await this.#client.call("POST", `${this.#path}/buy?quantity=${ticket.quantity}`, { "X-Drop-Token": ticket.token });
      if (stop.aborted) return;
      this.#coolDown(this.#host.cooldownMs());
      if (reply.code === "ordered") {
        this.ticket.value = null;
        this.#orderedAt = performance.now();
        const { order, status, quantity, pay_by, test } = reply.body;
        if (status === "queued") this.queued.value = { order, ticket };
        this.#takeOrders([...this.orders.filter((known) => known.order !== order), { order, status, quantity, pay_by, test }]);
        this.#pollers.orders.wake();
        this.#pollers.stock.wake();
        return;
      }
      inDoubt ||= reply.code === "unavailable";
      if (inDoubt && reply.code === "unauthenticated") return this.#refused(reply);
      // A limit answers before the store is asked, so it says nothing of an earlier try.
      const unanswered = reply.code === "unavailable" || (inDoubt && reply.status === 429);
      // Nor does an expired token or a closed sale, but then the order list does.
      if (!unanswered && (!inDoubt || (await this.#listOrders()).code === "ok")) {
        this.ticket.value = reply.code === "bad_token" ? null : { ...ticket, inDoubt: false };
        if (inDoubt && this.orders.some(isUnsettled)) return this.#pollers.orders.wake();
        return this.#refused(reply);
      }
      this.#setBusy("retrying");
      await sleep(jitter(this.#backoff("buy", reply)), stop);
    }
  }

  /**
   * @param {"joining" | "buying"} busy
   * @param {() => Promise<void>} action
   */
  async #act(busy, action) {
    if (this.busy) return;
    this.refusal = null;
    this.#setBusy(busy);
    try {
      await action();
    } finally {
      this.#setBusy(null);
    }
  }

  /**
   * Asks for an entry or a token, after the challenge if the sale sets one there.
   * @param {"entry" | "token"} step
   * @param {string} path
   * @param {Record<string, string>} headers
   * @returns {Promise<Reply>}
   */
  async #post(step, path, headers) {
    const challenge = this.details?.challenge;
    if (challenge?.before !== step) return this.#client.call("POST", path, headers);
    const { busy } = this;
    this.#setBusy("checking");
    let answer;
    try {
      if (challenge.kind === "captcha") {
        answer = await this.#host.captcha(challenge.site_key, this.#stop.signal);
      } else {
        const puzzle = await this.#client.call("GET", `${step === "entry" ? this.#salePath : this.#path}/challenge`);
        if (puzzle.code !== "ok") return puzzle;
        answer = await solveProof(puzzle.body, this.#stop.signal);
      }
    } catch (error) {
      if (!this.#stop.signal.aborted) console.warn("dropgate:", error);
      return { status: 0, code: "challenge_required", body: {}, retryMs: 0 };
    }
    this.#setBusy(busy);
    return this.#client.call("POST", path, { ...headers, "X-Drop-Challenge": answer });
  }

  /** @param {Reply} reply */
  #refused({ code, body, retryMs }) {
    if (this.#stop.signal.aborted) return;
    this.refusal = code;
    this.#host.tell("refused", { code });
    if (code === "unauthenticated") {
      this.signedIn = false;
      return;
    }
    this.#coolDown(Math.max(jitter(retryMs), code === "not_open" ? 1_000 : this.#host.cooldownMs()));
    if (code === "entry_required") this.#forgetEntry();
    // The sale's rules may have changed since the page loaded.
    if (code === "entry_required" || code === "challenge_required") this.#readDetails();
    if (code === "not_your_turn") this.#pollers.standing.wake();
    if (code === "limit_reached" || body.orders?.length) this.#pollers.orders.wake();
    if (code === "sold_out" && body.left > 0) this.refusal = "too_few";
    if (this.stock && code === "sold_out" && !(body.left > 0)) {
      this.stock = { ...this.stock, state: code, left: 0, may_return: body.may_return, next_wave: body.next_wave };
    } else if (this.stock && (code === "paused" || code === "closed")) {
      this.#pollers.stock.wake();
    }
  }

  async #readDetails() {
    const reply = await this.#client.call("GET", `${this.#path}/details`, {}, { anonymous: !this.#isTester });
    if (reply.code === "ok") this.details = reply.body;
    return reply;
  }

  async #readStock() {
    const details = this.details ? null : await this.#readDetails();
    const reply = details && details.code !== "ok" ? details : await this.#client.call("GET", this.#path, {}, { anonymous: !this.#isTester });
    if (reply.code !== "ok") {
      // One lost poll is not worth a warning over a page that works.
      if (!this.stock || this.#failures.stock > 0) this.fault = reply.code;
      return this.#backoff("stock", reply);
    }
    this.#failures.stock = 0;
    this.fault = null;
    this.clock.set(reply.body.now);
    this.stock = reply.body;
    const { state, left, may_return: mayReturn, opens, next_wave: nextWave } = reply.body;
    const hopeful = state === "open" || state === "paused" || (state === "sold_out" && mayReturn);
    const usual = hopeful && !document.hidden ? 3_000 : 30_000;
    // Just after a moment that changes the stock; the jitter spreads the crowd.
    const moments = [opens, nextWave].map((time) => this.clock.until(time) + 1_000).filter((ms) => ms > 1_000);
    return Math.min(left === null && state === "open" ? 1_000 : usual, ...moments);
  }

  async #readStanding() {
    if (!this.receipt.value) return Infinity;
    const reply = await this.#client.call("GET", `${this.#salePath}/entry`, this.#entryHeader());
    // Another account's receipt, left in this browser.
    if (reply.code === "entry_required") this.#forgetEntry();
    if (reply.code === "unauthenticated") this.signedIn = false;
    if (reply.code !== "ok") return reply.status === 401 ? Infinity : this.#backoff("standing", reply);
    this.#failures.standing = 0;
    const changed = this.stock && (reply.body.state !== this.stock.state || reply.body.may_return !== this.stock.may_return);
    if (changed && (reply.body.turn || reply.body.state !== "open")) this.#pollers.stock.wake();
    this.standing = reply.body;
    if (this.details?.mode === "first_come" || reply.body.state === "closed") return Infinity;
    return Math.min(Math.max(reply.body.poll_after * 1000 || 0, 1_000), 60_000);
  }

  /** @param {AbortSignal} woken */
  async #readOrders(woken) {
    if (this.orders.some(isUnsettled) && !document.hidden && performance.now() >= this.#streamAfter) {
      const heard = await this.#client.stream(`${this.#path}/events`, (data) => this.#takeOrders(data.orders), woken);
      if (heard || woken.aborted) return this.orders.some(isUnsettled) ? 1_000 : Infinity;
      this.#streamAfter = performance.now() + jitter(30_000);
    }
    const reply = await this.#listOrders();
    if (reply.status === 401 || reply.status === 403) {
      this.signedIn = reply.status === 403;
      if (this.signedIn) this.refusal = reply.code;
      return Infinity;
    }
    // After the close a gateway says this once the sale has left Redis, but also during a passing fault.
    if (reply.code === "closed") this.orders = this.orders.filter((order) => order.status !== "held" || this.clock.until(order.pay_by) > 0);
    if (reply.code !== "ok") {
      // Not knowing must not hide the button: the gateway decides at the click.
      this.signedIn ??= true;
      return this.#backoff("orders", reply);
    }
    this.#failures.orders = 0;
    this.signedIn = true;
    if (reply.body.test && !this.#isTester) {
      this.#isTester = true;
      await this.#readDetails();
      this.#pollers.stock.wake();
    }
    if (this.ticket.value?.inDoubt) this.buy(this.ticket.value.quantity);
    if (!this.orders.some(isUnsettled)) return Infinity;
    if (document.hidden) return 15_000;
    if (performance.now() >= this.#streamAfter) return 0;
    return this.orders.some((order) => order.status === "queued") ? 1_000 : 3_000;
  }

  async #listOrders() {
    const version = this.#ordersVersion;
    const reply = await this.#client.call("GET", `${this.#path}/orders`);
    // A list that was under way when an order was won must not wipe that order.
    if (reply.code === "ok" && version === this.#ordersVersion) this.#takeOrders(reply.body.orders);
    return reply;
  }

  /** @param {Order[]} orders */
  #takeOrders(orders) {
    if (this.#stop.signal.aborted) return;
    const before = new Map(this.orders.map((order) => [order.order, order.status]));
    // Another gateway may not have heard of a new order yet. Later, a missing order is one that
    // the store lost while it was only queued: its token is sent again or, failing that, its buyer is told.
    const fresh = performance.now() - this.#orderedAt < MISSING_ORDER_GRACE_MS;
    const resent = this.#checkQueued(orders, fresh);
    const missing = this.orders.filter((known) => known.order !== resent && !orders.some(({ order }) => order === known.order));
    const lost = missing.filter(({ status }) => status === "queued" || status === "rejected").map((order) => ({ ...order, status: "rejected" }));
    this.orders = [...(fresh ? missing : lost), ...orders];
    this.#ordersVersion += 1;
    for (const order of this.orders.filter(({ order: id, status }) => before.get(id) !== status)) {
      this.refusal = null;
      if (before.has(order.order) && !isUnsettled(order)) this.#pollers.stock.wake();
      this.#host.tell("order", order);
    }
    this.#host.changed();
  }

  /**
   * @param {Order[]} orders as the store has them
   * @param {boolean} fresh
   * @returns {string | undefined} the order whose token is being sent again
   */
  #checkQueued(orders, fresh) {
    const queued = this.queued.value;
    const found = orders.find(({ order }) => order === queued?.order);
    if (!queued || (found ? found.status === "queued" : fresh)) return undefined;
    this.queued.value = null;
    if (found || this.busy || this.ticket.value?.inDoubt || this.clock.until(queued.ticket.expires) <= 0) return undefined;
    this.ticket.value = { ...queued.ticket, inDoubt: true };
    this.buy(queued.ticket.quantity);
    return queued.order;
  }

  /** @returns {Record<string, string>} */
  #entryHeader() {
    return this.receipt.value ? { "X-Drop-Entry": this.receipt.value } : {};
  }

  #forgetEntry() {
    this.receipt.value = null;
    this.standing = null;
  }

  /** @param {number} ms */
  #coolDown(ms) {
    this.readyAt.value = this.clock.now() + ms;
  }

  /** @param {Purchase["busy"]} busy */
  #setBusy(busy) {
    this.busy = busy;
    this.#host.changed();
  }

  /**
   * @param {"stock" | "standing" | "orders" | "buy"} what
   * @param {Reply} reply
   */
  #backoff(what, reply) {
    return Math.max(reply.retryMs, Math.min(1_000 * 2 ** this.#failures[what]++, MAX_BACKOFF_MS));
  }
}
