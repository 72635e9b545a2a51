// The live dashboard: asks for the status each second, and turns its counters into rates.

/**
 * @typedef {object} SaleStatus
 * @property {string} id
 * @property {string} mode
 * @property {string} state
 * @property {boolean} [paused]
 * @property {string | null} opens
 * @property {number} product_count
 * @property {number} stock
 * @property {number | null} left
 * @property {number} entries
 * @property {number} frontier
 * @property {Counts | null} orders
 * @property {{id: string, name: string | null, stock: number, left: number | null}[]} products
 */
/**
 * @typedef {object} Status
 * @property {string} version
 * @property {number} pid
 * @property {string} role
 * @property {string} store
 * @property {string} config_hash
 * @property {string} now
 * @property {{connections: number, codes: Counts, checks: Counts, latency: Bucket[]}} gateway
 * @property {{depth: number, age: number} | null} queue
 * @property {SaleStatus[]} sales
 */
/** @typedef {Record<string, number | null> & {at: number}} Sample */

const POLL_MS = 1_000;
const MAX_SAMPLES = 600;
const TOKEN_KEY = "dropgate:admin";
/** @type {Record<string, string>} */
const STATE_COLOURS = { open: "green", paused: "amber", upcoming: "blue", sold_out: "violet" };

const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (byId(id));
const reason = (/** @type {unknown} */ error) => (error instanceof Error ? error.message : `${error}`);

let token = "";
/** @type {Status | null} */
let previous = null;
/** @type {Sample[]} */
const samples = [];
/** @type {Map<string, ReturnType<typeof saleCard>>} */
const cards = new Map();
let pollTimer = 0;
let pollNumber = 0;

/** @type {[string, Record<string, [string, string]>, Parameters<typeof lineChart>[2]][]} */
const CHARTS = [
  ["requests-chart", { served: ["Served", "blue"], refused: ["Refused", "amber"], failed: ["503", "red"] }, {}],
  ["latency-chart", { p50: ["Median", "blue"], p99: ["p99", "violet"] }, { format: duration, least: 0.0002 }],
  ["stock-chart", { left: ["Units left", "violet"], held: ["Orders held", "blue"], paid: ["Orders paid", "green"] }, { height: 160 }],
  ["queue-chart", { depth: ["Waiting", "amber"] }, { height: 160 }],
];
const charts = CHARTS.map(([id, lines, options]) => {
  const draw = lineChart(byId(id), Object.values(lines).map(([label, colour]) => ({ label, colour })), { span: 30, ...options });
  return () => draw(samples.map(({ at }) => at), Object.keys(lines).map((key) => samples.map((sample) => sample[key] ?? null)));
});

/**
 * Paths are relative, so the dashboard also works behind a proxy that adds a prefix.
 * @param {"GET" | "POST"} method
 * @param {string} path
 */
async function call(method, path, timeoutMs = 10_000) {
  const response = await fetch(path, { method, headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(timeoutMs) });
  if (response.status === 401) setToken("", "That token was not accepted.");
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).message ?? `The gateway answered ${response.status}.`);
  return response;
}

/**
 * @param {string} value empty to lock
 * @param {string} [problem]
 */
function setToken(value, problem = "") {
  token = value;
  try {
    sessionStorage.setItem(TOKEN_KEY, value);
  } catch {
    // Storage is blocked: a refresh asks again.
  }
  byId("problem").textContent = problem;
  byId("unlock").hidden = value !== "";
  byId("lock").hidden = byId("link").hidden = value === "";
  byId("room").hidden = true;
  byId("process").textContent = field("token").value = "";
  if (!value) field("token").focus();
  poll();
}

async function poll() {
  clearTimeout(pollTimer);
  // Only the newest request may draw or go on, so asking early never starts a second loop.
  const number = ++pollNumber;
  if (!token) return;
  /** @type {Status | null} */
  const status = await call("GET", "status").then((response) => response.json()).catch(() => null);
  if (number !== pollNumber) return;
  pollTimer = setTimeout(poll, POLL_MS);
  const text = status ? "Live" : "No answer: figures are stale";
  if (byId("link").textContent !== text) byId("link").textContent = text;
  byId("link").className = `pill ${status ? "green" : "red"}`;
  byId("room").classList.toggle("stale", !status);
  if (status) show(status);
}

/**
 * What this gateway did between two readings. Counters start again in a new process.
 * @param {Status} now
 * @param {Status | null} before
 * @returns {Record<string, number | null>}
 */
