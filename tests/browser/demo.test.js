// `dropgate demo` as a newcomer meets it: the printed lines, the shop in each mode, and the crowd.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { after, before, describe, it } from "node:test";
import { promisify } from "node:util";
import { Browser, freePorts, launch, until, widget } from "./harness.js";

const run = async (program, ...args) => (await promisify(execFile)(program, args)).stdout;

async function startDemo(t, ...args) {
  const demo = launch(["demo", "--port", "0", ...args]);
  t.after(() => demo.stop());
  const printed = await until("the demo has started", () => demo.output().includes("Ctrl-C") && demo.output());
  const [, url] = printed.match(/The shop: +(\S+)/);
  const [, adminUrl, token] = printed.match(/The dashboard: +(\S+)#token=(\S+)/);
  const admin = (route, method = "GET") => fetch(adminUrl + route, { method, headers: { Authorization: `Bearer ${token}` } });
  const sales = async () => (await (await admin("status")).json()).sales;
  return { ...demo, printed, url, admin, sales };
}

describe("the demo", () => {
  let browser;
  before(async () => (browser = await Browser.start()));
  after(() => browser?.stop());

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
    const port = `${(await freePorts(1))[0]}`;
    const redis = spawn("redis-server", ["--bind", "127.0.0.1", "--port", port, "--save", ""], { stdio: "ignore" });
    t.after(() => redis.kill());
    await once(redis, "spawn").catch(() => assert.fail("redis-server is not on PATH: run scripts/setup.sh"));
    await until("Redis answers", () => run("redis-cli", "-p", port, "set", "bystander", "1").catch(() => false));
    // Fewer than the lottery's stock, so that the buyer is sure to be drawn.
    const demo = await startDemo(t, "--redis", `redis://127.0.0.1:${port}`, "--crowd", "30");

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
      await gate(mode).press(button);
      await gate(mode).reaches("entered");
    }
    async function buyAnd(mode, choice, status) {
      await gate(mode).press("Buy now");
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

    assert.deepEqual((await demo.sales()).map(({ id, entries }) => [id, entries > 1]), [["launch", false], ["queue-2", true], ["lottery-2", true]]);
    await until("the crowd has bought in each sale, and some have paid", async () => {
      const orders = (await demo.sales()).map((sale) => sale.orders);
      return orders.every(({ held, paid }) => held + paid > 1) && orders.some(({ paid }) => paid > 1);
    });
    assert.equal(await demo.stop(), 0);
    assert.equal((await run("redis-cli", "-p", port, "keys", "*")).trim(), "bystander");
  });
});
