// The dashboard of a fleet, on a worker and on a gateway, also while a store is down.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { Fleet } from "./fleet.js";
import { Browser, inSeconds, serve, until } from "./harness.js";

const sale = (id, stock, more = {}) => ({ id, products: [{ id: "item", stock }], ...more });

describe("the dashboard of a fleet", () => {
  const fleet = new Fleet();
  let browser;
  before(async () => {
    fleet.shop = await serve((_, response) => response.setHeader("Set-Cookie", "basket=1").end("The basket"));
    await fleet.start([
      sale("launch", 100),
      sale("waves", 10, { opens: inSeconds(-1), release: { share: 0.2, every: "1h" } }),
      sale("past", 5, { closes: inSeconds(3600) }),
    ]);
    await fleet.admin("POST", "/sales/past/pause");
    fleet.sales[2].closes = inSeconds(-1);
    await fleet.reload();
    for (const user of ["early", "earlier"]) await fleet.buy(user, "waves");
    browser = await Browser.start();
  });
  after(() => Promise.all([fleet.stop(), browser?.stop()]));

  const card = (page, id = "launch") => page.getByRole("article", { name: id });
  const shows = (within, text) => within.getByText(text, typeof text === "string" ? { exact: true } : {}).first().waitFor();
  const isPaused = async () => JSON.parse(await fleet.admin("GET", "/status")).sales[0].paused;

  async function lookUp(page, text) {
    await page.getByLabel("User id or order number").fill(text);
    await page.keyboard.press("Enter");
  }

  for (const role of ["worker", "gateway"]) {
    /** Runs `check` on this role's dashboard, at a phone's width. */
    const on = (name, check, token = fleet.token) => it(`on a ${role}, ${name}`, async () => {
      const page = await browser.page({ viewport: { width: 360, height: 740 } });
      await page.goto(`${fleet.adminUrls[role]}/#token=${token}`);
      await shows(page, "Live");
      await check(page);
      await page.finish();
    });

    on("lists each process with its revision, the history and the site", async (page) => {
      await until("both processes are current", async () => (await page.locator("#processes .pill.green").count()) === 2);
      await shows(page.locator("#revisions"), /sales\.past\.closes/);
      await shows(page.locator("#operations"), "Pause the sale past");
      await until("the miss is listed", async () => {
        await fetch(`${fleet.url}/basket/`);
        return (await page.locator("#misses").textContent()).includes("/basket/");
      });
      await shows(page, "Visitors waiting");
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    });

    on("stays paused after a double click, and follows someone else's resume", async (page) => {
      await card(page).getByRole("button", { name: "Pause sale" }).dblclick({ delay: 150 });
      await shows(card(page), /paused on every gateway/);
      await card(page).getByRole("button", { name: "Pause sale" }).click({ force: true });
      await until("it is paused", isPaused);
      assert.equal(page.sent("POST", /resume/).length, 0);
      await fleet.admin("POST", "/sales/launch/resume");
      await shows(card(page), "open");
      assert.doesNotMatch(await card(page).innerText(), /paused/i);
    });

    on("follows the latest audit", async (page) => {
      await card(page).getByRole("button", { name: "Audit" }).click();
      await shows(card(page), /was clean/);
      await fleet.sql("UPDATE products SET held = held + 1 WHERE sale = 'launch'");
      try {
        await fleet.admin("GET", "/sales/launch/audit");
        await shows(card(page), /failed:/);
        await shows(page.getByRole("alert"), /The counts of launch disagree/);
        assert.doesNotMatch(await card(page).textContent(), /clean/);
      } finally {
        await fleet.sql("UPDATE products SET held = held - 1 WHERE sale = 'launch'");
        await until("the audit is clean", async () => JSON.parse(await fleet.admin("GET", "/sales/launch/audit")).ok);
      }
    });

    on("tells a gap between waves and a closed sale from a sell-out and a pause", async (page) => {
      await shows(card(page, "waves"), "between waves");
      assert.match(await card(page, "waves").textContent(), /2 of 10 sold, 0 on sale, 8 to come.*Next wave .*\d/);
      await shows(card(page, "past"), "over");
      assert.equal(await card(page, "past").getByRole("button", { name: /Pause|Resume/ }).count(), 0);
    });

    on("finds an id with spaces around it and an order number, and shows the newer of two look-ups", async (page) => {
      const order = await fleet.buy(`ann-${role}`, "launch");
      for (const text of [` ann-${role} `, `${order.toUpperCase()} `]) {
        await lookUp(page, text);
        await shows(page.locator("#found"), text.trim());
        await shows(page.locator("#orders"), order);
      }
      let release;
      const held = new Promise((resolve) => (release = resolve));
      await page.route(/users\/early$/, (route) => held.then(() => route.continue()));
      await Promise.all([page.waitForRequest(/users\/early$/), lookUp(page, "early")]);
      await lookUp(page, "nobody");
      await shows(page, "No orders and no entries.");
      await Promise.all([page.waitForEvent("requestfinished", (request) => request.url().endsWith("users/early")), release()]);
      // By the next reading of the status, the page has dealt with the late reply.
      await page.waitForResponse(/status$/);
      assert.equal(await page.locator("#found").textContent(), "nobody");
    });

    on("says in view, within three seconds, that the process is frozen or unreachable", async (page) => {
      await page.getByLabel("User id or order number").scrollIntoViewIfNeeded();
      await page.clock.install();
      await page.waitForResponse(/status$/);
      await page.route(/status$/, () => {});
      await page.waitForRequest(/status$/);
      // The request came a second after the last answer.
      await page.clock.pauseAt(await page.evaluate(() => Date.now() + 1900));
      assert.match(await page.getByRole("alert").textContent(), /does not answer.*old/);
      for (const box of await Promise.all(["#link", "#problem"].map((id) => page.locator(id).boundingBox()))) assert.ok(box.y >= 0 && box.y < 200);

      await page.route(/pause$/, (route) => route.abort());
      await card(page).getByRole("button", { name: "Pause sale" }).dispatchEvent("click");
      await shows(card(page), /Dropgate does not answer/);
    });

    on("raises an alarm and marks the stock as old while Redis is down", async (page) => {
      fleet.redis.cut();
      try {
        await shows(page.getByRole("alert"), /Redis does not answer/);
        await shows(card(page), "not selling");
        await shows(card(page), /an old figure/);
      } finally {
        fleet.redis.restore();
      }
      await shows(page, "Live");
    });

    on("raises an alarm and finds a queued order while the ledger is down", async (page) => {
      await fleet.buy(`before-${role}`, "launch");
      fleet.ledger.cut();
      try {
        await shows(page.getByRole("alert"), /The ledger does not answer/);
        const order = await fleet.buy(`bob-${role}`, "launch");
        for (const text of [`bob-${role}`, order]) {
          await lookUp(page, text);
          await shows(page.locator("#found"), text);
          assert.match(await page.locator("#orders").textContent(), new RegExp(`${order}.*queued`));
          await shows(page, /The ledger could not be searched/);
        }
      } finally {
        fleet.ledger.restore();
      }
      await shows(page, "Live");
      await page.getByText(/The ledger could not be searched/).waitFor({ state: "hidden" });
    });

    on("offers a token that may only read no action", async (page) => {
      await shows(page.locator("#operations"), /the sale/);
      assert.equal(await page.getByRole("button", { name: /Pause|Resume|Look up|Undo|…/ }).count(), 0);
    }, `read-${fleet.token}`);
  }

  it("misses a gateway that was stopped or killed until it is back or dismissed", async () => {
    const page = await browser.page();
    await page.goto(`${fleet.adminUrls.worker}/#token=${fleet.token}`);
    await fleet.stopProcess("gateway");
    await shows(page.getByRole("alert"), /The gateway process .* was stopped/);
    await shows(page.locator("#processes"), "stopped");
    await fleet.startProcess("gateway");
    await shows(page, "Live");

    await fleet.stopProcess("gateway", "SIGKILL");
    await shows(page.getByRole("alert"), /has stopped reporting/);
    await page.getByRole("button", { name: "Dismiss…" }).click();
    await page.getByRole("dialog").getByRole("button", { name: "Dismiss" }).click();
    await page.getByText(/has stopped reporting/).waitFor({ state: "hidden" });
    // It was the only gateway, so nobody can buy or pay.
    await shows(page.getByRole("alert"), /holds and turns are stopped/);
    await shows(page.locator("#operations"), /Dismiss the process/);
    await page.finish();
  });
});