function rates(now, before) {
  const seconds = before ? (Date.parse(now.now) - Date.parse(before.now)) / 1000 : 0;
  if (before?.pid !== now.pid || seconds <= 0) return {};
  const rate = (/** @type {string} */ code) => Math.max(0, (now.gateway.codes[code] ?? 0) - (before.gateway.codes[code] ?? 0)) / seconds;
  const all = total(Object.keys(now.gateway.codes).map(rate));
  const served = rate("ok") + rate("ordered") + rate("site"), failed = rate("unavailable");
  const latency = now.gateway.latency.map(({ le, count: n }, i) => ({ le, count: Math.max(0, n - (before.gateway.latency[i]?.count ?? 0)) }));
  return { all, served, failed, refused: Math.max(0, Math.round(all - served - failed)), ordered: rate("ordered"), p50: quantile(latency, 0.5), p99: quantile(latency, 0.99) };
}

/** @param {Status} status */
function show(status) {
  const { gateway, queue, sales } = status;
  const sum = (/** @type {(sale: SaleStatus) => number | null | undefined} */ pick) => {
    const known = sales.map(pick).filter((value) => typeof value === "number");
    return known.length ? total(known) : null;
  };
  const orders = (/** @type {string} */ name) => sum((sale) => sale.orders?.[name]);
  const at = Date.parse(status.now) / 1000;
  if (at < (samples.at(-1)?.at ?? 0)) samples.length = 0;
  /** @type {Sample} */
  const sample = { ...rates(status, previous), at, left: sum((sale) => sale.left), held: orders("held"), paid: orders("paid"), depth: queue?.depth ?? null };
  samples.push(sample);
  if (samples.length > MAX_SAMPLES) samples.shift();
  previous = status;

  byId("room").hidden = false;
  byId("queue-panel").hidden = !queue;
  byId("process").textContent = `v${status.version} · pid ${status.pid} · role ${status.role} · stock in ${status.store} · rules ${status.config_hash.slice(0, 8)}`;
  fillTiles(byId("gateway-tiles"), [
    { label: "Requests a second", value: count(sample.all), note: `${count(total(Object.values(gateway.codes)))} since the start` },
    { label: "Refused", value: percent(sample.refused ?? 0, sample.all ?? 0), note: `${count(total(Object.values(gateway.checks)))} since the start` },
    { label: "Latency, p99", value: duration(sample.p99), note: `median ${duration(sample.p50)}`, alarm: (sample.p99 ?? 0) > 0.5 },
    { label: "Connections", value: count(gateway.connections), note: "open now" },
  ]);
  const expired = orders("expired") ?? 0, settled = expired + (sample.paid ?? 0);
  fillTiles(byId("fleet-tiles"), [
    { label: "Units left", value: count(sample.left), note: `of ${count(sum((sale) => sale.stock))}` },
    { label: "Awaiting payment", value: count(sample.held), note: sample.held === null ? "this process has no ledger" : "orders held" },
    { label: "Paid", value: count(sample.paid), note: settled ? `${percent(expired, settled)} lapsed unpaid` : "orders", alarm: expired > settled * 0.2 },
    { label: "Queue lag", value: duration(queue?.age), note: queue ? `${count(queue.depth)} orders wait` : status.store === "redis" ? "ask a worker" : "no queue without Redis", alarm: (queue?.age ?? 0) > 5 },
  ]);
  fillFunnel(byId("funnel"), gateway.codes, gateway.checks);
  showSales(sales);
  for (const draw of charts) draw();
}

/**
 * Cards are kept from one reading to the next, so that a button keeps its focus.
 * @param {SaleStatus[]} sales
 */
function showSales(sales) {
  for (const [id, card] of cards) {
    if (sales.some((sale) => sale.id === id)) continue;
    card.node.remove();
    cards.delete(id);
  }
  for (const sale of sales) {
    const card = cards.get(sale.id) ?? saleCard(sale.id);
    if (!cards.has(sale.id)) byId("sales").append(card.node);
    cards.set(sale.id, card);
    card.update(sale);
  }
}

