// As much of Stripe as examples/stripe uses, on loopback, with the rules that its API reference states.
import { createHmac } from "node:crypto";
import { text } from "node:stream/consumers";
import { serve } from "./harness.js";

export const SECRET_KEY = "sk_test_stand_in", WEBHOOK_SECRET = "whsec_stand_in";

function need(condition, message) {
  if (!condition) throw new Error(message);
}

const metadataOf = (form) => Object.fromEntries([...form].filter(([name]) => name.startsWith("metadata[")).map(([name, value]) => [name.slice(9, -1), value]));

/** Sends no webhook by itself: a test calls `notify`, as late and as often as it likes. */
export class StripeStandIn {
  sessions = [];
  #refunds = [];
  /** Calls whose path ends in this get a 500. */
  failing = null;

  async start(webhookUrl) {
    this.webhookUrl = webhookUrl;
    this.server = await serve(async (request, response) => {
      const url = new URL(request.url, this.server.url), form = new URLSearchParams((await text(request)) || url.search);
      if (url.pathname.startsWith("/pay/")) return this.#page(request, response, this.#session(url.pathname.slice(5)), form);
      const reply = (status, body) => response.writeHead(status, { "Content-Type": "application/json", "Stripe-Should-Retry": "false" }).end(JSON.stringify(body));
      if (this.failing && url.pathname.endsWith(this.failing)) return reply(500, { error: { type: "api_error", message: "down" } });
      try {
        need(request.headers.authorization === `Bearer ${SECRET_KEY}`, "Invalid API key");
        reply(200, this.#call(request.method, url.pathname.split("/").slice(2), form));
      } catch ({ message }) {
        reply(400, { error: { type: "invalid_request_error", message } });
      }
    });
  }

  #session(id) {
    const found = this.sessions.find((session) => [session.id, session.payment_intent?.id].includes(id));
    need(found, `No such object: ${id}`);
    return found;
  }

  #call(method, [resource, ...rest], form) {
    if (resource === "checkout" && method === "POST") return this.#createSession(form);
    if (resource === "checkout") {
      const session = this.#session(rest[1]);
      return form.get("expand[0]") === "payment_intent" ? session : { ...session, payment_intent: session.payment_intent?.id ?? null };
    }
    const payment = this.#session(resource === "refunds" ? form.get("payment_intent") : rest[0]).payment_intent;
    if (resource === "payment_intents" && !rest[1]) return Object.assign(payment, { metadata: metadataOf(form) });
    if (resource === "payment_intents") {
      need(payment.status === "requires_capture", `This PaymentIntent has the status ${payment.status}`);
      return Object.assign(payment, { status: { capture: "succeeded", cancel: "canceled" }[rest[1]] });
    }
    const refunds = this.#refunds.filter((refund) => refund.payment_intent === payment.id);
    if (method === "GET") return { object: "list", data: refunds, has_more: false };
    need(payment.status === "succeeded" && !refunds.length, "The charge is not captured, or already refunded");
    this.#refunds.push({ id: `re_${payment.id}`, payment_intent: payment.id, status: "succeeded" });
    return this.#refunds.at(-1);
  }

  #createSession(form) {
    const life = Number(form.get("expires_at")) - Date.now() / 1000, id = `cs_${this.sessions.length}`;
    need(life >= 30 * 60 && life <= 24 * 3600, "expires_at must be from 30 minutes to 24 hours ahead");
    const metadata = metadataOf(form);
    need(Object.values(metadata).every((value) => value.length <= 500), "A metadata value has at most 500 characters");
    let total = 0;
    for (let at = 0; form.has(`line_items[${at}][quantity]`); at += 1) {
      need(form.get(`line_items[${at}][price_data][currency]`) === "eur", "Invalid currency");
      total += form.get(`line_items[${at}][quantity]`) * form.get(`line_items[${at}][price_data][unit_amount]`);
    }
    const holdsCards = form.get("payment_method_options[card][capture_method]") === "manual";
    this.sessions.push({ id, url: `${this.server.url}/pay/${id}`, metadata, amount_total: total, payment_intent: null, success_url: form.get("success_url"), holdsCards });
    return this.sessions.at(-1);
  }

  /** The buyer pays there, and returns to the shop only if they follow the link. */
  #page(request, response, session, form) {
    const status = { card: session.holdsCards ? "requires_capture" : "succeeded", ideal: "succeeded", debit: "processing" };
    let body = `<form method="post"><input name="email" aria-label="Email">${Object.keys(status).map((name) => `<button name="by" value="${name}">${name}</button>`).join("")}</form>`;
    if (request.method === "POST") {
      Object.assign(session, { customer_details: { email: form.get("email") }, payment_intent: { id: `pi_${session.id}`, status: status[form.get("by")], metadata: {} } });
      body = `<a href="${session.success_url.replace("{CHECKOUT_SESSION_ID}", session.id)}">Return to the shop</a>`;
    }
    response.writeHead(200, { "Content-Type": "text/html" }).end(`<!doctype html><link rel="icon" href="data:,"><title>Pay</title>${body}`);
  }

  /** Returns the status that the shop answered with. */
  async notify(type, object, secret = WEBHOOK_SECRET) {
    const body = JSON.stringify({ id: `evt_${object.id}`, object: "event", type, data: { object: { id: object.id } } }), at = Math.floor(Date.now() / 1000);
    const signature = `t=${at},v1=${createHmac("sha256", secret).update(`${at}.${body}`).digest("hex")}`;
    return (await fetch(this.webhookUrl, { method: "POST", body, headers: { "Content-Type": "application/json", "Stripe-Signature": signature } })).status;
  }

  /** What the buyer is out of pocket, or has on hold. */
  balance({ payment_intent: payment, amount_total: total }) {
    const isRefunded = this.#refunds.some((refund) => refund.payment_intent === payment.id);
    return { charged: payment.status === "succeeded" && !isRefunded ? total : 0, authorised: payment.status === "requires_capture" ? total : 0 };
  }
}
