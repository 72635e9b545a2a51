// The products of a whole sale, with what is left of each. The buyer picks one, or ranks several.
/* exported Picker */

class Picker {
  #legend = part("legend", "legend");
  #options = part("div", "options");
  root = part("fieldset", "picker", this.#legend, this.#options);

  /**
   * @param {Choice} [choice]
   * @param {Scene} [scene]
   */
  render(choice, scene) {
    this.root.hidden = !choice || scene?.state.product !== null;
    if (!choice || !scene || this.root.hidden) return this.#options.replaceChildren();
    const { words: { say, money }, sale, state: { products, orders, areOrdersKnown, sale: { stage } }, pick } = scene, { ids, ranks, enabled } = choice;
    const pricesDiffer = products.some(({ price }) => price !== products[0].price);
    write(this.#legend, ranks ? say("picker.ranked", Math.min(MAX_CHOICES, products.length)) : say("picker.one"));
    const option = () => part("label", "option", document.createElement("input"), ...["option-name", "option-note", "rank"].map((name) => part("span", name)));
    fill(this.#options, products, option, (product, [input, name, note, rank], label) => {
      const { id, left, price } = product, place = ids.indexOf(id) + 1, own = orders.find((order) => order.product === id && isLive(order));
      Object.assign(input, { type: ranks ? "checkbox" : "radio", name: "product", value: id, checked: place > 0, disabled: !enabled.includes(id) });
      input.onchange = () => pick({ ...choice, ids: [...ids.filter((other) => ranks && other !== id), ...(input.checked ? [id] : [])] });
      label.setAttribute("part", place ? "option chosen" : "option");
      write(name, nameOf(product));
      // The buyer may be the one who has the last unit.
      const gone = own ? say(`status.${statusOf(own)}`) : areOrdersKnown ? say("sold_out") : "";
      const stock = left ? say("left", left) : left === 0 && stage !== "upcoming" ? gone : "";
      write(note, [pricesDiffer && money(price ?? 0, sale.doc), stock].filter(Boolean).join(" · "));
      write(rank, ranks && place ? `${place}` : "");
    });
  }
}