/** @param {string} id */
function saleCard(id) {
  const path = `sales/${encodeURIComponent(id)}`;
  const state = h("span", "pill"), body = h("div", "sale-body"), products = h("div", "scroll"), summary = h("summary", "");
  const outcome = h("p", "note");
  outcome.setAttribute("role", "status");
  let paused = false;

  const button = (/** @type {string} */ label, /** @type {() => Promise<string>} */ action) => {
    const node = h("button", "", label);
    node.addEventListener("click", async () => {
      outcome.textContent = "Working…";
      outcome.textContent = await action().catch(reason);
    });
    return node;
  };
  const pause = button("Pause", async () => {
    const reply = await (await call("POST", `${path}/${paused ? "resume" : "pause"}`)).json();
    poll();
    return reply.paused ? "Paused on every gateway." : "Resumed on every gateway.";
  });
  const audit = button("Audit", async () => {
    const { ok, problems } = await (await call("GET", `${path}/audit`, 120_000)).json();
    return ok ? "The audit is clean." : `The counts disagree: ${problems.slice(0, 5).join("; ")}`;
  });
  const download = button("Orders CSV", async () => {
    const href = URL.createObjectURL(await (await call("GET", `${path}/orders?format=csv`, 600_000)).blob());
    Object.assign(h("a", ""), { href, download: `${id}-orders.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    return "";
  });
  const node = h("article", "panel sale", h("header", "", h("h3", "", id), state), body, h("details", "", summary, products), h("div", "actions", pause, audit, download), outcome);
  node.setAttribute("aria-label", id);

  /** @param {SaleStatus} sale */
  function update(sale) {
    paused = sale.paused ?? sale.state === "paused";
    const label = paused ? "Resume" : "Pause";
    if (pause.textContent !== label) pause.textContent = label;
    pause.className = paused ? "primary" : "";
    audit.hidden = download.hidden = !sale.orders;
    const shown = paused ? "paused" : sale.state;
    state.textContent = shown.replace("_", " ");
    state.className = `pill ${STATE_COLOURS[shown] ?? "grey"}`;
    const facts = [sale.mode.replace("_", " ")];
    if (sale.entries || sale.mode !== "first_come") facts.push(`${count(sale.entries)} entries`);
    if (sale.state === "upcoming") facts.push(`opens ${when(sale.opens)}`);
    else if (sale.mode !== "first_come") facts.push(`${count(Math.min(sale.frontier, sale.entries))} let in`);
    body.replaceChildren(
      h("p", "note", facts.join(" · ")),
      h("p", "", h("b", "", count(sale.left)), ` of ${count(sale.stock)} units left`),
      bar([["violet", sale.left ?? 0]], sale.stock),
      sale.orders ? ordersBar(sale.orders) : "",
    );
    const listed = sale.products.length < sale.product_count ? `, the first ${sale.products.length} listed` : "";
    summary.textContent = `${count(sale.product_count)} ${sale.product_count === 1 ? "product" : "products"}${listed}`;
    fillTable(products, ["Product", "Stock", "Left"], sale.products.map((product) => [product.name || product.id, product.stock, product.left]), "No products.");
  }
  return { node, update };
}

/** @param {string} user */
async function lookUp(user) {
  byId("entries").replaceChildren();
  byId("orders").replaceChildren();
  /** @type {{entries: {sale: string, number: number, place: number | null}[], orders: (Order & {sale: string, product: string, created_at: string})[]}} */
  const { entries, orders } = await (await call("GET", `users/${encodeURIComponent(user)}`)).json();
  byId("found").textContent = user;
  fillTable(byId("entries"), ["Sale", "Entry number", "Place"], entries.map((entry) => [entry.sale, entry.number, entry.place]), "No entries.");
  const rows = orders.map((order) => [
    h("code", "", order.order), order.sale, order.product, order.quantity, order.test ? `${order.status} (test)` : order.status, when(order.created_at), when(order.pay_by),
  ]);
  fillTable(byId("orders"), ["Order", "Sale", "Product", "Quantity", "Status", "Placed", "Pay by"], rows, "No orders.");
}

/** A link may carry the token in its fragment, which reaches no server or log. */
function firstToken() {
  const linked = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (linked) history.replaceState(null, "", location.pathname);
  try {
    return linked ?? sessionStorage.getItem(TOKEN_KEY) ?? "";
  } catch {
    return "";
  }
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  const value = field("token").value.trim();
  // fetch throws on a header outside Latin-1, which would look like a gateway that is down.
  if (/^[ -~]+$/.test(value)) setToken(value);
  else setToken("", "That token was not accepted.");
});
byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  lookUp(field("user").value).catch((error) => (byId("found").textContent = reason(error)));
});
byId("lock").addEventListener("click", () => setToken(""));
window.addEventListener("hashchange", () => setToken(firstToken()));
setToken(firstToken());

export {};
