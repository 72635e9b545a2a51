// What the dashboard and the report both draw: figures, tables, the funnel and line charts.
// Every value reaches the page as a text node, never as markup.
"use strict";
/* exported byId, duration, fillBars, fillFunnel, fillTable, fillTiles, lineChart, moment, money, ordersBar, percent, pill, quantile, when */

/** @typedef {{le: number | null, count: number}} Bucket */
/** @typedef {Record<string, number>} Counts */
/** @typedef {{currency: string | null, currency_exponent: number | null}} Currency */

/**
 * The funnel's rows, in the gate's order: a label, the reply's code, and the check where several give that code.
 * @type {[string, string, string?][]}
 */
const REFUSALS = [
  ["Bad request", "bad_request"],
  ["Deny lists", "denied"],
  ["Flood guard", "rate_limited", "flood"],
  ["Unknown product", "unknown_product"],
  ["Unknown path", "not_found"],
  ["Not open yet", "not_open"],
  ["Closed", "closed"],
  ["Paused", "paused"],
  ["Address rate limit", "rate_limited", "ip_limit"],
  ["Not signed in", "unauthenticated"],
  ["Not eligible", "not_eligible"],
  ["User rate limit", "rate_limited", "user_limit"],
  ["No entry", "entry_required"],
  ["Not their turn", "not_your_turn"],
  ["Challenge", "challenge_required"],
  ["Bad token", "bad_token"],
  ["Holds no order", "not_holder"],
  ["Sold out", "sold_out"],
  ["Random drop", "try_again", "drop"],
  ["Global limit", "try_again", "global_limit"],
  ["Purchase limit reached", "limit_reached"],
  ["Outage or overload (503)", "unavailable"],
];

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const total = (/** @type {number[]} */ values) => values.reduce((sum, value) => sum + value, 0);
const count = (/** @type {number | null | undefined} */ n) => (n === null || n === undefined ? "–" : Math.round(n).toLocaleString("en"));
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

/**
 * @param {number} part
 * @param {number} whole
 */
function percent(part, whole) {
  if (!whole) return "–";
  const share = (100 * part) / whole;
  return part > 0 && share < 0.1 ? "<0.1%" : `${Number(share.toFixed(1))}%`;
}

/** @param {number | null | undefined} seconds */
function duration(seconds) {
  if (seconds === null || seconds === undefined) return "–";
  /** @type {[number, number, string][]} */
  const units = [[7200, 3600, "h"], [120, 60, "min"], [1, 1, "s"], [1e-3, 1e-3, "ms"], [1e-9, 1e-6, "µs"]];
  const [, size, name] = units.find(([from]) => seconds >= from) ?? units[2];
  return `${Number((seconds / size).toPrecision(3))} ${name}`;
}

/** @param {string | null | undefined} time */
function when(time) {
  return time ? new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" }) : "–";
}

/** A shorter form, for lists. @param {string | null | undefined} time */
function moment(time) {
  return time ? new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }) : "–";
}

/**
 * @param {number} smallestUnits
 * @param {Currency} [of]
 */
