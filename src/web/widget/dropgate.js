// The <drop-gate> element. scripts/bundle.js joins it to the other scripts of this folder (but check.js
// and jobs/), and to its style sheet as STYLES, inside one function, so the page gains no global name.

/** @typedef {(challenge: {siteKey: string | null, container: HTMLElement, signal: AbortSignal}) => string | Promise<string>} CaptchaHook */

const DEFAULT_COOLDOWN_S = 5;

// A constructed sheet needs no request, and no leave from the page's security policy.
const sheet = new CSSStyleSheet();
// @ts-expect-error: scripts/bundle.js defines STYLES.
sheet.replaceSync(STYLES);

/** @type {Map<DropGate, string>} what elements want the tab's title to say */
const titleNotes = new Map();
let titlePrefix = "";

/**
 * Tells a buyer who is in another tab of their turn.
 * @param {DropGate} element
 * @param {string} note empty to take it back
 */
function noteInTitle(element, note) {
  if (note) titleNotes.set(element, note);
  else titleNotes.delete(element);
  const [first] = titleNotes.values(), prefix = first ? `(${first})` : "";
  if (prefix === titlePrefix) return;
  document.title = `${prefix} ${document.title.replace(titlePrefix, "")}`;
  titlePrefix = prefix;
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
  static observedAttributes = ["sale", "product", "name"];

  /** @type {Model | undefined} */
  #model;
  /** @type {View} */
  #view = { phase: "" };
  /** @type {string | JwtSource | null} */
  #jwt = null;
  #timer = 0;
  /** @type {number | null} null until the buyer sets it */
  #quantity = null;
  /** @type {Map<string, string>} the status of each order that the page has been told of */
  #told = new Map();
  /** @type {Phrase[]} */
  #verdict = [];
  #words = new Words(this);
  #picker = new Picker(this.#words, () => this.#render());
  #card = new Card(this.#words, this.#picker.root);
  /** @type {Widget} */
  #widget = {
    sale: () => this.getAttribute("sale"),
    product: () => this.getAttribute("product") || null,
    jwt: () => this.#jwt,
    captcha: (siteKey, signal) => this.#askCaptcha(siteKey, signal),
    cooldownMs: () => Math.max(0, parseFloat(this.getAttribute("cooldown") ?? `${DEFAULT_COOLDOWN_S}`) || 0) * 1000,
    render: (model) => this.#render(model),
    tell: (name, detail) => this.#tell(name, detail),
  };

  constructor() {
    super();
    const { button, link, check, quantity } = this.#card.parts;
    quantity.addEventListener("change", () => {
      this.#quantity = Number(quantity.value);
      this.#render();
    });
    button.addEventListener("click", (event) => this.#activate(event));
    link.addEventListener("click", (event) => this.#activate(event));
    check.addEventListener("click", () => this.#check());
    const root = this.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [sheet];
    root.append(this.#card.root);
    this.#card.root.hidden = true;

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
    if (!same && this.isConnected) this.refresh();
  }

  connectedCallback() {
    widgets.add(this.#widget);
    reconcile();
  }

  disconnectedCallback() {
    widgets.delete(this.#widget);
    this.#detach();
  }

  /**
   * @param {string} name
   * @param {string | null} before
   * @param {string | null} after
   */
  attributeChangedCallback(name, before, after) {
    if (name === "name") queueMicrotask(() => this.#render());
    else if (before !== after) this.#detach();
  }

  /** Starts the sale's elements over from what the gateway says. Call it when the buyer signs in or out without a page load. */
  refresh() {
    this.#model?.restart();
  }

  #detach() {
    this.#model = undefined;
    clearTimeout(this.#timer);
    noteInTitle(this, "");
    reconcile();
  }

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
  async #activate(event) {
    const { action, order } = this.#view, { button, quantity } = this.#card.parts, model = this.#model;
    if (!action || !model) return;
    const { does, products = [], most } = action, units = most ? Number(quantity.value) : (model.entry.own?.quantity ?? 1);
    if (does === "login" || does === "pay") {
      if (!this.#tell(does === "pay" ? "checkout" : "login", order ?? {})) event.preventDefault();
    } else if (button.getAttribute("aria-disabled") !== "true") {
      if (does === "confirm" && order) model.purchase.buy(this.#widget, order.product, order.quantity);
      else if (does === "buy") model.purchase.buy(this.#widget, products[0], units);
      else await model.purchase.enter(this.#widget, products, units);
      if (does !== "enter" || model.sale.doc?.mode !== "lottery" || model.purchase.refusal) return;
      // From here on the element follows the entry, which another tab may change.
      this.#picker.picked = this.#quantity = null;
      this.#render();
    }
  }

  async #check() {
    const model = this.#model;
    if (!model || this.#verdict[0]?.[0] === "check.busy") return;
    this.#verdict = [["check.busy"]];
    this.#render();
    const verdict = await checkDraw(model).catch(() => /** @type {Phrase[]} */ ([["refused.unavailable"]]));
    if (model === this.#model) this.#verdict = verdict;
    this.#render();
  }

  /**
   * @param {Model} model
   * @returns {Scope | null | undefined} null if there is no such product, and undefined until enough is known
   */
  #scope(model) {
    const { sale, entry, signedIn } = model, { doc } = sale, { picked } = this.#picker;
    if (!doc) return undefined;
    const id = this.#widget.product() ?? (doc.product_count === 1 ? doc.products[0].id : null), product = sale.product(id);
    if (id && !product) return product;
    if (!model.ready) return undefined;
    const { choices: entered = [], quantity: enteredFor = 1 } = (signedIn && entry.own) || {}, quantity = this.#quantity ?? enteredFor;
    const chosen = product ? [product] : (picked ?? entered).flatMap((each) => sale.product(each) ?? []);
    const orders = model.orders.list.filter((order) => signedIn && (!id || order.product === id));
    const edited = `${picked ?? entered}` !== `${entered}` || quantity !== enteredFor;
    return { model, doc, product: product ?? null, chosen, quantity, edited, orders };
  }

  /**
   * @param {View} view
   * @param {Model} model
   */
  #href({ action, order }, { sale }) {
    if (action?.does === "login") return webAddress(this.getAttribute("login")?.replaceAll("{return}", encodeURIComponent(location.href)));
    return action?.does === "pay" ? webAddress((this.getAttribute("checkout") ?? sale.doc?.checkout)?.replaceAll("{order}", order?.order ?? "")) : null;
  }

  #render(model = this.#model) {
    if (!model) return;
    if (model !== this.#model) {
      // What the buyer picked before signing in stays; what was another account's does not.
      if (this.#model?.signedIn !== false) this.#picker.picked = this.#quantity = null;
      this.#model = model;
      this.#verdict = [];
      this.#told.clear();
    }
    const previous = this.#view.phase, focused = this.shadowRoot?.activeElement, { coolingMs } = model.purchase;
    const scope = this.#scope(model), view = (this.#view = viewOf(model, scope));
    this.#words.readLocale();
    this.#card.root.hidden = false;
    this.#card.render(view, scope, { name: this.getAttribute("name"), href: this.#href(view, model), coolingMs, verdict: this.#verdict });
    this.#picker.render(view, scope);
    this.#card.keepFocus(focused);
    noteInTitle(this, view.phase === "turn" ? this.#words.say(view.title ?? "turn") : "");

    // Wakes as the shown second changes, so the button turns on at the opening itself.
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#render(), Math.min(...[view.figure?.ms ?? 0, coolingMs].map((ms) => ms % 1000 || 1000)) + 1);
    for (const order of scope?.orders.filter(({ order: id, status }) => this.#told.get(id) !== status) ?? []) {
      this.#told.set(order.order, order.status);
      this.#tell("order", order);
    }
    if (view.phase === previous) return;
    if ((view.phase === "held" || view.phase === "turn") && previous !== "loading") this.#reveal();
    this.setAttribute("state", view.phase);
    this.#tell("state", { state: view.phase });
  }

  /** A win makes the card taller, which can push its button off a small screen. A card that is out of sight stays there. */
  #reveal() {
    const { top, bottom } = this.getBoundingClientRect(), inUse = document.activeElement instanceof DropGate ? document.activeElement : this;
    if (inUse === this && top < innerHeight && bottom > 0) this.#card.control?.scrollIntoView({ block: "nearest" });
  }
}

if (!customElements.get("drop-gate")) customElements.define("drop-gate", DropGate);
