// The <drop-gate> element. The gateway serves it joined to the other scripts of this folder
// (but pow.js), inside one function, so the page gains no global name.

/** @typedef {(challenge: {siteKey: string | null, container: HTMLElement, signal: AbortSignal}) => string | Promise<string>} CaptchaHook */

const DEFAULT_COOLDOWN_S = 5;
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

/**
 * @param {string | null | undefined} address
 * @returns {string | null} the address if it is a web page's, which `javascript:` is not
 */
function webAddress(address) {
  try {
    const url = new URL(address ?? "", document.baseURI);
    return address && /^https?:$/.test(url.protocol) ? url.href : null;
  } catch {
    return null;
  }
}

class DropGate extends HTMLElement {
  static observedAttributes = ["sale", "product"];

  /** @type {Purchase | null} */
  #purchase = null;
  /** @type {View} */
  #view = { phase: "" };
  /** @type {string | JwtSource | null} */
  #jwt = null;
  #timer = 0;
  #restartDue = false;
  #locale = "en";
  #parts = {
    name: part("span", "name"),
    price: part("span", "price"),
    stock: part("span", "stock"),
    title: part("p", "title"),
    hint: part("p", "hint"),
    notice: part("p", "notice"),
    label: part("span", "label"),
    value: part("span", "value"),
    wait: part("span", "wait"),
    quantity: part("select", "quantity"),
    button: part("button", "action button"),
    link: part("a", "action link"),
    order: part("p", "order"),
  };
  #status = part("div", "status", this.#parts.title, this.#parts.hint, this.#parts.notice);
  #figure = part("div", "figure", this.#parts.label, this.#parts.value, this.#parts.wait);
  #card = part("div", "card");

  constructor() {
    super();
    const { name, price, stock, quantity, button, link, order } = this.#parts;
    const slot = Object.assign(document.createElement("slot"), { name: "captcha" });
    this.#card.append(part("div", "header", name, price, stock), this.#status, this.#figure, order, slot, part("div", "controls", quantity, button, link));
    this.#status.setAttribute("role", "status");
    this.#status.tabIndex = -1;
    this.#figure.setAttribute("role", "timer");
    button.type = "button";
    button.addEventListener("click", (event) => this.#activate(event));
    link.addEventListener("click", (event) => this.#activate(event));

    // A sheet in a shadow root does not hold up painting, so the card waits for it.
    const sheet = Object.assign(document.createElement("link"), { rel: "stylesheet", nonce: ownScript?.nonce ?? "", href: `${API_BASE}dropgate.css` });
    this.#card.hidden = true;
    sheet.onload = sheet.onerror = () => (this.#card.hidden = false);
    this.attachShadow({ mode: "open" }).append(sheet, this.#card);

    // What the page set before this script loaded lies on the instance, and would hide the setter.
    const early = Object.getOwnPropertyDescriptor(this, "jwt");
    if (early && Reflect.deleteProperty(this, "jwt")) this.#jwt = early.value;
    /** @type {CaptchaHook | null} shows the shop's captcha and gives its response */
    this.captcha = Reflect.get(this, "captcha") ?? null;
    /** @type {Record<string, string>} replaces the widget's words, by key */
    this.messages = Reflect.get(this, "messages") ?? {};
  }

  /** A bearer token, or a function that gives one. Without it, the browser's cookie is used. */
  get jwt() {
    return this.#jwt;
  }

  set jwt(source) {
    // Frameworks hand over a new function at each render, which is no new buyer.
    const same = source === this.#jwt || (typeof source === "function" && typeof this.#jwt === "function");
    this.#jwt = source;
    if (!same) this.refresh();
  }

  connectedCallback() {
    document.addEventListener("visibilitychange", this.#wake);
    window.addEventListener("online", this.#wake);
    window.addEventListener("pageshow", this.#restored);
    this.refresh();
  }

  disconnectedCallback() {
    document.removeEventListener("visibilitychange", this.#wake);
    window.removeEventListener("online", this.#wake);
    window.removeEventListener("pageshow", this.#restored);
    this.refresh();
  }

  /**
   * @param {string} _name
   * @param {string | null} before
   * @param {string | null} after
   */
  attributeChangedCallback(_name, before, after) {
    if (before !== after) this.refresh();
  }

  /** Starts over from what the gateway says. Call it when the buyer signs in or out without a page load. */
  refresh() {
    this.#purchase?.stop();
    this.#purchase = null;
    clearTimeout(this.#timer);
    if (this.#restartDue) return;
    this.#restartDue = true;
    // Several changes in a row cause one start.
    queueMicrotask(() => {
      this.#restartDue = false;
      const sale = this.getAttribute("sale"), product = this.getAttribute("product");
      if (!this.isConnected || !sale || !product) return;
      this.#purchase = new Purchase(sale, product, {
        jwt: () => (typeof this.#jwt === "function" ? this.#jwt() : this.#jwt),
        captcha: (siteKey, signal) => this.#askCaptcha(siteKey, signal),
        cooldownMs: () => Math.max(0, parseFloat(this.getAttribute("cooldown") ?? `${DEFAULT_COOLDOWN_S}`) || 0) * 1000,
        changed: () => this.#render(),
        tell: (name, detail) => this.#tell(name, detail),
      });
      this.#purchase.start();
      this.#render();
    });
  }

  #wake = () => this.#purchase?.wake();

  #restored = (/** @type {PageTransitionEvent} */ event) => event.persisted && this.refresh();

  /**
   * @param {string} name
   * @param {object} detail
   * @returns {boolean} false when a listener called `preventDefault`
   */
  #tell(name, detail) {
    const about = { sale: this.getAttribute("sale"), product: this.getAttribute("product"), ...detail };
    return this.dispatchEvent(new CustomEvent(`dropgate:${name}`, { detail: about, bubbles: true, composed: true, cancelable: true }));
  }

  /**
   * @param {string | null} siteKey
   * @param {AbortSignal} signal
   */
  async #askCaptcha(siteKey, signal) {
    if (!this.captcha) throw new Error("this sale asks for a captcha: set the element's `captcha` property");
    // Providers' scripts look for their container in the document, not in a shadow root.
    const container = this.appendChild(Object.assign(document.createElement("div"), { slot: "captcha" }));
    signal.addEventListener("abort", () => container.remove());
    try {
      return await this.captcha({ siteKey, container, signal });
    } finally {
      container.remove();
    }
  }

  /** @param {MouseEvent} event */
  #activate(event) {
    const { action, order } = this.#view;
    if (action?.does === "login" || action?.does === "pay") {
      if (!this.#tell(action.does === "pay" ? "checkout" : "login", order ?? {})) event.preventDefault();
    } else if (this.#parts.button.getAttribute("aria-disabled") !== "true") {
      if (action?.does === "enter") this.#purchase?.enter();
      else this.#purchase?.buy(Number(this.#parts.quantity.value) || 1);
    }
  }

  /**
   * @param {string | undefined} key
   * @param {string | number} [n]
   */
  #say(key, n = "") {
    if (!key) return "";
    const text = this.messages[key] ?? MESSAGES[key]?.[this.#locale.startsWith("zh") ? 1 : 0] ?? "";
    return text.replace("{n}", () => (typeof n === "number" ? n.toLocaleString(this.#locale) : n));
  }

  #render() {
    const purchase = this.#purchase;
    if (!purchase) return;
    const previous = this.#view.phase;
    const view = (this.#view = viewOf(purchase));
    const { title, hint, notice, order } = this.#parts;
    try {
      [this.#locale] = Intl.getCanonicalLocales(this.closest("[lang]")?.getAttribute("lang")?.replace("_", "-") || navigator.language);
    } catch {
      this.#locale = "en";
    }
    this.#card.dataset.tone = view.tone ?? "";
    write(title, this.#say(view.phase));
    write(hint, this.#say(view.hint));
    write(notice, this.#say(view.notice));
    write(order, view.order ? this.#say(view.order.test ? "test_order" : "order", view.order.order) : "");
    this.#renderHeader(purchase);
    this.#renderFigure(view);
    this.#renderControls(purchase, view);

    // Wakes as the shown second changes, so the button turns on at the opening itself.
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#render(), Math.min(...[view.figure?.ms ?? 0, purchase.coolingMs].map((ms) => ms % 1000 || 1000)) + 1);
    if (view.phase !== previous) {
      this.setAttribute("state", view.phase);
      this.#tell("state", { state: view.phase });
    }
  }

  /** @param {Purchase} purchase */
  #renderHeader({ details, stock, state }) {
    write(this.#parts.name, details?.name ?? "");
    write(this.#parts.stock, stock?.left && state !== "closed" ? this.#say("left", stock.left) : "");
    let price = "";
    if (details?.price && details.currency) {
      // The decimals that a browser shows for a currency are not always ISO 4217's, as for HUF and IDR.
      const exponent = details.currency_exponent ?? 2, amount = details.price / 10 ** exponent;
      const decimals = Number.isInteger(amount) ? {} : { minimumFractionDigits: exponent, maximumFractionDigits: exponent };
      price = amount.toLocaleString(this.#locale, { style: "currency", currency: details.currency, ...decimals });
    }
    write(this.#parts.price, price);
  }

  /** @param {View} view */
  #renderFigure({ figure, waitSeconds }) {
    this.#figure.hidden = !figure;
    write(this.#parts.label, this.#say(figure?.label));
    write(this.#parts.value, figure?.count?.toLocaleString(this.#locale) ?? this.#countdown(figure?.ms ?? 0));
    const seconds = Math.ceil(waitSeconds ?? 0);
    const wait = seconds < 90 ? this.#say("wait_seconds", seconds) : this.#say("wait_minutes", Math.round(seconds / 60));
    write(this.#parts.wait, seconds ? wait : "");
  }

  /** @param {number} ms */
  #countdown(ms) {
    const seconds = Math.ceil(ms / 1000), days = Math.floor(seconds / 86_400);
    const time = new Date((seconds % 86_400) * 1000).toISOString().slice(seconds < 3600 ? 14 : 11, 19);
    return days ? `${this.#say("days", days)} ${time}` : time;
  }

  /**
   * @param {Purchase} purchase
   * @param {View} view
   */
  #renderControls(purchase, { action, order }) {
    const { button, link, quantity } = this.#parts;
    const focused = this.shadowRoot?.activeElement;
    const checkout = (this.getAttribute("checkout") ?? purchase.details?.checkout)?.replaceAll("{order}", order?.order ?? "");
    const login = this.getAttribute("login")?.replaceAll("{return}", encodeURIComponent(location.href));
    const href = action?.does === "pay" ? webAddress(checkout) : action?.does === "login" ? webAddress(login) : null;
    const cooling = action?.does === "buy" || action?.does === "enter" ? Math.ceil(purchase.coolingMs / 1000) : 0;
    const label = cooling ? this.#say("cooldown.button", cooling) : this.#say(action?.label);
    write(link, href ? label : "");
    write(button, href ? "" : label);
    if (href) link.href = href;
    // A `disabled` button would drop the keyboard's focus in the middle of a purchase.
    button.setAttribute("aria-disabled", `${cooling > 0 || action?.does === "wait"}`);
    button.toggleAttribute("data-busy", action?.label === "wait.button");

    const most = Math.min(purchase.allowance, MAX_QUANTITY_CHOICES);
    quantity.hidden = most < 2 || !(action?.does === "buy" || action?.label === "buy.button");
    quantity.setAttribute("aria-label", this.#say("quantity"));
    if (most > 0 && quantity.length !== most) quantity.replaceChildren(...Array.from({ length: most }, (_, i) => new Option(`${i + 1}`)));

    const control = [link, button].find((node) => !node.hidden);
    if (focused instanceof HTMLElement && (focused.hidden || (focused === this.#status && control))) {
      (control ?? this.#status).focus({ preventScroll: true });
    }
  }
}

if (!customElements.get("drop-gate")) customElements.define("drop-gate", DropGate);
