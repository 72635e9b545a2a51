// The shop behind the gateways: the bound on it, the waiting room, and what misses the cache.

const MAX_MISSES = 10;
/** @type {Record<string, string>} */
const REASONS = {
  "set-cookie": "Sets a cookie",
  private: "Marked private or no-store",
  vary: "Varies by a header",
  credentials: "Asked for with a cookie or a login",
  status: "Its status is not stored",
  "no-lifetime": "Has no lifetime",
  "too-large": "Too large",
  probe: "A first request, to see if it can be stored",
  request: "The request rules it out",
};

/** @param {import("./api.js").Status} status */
export function showSite({ fleet }) {
  const sites = fleet.processes.flatMap((process) => (process.silent ? [] : process.site ?? []));
  byId("site").hidden = sites.length === 0;
  const sum = (/** @type {"limit" | "at_origin" | "queued" | "admitted"} */ name) => total(sites.map((site) => site[name]));
  const isSaturated = sites.some((site) => site.saturated);
  fillTiles(byId("site-tiles"), [
    { label: "At the origin", value: count(sum("at_origin")), note: sum("limit") < 1e9 ? `of a bound of ${count(sum("limit"))}${isSaturated ? "; saturated" : ""}` : "with no bound", alarm: isSaturated },
    { label: "Queued for it", value: count(sum("queued")), note: "requests" },
    // Every gateway knows the whole room.
    { label: "Visitors waiting", value: count(Math.max(0, ...sites.map((site) => site.waiting))), note: "in the waiting room" },
    { label: "Visitors let in", value: count(sum("admitted")), note: "during a crowd" },
  ]);

  /** @type {Map<string, [HTMLElement, string, number]>} */
  const rows = new Map();
  for (const { path, reason, count: amount } of sites.flatMap((site) => site.misses)) {
    const key = `${reason} ${path}`;
    rows.set(key, [h("code", "", path), REASONS[reason] ?? reason, (rows.get(key)?.[2] ?? 0) + amount]);
  }
  fillTable(byId("misses"), ["Path", "Why it is not stored", "Misses"], [...rows.values()].sort((a, b) => b[2] - a[2]).slice(0, MAX_MISSES), "Nothing has missed the cache.");
}
