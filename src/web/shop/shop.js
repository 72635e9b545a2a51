// The demo shop: signing in, starting rounds and the checkout. The selling is all <drop-gate>'s.

/** @typedef {{user: string | null, crowd: boolean, sales: {id: string, mode: string, product: string}[]}} DemoState */

/** @type {Record<string, string>} */
const STATUS_TEXT = {
  queued: "Being confirmed",
  held: "Waiting for payment",
  paid: "Paid",
  expired: "Not paid in time",
  cancelled: "Cancelled",
  refunded: "Refunded",
  rejected: "Not confirmed",
};

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const dialog = /** @type {HTMLDialogElement} */ (byId("login"));
const orderId = location.pathname === "/checkout" ? (new URLSearchParams(location.search).get("order") ?? "") : null;
/** @type {DemoState | null} */
let state = null;

/**
 * @param {"GET" | "POST"} method
 * @param {string} path
 * @param {object} [body]
 */
async function ask(method, path, body) {
  const response = await fetch(path, { method, headers: body && { "Content-Type": "application/json" }, body: JSON.stringify(body) });
  const reply = await response.json().catch(() => ({}));
  // A conflict still tells the order's status.
  if (!response.ok && !(response.status === 409 && reply.status)) throw new Error(reply.message ?? `The shop answered ${response.status}.`);
  return reply;
}

/**
 * Runs an action, and shows its failure on the page.
 * @param {() => Promise<unknown>} action
 */
async function attempt(action) {
  try {
    await action();
    byId("problem").textContent = "";
  } catch (error) {
    byId("problem").textContent = error instanceof TypeError ? "The demo does not answer. Is it still running?" : /** @type {Error} */ (error).message;
  }
}

async function load() {
  const before = state;
  const now = (state = /** @type {DemoState} */ (await ask("GET", "/demo/state")));
  byId("user").textContent = now.user;
  byId("account").textContent = now.user === null ? "Sign in" : "Sign out";
  byId("account").classList.toggle("quiet", now.user !== null);
  byId("crowd").hidden = !now.crowd;
  if (orderId !== null) return showOrder(now);
  for (const { id, mode, product } of now.sales) {
    const gate = /** @type {DropGate} */ (document.querySelector(`[data-mode="${mode}"] drop-gate`));
    if (gate.getAttribute("sale") !== id) {
      gate.setAttribute("sale", id);
      gate.setAttribute("product", product);
    } else if (before?.user !== now.user) {
      gate.refresh();
    }
  }
}

/** @param {DemoState} demo */
async function showOrder({ user, sales }) {
  byId("order").textContent = orderId;
  for (const { id, product } of user === null ? [] : sales) {
    const path = `/drop/sales/${id}/products/${product}`;
    const order = (await ask("GET", `${path}/orders`)).orders.find((/** @type {Order} */ own) => own.order === orderId);
    if (!order) continue;
    const { name, price, currency, currency_exponent: exponent } = await ask("GET", `${path}/details`);
    byId("item").textContent = `${order.quantity} × ${name ?? product}`;
    byId("total").textContent = currency ? ((price * order.quantity) / 10 ** exponent).toLocaleString("en", { style: "currency", currency }) : "–";
    return showStatus(order.status);
  }
  showStatus(user === null ? "Sign in to see this order" : "You have no such order");
}

/** @param {string} status */
function showStatus(status) {
  byId("status").textContent = STATUS_TEXT[status] ?? status;
  byId("status").dataset.status = status;
  byId("choices").hidden = status !== "held";
}

/**
 * @param {Element | null} button
 * @param {() => Promise<unknown>} action
 */
function onClick(button, action) {
  let running = false;
  button?.addEventListener("click", async () => {
    if (running) return;
    running = true;
    await attempt(action);
    running = false;
  });
}

onClick(byId("account"), async () => (state?.user ? ask("POST", "/demo/logout").then(load) : dialog.showModal()));
document.addEventListener("dropgate:login", () => dialog.showModal());
byId("login-close").addEventListener("click", () => dialog.close());
byId("login-form").addEventListener("submit", (event) => {
  event.preventDefault();
  dialog.close();
  attempt(() => ask("POST", "/demo/login", { user: /** @type {HTMLInputElement} */ (byId("name")).value }).then(load));
});

byId("language").addEventListener("click", () => {
  const chinese = byId("language").getAttribute("aria-pressed") !== "true";
  byId("language").setAttribute("aria-pressed", `${chinese}`);
  for (const gate of document.querySelectorAll("drop-gate")) gate.setAttribute("lang", chinese ? "zh-Hans" : "en");
});

for (const card of document.querySelectorAll("article")) {
  onClick(card.querySelector("footer button"), () => ask("POST", `/demo/round/${card.dataset.mode}`).then(load));
}

for (const step of ["pay", "cancel"]) {
  onClick(byId(step), async () => {
    showStatus((await ask("POST", `/demo/orders/${encodeURIComponent(orderId ?? "")}/${step}`)).status);
    byId("back").focus();
  });
}

// Another tab may have signed in or started a round.
document.addEventListener("visibilitychange", () => document.hidden || attempt(load));
byId(orderId === null ? "shop" : "checkout").hidden = false;
byId("language").hidden = orderId !== null;
attempt(load);

export {};
