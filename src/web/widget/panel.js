// One panel of the card in the shadow tree. It shows a `Panel`, and knows nothing of requests.
/* exported PanelNode, nameOf */

const MAX_QUANTITY_CHOICES = 100;

/**
 * What a panel needs besides itself.
 * @typedef {object} Scene
 * @property {Words} words
 * @property {State} state
 * @property {Sale} sale
 * @property {string | null} heading the page's own name for what the element sells
 * @property {(action: Action, lines: Order[]) => string | null} href
 * @property {(action: Action, lines: Order[], event: Event) => void} act
 * @property {(picks: Picks) => void} pick
 */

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
 * Gives a node as many children as there are items, and keeps those that it has, with their focus.
 * @template Item
 * @param {Element} parent
 * @param {Item[]} items
 * @param {() => Element} make
 * @param {(item: Item, parts: any[], child: Element) => void} show
 */
function fill(parent, items, make, show) {
  while (parent.children.length > items.length) parent.lastChild?.remove();
  items.forEach((item, at) => {
    const child = parent.children[at] ?? parent.appendChild(make());
    show(item, [...child.children], child);
  });
}

/** @param {Product} product */
const nameOf = (product) => product.name ?? product.id;

/**
 * A button that gives something up for good takes a second press, which a double click is not.
 * @param {HTMLButtonElement} button
 * @param {string} subject what it gives up; a press for one subject does not count for another
 * @param {[string, string]} labels before and after the first press
 * @param {(event: Event) => void} act
 * @param {string} [name] tells a screen reader which of several such buttons this is
 */
function askTwice(button, subject, labels, act, name = "") {
  const isAsking = () => button.value === subject;
  const show = () => {
    write(button, labels[Number(isAsking())]);
    button.setAttribute("aria-label", `${button.textContent} ${name}`);
  };
  const ask = (/** @type {string} */ about) => {
    button.value = about;
    show();
  };
  button.onblur = () => ask("");
  button.onclick = (event) => {
    if (!isAsking()) return ask(subject);
    if (event.detail > 1) return;
    ask("");
    act(event);
  };
  show();
}

/**
 * @param {HTMLElement} list
 * @param {OrderState[]} orders
 * @param {Scene} [scene]
 */
function renderOrders(list, orders, scene) {
  list.hidden = !orders.length;
  if (!scene) return;
  const { words: { say, money }, sale, state, heading, act } = scene;
  list.setAttribute("aria-label", say("orders"));
  const row = () => part("li", "order-row", ...["item", "amount", "status"].map((name) => part("span", `order-${name}`)), part("button", "release"));
  fill(list, orders, row, (order, [item, amount, status, release]) => {
    const name = (order.product === state.product?.id && heading) || sale.name(order.product), mayRelease = order.status === "held" && order.dueIn > 0;
    write(item, `${order.quantity} × ${name}`);
    write(amount, isLive(order) ? money(sale.amount([order]), sale.doc) : "");
    write(status, say(`status.${statusOf(order)}`));
    askTwice(release, order.order, [say("release.button"), say("release.sure")], (event) => act(action("release"), [order], event), name);
    release.hidden = !mayRelease;
    release.setAttribute("aria-disabled", state.attempt !== null);
  });
}

