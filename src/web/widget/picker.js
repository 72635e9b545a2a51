// The products of a whole sale, with what is left of each. The buyer picks one, or ranks several.
/* exported Picker */

class Picker {
  /** @type {string[] | null} best first; null until the buyer picks */
  picked = null;

  #legend = part("legend", "legend");
  #options = part("div", "options");
  root = part("fieldset", "picker", this.#legend, this.#options);
  #words;
  #changed;
  /** @type {string[]} */
  #shown = [];

  /**
   * @param {Words} words
   * @param {() => void} changed
   */
  constructor(words, changed) {
    this.#words = words;
    this.#changed = changed;
  }

  /**
   * @param {View} view
   * @param {Scope | null | undefined} scope
   */
  render(view, scope) {
    this.root.hidden = !scope || !view.picker || scope.product !== null;
    if (!scope || this.root.hidden) return;
    const { say, money } = this.#words, { model: { sale, purchase }, doc, chosen } = scope;
    const ranks = doc.mode === "lottery" && sale.state === "upcoming";
    const pricesDiffer = doc.products.some(({ price }) => price !== doc.products[0].price);
    this.#shown = chosen.slice(0, ranks ? MAX_CHOICES : 1).map(({ id }) => id);
    write(this.#legend, ranks ? say("picker.ranked", Math.min(MAX_CHOICES, doc.products.length)) : say("picker.one"));
    while (this.#options.children.length > doc.products.length) this.#options.lastChild?.remove();
    doc.products.forEach((product, at) => {
      const option = this.#options.children[at] ?? this.#options.appendChild(this.#newOption());
      const [input, name, note, rank] = /** @type {[HTMLInputElement, ...HTMLElement[]]} */ ([...option.children]);
      const place = this.#shown.indexOf(product.id) + 1, isEmpty = product.left === 0 && sale.state !== "upcoming";
      // A buyer who waits, in a queue or on a list, may pick what could come back.
      const isGone = isEmpty && !(product.may_return && (doc.waitlist || view.phase === "waiting"));
      const isFull = ranks && !place && this.#shown.length >= MAX_CHOICES;
      Object.assign(input, { type: ranks ? "checkbox" : "radio", value: product.id, checked: place > 0, disabled: isGone || isFull || purchase.attempt !== null });
      option.setAttribute("part", place ? "option chosen" : "option");
      write(name, nameOf(product));
      const left = isEmpty ? say("sold_out") : product.left ? say("left", product.left) : "";
      write(note, [pricesDiffer && money(product.price ?? 0, doc), left].filter(Boolean).join(" · "));
      write(rank, ranks && place ? `${place}` : "");
    });
  }

  #newOption() {
    const input = Object.assign(document.createElement("input"), { name: "product" });
    input.addEventListener("change", () => {
      const others = input.type === "radio" ? [] : this.#shown.filter((id) => id !== input.value);
      this.picked = input.checked ? [...others, input.value] : others;
      this.#changed();
    });
    return part("label", "option", input, part("span", "option-name"), part("span", "option-note"), part("span", "rank"));
  }
}
