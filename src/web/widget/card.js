// The element's shadow tree: it shows a view, and knows nothing of requests.
/* exported Card */

const MAX_QUANTITY_CHOICES = 100;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} name for `::part()`
 * @param {Node[]} children
 */
function part(tag, name, ...children) {
  const node = document.createElement(tag);
  node.setAttribute("part", name);
  node.append(...children);
  return node;
}

/**
 * Writes only a change, because a screen reader speaks every write to a live region.
 * @param {HTMLElement} node
 * @param {string} text
 */
function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}

/** @param {Product} product */
const nameOf = (product) => product.name ?? product.id;

class Card {
  parts = {
    name: part("span", "name"),
    price: part("span", "price"),
    stock: part("span", "stock"),
    title: part("p", "title"),
    hint: part("p", "hint"),
    notice: part("p", "notice"),
    label: part("span", "label"),
    value: part("span", "value"),
    wait: part("span", "wait"),
    order: part("p", "order"),
    quantity: part("select", "quantity"),
    button: part("button", "action button"),
    link: part("a", "action link"),
    orders: part("ul", "orders"),
    entry: part("span", "entry"),
    limit: part("span", "limit"),
    check: part("button", "check"),
    verdict: part("p", "verdict"),
  };
  #status = part("div", "status", this.parts.title, this.parts.hint, this.parts.notice);
  #figure = part("div", "figure", this.parts.label, this.parts.value, this.parts.wait);
  #words;

