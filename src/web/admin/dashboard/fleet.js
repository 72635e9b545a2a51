// The stores' health, and each process with its revision.
import { requestRate } from "./traffic.js";

/** @type {Record<string, string>} */
const HEALTH_COLOURS = { up: "green", down: "red", unknown: "amber" };

/** @param {import("./api.js").Status} status */
export function showFleet({ fleet }) {
  const stores = Object.entries({ Redis: fleet.redis, Ledger: fleet.ledger });
  byId("stores").replaceChildren(...stores.flatMap(([name, health]) => (health ? pill(HEALTH_COLOURS[health], `${name} ${health}`) : [])));
  const latest = Math.max(...fleet.processes.map((process) => process.revision ?? 0));
  const rows = fleet.processes.map((process, i) => [
    h("span", "", process.name, h("span", "note", i === 0 ? " (this one)" : "")),
    process.silent ? pill("red", "silent") : process.revision === latest ? pill("green", "current") : pill("amber", "behind"),
    process.role,
    process.revision,
    process.file_is_current ? "the same" : "differs",
    process.version,
    requestRate(process.id),
    process.gateway.connections,
  ]);
  fillTable(byId("processes"), ["Process", "State", "Role", "Revision", "Its file", "Version", "Requests/s", "Connections"], rows, "");
}
