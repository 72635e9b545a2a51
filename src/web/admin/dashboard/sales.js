// A card for each sale, with its stock, its audit and its actions.
import { actionButton, outcomeLine, setUsable } from "./actions.js";
import { call, may, send } from "./api.js";

/** @typedef {import("./api.js").Status} Status */
/** @typedef {import("./api.js").SaleStatus} SaleStatus */

/** @type {Map<string, ReturnType<typeof saleCard>>} */
const cards = new Map();

/**
 * Cards are kept from one reading to the next, so that a button keeps its focus.
 * @param {Status} status
 */
export function showSales(status) {
  for (const [id, card] of cards) {
    if (status.sales.some((sale) => sale.id === id)) continue;
    card.node.remove();
    cards.delete(id);
  }
  for (const sale of status.sales) {
    const card = cards.get(sale.id) ?? saleCard(sale.id);
    if (!cards.has(sale.id)) byId("sales").append(card.node);
    cards.set(sale.id, card);
    card.update(sale, status);
  }
}

/**
 * @param {SaleStatus} sale
 * @param {boolean} isStockOld
 */
function statePill(sale, isStockOld) {
  if (sale.state === "closed") return pill("grey", "over");
  if (sale.paused) return pill("amber", "paused");
  if (sale.state === "upcoming") return pill("blue", "upcoming");
  if (isStockOld) return pill("red", "not selling");
  if (sale.state === "sold_out") return sale.to_come ? pill("blue", "between waves") : pill("violet", "sold out");
  return pill("green", "open");
}

/** @param {SaleStatus} sale */
function facts(sale) {
  const list = [sale.mode.replace("_", " ")];
  if (sale.entries || sale.mode !== "first_come") list.push(`${count(sale.entries)} entries`);
  if (sale.state === "upcoming") list.push(`opens ${when(sale.opens)}`);
  else if (sale.state === "closed") list.push(`closed ${when(sale.closes)}`);
  else if (sale.mode !== "first_come") list.push(`${count(Math.min(sale.frontier, sale.entries))} let in`);
  if (sale.paused_products.length) list.push(`paused: ${sale.paused_products.join(", ")}`);
  if (sale.paused && sale.state !== "closed") list.push("paused on every gateway");
  return h("p", "note", list.join(" · "));
}

/**
 * @param {SaleStatus} sale
 * @param {boolean} isStockOld
 */
function stockLines({ left, stock, to_come: toCome, next_wave: nextWave, state }, isStockOld) {
  const age = isStockOld ? " (an old figure)" : "";
  const filled = bar([["violet", left ?? 0], ["faint", toCome]], stock);
  if (!toCome || left === null) return [h("p", "", h("b", "", count(left)), ` of ${count(stock)} units ${state === "closed" ? "unsold" : "left"}${age}`), filled];
  const sold = h("b", "", count(Math.max(0, stock - toCome - left)));
  return [h("p", "", sold, ` of ${count(stock)} sold, ${count(left)} on sale, ${count(toCome)} to come${age}`), filled, h("p", "note", `Next wave ${when(nextWave)}`)];
}

/** @param {import("./api.js").AuditResult | undefined} audit */
function auditLine(audit) {
  if (!audit) return "";
  const time = new Date(audit.at).toLocaleTimeString();
  return audit.ok ? h("p", "note", `The audit at ${time} was clean.`) : h("p", "note failed", `The audit at ${time} failed: ${audit.problems.join("; ")}`);
}

/** @param {string} id */
async function downloadOrders(id) {
  const href = URL.createObjectURL(await (await send("GET", `sales/${encodeURIComponent(id)}/orders?format=csv`, 600_000)).blob());
  Object.assign(h("a", ""), { href, download: `${id}-orders.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} id */
function saleCard(id) {
  const path = `sales/${encodeURIComponent(id)}`;
  const state = h("span", ""), body = h("div", "sale-body"), products = h("div", "scroll"), summary = h("summary", ""), outcome = outcomeLine();
  const pause = actionButton("Pause", outcome, () => call("POST", `${path}/pause`));
  const resume = actionButton("Resume", outcome, () => call("POST", `${path}/resume`));
  const audit = actionButton("Audit", outcome, () => call("GET", `${path}/audit`, 120_000));
  const download = actionButton("Orders CSV", outcome, () => downloadOrders(id));
  const actions = h("div", "actions", pause, resume, audit, download);
  const product = Object.assign(document.createElement("input"), { ariaLabel: "Product id", placeholder: "Product id" });
  const forProduct = (/** @type {string} */ step) => () => call("POST", `${path}/${step}?product=${encodeURIComponent(product.value.trim())}`);
  const productActions = h("div", "field", product, actionButton("Stop product", outcome, forProduct("pause")), actionButton("Sell product", outcome, forProduct("resume")));
  const node = h("article", "panel sale", h("header", "", h("h3", "", id), state), body, h("details", "", summary, products, productActions), actions, outcome);
  node.setAttribute("aria-label", id);

  /**
   * @param {SaleStatus} sale
   * @param {Status} status
   */
  function update(sale, { fleet, role, stock_is_old: isStockOld }) {
    pause.hidden = resume.hidden = productActions.hidden = sale.state === "closed" || !may("operate");
    setUsable(pause, !sale.paused);
    setUsable(resume, sale.paused);
    download.hidden = role === "gateway";
    state.replaceChildren(statePill(sale, isStockOld));
    const lastAudit = Object.hasOwn(fleet.audits, id) ? fleet.audits[id] : undefined;
    body.replaceChildren(facts(sale), ...stockLines(sale, isStockOld), sale.orders ? ordersBar(sale.orders) : "", auditLine(lastAudit));
    const listed = sale.products.length < sale.product_count ? `, the first ${sale.products.length} listed` : "";
    summary.textContent = `${count(sale.product_count)} ${sale.product_count === 1 ? "product" : "products"}${listed}`;
    fillTable(products, ["Product", "Stock", "Left"], sale.products.map((product) => [product.name || product.id, product.stock, product.left]), "No products.");
  }
  return { node, update };
}