  /**
   * @param {Words} words
   * @param {HTMLElement} picker
   */
  constructor(words, picker) {
    this.#words = words;
    const { name, price, stock, order, quantity, button, link, orders, entry, limit, check, verdict } = this.parts;
    const slot = Object.assign(document.createElement("slot"), { name: "captcha" });
    const footer = part("div", "footer", entry, limit, check, verdict);
    const controls = part("div", "controls", quantity, button, link);
    this.root = part("div", "card", part("div", "header", name, price, stock), this.#status, this.#figure, picker, order, slot, controls, orders, footer);
    this.#status.setAttribute("role", "status");
    this.#status.tabIndex = -1;
    this.#figure.setAttribute("role", "timer");
    footer.setAttribute("aria-live", "polite");
    button.type = check.type = "button";
  }

  /**
   * @param {View} view
   * @param {Scope | null | undefined} scope
   * @param {{name: string | null, href: string | null, coolingMs: number, verdict: Phrase[]}} extras
   */
  render(view, scope, extras) {
    const { say } = this.#words, { title, hint, notice, order } = this.parts;
    this.root.dataset.tone = view.tone ?? "";
    write(title, say(view.title ?? view.phase));
    write(hint, say(view.hint));
    write(notice, say(view.notice));
    write(order, view.order ? say(view.order.test ? "test_order" : "order", view.order.order) : "");
    this.#renderHeader(view, scope, extras.name);
    this.#renderFigure(view);
    this.#renderControls(view, scope?.quantity ?? 1, extras.href, extras.coolingMs);
    this.#renderOrders(scope);
    this.#renderFooter(scope, extras.verdict);
  }

  /**
   * Keeps the keyboard's focus in the card when the control that had it goes away.
   * @param {Element | null | undefined} focused
   */
  keepFocus(focused) {
    if (focused instanceof HTMLElement && (focused.closest("[hidden]") || (focused === this.#status && this.control))) {
      (this.control ?? this.#status).focus({ preventScroll: true });
    }
  }

  get control() {
    return [this.parts.link, this.parts.button].find((node) => !node.hidden);
  }

  /**
   * @param {View} view
   * @param {Scope | null | undefined} scope
   * @param {string | null} heading
   */
  #renderHeader({ order }, scope, heading) {
    const { say, money } = this.#words, { name, price, stock } = this.parts;
    const { model, doc, product, chosen = [] } = scope ?? {};
    const ordered = order && model?.sale.product(order.product), left = (product ?? doc)?.left;
    const prices = (ordered ? [ordered] : chosen.length ? chosen : (doc?.products ?? [])).map((each) => each.price ?? 0);
    const lowest = doc ? money(Math.min(...prices), doc) : "";
    write(name, [heading ?? product?.name, !product && ordered && nameOf(ordered)].filter(Boolean).join(" · "));
    write(price, lowest && new Set(prices).size > 1 ? say("price_from", lowest) : lowest);
    write(stock, left && model?.sale.state !== "closed" ? say("left", left) : "");
  }

  /** @param {View} view */
  #renderFigure({ figure, then, waitSeconds = 0 }) {
    const { say, duration, locale } = this.#words;
    this.#figure.hidden = !figure;
    write(this.parts.label, say(figure?.label));
    write(this.parts.value, figure?.count?.toLocaleString(locale) ?? duration(figure?.ms ?? 0));
    const seconds = Math.ceil(waitSeconds);
    const wait = seconds < 90 ? say("wait_seconds", seconds) : say("wait_minutes", Math.round(seconds / 60));
    write(this.parts.wait, then ? `${say(then.label)} ${duration(then.ms ?? 0)}` : seconds ? wait : "");
  }

  /**
   * @param {View} view
   * @param {number} units
   * @param {string | null} href
   * @param {number} coolingMs
   */
  #renderControls({ action }, units, href, coolingMs) {
    const { say } = this.#words, { button, link, quantity } = this.parts;
    const cooling = ["buy", "confirm", "enter"].includes(action?.does ?? "") ? Math.ceil(coolingMs / 1000) : 0;
    const label = cooling ? say("cooldown.button", cooling) : say(action?.label);
    write(link, href ? label : "");
    write(button, href ? "" : label);
    if (href) link.href = href;
    // A `disabled` button would drop the keyboard's focus in the middle of a purchase.
    button.setAttribute("aria-disabled", `${cooling > 0 || action?.does === "wait"}`);
    button.toggleAttribute("data-busy", action === WAIT);

    const most = Math.min(action?.most ?? 0, MAX_QUANTITY_CHOICES);
    quantity.hidden = most < 2;
    quantity.setAttribute("aria-label", say("quantity"));
    if (most > 0 && quantity.length !== most) quantity.replaceChildren(...Array.from({ length: most }, (_, i) => new Option(`${i + 1}`)));
    // A write at each render would upset a list that is open.
    const shown = Math.min(units, most);
    if (shown > 0 && Number(quantity.value) !== shown && !quantity.matches(":focus")) quantity.value = `${shown}`;
  }

  /** @param {Scope | null | undefined} scope */
  #renderOrders(scope) {
    const { say } = this.#words, list = this.parts.orders, { orders = [], product, model } = scope ?? {};
    list.hidden = orders.length < (product ? 2 : 1);
    list.setAttribute("aria-label", say("orders"));
    while (list.children.length > orders.length) list.lastChild?.remove();
    orders.forEach(({ product: id, quantity, status }, at) => {
      const row = list.children[at] ?? list.appendChild(part("li", "order-row", part("span", "order-item"), part("span", "order-status")));
      const [item, state] = /** @type {HTMLElement[]} */ ([...row.children]);
      write(item, `${quantity} × ${model?.sale.product(id)?.name ?? id}`);
      write(state, say(`status.${status}`));
    });
  }

  /**
   * @param {Scope | null | undefined} scope
   * @param {Phrase[]} verdict
   */
  #renderFooter(scope, verdict) {
    const { say } = this.#words, { model, doc, product, chosen = [] } = scope ?? {};
    const own = model?.signedIn ? model.entry.own : null;
    const names = doc?.product_count === 1 ? [] : (own?.choices ?? []).map((id) => model?.sale.product(id)?.name ?? id);
    const wanted = `${own && own.quantity > 1 ? `${own.quantity} × ` : ""}${names.join(" › ") || (product ? nameOf(product) : "")}`;
    write(this.parts.entry, own ? [say("entry", own.number), (names.length || own.quantity > 1) && wanted].filter(Boolean).join(" · ") : "");
    const limit = product ? Math.min(product.per_user, doc?.per_user ?? Infinity) : (doc?.per_user ?? chosen[0]?.per_user);
    write(this.parts.limit, limit ? say(product || doc?.per_user ? "limit.total" : "limit.each", limit) : "");
    write(this.parts.check, own && doc?.mode !== "first_come" ? say("check.button") : "");
    write(this.parts.verdict, own ? verdict.map((phrase) => say(...phrase)).join(" ") : "");
  }
}
