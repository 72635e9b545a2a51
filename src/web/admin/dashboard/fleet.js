// The stores' health, and each process with its revision.
import { ask, button } from "./actions.js";
import { call, may } from "./api.js";
import { requestRate } from "./traffic.js";

/** @type {Record<string, string>} */
const HEALTH_COLOURS = { up: "green", down: "red", unknown: "amber" };

/** @type {Map<string, HTMLElement>} Kept from one reading to the next, or a click could fall between two buttons. */
let dismissButtons = new Map();

/** @param {string} name */
const dismissButton = (name) => dismissButtons.get(name) ?? button("Dismiss…", () => {
  const dismiss = () => call("POST", `processes/${encodeURIComponent(name)}/dismiss`);
  ask(`Dismiss ${name}`, ["Do this if it is gone for good. It is listed again if it comes back."], "Dismiss", dismiss);
});

/** @param {import("./api.js").Status} status */
export function showFleet({ fleet }) {
  const stores = Object.entries({ Redis: fleet.redis, Ledger: fleet.ledger });
  byId("stores").replaceChildren(...stores.flatMap(([name, health]) => (health ? pill(HEALTH_COLOURS[health], `${name} ${health}`) : [])));
  const latest = Math.max(...fleet.processes.map((process) => process.revision ?? 0));
  const missed = fleet.processes.filter((process) => process.silent && fleet.redis === "up" && may("operate"));
  dismissButtons = new Map(missed.map(({ name }) => [name, dismissButton(name)]));
  const rows = fleet.processes.map((process, i) => [
    h("span", "", process.name, h("span", "note", i === 0 ? " (this one)" : " "), dismissButtons.get(process.name) ?? ""),
    process.silent ? pill("red", process.stopped ? "stopped" : "silent") : process.revision === latest ? pill("green", "current") : pill("amber", "behind"),
    process.role,
    process.revision,
    process.file_is_current ? "the same" : "differs",
    process.version,
    requestRate(process.id),
    process.gateway.connections,
  ]);
  fillTable(byId("processes"), ["Process", "State", "Role", "Revision", "Its file", "Version", "Requests/s", "Connections"], rows, "");
}
