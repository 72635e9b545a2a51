// The demo's checkout: one order, with its countdown, and the buttons that pay or cancel it.
import { NoAnswer, ask, attempt, byId, onClick, showProblem } from "./page.js";
import { say } from "./words.js";

const POLL_MS = 2_000;
const MOST_TRIES = 10;

/** @type {Record<string, string>} */
const STATUS_TEXT = {
  queued: "Being confirmed",
  held: "Waiting for payment",
  paid: "Paid",
  expired: "Not paid in time",
  cancelled: "Cancelled",
  refunded: "Refunded",
  rejected: "Not confirmed",
  signed_out: "Sign in to see this order",
  unknown: "You have no such order",
};

const query = new URLSearchParams(location.search), orderId = query.get("order") ?? "";
const salePath = `/drop/sales/${encodeURIComponent(query.get("sale") ?? "")}`;
/** @type {{status: string, order?: Order, sale?: SaleDocument, dueAt?: number}} `dueAt` is on the page's own clock */
let shown = { status: "" };
let timer = 0;
/** Counts what was asked or done, so that an answer which has been overtaken is dropped. */
let version = 0;

export async function loadOrder() {
  const asked = (version += 1);
  clearTimeout(timer);
  try {
    const [{ orders }, sale] = await Promise.all([ask("GET", `${salePath}/orders`), ask("GET", salePath)]);
    if (asked !== version) return;
    const order = orders.find((/** @type {Order} */ own) => own.order === orderId);
    const dueAt = performance.now() + Date.parse(order?.pay_by) - Date.parse(sale.now);
    // The sale's time may come from a cache, so the earliest reckoning of one deadline is the best.
    shown = { status: order?.status ?? "unknown", order, sale, dueAt: order?.pay_by === shown.order?.pay_by ? Math.min(dueAt, shown.dueAt ?? dueAt) : dueAt };
  } catch (error) {
    if (error instanceof NoAnswer) throw error;
    if (asked === version) shown = { status: Reflect.get(Object(error), "status") === 401 ? "signed_out" : "unknown" };
  } finally {
    if (asked === version && ["", "queued", "held"].includes(shown.status)) timer = setTimeout(() => attempt(loadOrder), POLL_MS);
    render();
  }
}

function render() {
  const { status, order, sale, dueAt = 0 } = shown;
  const product = sale?.products.find(({ id }) => id === order?.product), seconds = Math.max(0, Math.ceil((dueAt - performance.now()) / 1000));
  const total = ((product?.price ?? 0) * (order?.quantity ?? 0)) / 10 ** (sale?.currency_exponent ?? 2);
  const texts = {
    item: order && `${order.quantity} × ${say(product?.name ?? order.product)}`,
    order: order?.order,
    status: STATUS_TEXT[status] && say(STATUS_TEXT[status]),
    total: order && sale?.currency && total.toLocaleString(document.documentElement.lang, { style: "currency", currency: sale.currency }),
    due: status === "held" && new Date(seconds * 1000).toISOString().slice(14, 19),
  };
  for (const [id, text] of Object.entries(texts)) if (byId(id).textContent !== (text || "–")) byId(id).textContent = text || "–";
  byId("status").dataset.status = status;
  byId("choices").hidden = status !== "held" || seconds === 0;
}

/**
 * Paying and cancelling are safe to repeat, so a lost reply is asked for again.
 * @param {string} step
 */
async function settle(step) {
  for (let tries = 1; ; tries += 1) {
    try {
      return await ask("POST", `/demo/orders/${encodeURIComponent(orderId)}/${step}`);
    } catch (error) {
      if (!(error instanceof NoAnswer) || tries === MOST_TRIES) throw error;
      showProblem("No answer yet. Trying again…");
      await new Promise((resolve) => setTimeout(resolve, 1_000));
    }
  }
}

export function startCheckout() {
  setInterval(render, 250);
  for (const step of ["pay", "cancel"]) {
    onClick(byId(step), async () => {
      const { status } = await settle(step);
      version += 1;
      clearTimeout(timer);
      if (shown.order) shown.status = status;
      render();
      byId("back").focus();
    });
  }
}
