// The dashboard, the report and the fallback page, with names that try to be markup or formulas.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after, before, describe, it } from "node:test";
import { pathToFileURL } from "node:url";
import { Browser, Gateway, until, widget } from "./harness.js";

const SCRIPT = "<script>alert(1)</script>";
const MARKUP = "</script><!--<img src=x onerror=alert(1)>/*SCRIPTS*/ /*DATA*/ $& {n}";
const FORMULA = "=1+1";

describe("the operator's pages", () => {
  const gateway = new Gateway();
  let browser;
  before(async () => {
    await gateway.start();
    const products = [{ id: SCRIPT, name: MARKUP, stock: 2, price: 1000 }, { id: FORMULA, name: FORMULA, stock: 3, price: 250 }];
    await gateway.addSale({ id: "odd", products }, products[0]);
    await gateway.admin("POST", `/orders/${await gateway.buy(SCRIPT, "odd", SCRIPT)}/pay`);
    await gateway.buy(FORMULA, "odd", FORMULA);
    assert.equal((await fetch(`${gateway.url}/drop/sales/odd/products/${encodeURIComponent(FORMULA)}/token`, { method: "POST" })).status, 401);
    browser = await Browser.start();
  });
  after(() => Promise.all([gateway.stop(), browser?.stop()]));

  async function dashboard() {
    const page = await browser.page({ viewport: { width: 360, height: 740 } });
    await page.goto(`${gateway.adminUrl}/#token=${gateway.token}`);
    await page.getByRole("article", { name: "odd" }).waitFor();
    return page;
  }

  const tile = (page, label) => page.locator(".tile", { has: page.getByText(label, { exact: true }) }).locator(".value").textContent();
  const fitsItsScreen = async (page) => assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

  it("asks for the token, refuses a wrong one, and forgets it when locked", async () => {
    const page = await browser.page();
    await page.goto(gateway.adminUrl);
    const enter = (token) => page.getByLabel("Operator token").fill(token).then(() => page.keyboard.press("Enter"));
    await enter("not the operator's token");
    await page.getByText("That token was not accepted.").waitFor();
    await enter(gateway.token);
    await page.getByRole("heading", { name: "Traffic" }).waitFor();
    await page.reload();
    await page.getByRole("heading", { name: "The fleet" }).waitFor();
    await page.getByRole("button", { name: "Lock" }).click();
    await page.reload();
    await page.getByLabel("Operator token").waitFor();
    await page.finish();
  });

  it("shows the figures, says when they are stale, and pauses and resumes a sale", async () => {
    const page = await dashboard();
    assert.ok(!page.url().includes(gateway.token));
    assert.deepEqual([await tile(page, "Units left"), await tile(page, "Awaiting payment"), await tile(page, "Paid")], ["3", "1", "1"]);
    assert.equal(await page.locator("#funnel li", { hasText: "Not signed in" }).locator("b").textContent(), "1");
    await fitsItsScreen(page);

    const state = async () => (await (await fetch(`${gateway.url}/drop/sales/odd/products/${encodeURIComponent(FORMULA)}`)).json()).state;
    await until("requests show as a rate", async () => (await state()) && Number(await tile(page, "Requests a second")) > 0);
    for (const [name, wanted] of [["Pause sale", "paused"], ["Resume sale", "open"]]) {
      await page.getByRole("button", { name, exact: true }).click();
      await until(`the sale is ${wanted}`, async () => (await state()) === wanted);
    }
    await page.getByRole("button", { name: "Audit" }).click();
    await page.getByText("was clean").waitFor();

    await page.route(/\/status$/, (route) => route.abort());
    await page.getByText("All figures are old").waitFor();
    await page.unroute(/\/status$/);
    await page.getByText("Live", { exact: true }).waitFor();
    await page.finish();
  });

  it("keeps names as text in the dashboard, the look-up and the export", async () => {
    const page = await dashboard();
    for (const name of [MARKUP, FORMULA]) await page.locator(".products").getByText(name, { exact: true }).waitFor();
    for (const user of [SCRIPT, FORMULA]) {
      await page.getByLabel("User id").fill(user);
      await page.keyboard.press("Enter");
      await page.getByRole("heading", { name: user, exact: true }).waitFor();
      assert.deepEqual((await page.locator("#orders td").allTextContents()).slice(1, 4), ["odd", user, user]);
    }
    assert.equal(await page.locator("main :is(script, img)").count(), 0);
    await fitsItsScreen(page);

    const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: "Orders CSV" }).click()]);
    for (const csv of [fs.readFileSync(await download.path(), "utf8"), await gateway.command("orders", "odd")]) {
      const cells = csv.split(/[,\r\n]/).map((cell) => cell.replaceAll('"', ""));
      assert.deepEqual(cells.filter((cell) => cell.includes(FORMULA)), [`'${FORMULA}`, `'${FORMULA}`]);
    }
    await page.finish();
  });

  it("keeps names as text in the widget, and links to no script", async () => {
    const page = await browser.page();
    await page.goto(`${gateway.url}/?${new URLSearchParams({ sale: "odd", product: SCRIPT, login: "javascript:alert(1)" })}`);
    const gate = widget(page.locator("drop-gate"));
    await gate.reaches("signed_out");
    assert.equal(await gate.part("name").textContent(), MARKUP);
    assert.equal(await gate.element.locator("script, img, a[href]").count(), 0);
    await page.finish();
  });

  it("writes a report that stands alone, with names as text", async () => {
    const file = path.join(gateway.dir, "report.html");
    await gateway.command("report", "odd", "-o", file);
    const page = await browser.page({ viewport: { width: 360, height: 740 } });
    await page.goto(pathToFileURL(file).href);
    assert.deepEqual([await tile(page, "Winners"), await tile(page, "Orders paid"), await tile(page, "Revenue")], ["2", "1", "€10"]);
    assert.deepEqual((await page.locator("#products td:first-child").allTextContents()).sort(), [`${MARKUP} ${SCRIPT}`, FORMULA]);
    assert.equal(await page.locator("#timeline canvas").count(), 1);
    assert.equal(await page.locator("main :is(script, img)").count(), 0);
    assert.equal(page.sent("GET", /^(?!data:)/).length, 1);
    await fitsItsScreen(page);
    await page.finish();
  });

  it("shows amounts by ISO 4217's minor units, whatever decimals the browser has for the currency", async () => {
    for (const [currency, price, amount] of [["HUF", 499_000, /\s4,990(\.00)?$/], ["IDR", 1_500_050, /\s15,000\.50$/], ["JPY", 4990, /¥4,990$/]]) {
      await gateway.addSale({ id: currency, currency }, { price });
      const page = await browser.page();
      await page.goto(`${gateway.url}/?sale=${currency}&product=item`);
      const gate = widget(page.locator("drop-gate"));
      await gate.reaches("signed_out");
      assert.match(await gate.part("price").textContent(), amount);

      await gateway.admin("POST", `/orders/${await gateway.buy(currency, currency)}/pay`);
      const file = path.join(gateway.dir, `${currency}.html`);
      await gateway.command("report", currency, "-o", file);
      await page.goto(pathToFileURL(file).href);
      assert.match(await tile(page, "Revenue"), amount);
      await page.finish();
    }
  });

  async function report(sale, change = (data) => data) {
    const file = path.join(gateway.dir, `${sale}.html`);
    await gateway.command("report", sale, "-o", file);
    const edited = fs.readFileSync(file, "utf8").replace(/(?<=application\/json">).*(?=<\/script>)/, (data) => JSON.stringify(change(JSON.parse(data))));
    fs.writeFileSync(file, edited);
    const page = await browser.page({ viewport: { width: 360, height: 740 } });
    await page.goto(pathToFileURL(file).href);
    return page;
  }

  it("counts each order once in the funnel, and tells a pause from a closed sale and an outage", async () => {
    await gateway.addSale({ id: "funnel" }, { stock: 5 });
    const route = "funnel/products/item", { token } = await gateway.post("ann", `${route}/token`);
    for (let i = 0; i < 2; i++) await gateway.post("ann", `${route}/buy`, { "X-Drop-Token": token });
    await gateway.admin("POST", "/sales/funnel/pause");
    await fetch(`${gateway.url}/drop/sales/${route}/token`, { method: "POST", headers: { Authorization: `Bearer ${gateway.jwt("bob")}` } });
    await until("the tally has arrived", async () => JSON.parse(await gateway.admin("GET", "/sales/funnel/report")).codes.paused);

    const page = await report("funnel", (data) => ({ ...data, codes: { ...data.codes, closed: 3, unavailable: 4, limit_reached: 5 } }));
    const row = (label) => page.locator("#funnel li", { hasText: label }).locator("b").textContent();
    assert.deepEqual(await Promise.all([/^Orders/, "Repeated", "Paused", "Closed", "Outage", "Purchase limit"].map(row)), ["1", "1", "1", "3", "4", "5"]);
    await page.finish();
  });

  it("gives the rush its own chart after a late refund, and keeps a long revenue on one line", async () => {
    const at = (seconds) => new Date(1_800_000_000_000 + seconds * 1000).toISOString();
    const timeline = [[0, 1], [5, 50], [20, 100], [259_200, 99]].map(([seconds, taken]) => ({ at: at(seconds), taken, paid: 0 }));
    const page = await report("funnel", (data) => ({ ...data, timeline, revenue: 123_456_789_012_345 }));
    assert.equal(await page.locator("#timeline-span").textContent(), "The first 60 s");
    assert.equal(await page.locator("canvas").count(), 2);
    const revenue = page.locator(".tile", { hasText: "Revenue" }).locator(".value");
    for (const width of [360, 900]) {
      await page.setViewportSize({ width, height: 740 });
      assert.ok(await revenue.evaluate((figure) => figure.scrollWidth <= figure.clientWidth && figure.clientHeight < 40));
    }
    await page.finish();
  });

  it("shows the fallback page in both languages when the shop is down", async () => {
    await gateway.shop.close();
    const page = await browser.page();
    assert.equal((await page.goto(`${gateway.url}/never-cached`)).status(), 503);
    assert.deepEqual(await page.getByRole("heading").allTextContents(), ["We will be back in a moment", "页面暂时无法访问"]);
    assert.equal(page.sent("GET", /^(?!data:)/).length, 1);
    await page.finish();
  });
});
