// examples/oscar: a real django-oscar shop, from a guest's first click to a paid order.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { after, before, describe, it } from "node:test";
import { Browser, freePorts, until, widget } from "./harness.js";

const REFUSED = "You can buy only what you hold";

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

  async function signIn(page, name) {
    await page.goto(at("/accounts/login/"));
    await page.locator("#id_login-username").fill(`${name}@shop.example`);
    await page.locator("#id_login-password").fill("sneakers");
    await page.getByRole("button", { name: "Log In" }).click();
    await page.waitForURL((url) => !url.pathname.includes("login"));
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

  async function setQuantity(page, quantity) {
    await page.goto(at("/basket/"));
    await page.locator("#id_form-0-quantity").fill(`${quantity}`);
    await Promise.all([page.waitForResponse((reply) => reply.request().method() === "POST"), page.getByRole("button", { name: "Update" }).first().click()]);
  }

  async function isRefused(page) {
    await placeOrder(page);
    await page.getByText(REFUSED).waitFor();
  }

  const statuses = async () => Object.fromEntries((await orders()).map(({ product, status }) => [product, status]));

  it("adds at most 15 lines of Python to the shop, and guards no route", () => {
    const [source, urls, rules] = ["shop/drop.py", "shop/urls.py", "dropgate.yaml"].map((name) => fs.readFileSync(`examples/oscar/${name}`, "utf8"));
    const added = [...source.split("\n"), ...urls.split("\n").filter((line) => line.includes("PlaceOrder"))];
    assert.ok(added.filter((line) => line.trim()).length <= 15);
    assert.doesNotMatch(rules, /routes|auth/);
    assert.ok(fs.readFileSync("docs/first-drop.md", "utf8").includes(source.slice(source.indexOf("class PlaceOrder"))), "the manual shows this code");
  });

  it("sells a guest what they hold once they sign in, and refuses the rest however it got into a basket", async () => {
    const [ann, bob] = [await browser.page(), await browser.page()], gate = widget(ann.locator("drop-gate"));
    await ann.goto(drop);
    await gate.choose("Limited sneaker");
    await gate.win();
    await gate.choose("Limited cap");
    await gate.press("Buy more");
    await gate.release("Limited cap");
    await until("the cap is released", async () => (await statuses()).cap === "cancelled");
    await gate.element.getByRole("button", { name: "Limited cap" }).waitFor({ state: "detached" });

    // The shop's own form, before and after signing in, since Oscar merges the two baskets.
    await bob.goto(drop);
    assert.equal(await post(bob, "/basket/add/1/", { quantity: 1 }), 302);
    await signIn(bob, "bob");
    await isRefused(bob);
    await setQuantity(bob, 0);
    assert.equal(await post(bob, "/basket/add/02/", { quantity: 1 }), 302);
    await isRefused(bob);
    await setQuantity(bob, 0);
    assert.equal(await post(bob, "/basket/add/3/", { quantity: 1 }), 302);
    await placeOrder(bob);
    await bob.waitForURL(/thank-you/);

    await gate.element.getByRole("link", { name: "Pay now" }).click();
    await ann.waitForURL(/checkout|login/);
    await signIn(ann, "ann");
    await setQuantity(ann, 2);
    await isRefused(ann);
    assert.deepEqual(await statuses(), { sneaker: "held", cap: "cancelled" });
    await setQuantity(ann, 1);
    assert.equal(await post(ann, "/basket/add/3/", { quantity: 2 }), 302);
    await placeOrder(ann);
    await ann.waitForURL(/thank-you/);
    assert.deepEqual(await statuses(), { sneaker: "paid", cap: "cancelled" });

    const { reference } = (await orders()).find(({ status }) => status === "paid");
    assert.equal(await post(ann, `/accounts/orders/${reference}/`, { action: "reorder" }), 302);
    await isRefused(ann);
    await Promise.all([ann.finish(), bob.finish()]);
  });
});
