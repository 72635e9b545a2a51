// The element's shadow tree: a header, the panels of a view, the other orders and a footer.
/* exported Card */

class Card {
  #name = part("span", "name");
  #price = part("span", "price");
  #stock = part("span", "stock");
  /** @type {PanelNode[]} */
  #panels = [];
  #history = part("ul", "orders history");
  #entry = part("span", "entry");
  #limit = part("span", "limit");
  check = part("button", "check");
  #verdict = part("p", "verdict");
  #captcha = Object.assign(document.createElement("slot"), { name: "captcha" });
  #footer = part("div", "footer", this.#entry, this.#limit, this.check, this.#verdict);
  root = part("div", "card", part("div", "header", this.#name, this.#price, this.#stock), this.#captcha, this.#history, this.#footer);

  constructor() {
    this.#footer.setAttribute("aria-live", "polite");
  }

  get control() {
    return this.#panels[0]?.control;
  }

  /**
   * @param {View} view
   * @param {Words} words
   * @param {Scene | undefined} scene
   * @param {string | null} heading
   * @param {Phrase[]} verdict
   */
  render({ panels, history }, words, scene, heading, verdict) {
    const focused = /** @type {ShadowRoot} */ (this.root.parentNode).activeElement;
    for (const { root } of this.#panels.splice(panels.length)) root.remove();
    panels.forEach((shown, at) => {
      if (!this.#panels[at]) this.#captcha.before((this.#panels[at] = new PanelNode()).root);
      this.#panels[at].render(shown, words, scene);
    });
    renderOrders(this.#history, history, scene);
    this.#renderHeader(panels, words, scene, heading);
    this.#renderFooter(words, scene, verdict);

    // Keeps the keyboard's focus in the card when the control that had it goes away.
    const [{ status }] = this.#panels;
    if (focused && (!focused.isConnected || focused.closest("[hidden]") || (focused === status && this.control))) (this.control ?? status).focus({ preventScroll: true });
  }

  /**
   * @param {Panel[]} panels
   * @param {Words} words
   * @param {Scene | undefined} scene
   * @param {string | null} heading
   */
  #renderHeader(panels, { say, money }, scene, heading) {
    const { product, products = [], sale } = scene?.state ?? {}, { lines = [] } = panels[0], { ids = [] } = panels.find(({ choice }) => choice)?.choice ?? {};
    // A card that opens with one order is headed by its product, at the price that it was held at.
    const ordered = lines.length === 1 ? lines[0] : undefined;
    const prices = ordered ? [scene?.sale.amount([{ ...ordered, quantity: 1 }]) ?? 0] : products.filter(({ id }) => product || !ids.length || ids.includes(id)).map(({ price }) => price ?? 0);
    const lowest = scene && prices.length ? money(Math.min(...prices), scene.sale.doc) : "", left = (product ?? scene?.sale.doc)?.left;
    write(this.#name, [heading ?? product?.name, !product && ordered && scene?.sale.name(ordered.product)].filter(Boolean).join(" · "));
    write(this.#price, lowest && new Set(prices).size > 1 ? say("price_from", lowest) : lowest);
    // Under one product's name, the whole sale's stock would be read as that product's.
    write(this.#stock, left && sale?.stage !== "closed" && (product || !ordered) ? say("left", left) : "");
  }

  /**
   * @param {Words} words
   * @param {Scene | undefined} scene
   * @param {Phrase[]} verdict
   */
  #renderFooter({ say }, scene, verdict) {
    const { entry, product, products = [] } = scene?.state ?? {}, doc = scene?.sale.doc;
    write(this.#entry, scene && entry ? entryCode.describeEntry(entry, scene) : "");
    const [each, another] = new Set(products.map(({ per_user: most }) => most)), total = doc?.per_user;
    const limit = product ? Math.min(each, total ?? each) : (total ?? (!another && each));
    write(this.#limit, limit ? say(product || total ? "limit.total" : "limit.each", limit) : "");
    write(this.check, entry && doc?.mode !== "first_come" ? say("check.button") : "");
    write(this.#verdict, entry ? verdict.map((phrase) => say(...phrase)).join(" ") : "");
  }
}