function money(smallestUnits, of) {
  if (!of?.currency || of.currency_exponent === null) return `${count(smallestUnits)} in the smallest unit`;
  const amount = smallestUnits / 10 ** of.currency_exponent, decimals = Number.isInteger(amount) ? 0 : of.currency_exponent;
  return amount.toLocaleString("en", { style: "currency", currency: of.currency, minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/**
 * Estimates a quantile within its bucket, as Prometheus does. Null without requests.
 * @param {Bucket[]} buckets not cumulated
 * @param {number} q
 */
function quantile(buckets, q) {
  let rank = q * total(buckets.map((bucket) => bucket.count));
  let from = 0;
  for (const { le, count: inside } of buckets) {
    if (inside > 0 && rank <= inside) return le === null ? from : from + ((le - from) * rank) / inside;
    rank -= inside;
    from = le ?? from;
  }
  return null;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function h(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const pill = (/** @type {string} */ colour, /** @type {string} */ text) => h("span", `pill ${colour}`, text);

/**
 * @param {[string, number][]} segments colour and amount
 * @param {number} whole
 */
function bar(segments, whole) {
  const fills = segments.filter(([, amount]) => amount > 0).map(([colour, amount]) => {
    const fill = h("span", colour);
    fill.style.width = `${(100 * amount) / whole}%`;
    return fill;
  });
  return h("div", "bar", ...fills);
}

/**
 * @param {HTMLElement} list
 * @param {{label: string, value: string, note: string, alarm?: boolean}[]} tiles
 */
function fillTiles(list, tiles) {
  list.replaceChildren(...tiles.map(({ label, value, note, alarm }) => {
    const figure = h("dd", "value", value);
    // The style sheet shrinks a long figure to fit on one line.
    figure.style.setProperty("--length", `${value.length}`);
    return h("div", alarm ? "tile alarm" : "tile", h("dt", "", label), figure, h("dd", "note", note));
  }));
}

/**
 * @param {HTMLElement} place
 * @param {string[]} headings
 * @param {(Node | string | number | null)[][]} rows numbers are grouped and set to the right
 * @param {string} empty what to say when there are no rows
 */
function fillTable(place, headings, rows, empty) {
  if (rows.length === 0) return place.replaceChildren(h("p", "empty", empty));
  const align = headings.map((_, i) => (rows.some((row) => typeof row[i] === "number") ? "number" : ""));
  const line = (/** @type {(typeof rows)[0]} */ row) => h("tr", "", ...row.map((value, i) => {
    const cell = h("td", align[i], typeof value === "number" || value === null ? count(value) : value);
    // On a narrow screen some tables put the heading beside each value.
    if (value !== "") cell.dataset.heading = headings[i];
    return cell;
  }));
  const head = h("tr", "", ...headings.map((text, i) => h("th", align[i], text)));
  place.replaceChildren(h("table", "", h("thead", "", head), h("tbody", "", ...rows.map(line))));
}

/**
 * @param {HTMLElement} place
 * @param {{label: string, segments: [string, number][], amount: number}[]} rows
 * @param {number} whole
 */
function fillBars(place, rows, whole) {
  if (!whole) return place.replaceChildren(h("p", "empty", "No requests yet."));
  place.replaceChildren(h("ul", "bars", ...rows.map(({ label, segments, amount }) =>
    h("li", "", h("span", "", label), bar(segments, whole), h("b", "number", count(amount)), h("span", "number note", amount > whole ? "" : percent(amount, whole))))));
}

/**
 * Each row is a reason that refused something: what passed it, and what it took away.
 * @param {HTMLElement} place
 * @param {Counts} codes
 * @param {Counts} checks
 * @param {Counts | null} orders the ledger's, since a repeated purchase gets the same reply as the first
 */
function fillFunnel(place, codes, checks, orders) {
  const { ok = 0, ordered = 0, ...others } = codes;
  /** @type {Counts} */
  const unlisted = { ...others, site: 0 };
  const requests = ok + ordered + total(Object.values(unlisted));
  let passed = requests;
  /** @type {Parameters<typeof fillBars>[1]} */
  const rows = [{ label: "API requests", segments: [["blue", requests]], amount: requests }];
  const refuse = (/** @type {string} */ label, /** @type {number} */ amount, colour = "amber") => {
    passed -= amount;
    if (amount) rows.push({ label: `− ${label}`, segments: [["faint", passed], [colour, amount]], amount });
  };
  for (const [label, code, check] of REFUSALS) {
    const amount = Math.min(unlisted[code] ?? 0, check ? checks[check] ?? 0 : Infinity);
    unlisted[code] = (unlisted[code] ?? 0) - amount;
    refuse(label, amount, code === "unavailable" ? "red" : "amber");
  }
  refuse("Other refusals", total(Object.values(unlisted)));
  rows.push({ label: "Answered ok", segments: [["blue", ok]], amount: ok });
  const placed = orders ? total(Object.values({ ...orders, rejected: 0 })) : 0;
  if (ordered > placed) rows.push({ label: orders ? "Repeated or unconfirmed" : "Purchase replies", segments: [["grey", ordered - placed]], amount: ordered - placed });
  if (orders) rows.push({ label: "Orders", segments: [["green", placed]], amount: placed });
  fillBars(place, rows, requests);
}

/**
 * Orders by status, as one bar with a key.
 * @param {Counts} orders
 */
function ordersBar(orders) {
  const colours = Object.entries({ paid: "green", held: "blue", expired: "amber", cancelled: "grey", refunded: "violet", rejected: "red" });
  const shown = colours.filter(([status]) => orders[status] || status === "paid" || status === "held");
  const key = shown.map(([status, colour]) => h("li", "", h("i", colour), h("b", "", count(orders[status] ?? 0)), ` ${status}`));
  return h("div", "orders", bar(shown.map(([status, colour]) => [colour, orders[status] ?? 0]), total(Object.values(orders))), h("ul", "key", ...key));
}

/**
 * A time chart that follows its box's width and the colour scheme.
 * @param {HTMLElement} place
 * @param {{label: string, colour: string}[]} lines
 * @param {{format?: (value: number) => string, height?: number, stepped?: boolean, least?: number, span?: number}} [options]
 *   `least` is the lowest top of the scale; `span` is the fewest seconds shown
 * @returns {(times: number[], values: (number | null)[][]) => void} draws; times are Unix seconds
 */
function lineChart(place, lines, { format = compact, height = 190, stepped = false, least = 4, span = 0 } = {}) {
  const css = (/** @type {string} */ name, alpha = "") => () => getComputedStyle(place).getPropertyValue(`--${name}`).trim() + alpha;
  const axis = { stroke: css("muted"), font: "11px Inter, system-ui, sans-serif", ticks: { show: false } };
  const clockTime = (/** @type {number} */ at, /** @type {number} */ step) => new Date(at * 1000).toLocaleString("en-GB",
    step >= 21_600 ? { day: "numeric", month: "short", hour: "2-digit" } : { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: step < 1 ? 2 : undefined });
  const plot = new uPlot({
    width: place.clientWidth,
    height,
    padding: [10, 12, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    scales: {
      x: { range: (_, min, max) => [Math.min(min, max - Math.max(span, 0.1)), max] },
      y: { range: (_, _min, max) => [0, Math.max((max ?? 0) * 1.08, least)] },
    },
    axes: [
      { ...axis, size: 28, space: 70, grid: { show: false }, values: (_, ticks, _axis, _space, step) => ticks.map((at) => clockTime(at, step)) },
      { ...axis, size: 56, space: 36, grid: { stroke: css("line"), width: 1 }, values: (_, ticks) => ticks.map(format) },
    ],
    series: [{}, ...lines.map(({ label, colour }) => ({
      label,
      width: 2,
      stroke: css(colour),
      fill: css(colour, "1c"),
      points: { show: false },
      paths: stepped ? uPlot.paths.stepped?.({ align: 1 }) : undefined,
    }))],
    hooks: { setCursor: [() => showValues()] },
  }, [[], ...lines.map(() => [])], place);

  // The key doubles as the chart's text: the newest values, or those under the pointer.
  const figures = lines.map(() => h("b", ""));
  place.prepend(h("ul", "key", ...lines.map(({ label, colour }, i) => h("li", "", h("i", colour), `${label} `, figures[i]))));
  function showValues() {
    figures.forEach((figure, i) => {
      const value = plot.data[i + 1][plot.cursor.idx ?? plot.data[0].length - 1];
      figure.textContent = value === null || value === undefined ? "–" : format(value);
    });
  }

  new ResizeObserver(() => place.clientWidth && plot.setSize({ width: place.clientWidth, height })).observe(place);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  return (times, values) => {
    plot.setData([times, ...values]);
    showValues();
  };
}
