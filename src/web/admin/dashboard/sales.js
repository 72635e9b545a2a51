// A card for each sale, with its stock, its audit and its actions.
import { actionButton, ask, button, field, outcomeLine, setUsable } from "./actions.js";
import { call, may, send } from "./api.js";
import { productList, setPaused } from "./products.js";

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
  if (sale.awaits_value_from) return pill("amber", "draw waits");
  if (isStockOld) return pill("red", "not selling");
  if (sale.state === "sold_out") return sale.to_come ? pill("blue", "between waves") : pill("violet", "sold out");
  return pill("green", "open");
}

/** @param {SaleStatus} sale */
function facts(sale) {
  const list = [sale.mode.replace("_", " ")];
  if (sale.entries || sale.mode !== "first_come") list.push(`${count(sale.entries)} ${sale.entries === 1 ? "entry" : "entries"}`);
  if (sale.state === "upcoming") list.push(`opens ${when(sale.opens)}`);
  else if (sale.state === "closed") list.push(`closed ${when(sale.closes)}`);
  else if (sale.awaits_value_from) list.push("the draw waits for its public value");
  else if (sale.mode !== "first_come") list.push(`${count(Math.min(sale.frontier, sale.entries))} let in`);
  const paused = sale.paused_products.length;
  if (paused && sale.state !== "closed") list.push(`${count(paused)} ${paused === 1 ? "product" : "products"} paused`);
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

/**
 * @param {string} name
 * @param {Blob} content
 */
function save(name, content) {
  const href = URL.createObjectURL(content);
  Object.assign(h("a", ""), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * The same page as `dropgate report` writes.
 * @param {string} path
 */
async function reportPage(path) {
  const [data, page] = await Promise.all([call("GET", `${path}/report`, 120_000), send("GET", "assets/report.txt").then((reply) => reply.text())]);
  return new Blob([page.replace("/*DATA*/", () => JSON.stringify(data).replaceAll("<", "\\u003c"))], { type: "text/html" });
}

/** @param {string} id */
function saleCard(id) {
  const path = `sales/${encodeURIComponent(id)}`;
  const state = h("span", ""), body = h("div", "sale-body"), products = productList(id), outcome = outcomeLine();
  let source = "";
  const pause = actionButton("Pause sale", outcome, () => setPaused(id, "pause"));
  const resume = actionButton("Resume sale", outcome, () => setPaused(id, "resume"));
  const draw = button("Enter the public value…", () => {
    const value = field("Public value");
    ask(`Make the draw of ${id}`, [`The value comes from: ${source}`, value.node, "It decides the draw, and cannot be changed."], "Make the draw", () =>
      call("POST", `${path}/draw`, 60_000, { public_value: value.input.value.trim() }));
  });
  const reset = button("Reset practice…", () => ask(`Reset the practice stock of ${id}`, ["The test accounts’ orders end. Real orders are not touched."], "Reset", async () =>
    `Units returned: ${(await call("POST", `${path}/practice/reset`, 60_000)).returned}.`));
  const audit = actionButton("Audit", outcome, () => call("GET", `${path}/audit`, 120_000));
  const report = actionButton("Report", outcome, async () => save(`${id}-report.html`, await reportPage(path)));
  const [orders, entries] = ["Orders", "Entries"].map((label) => actionButton(`${label} CSV`, outcome, async () => {
    const name = label.toLowerCase();
    save(`${id}-${name}.csv`, await (await send("GET", `${path}/${name}?format=csv`, 600_000)).blob());
  }));
  const actions = h("div", "actions", draw, pause, resume, audit, report, orders, entries, reset);
  const node = h("article", "panel sale", h("header", "", h("h3", "", id), state), body, products.node, actions, outcome);
  node.setAttribute("aria-label", id);
  draw.className = "primary";

  /**
   * @param {SaleStatus} sale
   * @param {Status} status
   */
  function update(sale, { fleet, stock_is_old: isStockOld }) {
    source = sale.awaits_value_from ?? "";
    pause.hidden = resume.hidden = reset.hidden = sale.state === "closed" || !may("operate");
    draw.hidden = pause.hidden || !source;
    entries.hidden = sale.entries === 0;
    setUsable(pause, !sale.paused);
    setUsable(resume, sale.paused);
    state.replaceChildren(statePill(sale, isStockOld));
    const lastAudit = Object.hasOwn(fleet.audits, id) ? fleet.audits[id] : undefined;
    body.replaceChildren(facts(sale), ...stockLines(sale, isStockOld), sale.orders ? ordersBar(sale.orders) : "", auditLine(lastAudit));
    products.update(sale);
  }
  return { node, update };
}
