// The <drop-gate> element. scripts/bundle.js joins it to the other scripts of this folder (but those
// that compute.js loads), to its style sheet and to its English words, inside one function, so the page gains no global name.

/** @typedef {(challenge: {siteKey: string | null, container: HTMLElement, signal: AbortSignal}) => string | Promise<string>} CaptchaHook */

const DEFAULT_COOLDOWN_S = 5;

// A constructed sheet needs no request, and no leave from the page's security policy.
const sheet = new CSSStyleSheet();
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
  #phase = "";
  /** @type {string | JwtSource | null} */
  #jwt = null;
  #timer = 0;
  /** @type {Map<string, string>} the status of each order that the page has been told of */
  #told = new Map();
  /** @type {Phrase[]} */
  #verdict = [];
  /** @type {number | null | undefined} the place that the verdict is about */
  #checkedPlace;
  #words = new Words(this);
  #card = new Card();
  /** @type {Widget} */
  #widget = {
    sale: () => this.getAttribute("sale"),
    product: () => this.getAttribute("product") || null,
    jwt: () => this.#jwt,
    hasLogin: () => this.hasAttribute("login"),
    captcha: (siteKey, signal) => this.#askCaptcha(siteKey, signal),
    cooldownMs: () => Math.max(0, parseFloat(this.getAttribute("cooldown") ?? `${DEFAULT_COOLDOWN_S}`) || 0) * 1000,
    render: (model) => this.#render(model),
    tell: (name, detail) => this.#tell(name, detail),
  };

  constructor() {
    super();
    this.#card.check.onclick = () => this.#check();
    const root = this.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [sheet];
    root.append(this.#card.root);
    this.#card.root.hidden = true;

    // What the page set before this script loaded lies on the instance, and would hide the setter.
    const early = Object.getOwnPropertyDescriptor(this, "jwt");
    if (early && Reflect.deleteProperty(this, "jwt")) this.#jwt = early.value;
    /** @type {CaptchaHook | null} shows the shop's captcha and gives its response */
    this.captcha = Reflect.get(this, "captcha") ?? null;
    /** @type {Messages} replaces the widget's words, by key */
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

  /**
   * @param {Model} model
   * @param {Action} action
   * @param {Order[]} lines
   * @param {Event} event
   */
  async #act(model, { does, products = [], quantity = 1 }, lines, event) {
    const { purchase, sale, client } = model, widget = this.#widget;
    if (does === "login" && !this.#tell("login", {})) event.preventDefault();
    if (does === "refresh") this.refresh();
    if (does === "leave") purchase.leave(widget);
    if (does === "release") purchase.release(widget, lines[0]);
    if (does === "confirm") purchase.buy(widget, products[0], quantity, does);
    if (does === "pay") {
      const held = lines.filter(({ status }) => status === "held");
      const basket = held.map((line) => ({ order: line.order, product: line.product, sku: line.product, quantity: line.quantity, price: sale.amount([{ ...line, quantity: 1 }]) }));
      if (!this.#tell("checkout", { ...model.orders.find(this.#payable(lines)), lines: basket, buyer: client.buyer })) event.preventDefault();
    }
    if (does !== "buy" && does !== "enter") return;
    await (does === "buy" ? purchase.buy(widget, products[0], quantity) : purchase.enter(widget, products, quantity));
    // From here on the element follows the entry or the order, which another tab may change.
    if (products.length && !purchase.refusal) model.setPicks(widget, null);
  }

  /**
   * The order that `{order}` stands for.
   * @param {Order[]} lines
   */
  #payable(lines) {
    const held = lines.filter(({ status }) => status === "held");
    return (held.find(({ product }) => product === this.#widget.product()) ?? held[0]).order;
  }

  /**
   * @param {Model} model
   * @param {Action} action
   * @param {Order[]} lines
   */
  #href({ sale }, { does }, lines) {
    if (does === "login") return webAddress(this.getAttribute("login")?.replaceAll("{return}", encodeURIComponent(location.href)));
    return does === "pay" ? webAddress((this.getAttribute("checkout") ?? sale.doc?.checkout)?.replaceAll("{order}", this.#payable(lines))) : null;
  }

  async #check() {
    const model = this.#model;
    if (!model || this.#verdict[0]?.[0] === "check.busy") return;
    this.#checkedPlace = model.entry?.own?.place;
    this.#verdict = [["check.busy"]];
    this.#render();
    const verdict = await checkDraw(model).catch(() => /** @type {Phrase[]} */ ([["refused.unavailable"]]));
    if (model === this.#model) this.#verdict = verdict;
    this.#render();
  }

  #render(model = this.#model) {
    if (!model) return;
    if (model !== this.#model) {
      this.#model = model;
      this.#verdict = [];
      this.#told.clear();
    }
    const words = this.#words, widget = this.#widget, state = stateOf(model, widget, model.picks(widget)), view = viewOf(state), heading = this.getAttribute("name");
    /** @type {Scene | undefined} */
    const scene = typeof state === "string" ? undefined : {
      words,
      state,
      sale: model.sale,
      heading,
      href: (action, lines) => this.#href(model, action, lines),
      act: (action, lines, event) => this.#act(model, action, lines, event),
      pick: (picks) => model.setPicks(widget, picks),
    };
    this.#card.root.hidden = !words.readLocale();
    this.#card.render(view, words, scene, heading, this.#verdict);
    const turn = view.panels.find(({ isTurn }) => isTurn), [{ phase }] = view.panels, previous = this.#phase;
    noteInTitle(this, turn ? words.say(turn.title ?? turn.phase) : "");

    // Wakes as a shown second changes, so the button turns on at the opening itself.
    clearTimeout(this.#timer);
    const clocks = [...view.panels.map(({ figure }) => figure?.ms ?? 0), model.purchase.cooldown.ms];
    this.#timer = setTimeout(() => this.#render(), Math.min(...clocks.map((ms) => ms % 1000 || 1000)) + 1);
    for (const order of scene ? model.orders.list : []) {
      if (this.#told.get(order.order) === order.status || order.product !== (widget.product() ?? order.product)) continue;
      this.#told.set(order.order, order.status);
      this.#tell("order", order);
    }
    // What was said before the draw is out of date after it.
    if (this.#verdict.length && model.entry?.own?.place && model.entry?.own.place !== this.#checkedPlace) queueMicrotask(() => this.#check());
    if (phase === previous) return;
    this.#phase = phase;
    if ((phase === "held" || phase === "turn") && previous !== "loading") this.#reveal();
    this.setAttribute("state", phase);
    this.#tell("state", { state: phase });
  }

  /** A win makes the card taller, which can push its button off a small screen. A card that is out of sight stays there. */
  #reveal() {
    const { top, bottom } = this.getBoundingClientRect(), inUse = document.activeElement instanceof DropGate ? document.activeElement : this;
    if (inUse === this && top < innerHeight && bottom > 0) this.#card.control?.scrollIntoView({ block: "nearest" });
  }
}

if (!customElements.get("drop-gate")) customElements.define("drop-gate", DropGate);
