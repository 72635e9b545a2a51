// The fleet's traffic and stock: turns each process's counters into rates, and draws the tiles and charts.

/** @typedef {import("./api.js").Status} Status */
/** @typedef {import("./api.js").ProcessStatus} ProcessStatus */
/** @typedef {{codes: Counts, latency: Bucket[]}} Rates each for one second */
/** @typedef {Record<string, number | null> & {at: number}} Sample */

const MAX_SAMPLES = 600;
/** A shorter gap between two readings would give a rate that is mostly noise. */
const MIN_GAP_SECONDS = 0.5;

/** @type {Sample[]} */
const samples = [];
/** @type {Map<string, {reading: ProcessStatus, rates: Rates | null}>} */
let known = new Map();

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

/** @param {Counts[]} all */
function addCounts(all) {
  /** @type {Counts} */
  const sum = {};
  for (const [name, amount] of all.flatMap(Object.entries)) sum[name] = (sum[name] ?? 0) + amount;
  return sum;
}

/** @param {ProcessStatus} reading */
function follow(reading) {
  const before = known.get(reading.id);
  if (!before || reading.silent) return { reading, rates: null };
  const seconds = (Date.parse(reading.at) - Date.parse(before.reading.at)) / 1000;
  if (seconds < MIN_GAP_SECONDS) return before;
  const [now, then] = [reading.gateway, before.reading.gateway];
  const codes = Object.fromEntries(Object.entries(now.codes).map(([code, amount]) => [code, (amount - (then.codes[code] ?? 0)) / seconds]));
  const latency = now.latency.map(({ le, count: amount }, i) => ({ le, count: (amount - (then.latency[i]?.count ?? 0)) / seconds }));
  return { reading, rates: { codes, latency } };
}

/** @param {string} id of a process */
export function requestRate(id) {
  const rates = known.get(id)?.rates;
  return rates ? Math.round(total(Object.values(rates.codes))) : null;
}

/** @returns {Record<string, number | null>} */
function fleetRates() {
  const each = [...known.values()].flatMap(({ rates }) => rates ?? []);
  if (each.length === 0) return {};
  const { ok = 0, ordered = 0, site = 0, unavailable = 0, ...refusals } = addCounts(each.map((rates) => rates.codes));
  const served = ok + ordered + site, refused = total(Object.values(refusals));
  const latency = each[0].latency.map(({ le }, i) => ({ le, count: total(each.map((rates) => rates.latency[i]?.count ?? 0)) }));
  return { all: served + refused + unavailable, served, refused, failed: unavailable, p50: quantile(latency, 0.5), p99: quantile(latency, 0.99) };
}

/** @param {Status} status */
export function showTraffic({ fleet, queue, sales, now, stock_is_old: isStockOld }) {
  known = new Map(fleet.processes.map((process) => [process.id, follow(process)]));
  const counted = sales.map((sale) => sale.orders).filter((counts) => counts !== null);
  const orders = counted.length ? addCounts(counted) : null;
  const open = sales.filter((sale) => sale.state !== "closed" && sale.state !== "upcoming");
  const left = open.some((sale) => sale.left !== null) ? total(open.map((sale) => sale.left ?? 0)) : null;
  const at = Date.parse(now) / 1000;
  if (at < (samples.at(-1)?.at ?? 0)) samples.length = 0;
  /** @type {Sample} */
  const sample = { ...fleetRates(), at, left: isStockOld ? null : left, held: orders?.held ?? null, paid: orders?.paid ?? null, depth: queue?.depth ?? null };
  samples.push(sample);
  if (samples.length > MAX_SAMPLES) samples.shift();

  const counters = fleet.processes.map((process) => process.gateway);
  const codes = addCounts(counters.map((one) => one.codes)), checks = addCounts(counters.map((one) => one.checks));
  fillTiles(byId("traffic-tiles"), [
    { label: "Requests a second", value: count(sample.all), note: `${count(total(Object.values(codes)))} in all` },
    { label: "Refused", value: percent(sample.refused ?? 0, sample.all ?? 0), note: `${count(total(Object.values(checks)))} in all` },
    { label: "Latency, p99", value: duration(sample.p99), note: `median ${duration(sample.p50)}`, alarm: (sample.p99 ?? 0) > 0.5 },
    { label: "Connections", value: count(total(counters.map((one) => one.connections))), note: "open now" },
  ]);
  const expired = orders?.expired ?? 0, settled = expired + (orders?.paid ?? 0), unknown = "not known just now";
  fillTiles(byId("stock-tiles"), [
    { label: "Units left", value: count(left), note: isStockOld ? "an old figure" : open.length ? `of ${count(total(open.map((sale) => sale.stock)))} in open sales` : "no sale is open", alarm: isStockOld },
    { label: "Awaiting payment", value: count(sample.held), note: orders ? "orders held" : unknown },
    { label: "Paid", value: count(sample.paid), note: !orders ? unknown : settled ? `${percent(expired, settled)} expired unpaid` : "orders", alarm: expired > settled * 0.2 },
    { label: "Queue lag", value: duration(queue?.age), note: queue ? `${count(queue.depth)} orders wait` : fleet.redis ? unknown : "no queue without Redis", alarm: (queue?.age ?? 0) > 5 },
  ]);
  fillFunnel(byId("funnel"), codes, checks, orders);
  byId("queue-panel").hidden = !fleet.redis;
  for (const draw of charts) draw();
}
