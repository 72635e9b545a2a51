// The demo shop: signing in, the language and starting rounds. The selling is all <drop-gate>'s.
import { loadOrder, startCheckout } from "./checkout.js";
import { ask, attempt, byId, onClick } from "./page.js";
import { say, translate } from "./words.js";

/** @typedef {{user: string | null, crowd: boolean, sales: {id: string, mode: string}[]}} DemoState `sales` is oldest first */

const RETRY_MS = 2_000;

const dialog = /** @type {HTMLDialogElement} */ (byId("login"));
const isCheckout = location.pathname === "/checkout";
/** @type {DemoState | null} */
let state = null;
let retry = 0;
/** The account is one for the whole browser, so every window must show a change of it. */
const windows = new BroadcastChannel("demo:account");

/** This visitor's language and rounds. Where storage is blocked, they last as long as the page. */
const preferences = (() => {
  try {
    return localStorage;
  } catch {
    return /** @type {Record<string, string>} */ ({});
  }
})();

function showLanguage() {
  const language = preferences["demo:language"] ?? (navigator.language.startsWith("zh") ? "zh-Hans" : "en");
  translate(language);
  byId("language").setAttribute("aria-pressed", `${language !== "en"}`);
  byId("account").textContent = say(state?.user ? "Sign out" : "Sign in");
}

async function load() {
  const before = state;
  const now = (state = /** @type {DemoState} */ (await ask("GET", "/demo/state")));
  showLanguage();
  byId("user").textContent = now.user;
  byId("account").classList.toggle("quiet", now.user !== null);
  byId("crowd").hidden = !now.crowd;
  if (isCheckout) return loadOrder();
  for (const card of document.querySelectorAll("article")) {
    const { mode } = card.dataset, gate = /** @type {DropGate} */ (card.querySelector("drop-gate"));
    // A visitor stays in their round, with its orders, until they ask for a new one themselves.
    const rounds = now.sales.filter((sale) => sale.mode === mode).map(({ id }) => id);
    const round = rounds.find((id) => id === preferences[`demo:${mode}`]) ?? rounds[rounds.length - 1];
    preferences[`demo:${mode}`] = round;
    if (gate.getAttribute("sale") !== round) gate.setAttribute("sale", round);
    else if (before?.user !== now.user) gate.refresh();
  }
}

/** Loads until it works. */
function follow() {
  clearTimeout(retry);
  return attempt(() => load().catch((error) => {
    retry = setTimeout(follow, RETRY_MS);
    throw error;
  }));
}

/**
 * @param {"login" | "logout"} step
 * @param {object} [body]
 */
async function changeAccount(step, body) {
  await ask("POST", `/demo/${step}`, body);
  windows.postMessage(null);
  await load();
}

onClick(byId("account"), async () => (state?.user ? changeAccount("logout") : dialog.showModal()));
document.addEventListener("dropgate:login", () => dialog.showModal());
byId("login-close").addEventListener("click", () => dialog.close());
byId("login-form").addEventListener("submit", (event) => {
  event.preventDefault();
  dialog.close();
  attempt(() => changeAccount("login", { user: /** @type {HTMLInputElement} */ (byId("name")).value }));
});

byId("language").addEventListener("click", () => {
  preferences["demo:language"] = document.documentElement.lang === "en" ? "zh-Hans" : "en";
  showLanguage();
});

for (const card of document.querySelectorAll("article")) {
  onClick(card.querySelector("footer button"), async () => {
    await ask("POST", `/demo/round/${card.dataset.mode}`);
    delete preferences[`demo:${card.dataset.mode}`];
    await load();
  });
}

// Another tab may have signed in or started a round.
document.addEventListener("visibilitychange", () => document.hidden || follow());
windows.onmessage = follow;
showLanguage();
byId(isCheckout ? "checkout" : "shop").hidden = false;
if (isCheckout) startCheckout();
follow();