class PanelNode {
  #title = part("p", "title");
  #hint = part("p", "hint");
  #notice = part("p", "notice");
  status = part("div", "status", this.#title, this.#hint, this.#notice);
  #label = part("span", "label");
  #value = part("span", "value");
  #wait = part("span", "wait");
  #figure = part("div", "figure", this.#label, this.#value, this.#wait);
  #picker = new Picker();
  #lines = part("ul", "orders");
  #total = part("p", "total", part("span", "total-label"), part("span", "total-amount"));
  #order = part("p", "order");
  #quantity = part("select", "quantity");
  #button = part("button", "action button");
  #link = part("a", "action link");
  #controls = part("div", "controls", this.#quantity, this.#button, this.#link);
  #leave = part("button", "leave");
  root = part("div", "panel", this.status, this.#figure, this.#picker.root, this.#lines, this.#total, this.#order, this.#controls, this.#leave);

  constructor() {
    this.status.setAttribute("role", "status");
    this.status.tabIndex = -1;
    this.#figure.setAttribute("role", "timer");
  }

  get control() {
    return [this.#link, this.#button].find((node) => !node.hidden);
  }

  /**
   * @param {Panel} shown
   * @param {Words} words
   * @param {Scene} [scene] none while there is nothing to say of the sale
   */
  render(shown, words, scene) {
    const { say } = words, { phase, title = phase, hint, notice = [""], tone = "", lines = [] } = shown;
    this.root.dataset.tone = tone;
    write(this.#title, say(title));
    write(this.#hint, say(hint));
    write(this.#notice, say(...notice));
    write(this.#order, lines.length === 1 ? say(lines[0].test ? "test_order" : "order", lines[0].order) : "");
    this.#renderFigure(shown, words);
    this.#renderControls(shown, words, scene);
    this.#picker.render(shown.choice, scene);

    const counted = lines.filter(({ status }) => status !== "queued"), [label, amount] = /** @type {HTMLElement[]} */ ([...this.#total.children]);
    const total = scene && counted.reduce((units, { quantity }) => units + quantity, 0) > 1 ? words.money(scene.sale.amount(counted), scene.sale.doc) : "";
    write(label, total && say("total"));
    write(amount, total);
    this.#total.hidden = !total;
    renderOrders(this.#lines, lines, scene);
  }

  /**
   * @param {Panel} shown
   * @param {Words} words
   */
  #renderFigure({ figure, then, waitSeconds = 0 }, { say, duration, locale }) {
    this.#figure.hidden = !figure;
    write(this.#label, say(figure?.label));
    write(this.#value, figure?.count?.toLocaleString(locale) ?? duration(figure?.ms ?? 0));
    const seconds = Math.ceil(waitSeconds);
    const wait = seconds < 90 ? say("wait_seconds", seconds) : say("wait_minutes", Math.round(seconds / 60));
    write(this.#wait, then ? `${say(then.label)} ${duration(then.ms ?? 0)}` : seconds ? wait : "");
  }

  /**
   * @param {Panel} shown
   * @param {Words} words
   * @param {Scene} [scene]
   */
  #renderControls({ action: main, leave, choice, lines = [] }, { say }, scene) {
    const button = this.#button, link = this.#link, quantity = this.#quantity;
    const label = main ? say(...main.label) : "", href = main && scene?.href(main, lines);
    write(link, href ? label : "");
    write(button, href ? "" : label);
    if (href) link.href = href;
    link.onclick = button.onclick = (event) => main && scene?.act(main, lines, event);
    // A `disabled` button would drop the keyboard's focus in the middle of a purchase.
    button.setAttribute("aria-disabled", `${main?.does === "wait"}`);
    button.toggleAttribute("data-busy", main === WAIT);

    const giveUp = (/** @type {Event} */ event) => leave && scene?.act(leave, [], event);
    askTwice(this.#leave, "entry", [leave ? say(...leave.label) : "", leave ? say("leave.sure") : ""], giveUp);
    // A choice can be added again, so one press removes it.
    if (leave?.does !== "leave") this.#leave.onclick = giveUp;

    const most = Math.min(choice?.most ?? 0, MAX_QUANTITY_CHOICES);
    quantity.hidden = most < 2;
    if (!choice) return;
    quantity.setAttribute("aria-label", say("quantity"));
    quantity.onchange = () => scene?.pick({ ...choice, quantity: Number(quantity.value) });
    fill(quantity, Array.from({ length: most }, (_, at) => `${at + 1}`), () => new Option(), (text, _, option) => write(/** @type {HTMLElement} */ (option), text));
    // A write at each render would upset a list that is open.
    if (Number(quantity.value) !== choice.quantity) quantity.value = `${choice.quantity}`;
  }
}
