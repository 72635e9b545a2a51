// Draws the report of one sale from the JSON embedded in the page.

/**
 * @typedef {object} SaleReport
 * @property {string} sale
 * @property {string | null} opens
 * @property {string | null} closes
 * @property {number} stock
 * @property {number} participants
 * @property {number} entries
 * @property {number} winners
 * @property {number} sold
 * @property {number} held
 * @property {number | null} all_taken_after
 * @property {number} revenue
 * @property {string | null} currency
 * @property {number | null} currency_exponent
 * @property {Counts} orders
 * @property {{at: string, taken: number, paid: number}[]} timeline
 * @property {{id: string, name: string | null, stock: number, held: number, paid: number}[]} products
 * @property {Counts} codes
 * @property {Counts} checks
 * @property {Bucket[]} latency
 */

/** @param {SaleReport} report */
function revenueTile(report) {
  if (!report.currency) return { label: "Revenue", value: count(report.revenue), note: "in the smallest unit" };
  return { label: "Revenue", value: money(report.revenue, report), note: "from paid orders" };
}

/** @param {SaleReport} report */
function stockTiles({ stock, sold, held, all_taken_after: after }) {
  const unsold = Math.max(0, stock - sold - held);
  const rest = [held && `${count(held)} on hold`, unsold && `${count(unsold)} unsold`].filter(Boolean).join(", ");
  const pace = after === null ? { label: "Sold out after", note: "did not sell out" }
    : unsold ? { label: "All taken after", note: `${count(unsold)} came back` } : { label: "Sold out after", note: "from its start" };
  return [{ label: "Units sold", value: count(sold), note: `of ${count(stock)}${rest && `; ${rest}`}` }, { ...pace, value: duration(after) }];
}

/**
 * @param {HTMLElement} place
 * @param {SaleReport["timeline"]} points
 * @param {number} height
 */
function drawUnits(place, points, height) {
  const times = points.map(({ at }) => Date.parse(at) / 1000);
  const last = points[points.length - 1], end = times[times.length - 1];
  // A margin on each side shows the first step rising from nothing, and the last one at all.
  const margin = Math.max((end - times[0]) / 40, 0.05);
  const draw = lineChart(place, [{ label: "Taken", colour: "blue" }, { label: "Paid", colour: "green" }], { height, stepped: true });
  draw([times[0] - margin, ...times, end + margin], [
    [0, ...points.map(({ taken }) => taken), last.taken],
    [0, ...points.map(({ paid }) => paid), last.paid],
  ]);
}

/**
 * A late payment or refund would squeeze the rush into one pixel, so the rush then gets a chart of its own.
 * @param {SaleReport} report
 */
function drawTimeline({ timeline }) {
  if (timeline.length === 0) return byId("timeline").append(h("p", "empty", "No orders."));
  const age = (/** @type {{at: string}} */ { at }) => Date.parse(at) - Date.parse(timeline[0].at);
  const peak = Math.max(...timeline.map(({ taken }) => taken));
  const rush = Math.max(60_000, 1.5 * age(timeline.find(({ taken }) => taken >= 0.75 * peak) ?? timeline[0]));
  const hasTail = age(timeline[timeline.length - 1]) > 4 * rush;
  drawUnits(byId("timeline"), hasTail ? timeline.filter((point) => age(point) <= rush) : timeline, 260);
  if (!hasTail) return;
  byId("timeline-span").textContent = `The first ${duration(rush / 1000)}`;
  byId("whole").hidden = false;
  drawUnits(byId("whole-timeline"), timeline, 160);
}

/** @param {Bucket[]} buckets */
function drawLatency(buckets) {
  const requests = total(buckets.map((bucket) => bucket.count));
  /** @type {Parameters<typeof fillBars>[1]} */
  const rows = buckets.map(({ le, count: amount }, i) => ({
    label: le === null ? `over ${duration(buckets[i - 1]?.le)}` : `up to ${duration(le)}`,
    segments: [["violet", amount]],
    amount,
  }));
  fillBars(byId("latency"), rows.slice(rows.findIndex((row) => row.amount), rows.findLastIndex((row) => row.amount) + 1), requests);
  if (requests) byId("quantiles").textContent = `Median ${duration(quantile(buckets, 0.5))}, p99 ${duration(quantile(buckets, 0.99))}`;
}

/** @param {SaleReport} report */
function drawReport(report) {
  const { orders, opens, closes } = report;
  // More winners than units would otherwise read as overselling.
  const resold = report.winners > report.stock && orders.expired + orders.cancelled + orders.refunded > 0;
  document.title = `${report.sale}: Dropgate report`;
  byId("sale").textContent = report.sale;
  byId("period").textContent = [opens && `Opening ${when(opens)}`, closes && `Closing ${when(closes)}`, "Figures are the whole fleet's"].filter(Boolean).join(" · ");
  fillTiles(byId("tiles"), [
    { label: "Participants", value: count(report.participants), note: report.entries ? `estimated; ${count(report.entries)} entries` : "estimated" },
    { label: "Winners", value: count(report.winners), note: `for ${count(report.stock)} units${resold ? "; returned ones sold again" : ""}` },
    ...stockTiles(report),
    { label: "Orders paid", value: count(orders.paid), note: `${percent(orders.paid, total(Object.values(orders)))} of all orders` },
    revenueTile(report),
  ]);
  drawTimeline(report);
  byId("payments").append(ordersBar(orders));
  fillFunnel(byId("funnel"), report.codes, report.checks, orders);
  drawLatency(report.latency);
  const rows = report.products.map(({ id, name, stock, held, paid }) => [
    h("span", "", name || id, name && name !== id ? h("span", "note", ` ${id}`) : ""), bar([["green", paid], ["blue", held]], stock), stock, held, paid,
  ]);
  fillTable(byId("products"), ["Product", "Taken", "Stock", "Held", "Paid"], rows, "No products.");
}

drawReport(JSON.parse(byId("data").textContent ?? ""));
