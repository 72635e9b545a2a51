// All that an operator does in a sale, from the dashboard, at a desk and on a phone.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after, before, describe, it } from "node:test";
import { pathToFileURL } from "node:url";
import { Fleet } from "./fleet.js";
import { assertAccessible, Browser, inSeconds, serve, until } from "./harness.js";

const SCREENS = { desk: { width: 1280, height: 720 }, phone: { width: 360, height: 740 } };

for (const [screen, viewport] of Object.entries(SCREENS)) describe(`an operator at a ${screen}`, () => {
  const fleet = new Fleet();
  const sizes = ["S", "M"].map((size) => ({ id: `tee-${size}`, name: `Heavy cotton T-shirt, ${size}`, stock: 50, per_user: 3, price: 4950 }));
  let browser;
  before(async () => {
    fleet.shop = await serve((_, response) => response.setHeader("Cache-Control", "public, max-age=600").end("A page"));
    await fleet.start([{ id: "launch", currency: "EUR", products: sizes }]);
    browser = await Browser.start();
  });
  after(() => Promise.all([fleet.stop(), browser?.stop()]));

  /** Runs `check` on a gateway's dashboard, unless `role` says otherwise, and with every scope, unless `scope` does. */
  const can = (name, check, { role = "gateway", scope } = {}) => it(name, async () => {
    const page = await browser.page({ viewport });
    await page.goto(`${fleet.adminUrls[role]}/#token=${scope ? `${scope}-` : ""}${fleet.token}`);
    await shows(page, "Live");
    await check(page);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    await page.finish();
  });
  const card = (page, id = "launch") => page.getByRole("article", { name: id });
  const dialog = (page) => page.getByRole("dialog");
  const tile = (page, label) => page.locator(".tile", { has: page.getByText(label, { exact: true }) });
  const json = async (route) => JSON.parse(await fleet.admin("GET", route));
  const gone = (within, text) => within.getByText(text).waitFor({ state: "hidden" });

  /** In view means with no scrolling sideways, in the page or in a part of it. */
  async function inView(element) {
    await element.waitFor();
    const fits = await element.evaluate((node) => {
      for (let box = node; box; box = box.parentElement) if (box.scrollLeft > 0) return false;
      const { left, right } = node.getBoundingClientRect();
      return left >= 0 && right <= innerWidth;
    });
    assert.ok(fits, `${await element.textContent()} is off the edge`);
    return element;
  }
  const shows = (within, text) => inView(within.getByText(text, { exact: true }).filter({ visible: true }).first());
  const press = async (within, name) => (await inView(within.getByRole("button", { name, exact: true }).first())).click();

  async function confirm(page, name) {
    await press(dialog(page), name);
    await dialog(page).waitFor({ state: "detached" });
  }

  async function lookUp(page, text) {
    await page.getByLabel("User id or order number").fill(text);
    await page.keyboard.press("Enter");
    await shows(page.locator("#found"), text);
  }

  async function hold(user, { sale = "launch", product = "tee-S", quantity = 1 } = {}) {
    const route = `${sale}/products/${product}`, { token } = await fleet.post(user, `${route}/token`);
    const { order } = await fleet.post(user, `${route}/buy?quantity=${quantity}`, { "X-Drop-Token": token });
    await until("the order is stored", async () => (await json(`/users/${user}`)).orders.length);
    return order;
  }

  async function addSale(sale) {
    fleet.sales.push({ products: [{ id: "item", stock: 3 }], ...sale });
    await fleet.reload();
    await until("the gateway has the sale", async () => (await (await fetch(`${fleet.url}/drop/sales/${sale.id}`)).json()).products?.[0].left > 0);
    return fleet.sales.at(-1);
  }

  async function download(page, within, name) {
    const [file] = await Promise.all([page.waitForEvent("download"), press(within, name)]);
    const saved = path.join(fleet.dir, file.suggestedFilename());
    await file.saveAs(saved);
    return saved;
  }

  const pausedProducts = async () => (await json("/status")).sales[0].paused_products.join();

  can("pauses a product from its row, and undoes that from the history", async (page) => {
    const row = card(page).getByRole("row", { name: /T-shirt, M/ });
    await press(row, "Pause Heavy cotton T-shirt, M");
    await shows(row, "paused");
    await until("it is paused", async () => (await pausedProducts()) === "tee-M");
    const record = page.locator("#operations li", { hasText: "Pause tee-M in launch" });
    await press(record, "Undo");
    await shows(page.locator("#operations"), "Resume tee-M in launch");
    await row.getByText("paused").waitFor({ state: "hidden" });
    assert.equal(await record.getByRole("button").count(), 0);
    await assertAccessible(page);
  });

  can("pauses a product that is too far down the catalogue to be listed", async (page) => {
    await addSale({ id: "mall", products: Array.from({ length: 150 }, (_, at) => ({ id: `p${at}`, stock: 1 })) });
    await card(page, "mall").getByText("150 products").click();
    await card(page, "mall").getByLabel("not listed").fill("p149");
    await press(card(page, "mall"), "Pause that product");
    await press(card(page, "mall"), "Resume p149");
    await gone(card(page, "mall"), "1 product paused");
  });

  can("extends and cancels an order, and sees a refusal", async (page) => {
    const order = await hold("ann");
    await lookUp(page, "ann");
    await press(page, "Extend…");
    await confirm(page, "Extend");
    await shows(page.locator("#timeline"), "extended");
    await press(page, "Extend…");
    await dialog(page).getByLabel("Minutes").fill("60");
    await press(dialog(page), "Extend");
    await shows(dialog(page), /can be extended by at most/);
    await confirm(page, "Close");
    await press(page, "Cancel…");
    await confirm(page, "Cancel the order");
    await shows(page.locator("#orders"), "cancelled");
    assert.equal((await json(`/orders/${order}`)).status, "cancelled");
  });

  can("refunds part of an order, and is told the amount and that no money moves", async (page) => {
    const order = await hold("bob", { quantity: 3 });
    await fleet.admin("POST", `/orders/${order}/pay`);
    await lookUp(page, order);
    await press(page, "Refund…");
    const units = dialog(page).getByLabel("Units to refund");
    for (const typed of ["0", "1.5", "", "4"]) {
      await units.fill(typed);
      await press(dialog(page), "Refund");
      await shows(dialog(page), "Enter a whole number of units from 1 to 3.");
    }
    assert.equal(page.sent("POST", /refund/).length, 0);
    await units.fill("2");
    await shows(dialog(page), "No money moves: pay €99 back in your shop.");
    await assertAccessible(page);
    await confirm(page, "Refund");
    await shows(page.locator("#timeline"), "partly refunded");
    await shows(page.locator("#orders"), "€49.50");
  });

  can("bans a user, reads why they were refused, and erases them, with only the scope support", async (page) => {
    await hold("bot");
    await lookUp(page, "bot");
    assert.equal(await page.getByRole("button", { name: /Mark paid|Reload|Pause/ }).count(), 0);
    await press(page, "Erase…");
    await press(dialog(page), "Erase");
    await shows(dialog(page), /is held/);
    await confirm(page, "Close");
    await press(page, "Ban…");
    await confirm(page, "Ban");
    await shows(page.locator("#orders"), "cancelled");
    await shows(page.locator("#timeline"), "banned");
    await until("the gateway refuses", () => fleet.post("bot", "launch/products/tee-M/token").then(() => false, () => true));
    await lookUp(page, "bot");
    await shows(page, /They asked for Heavy cotton T-shirt, M in launch, but they are banned\./);
    await assertAccessible(page);
    await press(page, "Unban");
    await shows(page.locator("#timeline"), "unbanned");
    await press(page, "Erase…");
    await confirm(page, "Erase");
    await shows(page, "No orders and no entries.");
  }, { scope: "support" });

  can("marks an order as paid, with only the scope checkout", async (page) => {
    const order = await hold("cat");
    await lookUp(page, "cat");
    await press(page, "Mark paid…");
    await dialog(page).getByLabel("reference").fill("till 7 & 8");
    await confirm(page, "Mark paid");
    await shows(page.locator("#orders"), "paid");
    assert.equal((await json(`/orders/${order}`)).reference, "till 7 & 8");
    assert.equal(await page.getByRole("button", { name: /Refund|Ban|Erase/ }).count(), 0);
  }, { scope: "checkout" });

  can("makes a draw, and downloads the entries and the orders from a gateway", async (page) => {
    const raffle = await addSale({ id: "raffle", mode: "lottery", opens: inSeconds(3600), draw: { public_source: "Friday's lottery numbers" } });
    await fleet.post("dan", "raffle/entry");
    raffle.opens = inSeconds(1);
    await fleet.reload();
    await press(card(page, "raffle"), "Enter the public value…");
    await shows(dialog(page), /Friday's lottery numbers/);
    await dialog(page).getByLabel("Public value").fill("4 8 15");
    await confirm(page, "Make the draw");
    await until("the winner has an offer", async () => (await json("/users/dan")).orders.length);
    for (const name of ["Entries CSV", "Orders CSV"]) assert.match(fs.readFileSync(await download(page, card(page, "raffle"), name), "utf8"), /,dan,/);
  });

  can("reads 1 sold and 2 unsold after two of three holds came back, and counts no closed sale as stock", async (page) => {
    const brief = await addSale({ id: "brief" });
    const orders = [];
    for (const user of ["eve", "fay", "gus"]) orders.push(await hold(user, { sale: "brief", product: "item" }));
    for (const [at, step] of ["pay", "cancel", "cancel"].entries()) await fleet.admin("POST", `/orders/${orders[at]}/${step}`);
    brief.closes = inSeconds(-0.001);
    await fleet.reload();
    await shows(card(page, "brief"), "2 of 3 units unsold");
    const open = (await json("/status")).sales.filter(({ id }) => id !== "brief");
    await shows(tile(page, "Units left"), `of ${open.reduce((sum, { stock }) => sum + stock, 0)} in open sales`);

    await page.goto(pathToFileURL(await download(page, card(page, "brief"), "Report")).href);
    assert.equal(await tile(page, "Units sold").textContent(), "Units sold1of 3; 2 unsold");
    assert.doesNotMatch(await page.locator("main").innerText(), /sold out after/i);
  });

  can("previews a reload, forces one that looks like an extra zero, and undoes it", async (page) => {
    const stock = async () => (await json("/status")).sales[0].products[0].stock;
    sizes[0].stock = 5000;
    fleet.save();
    await press(page, "Reload the file…");
    await shows(dialog(page), /tee-S\.stock: 50 -> 5000/);
    assert.equal(await stock(), 50);
    await confirm(page, "Apply by force");
    await shows(page.locator("#operations"), "Reload the file, by force");
    await press(page.locator("#revisions li", { hasText: "50 -> 5000" }), "Undo…");
    await shows(dialog(page), /tee-S\.stock: 5000 -> 50/);
    await confirm(page, "Apply");
    await until("the stock is back", async () => (await stock()) === 50);
    await shows(page.getByRole("alert"), /To clear this, edit the file to match/);
    sizes[0].stock = 50;
    fleet.save();
    await shows(page, "Live");
  }, { role: "worker" });

  can("purges the cache and resets the practice stock", async (page) => {
    await until("the page is cached", async () => /hit/.test((await fetch(`${fleet.url}/sale/`)).headers.get("cache-status")));
    await press(page, "Purge the cache…");
    await press(dialog(page), "Purge");
    await shows(dialog(page), "Pages removed: 1.");
    await confirm(page, "Close");
    await press(card(page), "Reset practice…");
    await press(dialog(page), "Reset");
    await shows(dialog(page), "Units returned: 0.");
  });

  can("sees an action fail while the ledger is down, and the error go when it is back", async (page) => {
    const failure = card(page).locator(".outcome.failed:not(:empty)");
    fleet.ledger.cut();
    try {
      await shows(page.getByRole("alert"), /The ledger does not answer/);
      await press(card(page), "Pause Heavy cotton T-shirt, S");
      await inView(failure);
    } finally {
      fleet.ledger.restore();
    }
    await failure.waitFor({ state: "detached" });
  });
});
