// What the buyer does: entering and buying, one at a time for the whole sale.
/* exported Purchase */

/** @typedef {"checking" | "joining" | "buying" | "retrying"} Step */
/**
 * `product` is null for an entry.
 * @typedef {{step: Step, product: string | null, widget: Widget}} Attempt
 */

class Purchase {
  /** @type {Attempt | null} */
  attempt = null;
  /** @type {{code: string, product: string | null} | null} the last refusal */
  refusal = null;

  #model;
  #resumed = false;
  /** When the cool-down ends on the page's own clock, which a better reading of the gateway's cannot shorten. */
  #readyAt = 0;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
  }

  get coolingMs() {
    return Math.max(0, this.#readyAt - performance.now(), (this.#model.saved.get("ready") ?? 0) - this.#model.sale.clock.now());
  }

  /**
   * Enters, or changes the entry's choices.
   * @param {Widget} widget
   * @param {string[]} choices
   * @param {number} quantity
   */
  enter(widget, choices, quantity) {
    const model = this.#model;
    return this.#act({ step: "joining", product: null, widget }, async (attempt) => {
      const query = choices.map((id) => `product=${encodeURIComponent(id)}&`).join("");
      const reply = await this.#post(attempt, "entry", model.path, query && `?${query}quantity=${quantity}`);
      if (reply.code !== "ok") return this.#refused(attempt, reply);
      model.entry.made(reply.body, choices, quantity);
      model.tellTabs();
    });
  }

  /**
   * Orders a product, or confirms the order that is held for the buyer.
   * @param {Widget} widget
   * @param {string} product
   * @param {number} quantity
   */
  buy(widget, product, quantity) {
    const model = this.#model;
    let ticket = model.saved.get("ticket");
    return this.#act({ step: "buying", product: ticket?.inDoubt ? ticket.product : product, widget }, async (attempt) => {
      if (ticket?.inDoubt) return this.#spend(attempt, ticket);
      // A token that was refused is still good, and using it again spares a challenge.
      if (ticket?.product !== product || model.sale.clock.until(ticket.expires) < 5_000) {
        const reply = await this.#post(attempt, "token", model.productPath(product));
        // Without a token there is no order, so a lost reply leaves nothing in doubt.
        if (reply.code !== "ok") return this.#refused(attempt, reply, reply.code === "unavailable" ? "unsent" : reply.code);
        ticket = { product, token: reply.body.token, expires: reply.body.expires, quantity, inDoubt: false };
      }
      return this.#spend(attempt, { ...ticket, quantity });
    });
  }

  /** Carries on with a purchase that a refresh cut short. Later, a token in doubt is another tab's to settle. */
  resume() {
    if (!this.#resumed) this.#resend();
    this.#resumed = true;
  }

  /**
   * Sends the token of a queued order again, if the store has lost that order.
   * @param {Order[]} orders as the store has them
   * @param {boolean} fresh it is too early to call an order lost
   * @returns {string | undefined} the order whose token is being sent again
   */
  resendIfLost(orders, fresh) {
    const { saved, sale } = this.#model, queued = saved.get("queued");
    const found = orders.find(({ order }) => order === queued?.order);
    if (!queued || (found ? found.status === "queued" : fresh)) return undefined;
    saved.set("queued", null);
    if (found || this.attempt || saved.get("ticket")?.inDoubt || sale.clock.until(queued.ticket.expires) <= 0) return undefined;
    saved.set("ticket", { ...queued.ticket, inDoubt: true });
    this.#resend();
    return queued.order;
  }

  #resend() {
    const { saved, widgets } = this.#model, ticket = saved.get("ticket");
    const widget = widgets.find((each) => each.product() === ticket?.product) ?? widgets[0];
    if (ticket?.inDoubt && widget) this.buy(widget, ticket.product, ticket.quantity);
  }

  /**
   * Sends one token until the outcome is known. It is saved first, so a refresh carries on with it.
   * @param {Attempt} attempt
   * @param {Ticket} ticket
   */
  async #spend(attempt, ticket) {
    const model = this.#model, { stop, saved, orders } = model, { product } = ticket;
    let { inDoubt } = ticket;
    saved.set("ticket", { ...ticket, inDoubt: true });
    for (let failures = 0; !stop.aborted; failures += 1) {
      this.#setStep(attempt, inDoubt ? "retrying" : "buying");
      const reply = await model.client.call("POST", `${model.productPath(product)}/buy?quantity=${ticket.quantity}`, { "X-Drop-Token": ticket.token });
      if (stop.aborted) return;
      this.#coolDown(attempt.widget.cooldownMs());
      if (reply.code === "ordered") {
        const { order, status, quantity, pay_by, test } = reply.body;
        saved.set("ticket", null);
        saved.set("confirmed", order);
        if (status === "queued") saved.set("queued", { order, ticket });
        orders.add({ order, product, status, quantity, pay_by, test });
        model.sale.wake();
        return model.tellTabs();
      }
      inDoubt ||= reply.code === "unavailable";
      if (inDoubt && reply.code === "unauthenticated") return this.#refused(attempt, reply);
      // A limit answers before the store is asked, so it says nothing of an earlier try.
      const unanswered = reply.code === "unavailable" || (inDoubt && reply.status === 429);
      // Nor does an expired token or a closed sale, but then the order list does.
      if (!unanswered && (!inDoubt || (await orders.fetch()).code === "ok")) {
        // The list may have shown that another account has signed in, and this token is the first one's.
        if (stop.aborted) return;
        saved.set("ticket", reply.code === "bad_token" ? null : { ...ticket, inDoubt: false });
        if (inDoubt && orders.list.some((order) => order.product === product && isUnsettled(order))) return orders.wake();
        return this.#refused(attempt, reply);
      }
      this.#setStep(attempt, "retrying");
      await sleep(jitter(backoff(failures, reply)), stop);
    }
  }

  /**
   * @param {Attempt} attempt
   * @param {(attempt: Attempt) => Promise<void>} action
   */
  async #act(attempt, action) {
    if (this.attempt) return;
    this.refusal = null;
    this.attempt = attempt;
    this.#model.changed();
    try {
      await action(attempt);
    } finally {
      this.attempt = null;
      this.#model.changed();
    }
  }

  /**
   * Asks for an entry or a token, after the challenge if the sale sets one there.
   * @param {Attempt} attempt
   * @param {"entry" | "token"} what
   * @param {string} base the path of the sale or the product
   * @returns {Promise<Reply>}
   */
  async #post(attempt, what, base, query = "") {
    const { client, stop, sale, entry } = this.#model, challenge = sale.doc?.challenge, { step } = attempt;
    const headers = what === "token" ? entry.header : {};
    if (challenge?.before === what) {
      this.#setStep(attempt, "checking");
      try {
        if (challenge.kind === "captcha") {
          headers["X-Drop-Challenge"] = await attempt.widget.captcha(challenge.site_key, stop);
        } else {
          const puzzle = await client.call("GET", `${base}/challenge`);
          if (puzzle.code !== "ok") return puzzle;
          headers["X-Drop-Challenge"] = await solveProof(puzzle.body, stop);
        }
      } catch (error) {
        if (!stop.aborted) console.warn("dropgate:", error);
        return { status: 0, code: "challenge_required", body: {}, retryMs: 0 };
      }
      this.#setStep(attempt, step);
    }
    return client.call("POST", `${base}/${what}${query}`, headers);
  }

  /**
   * @param {Attempt} attempt
   * @param {Reply} reply
   * @param {string} [shown] the refusal that the buyer is told of
   */
  #refused({ widget, product }, { code, body, retryMs }, shown = code) {
    const model = this.#model;
    if (model.stop.aborted) return;
    this.refusal = { code: code === "sold_out" && body.left > 0 ? "too_few" : shown, product };
    widget.tell("refused", { code });
    if (code === "unauthenticated") {
      model.signedIn = false;
      return;
    }
    this.#coolDown(Math.max(jitter(retryMs), code === "not_open" || code === "not_your_turn" ? 1_000 : widget.cooldownMs()));
    if (code === "entry_required") model.entry.forget();
    if (code === "not_your_turn") model.entry.wake();
    if (code === "limit_reached" || code === "bad_token" || body.orders?.length) model.orders.wake();
    if (product && this.refusal.code === "sold_out") model.sale.soldOut(product, body.may_return);
    // The sale's rules or state may have changed since they were read.
    if (["entry_required", "challenge_required", "not_your_turn", "paused", "closed"].includes(code)) model.sale.wake();
  }

  /** @param {number} ms */
  #coolDown(ms) {
    this.#readyAt = performance.now() + ms;
    this.#model.saved.set("ready", this.#model.sale.clock.now() + ms);
  }

  /**
   * @param {Attempt} attempt
   * @param {Step} step
   */
  #setStep(attempt, step) {
    attempt.step = step;
    this.#model.changed();
  }
}
