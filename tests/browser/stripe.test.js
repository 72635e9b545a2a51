// examples/stripe: a stranger buys from a folder of HTML, and pays at a stand-in for Stripe.
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after, before, describe, it } from "node:test";
import { Browser, freePorts, launch, run, until, widget } from "./harness.js";
import { SECRET_KEY, StripeStandIn, WEBHOOK_SECRET } from "./stripe-stand-in.js";

const EXAMPLE = "examples/stripe", BINARY = process.env.DROPGATE_BIN ?? "target/debug/dropgate";
const COMPLETED = "checkout.session.completed";
const NOTHING = { charged: 0, authorised: 0 };

describe("the Stripe example", () => {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "dropgate-stripe-")), file = path.join(dir, "dropgate.yaml");
  const stripe = new StripeStandIn(), dropgate = (...args) => run(BINARY, ...args, "-c", file);
  let browser, gateway, service, site, written, sale, sales = 0;

  before(async () => {
    assert.ok(fs.existsSync(`${EXAMPLE}/node_modules`), `${EXAMPLE}/node_modules is missing: run scripts/setup.sh test`);
    const [sitePort, adminPort, servicePort] = await freePorts(3);
    site = `http://127.0.0.1:${sitePort}`;
    await stripe.start(`${site}/api/webhook`);
    await run(BINARY, "init", dir);
    fs.cpSync(`${EXAMPLE}/public`, path.join(dir, "public"), { recursive: true });
    const ports = { 8080: sitePort, 9090: adminPort, 3000: servicePort };
    written = fs.readFileSync(`${EXAMPLE}/dropgate.yaml`, "utf8").replace(/(?<=127\.0\.0\.1:)\d+/g, (port) => ports[port]);
    fs.writeFileSync(file, written);
    Object.assign(process.env, {
      PORT: servicePort,
      SITE_URL: site,
      DROPGATE_URL: `http://127.0.0.1:${adminPort}`,
      DROPGATE_SHOP_TOKEN: crypto.randomUUID(),
      STRIPE_SECRET_KEY: SECRET_KEY,
      STRIPE_WEBHOOK_SECRET: WEBHOOK_SECRET,
      STRIPE_OPTIONS: JSON.stringify({ host: "127.0.0.1", port: stripe.server.port, protocol: "http", telemetry: false }),
    });
    service = launch([`${EXAMPLE}/server.js`], process.execPath);
    await until("the service is ready", () => service.output().includes("ready"));
    gateway = launch(["run", "-c", file]);
    browser = await Browser.start();
    await until("the gateway is ready", () => gateway.output().includes("ready as"));
  });

  after(async () => {
    await Promise.all([browser?.stop(), gateway?.stop(), service?.stop(), stripe.server?.close()]);
    fs.rmSync(dir, { recursive: true });
  });

  /** Puts the example's sale in the last one's place, under a new id. */
  async function newSale(payWithin = "10m") {
    sale = `launch${++sales}`;
    fs.writeFileSync(file, written.replace("id: launch", `id: ${sale}`).replace("pay_within: 10m", `pay_within: ${payWithin}`));
    await dropgate("reload", "--force");
  }

  const orders = async () => (await dropgate("orders", sale, "--json")).split("\n").filter(Boolean).map((line) => JSON.parse(line));
  const statuses = async () => (await orders()).map(({ status }) => status);

  /** A new browser wins the one print. */
  async function win() {
    const page = await browser.page(), gate = widget(page.locator("drop-gate"));
    await page.goto(site);
    await gate.element.evaluate((element, id) => element.setAttribute("sale", id), sale);
    await gate.choose("Signed print");
    await gate.win();
    return page;
  }

  async function openStripe(page) {
    await page.getByRole("link", { name: "Pay now" }).click();
    await page.waitForURL(/\/pay\/cs_/);
    return stripe.sessions.at(-1);
  }

  async function pay(page, method) {
    await page.getByLabel("Email").fill(`${crypto.randomUUID()}@buyer.example`);
    await page.getByRole("button", { name: method }).click();
    await page.getByRole("link", { name: "Return" }).waitFor();
  }

  async function returnTo(page, heading) {
    await page.getByRole("link", { name: "Return" }).click();
    await page.getByRole("heading", { name: heading }).waitFor();
    await page.finish();
  }

  async function notifyTwice(session, type = COMPLETED) {
    assert.deepEqual(await Promise.all([stripe.notify(type, session), stripe.notify(type, session)]), [204, 204]);
  }

  /** Pays, and nothing reaches the shop until the hold has expired. */
  async function payLate(method) {
    await newSale("6s");
    const page = await win(), session = await openStripe(page);
    await pay(page, method);
    await until("the hold expires", async () => (await statuses())[0] === "expired");
    return { page, session };
  }

  it("charges a stranger's card once, through a failure of Stripe's, repeated webhooks and the end of the sale", async () => {
    await newSale();
    const page = await win(), session = await openStripe(page);
    await pay(page, "card");
    assert.equal(await stripe.notify(COMPLETED, session, "whsec_another"), 400);
    assert.deepEqual([stripe.balance(session), await statuses()], [{ charged: 0, authorised: 9000 }, ["held"]]);
    stripe.failing = "/capture";
    assert.equal(await stripe.notify(COMPLETED, session), 503);
    stripe.failing = null;
    await Promise.all([notifyTwice(session), returnTo(page, "Thank you")]);
    assert.deepEqual(await statuses(), ["paid"]);
    await newSale();
    await notifyTwice(session);
    assert.deepEqual(stripe.balance(session), { charged: 9000, authorised: 0 });
  });

  it("starts no payment for someone who holds nothing", async () => {
    const count = stripe.sessions.length;
    for (const body of ["print=1", "socks=1", "print=many", ""]) {
      const reply = await fetch(`${site}/api/checkout`, { method: "POST", body, redirect: "manual" });
      assert.equal(reply.headers.get("location"), "/unpaid", body);
    }
    assert.equal(stripe.sessions.length, count);
  });

  it("sells to a buyer whose webhook comes after the hold has expired, while the unit is free", async () => {
    const { page, session } = await payLate("card");
    await notifyTwice(session);
    assert.deepEqual([stripe.balance(session).charged, await statuses()], [9000, ["expired", "paid"]]);
    await returnTo(page, "Thank you");
  });

  for (const method of ["card", "ideal"]) {
    it(`gives back a late payment by ${method} once someone else has the unit, and a later webhook does not sell it`, async () => {
      const { page, session } = await payLate(method);
      fs.writeFileSync(file, fs.readFileSync(file, "utf8").replace("pay_within: 6s", "pay_within: 10m"));
      await dropgate("reload");
      const rival = await win();
      await notifyTwice(session);
      assert.deepEqual([stripe.balance(session), await statuses()], [NOTHING, ["expired", "held"]]);
      await dropgate("cancel", (await orders())[1].order);
      await notifyTwice(session);
      assert.deepEqual([stripe.balance(session), await statuses()], [NOTHING, ["expired", "cancelled"]]);
      await Promise.all([returnTo(page, "Nothing was bought"), rival.finish()]);
    });
  }

  it("sells only once a bank debit has arrived", async () => {
    await newSale();
    const page = await win(), session = await openStripe(page);
    await pay(page, "debit");
    await Promise.all([notifyTwice(session), returnTo(page, "on its way")]);
    assert.deepEqual(await statuses(), ["held"]);
    session.payment_intent.status = "succeeded";
    await notifyTwice(session, "checkout.session.async_payment_succeeded");
    assert.deepEqual([stripe.balance(session).charged, await statuses()], [9000, ["paid"]]);
  });

  it("puts the unit back on sale when an authorisation lapses before it could be captured", async () => {
    await newSale();
    const page = await win(), session = await openStripe(page);
    await pay(page, "card");
    stripe.failing = "/capture";
    await returnTo(page, "on its way");
    stripe.failing = null;
    session.payment_intent.status = "canceled";
    await notifyTwice(session.payment_intent, "payment_intent.canceled");
    assert.deepEqual([stripe.balance(session), await statuses()], [NOTHING, ["refunded"]]);
  });
});
