// The live dashboard: holds the token, asks for the status each second, and hands it to each panel.
import { ApiError, call, NO_ANSWER, reason, session } from "./api.js";
import { showFleet } from "./fleet.js";
import { showHistory } from "./history.js";
import { clearLookUp, showLookUp } from "./lookup.js";
import { showRules } from "./rules.js";
import { showSales } from "./sales.js";
import { showSite } from "./site.js";
import { showTraffic } from "./traffic.js";

/** @type {((status: import("./api.js").Status) => void)[]} */
const PANELS = [showTraffic, showSales, showSite, showFleet, showHistory];
const POLL_MS = 1_000;
/** A frozen process accepts the request and never answers, so the page does not wait for the request to fail. */
const SILENCE_MS = 1_600;
const TOKEN_KEY = "dropgate:admin";
const NOT_ACCEPTED = "That token was not accepted.";

const tokenField = /** @type {HTMLInputElement} */ (byId("token"));
let pollTimer = 0;
let silenceTimer = 0;
let pollNumber = 0;

/**
 * Text that has not changed is left alone, or a screen reader would read it out each second.
 * @param {string} colour
 * @param {string} label
 * @param {string[]} alarms
 */
function showHealth(colour, label, alarms) {
  if (byId("link").textContent !== label) byId("link").textContent = label;
  byId("link").className = `pill ${colour}`;
  if (byId("problem").textContent !== alarms.join("")) byId("problem").replaceChildren(...alarms.map((alarm) => h("p", "", alarm)));
}

function showSilence(cause = NO_ANSWER) {
  session.outages += 1;
  showHealth("red", "No answer", [`${cause} All figures are old.`]);
  byId("room").classList.add("stale");
}

/**
 * @param {string} value empty to lock
 * @param {string} [problem]
 */
function setToken(value, problem) {
  session.token = value;
  try {
    sessionStorage.setItem(TOKEN_KEY, value);
  } catch {
    // Storage is blocked, so a refresh asks again.
  }
  showHealth("grey", "Connecting", problem ? [problem] : []);
  clearLookUp();
  document.querySelector("dialog")?.close();
  byId("unlock").hidden = value !== "";
  byId("lock").hidden = byId("link").hidden = value === "";
  byId("room").hidden = true;
  byId("process").textContent = tokenField.value = "";
  if (!value) tokenField.focus();
  poll();
}

async function poll() {
  clearTimeout(pollTimer);
  clearTimeout(silenceTimer);
  // Only the newest request may draw or go on, so asking early never starts a second loop.
  const number = ++pollNumber;
  if (!session.token) return;
  silenceTimer = setTimeout(() => showSilence(), SILENCE_MS);
  /** @type {import("./api.js").Status | Error} */
  const status = await call("GET", "status").catch((error) => error);
  if (number !== pollNumber) return;
  clearTimeout(silenceTimer);
  pollTimer = setTimeout(poll, POLL_MS);
  // A token without the scope `read` gets no figures, but may still act.
  if (status instanceof ApiError && status.caller) return showRoom(status.caller);
  if (status instanceof Error) return showSilence(reason(status));
  showRoom(status.caller, status);
  for (const show of PANELS) show(status);
}

/**
 * @param {import("./api.js").Status["caller"]} caller
 * @param {import("./api.js").Status} [status]
 */
function showRoom(caller, status) {
  const alarms = status?.alarms ?? [];
  session.scopes = caller.scopes;
  showHealth(alarms.length ? "red" : "green", alarms.length ? "Alarm" : "Live", alarms);
  byId("process").textContent = status ? `${caller.name} at ${status.fleet.processes[0].name} · revision ${status.revision ?? "unknown"}` : caller.name;
  byId("room").hidden = false;
  byId("room").className = status ? "" : "without-figures";
  showLookUp();
  showRules(status ?? {});
  if (status && (status.fleet.ledger !== "up" || status.fleet.redis === "down")) session.outages += 1;
  else session.dispatchEvent(new Event("healthy"));
}

/** A link may carry the token in its fragment, which reaches no server or log. */
function firstToken() {
  const linked = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (linked) history.replaceState(null, "", location.pathname);
  try {
    return linked ?? sessionStorage.getItem(TOKEN_KEY) ?? "";
  } catch {
    return linked ?? "";
  }
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  const value = tokenField.value.trim();
  // fetch throws on a header outside Latin-1, which would look like a process that is down.
  if (/^[ -~]+$/.test(value)) setToken(value);
  else setToken("", NOT_ACCEPTED);
});
byId("lock").addEventListener("click", () => setToken(""));
session.addEventListener("locked", () => setToken("", NOT_ACCEPTED));
session.addEventListener("changed", poll);
window.addEventListener("hashchange", () => setToken(firstToken()));
setToken(firstToken());
