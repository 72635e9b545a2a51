// Takes payment for a drop through Stripe Checkout. It stores nothing: Stripe and Dropgate have all the state.
import http from "node:http";
import { buffer, text } from "node:stream/consumers";
import Stripe from "stripe";

/** @typedef {{sku: string, quantity: number}} Line */
/** @typedef {"paid" | "unpaid" | "pending"} Result each is a page in public/ */

const { SITE_URL, DROPGATE_URL, DROPGATE_SHOP_TOKEN, STRIPE_SECRET_KEY, STRIPE_WEBHOOK_SECRET, STRIPE_OPTIONS, PORT } = process.env;
const stripe = new Stripe(STRIPE_SECRET_KEY, JSON.parse(STRIPE_OPTIONS ?? "{}"));
/** Stripe's least is 30 minutes, so a session outlasts its hold, and a payment may come after it. */
const SESSION_SECONDS = 31 * 60;

/**
 * Throws unless the answer is sure. Every call is safe to repeat.
 * @param {string} path
 * @param {object} body
 * @returns {Promise<{orders: {sale: string, product: string, quantity: number, price: number}[], ignored: string[]} | null>} null if refused
 */
async function dropgate(path, body) {
  const headers = { Authorization: `Bearer ${DROPGATE_SHOP_TOKEN}`, "Content-Type": "application/json" };
  const reply = await fetch(DROPGATE_URL + path, { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(10_000) });
  if ([400, 404, 409].includes(reply.status)) return null;
  if (!reply.ok) throw new Error(`Dropgate answered ${reply.status}`);
  return reply.json();
}

/**
 * Returns Stripe's page for a basket that the buyer holds. The prices are Dropgate's, never the browser's.
 * @param {string | undefined} buyer
 * @param {Line[]} lines
 */
async function startCheckout(buyer, lines) {
  const held = await dropgate("/checkouts", { reference: crypto.randomUUID(), buyer, lines, dry_run: true });
  if (!held?.orders.length || held.ignored.length) return "/unpaid";
  const items = held.orders.map(async ({ sale, product, quantity, price }) => {
    const details = await fetch(`${SITE_URL}/drop/sales/${sale}/products/${encodeURIComponent(product)}/details`);
    const { name, currency } = await details.json();
    return { quantity, price_data: { currency: currency.toLowerCase(), unit_amount: price, product_data: { name: name ?? product } } };
  });
  const session = await stripe.checkout.sessions.create({
    mode: "payment",
    line_items: await Promise.all(items),
    // Cards are only authorised. Methods that cannot be, such as iDEAL, are charged at once.
    payment_method_options: { card: { capture_method: "manual" } },
    metadata: { buyer, lines: JSON.stringify(lines) },
    expires_at: Math.floor(Date.now() / 1000) + SESSION_SECONDS,
    success_url: `${SITE_URL}/api/return?session={CHECKOUT_SESSION_ID}`,
    cancel_url: SITE_URL,
  });
  return session.url;
}

/**
 * Puts the units of a payment back on sale, if it has any.
 * @param {string} payment
 */
const release = (payment) => dropgate(`/checkouts/${payment}/refund`, { reference: payment });

/**
 * Gives the buyer the goods or their money. Webhooks come late, twice and in any order, so this goes by the payment's
 * present state, and can be repeated after a failure at any step.
 * @param {string} id
 * @returns {Promise<Result>}
 */
async function settle(id) {
  const { payment_intent: payment, metadata, customer_details: customer } = await stripe.checkout.sessions.retrieve(id, { expand: ["payment_intent"] });
  if (!payment || !metadata.lines || payment.status === "processing") return "pending";
  const isAuthorised = payment.status === "requires_capture";
  if (!isAuthorised && payment.status !== "succeeded") return "unpaid";
  // Once the sale has left Dropgate's file, asking again would end in a refund.
  if (payment.metadata.sold) return "paid";
  // Units may be free again by now, but a refunded payment must not get them.
  if ((await stripe.refunds.list({ payment_intent: payment.id, limit: 1 })).data.length) return "unpaid";

  const sold = await dropgate("/checkouts", { reference: payment.id, buyer: metadata.buyer, key: customer.email, lines: JSON.parse(metadata.lines) });
  if (sold && !sold.ignored.length) {
    if (isAuthorised) await stripe.paymentIntents.capture(payment.id);
    await stripe.paymentIntents.update(payment.id, { metadata: { sold: "yes" } });
    return "paid";
  }
  // A product that has left the sale is ignored, and the rest of the basket was paid without it.
  if (sold) await release(payment.id);
  await (isAuthorised ? stripe.paymentIntents.cancel(payment.id) : stripe.refunds.create({ payment_intent: payment.id }));
  return "unpaid";
}

/** @type {Map<string, Promise<Result>>} */
const settling = new Map();

/**
 * The buyer's return and the webhook often come together. One must not refund what the other sells.
 * @param {string} id
 */
function settleInTurn(id) {
  const turn = Promise.allSettled([settling.get(id)]).then(() => settle(id));
  settling.set(id, turn);
  return turn.finally(() => settling.get(id) === turn && settling.delete(id));
}

/**
 * Returns where to send the browser, or a status.
 * @param {http.IncomingMessage} request
 * @returns {Promise<string | number>}
 */
async function handle(request) {
  const { pathname, searchParams } = new URL(request.url, SITE_URL);
  switch (`${request.method} ${pathname}`) {
    case "POST /api/checkout": {
      const lines = [...new URLSearchParams(await text(request))].map(([sku, quantity]) => ({ sku, quantity: Number(quantity) }));
      return startCheckout(request.headers.cookie?.match(/(?:^|; )dropgate_buyer=([^;]+)/)?.[1], lines);
    }
    case "GET /api/return":
      // If this fails, the webhook does it.
      return `/${await settleInTurn(searchParams.get("session")).catch(() => "pending")}`;
    case "POST /api/webhook": {
      const { type, data } = stripe.webhooks.constructEvent(await buffer(request), request.headers["stripe-signature"], STRIPE_WEBHOOK_SECRET);
      if (type === "checkout.session.completed" || type === "checkout.session.async_payment_succeeded") await settleInTurn(data.object.id);
      // An authorisation that could not be captured has lapsed.
      if (type === "payment_intent.canceled") await release(data.object.id);
      return 204;
    }
    default:
      return 404;
  }
}

http.createServer(async (request, response) => {
  const next = await handle(request).catch((error) => {
    console.error(error.message);
    // Stripe repeats a webhook that failed.
    return error.type === "StripeSignatureVerificationError" ? 400 : 503;
  });
  response.setHeader("Cache-Control", "no-store");
  if (typeof next === "string") response.writeHead(303, { Location: next }).end();
  else response.writeHead(next, { "Content-Type": "text/plain" }).end(http.STATUS_CODES[next]);
}).listen(Number(PORT ?? 3000), "127.0.0.1", () => console.log("The payment service is ready."));
