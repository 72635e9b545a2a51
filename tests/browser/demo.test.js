// `dropgate demo` as a newcomer meets it: the printed lines, the shop in each mode, and the crowd.
import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { after, before, describe, it } from "node:test";
import { Browser, assertAccessible, freePorts, launch, run, startRedis, until, widget } from "./harness.js";

async function startDemo(t, ...args) {
  const demo = launch(["demo", ...(args.includes("--port") ? [] : ["--port", "0"]), ...args]);
  t.after(() => demo.stop());
  const printed = await until("the demo has started", () => demo.output().includes("Ctrl-C") && demo.output());
  const [, url] = printed.match(/The shop: +(\S+)/);
  const [, adminUrl, token] = printed.match(/The dashboard: +(\S+)#token=(\S+)/);
  const admin = (route, method = "GET") => fetch(adminUrl + route, { method, headers: { Authorization: `Bearer ${token}` } });
  const sales = async () => (await (await admin("status")).json()).sales;
  return { ...demo, printed, url, adminUrl, admin, sales };
}

describe("the demo", { concurrency: 3 }, () => {
  let browser;
  before(async () => (browser = await Browser.start()));
  after(() => browser?.stop());

  async function visitor(demo, user, options) {
    const page = await browser.page(options);
    await page.request.post(`${demo.url}demo/login`, { data: { user } });
    await page.goto(demo.url);
    const card = page.locator('[data-mode="first_come"]');
    return { page, card, gate: widget(card.locator("drop-gate")) };
  }

  it("buys with the curl lines that it prints, refuses an upgrade, and leaves nothing behind", async (t) => {
    const demo = await startDemo(t);
    const reply = JSON.parse(await run("sh", "-ec", demo.printed.match(/^JWT=[^]*?\/buy$/m)[0]));
    assert.deepEqual([reply.code, reply.status], ["ordered", "held"]);
    assert.equal((await demo.admin("upgrade", "POST")).status, 409);
    const [, config] = demo.printed.match(/`-c (.+?)`/);
    assert.ok(fs.existsSync(config));
    assert.equal(await demo.stop(), 0);
    assert.ok(!fs.existsSync(config));
  });

  it("signs in, buys and pays in each mode, through Redis and beside a crowd", async (t) => {
    const redis = await startRedis();
    t.after(() => redis.stop());
    await redis.command("set", "bystander", "1");
    // So few that the buyer is sure to win one of five sizes.
    const demo = await startDemo(t, "--redis", redis.url, "--crowd", "20");

    const page = await browser.page({ viewport: { width: 360, height: 740 } });
    const card = (name) => page.getByRole("article", { name });
    const gate = (name) => widget(card(name).locator("drop-gate"));
    await page.goto(demo.url);
    await gate("First come").press("Sign in");
    const name = "<script>=1+1";
    await page.getByLabel("Name").fill(name);
    await page.keyboard.press("Enter");
    await page.getByText(name, { exact: true }).waitFor();
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

    for (const [mode, button] of [["Waiting room", "Join the queue"], ["Lottery", "Enter the draw"]]) {
      await card(mode).getByRole("button", { name: "New round" }).click();
      await card(mode).locator('[sale$="-2"]').waitFor();
      for (const size of mode === "Lottery" ? [42, 41, 43, 40, 44] : []) await gate(mode).choose(`EU ${size}`);
      await gate(mode).press(button);
      await gate(mode).reaches("entered");
    }
    await assertAccessible(page);
    async function buyAnd(mode, choice, status) {
      await gate(mode).press(mode === "Lottery" ? "Confirm my order" : "Buy now");
      await card(mode).getByRole("link", { name: "Pay now" }).click();
      await page.getByRole("button", { name: choice }).click();
      await page.getByText(status, { exact: true }).waitFor();
      await page.getByRole("link", { name: "Back to the shop" }).click();
    }
    await buyAnd("First come", "Cancel the order", "Cancelled");
    for (const mode of ["First come", "Waiting room", "Lottery"]) {
      await buyAnd(mode, "Pay", "Paid");
      await gate(mode).reaches("paid");
    }
    await page.getByRole("button", { name: "Sign out" }).click();
    await gate("Lottery").reaches("signed_out");
    await page.finish();

    const played = async () => (await demo.sales()).filter(({ id }) => id !== "queue" && id !== "lottery");
    assert.deepEqual((await played()).map(({ id, entries }) => [id, entries > 1]), [["launch", false], ["queue-2", true], ["lottery-2", true]]);
    await until("the crowd has bought in each sale, and some have paid", async () => {
      const orders = (await played()).map((sale) => sale.orders);
      return orders.every(({ held, paid }) => held + paid > 1) && orders.some(({ paid }) => paid > 1);
    }).catch(async () => assert.fail(`the crowd's orders are ${JSON.stringify((await played()).map((sale) => sale.orders))}`));
    assert.equal(await demo.stop(), 0);
    assert.equal((await redis.command("keys", "*")).trim(), "bystander");
  });

  it("stays in Chinese through sign-in, payment and a reload, and shows a winner the button on a phone", async (t) => {
    const demo = await startDemo(t);
    const page = await browser.page({ viewport: { width: 390, height: 720 } });
    const gate = widget(page.locator("drop-gate").first());
    async function assertChinese() {
      // `innerText` stops at a shadow root, so the cards are read apart.
      const texts = [await page.title(), ...(await page.locator('header, main:visible > :not(.embed), dialog[open], [part="card"]:visible').allInnerTexts())];
      assert.deepEqual(texts.join(" ").replace(/Dropgate|[0-9a-f]{32}|EU|GB/g, "").match(/[a-z]{2,}/gi), null);
    }
    await page.goto(demo.url);
    await page.getByRole("button", { name: "中文" }).click();
    await gate.press("登录");
    await page.getByLabel("名字").fill("小明");
    await assertChinese();
    await page.keyboard.press("Enter");
    await gate.reaches("open");
    await page.reload();
    await gate.reaches("open");
    // The buyer has scrolled just far enough to reach the button.
    await gate.part("button").evaluate((button) => button.scrollIntoView({ block: "end" }));
    await gate.press("立即抢购");
    await gate.reaches("held");
    const { y, height } = await gate.part("link").boundingBox();
    assert.ok(y >= 0 && y + height <= 720, `the button ends at ${y + height}`);
    await assertChinese();
    await gate.part("link").click();
    await page.getByRole("button", { name: "付款" }).click();
    await page.getByText("已付款").waitFor();
    await assertChinese();
    await assertAccessible(page);
    await page.finish();
  });

  it("counts down at the checkout, pays again after a lost reply, and forgets the order at sign-out", async (t) => {
    const demo = await startDemo(t);
    const { page, gate } = await visitor(demo, "payer");
    await gate.win();
    await page.clock.install();
    await gate.part("link").click();
    await page.getByText("Waiting for payment").waitFor();
    assert.match(await page.getByRole("timer").textContent(), /^0[12]:\d\d$/);
    // The demo gives two minutes to pay, so the page's clock is moved on instead.
    await page.clock.fastForward("02:01");
    await page.getByRole("timer").getByText("00:00").waitFor();
    assert.equal(await page.getByRole("button", { name: "Pay" }).count(), 0);

    await page.reload();
    await page.route(/\/pay$/, (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await page.route(/\/orders$/, (route) => (page.sent("POST", /\/pay$/).length ? route.abort() : route.continue()));
    await page.getByRole("button", { name: "Pay" }).click();
    await page.getByText("Paid", { exact: true }).waitFor();
    assert.equal(page.sent("POST", /\/pay$/).length, 2);

    await page.unroute(/\/orders$/);
    await page.getByRole("button", { name: "Sign out" }).click();
    await page.getByText("Sign in to see this order").waitFor();
    assert.deepEqual(await page.locator("#item, #order, #total").allTextContents(), ["–", "–", "–"]);
    await page.finish();
  });

  it("sells out to a crowd of 500, and moves the dashboard with the shop's port", async (t) => {
    const port = await until("two neighbouring ports are free", async () => {
      const [free] = await freePorts(1), next = net.createServer().listen(free + 1, "127.0.0.1");
      return once(next, "listening").then(() => once(next.close(), "close").then(() => free), () => null);
    });
    const demo = await startDemo(t, "--crowd", "500", "--port", `${port}`);
    assert.deepEqual([demo.url, demo.adminUrl], [port, port + 1].map((each) => `http://127.0.0.1:${each}/`));
    const launchSale = async () => (await fetch(`${demo.url}drop/sales/launch`)).json();
    const { left } = await until("the sale is loaded", () => launchSale().then((sale) => sale.left > 0 && sale));
    await until("the crowd is buying", async () => (await launchSale()).left < left);
    await until("it is sold out", async () => (await launchSale()).state === "sold_out");
  });

  it("loads again after a failed request, and follows a change of account in another window", async (t) => {
    const demo = await startDemo(t), page = await browser.page();
    await page.request.post(`${demo.url}demo/login`, { data: { user: "first" } });
    await page.route(/\/demo\/state$/, (route) => route.abort(), { times: 1 });
    await page.goto(demo.url);
    const gate = widget(page.locator("drop-gate").first());
    await gate.win();
    const other = await page.duplicate();
    await other.getByRole("button", { name: "Sign out" }).click();
    await gate.reaches("signed_out");
    await other.getByRole("banner").getByRole("button", { name: "Sign in" }).click();
    await other.getByLabel("Name").fill("second");
    await other.keyboard.press("Enter");
    await page.getByText("second", { exact: true }).waitFor();
    await gate.reaches("open");
    assert.deepEqual(await gate.orders(), []);
    await page.finish();
  });

  it("leaves others their orders when a visitor starts a new round", async (t) => {
    const demo = await startDemo(t);
    const [holder, restless] = [await visitor(demo, "holder"), await visitor(demo, "restless")];
    await holder.gate.win();
    await restless.card.getByRole("button", { name: "New round" }).click();
    await restless.card.locator('[sale="launch-2"][state="open"]').waitFor();
    await holder.page.reload();
    await holder.card.getByRole("link", { name: "Pay now" }).click();
    await holder.page.getByRole("button", { name: "Pay" }).click();
    await holder.page.getByText("Paid", { exact: true }).waitFor();
    await Promise.all([holder.page.finish(), restless.page.finish()]);
  });
});
