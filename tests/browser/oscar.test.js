// examples/oscar: a real django-oscar shop, from its own sign-in form to a paid order.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { after, before, describe, it } from "node:test";
import { Browser, freePorts, until, widget } from "./harness.js";

const REFUSED = "You can buy only what you won";

describe("the django-oscar example", () => {
  let browser, shop, printed = "", houseNumber = 0, drop, adminUrl, token;
  const at = (path) => new URL(path, drop).href;

  before(async () => {
    assert.ok(fs.existsSync("target/oscar-venv"), "target/oscar-venv is missing: run scripts/setup.sh oscar");
    shop = spawn("examples/oscar/run.sh", (await freePorts(3)).map(String), { stdio: ["ignore", "pipe", "pipe"] });
    process.on("exit", () => shop.kill());
    for (const stream of [shop.stdout, shop.stderr]) stream.on("data", (text) => (printed += text)).unref();
    shop.unref();
    browser = await Browser.start();
    await until("the example has started", () => {
      assert.equal(shop.exitCode, null, printed);
      return printed.includes("Ctrl-C");
    });
    [, drop] = printed.match(/The drop: +(\S+)/);
    [, adminUrl, token] = printed.match(/The dashboard: +(\S+)#token=(\S+)/);
    await until("the gateway is ready", () => fetch(`${adminUrl}readyz`).then((reply) => reply.ok, () => false));
  });

  after(async () => {
    await browser?.stop();
    shop.ref();
    if (shop.kill()) await once(shop, "exit");
  });

  async function orders() {
    const reply = await fetch(`${adminUrl}sales/launch/orders`, { headers: { Authorization: `Bearer ${token}` } });
    return (await reply.text()).trim().split("\n").map((line) => JSON.parse(line));
  }

  async function signIn(name) {
    const page = await browser.page();
    await page.goto(drop);
    await page.locator("drop-gate").getByRole("link", { name: "Sign in" }).click();
    await page.locator("#id_login-username").fill(`${name}@shop.example`);
    await page.locator("#id_login-password").fill("sneakers");
    await page.getByRole("button", { name: "Log In" }).click();
    await page.waitForURL(drop);
    return [page, widget(page.locator("drop-gate"))];
  }

  /** Sends a form as the signed-in customer would, and gives the status. */
  async function post(page, path, fields) {
    const { value } = (await page.context().cookies()).find((cookie) => cookie.name === "csrftoken");
    return (await page.request.post(at(path), { form: { csrfmiddlewaretoken: value, ...fields }, maxRedirects: 0 })).status();
  }

  async function placeOrder(page) {
    await page.goto(at("/checkout/"));
    const address = { first_name: "A", last_name: "Customer", line1: `Hauptstr. ${++houseNumber}`, line4: "Berlin", postcode: "10115" };
    for (const [field, text] of Object.entries(address)) await page.locator(`#id_${field}`).fill(text);
    await page.getByRole("button", { name: "Continue" }).click();
    await page.locator("#view_preview").click();
    await page.locator("#place-order").click();
  }

  it("adds at most 30 lines of Python to the shop, and no signing key", () => {
    const source = fs.readFileSync("examples/oscar/shop/drop.py", "utf8");
    assert.ok(source.split("\n").filter((line) => line.trim()).length <= 30);
    assert.doesNotMatch(source, /jwt|hmac|secret/i);
    assert.ok(fs.readFileSync("docs/first-drop.md", "utf8").includes(source.slice(source.indexOf("class PlaceOrder"))), "the manual shows this code");
  });

  it("sells a winner what they hold and no more, and sells the loser only other things", async () => {
    const [[ann, annsGate], [bob, bobsGate]] = await Promise.all([signIn("ann"), signIn("bob")]);
    await annsGate.press("Buy now");
    await annsGate.reaches("held");
    await bobsGate.reaches("sold_out");

    for (const path of ["/basket/add/1/", "/basket/add/01/"]) assert.equal(await post(bob, path, { quantity: 1 }), 403, path);
    await bob.goto(at("/catalogue/socks_2/"));
    await bob.locator("#add_to_basket_form button").click();
    await placeOrder(bob);
    await bob.waitForURL(/thank-you/);

    await annsGate.element.getByRole("link", { name: "Pay now" }).click();
    await ann.waitForURL(/checkout\/shipping-address/);
    assert.equal(await post(ann, "/basket/add/1/", { quantity: 1 }), 302);
    await placeOrder(ann);
    await ann.getByText(REFUSED).waitFor();
    assert.deepEqual((await orders()).map(({ status }) => status), ["held"]);

    await ann.goto(at("/basket/"));
    await ann.locator("#id_form-0-quantity").fill("1");
    await Promise.all([ann.waitForResponse((reply) => reply.request().method() === "POST"), ann.getByRole("button", { name: "Update" }).click()]);
    await placeOrder(ann);
    await ann.waitForURL(/thank-you/);
    const [{ order, status }, ...others] = await orders();
    assert.deepEqual([status, others], ["paid", []]);
    await ann.goto(drop);
    await annsGate.reaches("paid");
    assert.equal(await post(ann, "/basket/add/1/", { quantity: 1 }), 403);

    // "Re-order" fills the basket by a path that no route guards, for someone who now holds nothing.
    assert.equal(await post(ann, `/accounts/orders/${order}/`, { action: "reorder" }), 302);
    await placeOrder(ann);
    await ann.getByText(REFUSED).waitFor();
    await Promise.all([ann.finish(), bob.finish()]);
  });
});
