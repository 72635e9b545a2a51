// What the buyer does: entering, buying and giving up, one at a time for the whole sale.
/* exported Purchase */

/** @typedef {"checking" | "joining" | "buying" | "retrying"} Step */
/**
 * `product` is null for an entry. What is given up has no step to show.
 * @typedef {{does: Action["does"], step?: Step, product: string | null, widget: Widget}} Attempt
 * @typedef {{code: string, does: Action["does"], product: string | null}} Refusal
 */

class Purchase {
  /** @type {Attempt | null} */
  attempt = null;
  /** @type {Refusal | null} the last one */
  refusal = null;

  #model;
  #resumed = false;
  /** When the cool-down ends on the page's own clock, which a better reading of the gateway's cannot shorten. */
  #readyAt = 0;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
  }

  get cooldown() {
    const { saved, sale } = this.#model;
    return { ms: Math.max(0, this.#readyAt - performance.now(), (saved.get("ready") ?? 0) - sale.clock.now()), won: saved.get("won") };
  }

  /**
   * Enters, or changes the entry's choices.
   * @param {Widget} widget
   * @param {string[]} choices
   * @param {number} quantity
   */
  enter(widget, choices, quantity) {
    const model = this.#model;
    return this.#act({ does: "enter", step: "joining", product: null, widget }, async (attempt) => {
      const query = choices.map((id) => `product=${encodeURIComponent(id)}&`).join("");
      const reply = await this.#post(attempt, "entry", model.path, query && `?${query}quantity=${quantity}`);
      if (reply.code !== "ok") return this.#refused(attempt, reply);
      model.entry?.made(reply.body, choices, quantity);
      model.tellTabs();
    });
  }

  /** @param {Widget} widget */
  leave(widget) {
    const { client, path, entry } = this.#model;
    return this.#act({ does: "leave", product: null, widget }, async (attempt) => {
      const reply = await client.call("DELETE", `${path}/entry`);
      if (reply.code !== "ok") return this.#refused(attempt, reply);
      entry?.left();
      this.#model.tellTabs();
    });
  }

  /**
   * @param {Widget} widget
   * @param {Order} order
   */
  release(widget, { order, product }) {
    const { client, path, orders } = this.#model;
    return this.#act({ does: "release", product, widget }, async (attempt) => {
      const reply = await client.call("DELETE", `${path}/orders/${order}`);
      // An order that was paid meanwhile is refused, with its status.
      if (!reply.body.status) return this.#refused(attempt, reply);
      orders.add(product, reply.body);
      this.#model.tellTabs();
    });
  }

  /**
   * Orders a product, or confirms the order that is held for the buyer.
   * @param {Widget} widget
   * @param {string} product
   * @param {number} quantity
   * @param {"buy" | "confirm"} does
   */
  buy(widget, product, quantity, does = "buy") {
    const model = this.#model;
    let ticket = model.saved.get("ticket");
    return this.#act({ does, step: "buying", product: ticket?.inDoubt ? ticket.product : product, widget }, async (attempt) => {
      if (ticket?.inDoubt) return this.#spend(attempt, ticket);
      // A token that was refused is still good, and using it again spares a challenge. An offer needs a token of its own.
      if (does === "confirm" || ticket?.product !== product || model.sale.clock.until(ticket.expires) < 5_000) {
        const reply = await this.#post(attempt, "token", model.productPath(product));
        // Without a token there is no order, so a lost reply leaves nothing in doubt.
        if (reply.code !== "ok") return this.#refused(attempt, reply, reply.code === "unavailable" ? "unsent" : undefined);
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
      this.#coolDown(attempt.widget.cooldownMs(), reply.code === "ordered" ? product : null);
      if (reply.code === "ordered") {
        const { order, status } = reply.body;
        saved.set("ticket", null);
        if (status === "queued") saved.set("queued", { order, ticket });
        orders.add(product, reply.body);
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
   * Asks for an entry or a token. Where the sale takes guests, a buyer who is nobody becomes one first.
   * @param {Attempt} attempt
   * @param {"entry" | "token"} what
   * @param {string} base the path of the sale or the product
   */
  async #post(attempt, what, base, query = "") {
    const model = this.#model, takesGuests = model.sale.doc?.guests, ask = () => this.#solveAndPost(attempt, what, base, query);
    if (model.signedIn || !takesGuests) {
      const reply = await ask();
      if (reply.status !== 401 || !takesGuests) return reply;
    }
    const made = await model.client.becomeGuest();
    if (made.code !== "ok") return made;
    model.signedIn = true;
    model.orders.vouchFor(model.sale.gone);
    model.entry?.left();
    return ask();
  }

  /**
   * @param {Attempt} attempt
   * @param {"entry" | "token"} what
   * @param {string} base
   * @param {string} query
   * @returns {Promise<Reply>}
   */
  async #solveAndPost(attempt, what, base, query) {
    const { client, stop, sale, entry } = this.#model, challenge = sale.doc?.challenge, { step } = attempt;
    /** @type {Record<string, string>} */
    const headers = { ...(what === "token" && entry?.header) };
    if (challenge?.before === what) {
      this.#setStep(attempt, "checking");
      try {
        if (challenge.kind === "captcha") {
          headers["X-Drop-Challenge"] = await attempt.widget.captcha(challenge.site_key, stop);
        } else {
          const puzzle = await client.call("GET", `${base}/challenge`, headers);
          if (puzzle.code !== "ok") return puzzle;
          headers["X-Drop-Challenge"] = await solveProof(puzzle.body, stop);
        }
      } catch (error) {
        if (!stop.aborted) console.warn("dropgate:", error);
        return { ...NO_REPLY, code: "challenge_required" };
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
  #refused({ does, widget, product }, reply, shown = reply.code === "unavailable" && !reply.status ? "offline" : reply.code) {
    const model = this.#model, { code, body, retryMs } = reply;
    if (model.stop.aborted) return;
    this.refusal = { code: code === "sold_out" && body.left > 0 ? "too_few" : shown, does, product };
    widget.tell("refused", { code });
    if (code === "unauthenticated") return void model.identify(reply);
    // The request may have been carried out all the same.
    if (code === "unavailable" && shown !== "unsent") model.readBuyer();
    if (does === "leave" || does === "release") return;
    this.#coolDown(Math.max(jitter(retryMs), code === "not_open" || code === "not_your_turn" ? 1_000 : widget.cooldownMs()));
    if (code === "entry_required") model.entry?.forget();
    if (code === "not_your_turn") model.entry?.wake();
    if (code === "limit_reached" || code === "bad_token" || body.orders?.length) model.orders.wake();
    if (product && this.refusal.code === "sold_out") {
      model.sale.soldOut(product, body.may_return);
      if (!body.orders?.length) model.orders.vouchFor([product]);
    }
    // The sale's rules or state may have changed since they were read.
    if (["entry_required", "challenge_required", "not_your_turn", "paused", "closed"].includes(code)) model.sale.wake();
  }

  /**
   * @param {number} ms
   * @param {string | null} won
   */
  #coolDown(ms, won = null) {
    this.#model.saved.set("won", won);
    this.#readyAt = performance.now() + ms;
    this.#model.saved.set("ready", this.#model.sale.clock.now() + ms);
  }

  /**
   * @param {Attempt} attempt
   * @param {Step | undefined} step
   */
  #setStep(attempt, step) {
    attempt.step = step;
    this.#model.changed();
  }
}
