// A sale's products, each with the button that pauses or resumes it.
import { actionButton, field, outcomeLine, setUsable } from "./actions.js";
import { call, may } from "./api.js";

/** A list of up to this many starts open. */
const SHORT_LIST = 8;

/**
 * @param {string} sale
 * @param {"pause" | "resume"} step
 * @param {string} [product] without it, the whole sale
 */
export const setPaused = (sale, step, product) =>
  call("POST", `sales/${encodeURIComponent(sale)}/${step}${product === undefined ? "" : `?product=${encodeURIComponent(product)}`}`);

/**
 * @param {string} sale
 * @param {string} id
 * @param {HTMLElement} outcome
 */
function productRow(sale, id, outcome) {
  const name = h("span", ""), note = h("span", "note"), mark = pill("amber", "paused"), left = h("td", "number");
  const [pause, resume] = [actionButton("Pause", outcome, () => setPaused(sale, "pause", id)), actionButton("Resume", outcome, () => setPaused(sale, "resume", id))];
  const node = h("tr", "", h("td", "", name, " ", note, " ", mark), left, h("td", "number", pause, resume));
  /**
   * @param {import("./api.js").SaleStatus["products"][0]} product
   * @param {boolean} mayAct
   */
  function update(product, mayAct) {
    const hadFocus = [pause, resume].some((one) => one === document.activeElement);
    name.textContent = product.name || id;
    note.textContent = product.name && product.name !== id ? id : "";
    left.textContent = `${count(product.left)} of ${count(product.stock)}`;
    pause.ariaLabel = `Pause ${name.textContent}`;
    resume.ariaLabel = `Resume ${name.textContent}`;
    [mark.hidden, pause.hidden, resume.hidden] = [!product.paused, !mayAct || product.paused, !mayAct || !product.paused];
    if (hadFocus) (product.paused ? resume : pause).focus({ preventScroll: true });
  }
  return { node, update };
}

/** @param {string} sale */
export function productList(sale) {
  /** @type {Map<string, ReturnType<typeof productRow>>} */
  let rows = new Map();
  const summary = h("summary", ""), body = h("tbody", ""), outcome = outcomeLine();
  const head = h("tr", "", h("th", "", "Product"), h("th", "number", "Left"), h("td", ""));
  const other = field("Id of a product that is not listed");
  const pauseOther = actionButton("Pause that product", outcome, () => setPaused(sale, "pause", other.input.value.trim()));
  const unlisted = h("div", "field", other.node, pauseOther);
  const table = Object.assign(h("div", "scroll", h("table", "", h("thead", "", head), body)), { tabIndex: 0, role: "group", ariaLabel: "Products" });
  const node = h("details", "products", summary, table, unlisted, outcome);
  const followId = () => setUsable(pauseOther, other.input.value.trim() !== "");
  other.input.addEventListener("input", followId);
  followId();

  /**
   * Rows are kept from one reading to the next, so that a click is not lost.
   * @param {import("./api.js").SaleStatus} status
   */
  function update({ products, product_count: all, state }) {
    const mayAct = may("operate") && state !== "closed", before = [...rows.keys()];
    if (before.length === 0) node.open = mayAct && all <= SHORT_LIST;
    summary.textContent = `${count(all)} ${all === 1 ? "product" : "products"}${products.length < all ? `, ${products.length} listed` : ""}`;
    unlisted.hidden = !mayAct || products.length === all;
    rows = new Map(products.map(({ id }) => [id, rows.get(id) ?? productRow(sale, id, outcome)]));
    if (before.join("\n") !== [...rows.keys()].join("\n")) body.replaceChildren(...[...rows.values()].map((row) => row.node));
    for (const product of products) rows.get(product.id)?.update(product, mayAct);
  }
  return { node, update };
}
