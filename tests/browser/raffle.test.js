// A raffle from entry to payment, in Chromium and in a stock Firefox, on one process and on a fleet.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { Gateway, assertAccessible, inSeconds, until } from "./harness.js";
import { BROWSERS } from "./stock-browsers.js";

/** A buyer in a browser profile of their own, on the sale's page. */
async function arrive(browser, gateway, sale, user) {
  const page = await (await browser.createBrowserContext()).newPage(), faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  await page.goto(`${gateway.url}/login`);
  await page.evaluate((jwt) => (document.cookie = `session=${jwt}; path=/`), gateway.jwt(user));
  await page.goto(`${gateway.url}/?sale=${sale}`);
  const text = (part) => page.evaluate((name) => document.querySelector("drop-gate").shadowRoot.querySelector(`[part~="${name}"]`).innerText, part);
  const shows = (part, pattern) => until("it is shown", async () => pattern.test(await text(part)))
    .catch(async () => assert.fail(`wanted ${pattern}, but ${user} sees: ${await text("card")}`));
  async function click(selector) {
    await (await page.evaluateHandle((inner) => document.querySelector("drop-gate").shadowRoot.querySelector(inner), selector)).click();
  }
  const press = (part, label) => shows(part, label).then(() => click(`[part~="${part}"]`));
  return { page, faults, text, shows, click, press };
}

describe("a raffle", () => {
  const gateways = { "one process": new Gateway(), "a fleet": new Gateway() };
  before(() => Promise.all([gateways["one process"].start(), gateways["a fleet"].start({ fleet: true })]));
  after(() => Promise.all(Object.values(gateways).map((gateway) => gateway.stop())));

  for (const [name, start] of Object.entries(BROWSERS)) {
    describe(`in ${name}`, { concurrency: 2 }, () => {
      let browser;
      before(async () => (browser = await start()));
      after(() => browser?.close());

      for (const [where, gateway] of Object.entries(gateways)) {
        it(`runs from entry to payment on ${where}`, async () => {
          const id = name.toLowerCase(), products = [41, 42, 43].map((size) => ({ id: `s${size}`, name: `EU ${size}`, stock: 1, price: 15_900 }));
          await gateway.addSale({ id, mode: "lottery", opens: inSeconds(3600), turn: "5m", challenge: { kind: "pow", difficulty: 1000 }, products });
          // Two buyers rank the same two sizes, so the places decide who gets which.
          const buyers = [await arrive(browser, gateway, id, `${id}-ann`), await arrive(browser, gateway, id, `${id}-bob`)];
          for (const [at, buyer] of buyers.entries()) {
            await buyer.shows("title", /Entries are open/);
            for (const size of ["s42", "s41"]) await buyer.click(`[value="${size}"]`);
            await buyer.press("button", /Enter the draw/);
            await buyer.shows("entry", new RegExp(`^Entry no. ${at + 1} · EU 42 › EU 41$`));
          }
          await assertAccessible(buyers[0].page);
          await gateway.change(id, { opens: inSeconds(3) });

          const won = await Promise.all(buyers.map(async (buyer) => {
            await buyer.page.reload();
            await buyer.shows("title", /You won/);
            await buyer.press("check", /Check this draw/);
            await buyer.shows("verdict", /place \d is right\. The seed is the one that was fixed before you entered/);
            return `${(await buyer.text("verdict")).match(/place \d/)}: ${await buyer.text("name")}`;
          }));
          assert.deepEqual(won.sort(), ["place 1: EU 42", "place 2: EU 41"]);
          await assertAccessible(buyers[0].page);

          await Promise.all(buyers.map(async (buyer) => {
            await buyer.press("button", /Confirm my order/);
            await buyer.shows("title", /It is yours/);
            assert.match(await buyer.text("value"), /^1[45]:\d\d$/);
            await buyer.press("link", /Pay now/);
            const order = await until("the checkout opens", () => new URL(buyer.page.url()).searchParams.get("order"));
            await buyer.page.goto(`${gateway.url}/?sale=${id}`);
            await buyer.shows("title", /It is yours/);
            await gateway.admin("POST", `/orders/${order}/pay`);
            await buyer.shows("title", /Paid/);
            assert.deepEqual(buyer.faults, []);
            await buyer.page.browserContext().close();
          }));
          assert.deepEqual((await gateway.orders(id)).map(({ status }) => status), ["paid", "paid"]);
        });
      }
    });
  }
});
