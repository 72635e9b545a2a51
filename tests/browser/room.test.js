// The site's waiting room in a browser: waiting, getting in, and staying in through a checkout.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { PAGE_VIEW, html, startCrowdedShop } from "./crowded-shop.js";
import { Browser, assertAccessible, launch, until } from "./harness.js";

const PAGES = {
  "GET /product": `<h1>Sneaker</h1><form method="post" action="/basket"><button>Add to basket</button></form>`,
  "GET /basket": `<h1>Basket</h1><a href="/checkout">Check out</a>`,
  "GET /checkout": `<h1>Checkout</h1><form method="post" action="/checkout"><button>Pay</button></form>`,
  "GET /thanks": "<h1>Thank you</h1>",
};
const NEXT = { "POST /basket": "/basket", "POST /checkout": "/thanks" };

const answer = ({ route }) => (NEXT[route] ? { status: 303, headers: { Location: NEXT[route] } } : { body: html(PAGES[route] ?? "Received") });

/** A fixed `admit` opens the room whatever the machine's speed. */
async function startGateway(t, rate) {
  const shop = await startCrowdedShop(answer);
  t.after(() => shop.stop());
  await shop.admit(rate);
  await until("newcomers wait", shop.newcomerWaits);
  return shop;
}

const heading = (page, name) => page.getByRole("heading", { name, exact: true }).waitFor();

describe("the waiting room", () => {
  let browser;
  before(async () => (browser = await Browser.start()));
  after(() => browser?.stop());

  for (const javaScriptEnabled of [true, false]) {
    it(`lets a visitor in where they asked, and keeps them in through a checkout, with JavaScript ${javaScriptEnabled ? "on" : "off"}`, async (t) => {
      const page = await browser.page({ javaScriptEnabled });
      const { url, newcomerWaits } = await startGateway(t, "30/min");
      let isCrowded = true;
      const crowd = (async () => {
        for (; isCrowded; await sleep(500)) await newcomerWaits();
      })();
      try {
        const asked = `${url}/product?size=42&utm_source=ad`;
        assert.equal((await page.goto(asked)).status(), 503);
        await heading(page, "Sneaker");
        assert.equal(page.url(), asked);

        const refused = [];
        page.on("response", (reply) => reply.status() >= 400 && refused.push(reply.url()));
        for (const [role, name, next] of [["button", "Add to basket", "Basket"], ["link", "Check out", "Checkout"], ["button", "Pay", "Thank you"]]) {
          await until("newcomers still wait", newcomerWaits);
          // The provider's server has no cookie, and may send any Accept.
          for (const [method, route] of [["POST", "/hooks/paid"], ["GET", "/hooks/return"], ["POST", "/unlisted-callback"]]) {
            assert.match(await (await fetch(url + route, { method, headers: PAGE_VIEW })).text(), /Received$/, route);
          }
          await page.getByRole(role, { name }).click();
          await heading(page, next);
        }
        assert.deepEqual(refused, []);
      } finally {
        isCrowded = false;
        await crowd;
      }
      await page.finish();
    });
  }

  it("has a page that is small and fits a phone, in long and in wide scripts and both colour schemes", async (t) => {
    const { url } = await startGateway(t, "1/h");
    for (const [locale, title] of [["en-US", "You are in line"], ["zh-CN", "您正在排队"], ["de-DE", "Sie sind in der Warteschlange"], ["ja-JP", "順番待ち中です"]]) {
      for (const colorScheme of ["light", "dark"]) {
        const page = await browser.page({ locale, colorScheme, viewport: { width: 320, height: 568 } });
        // Without `Refresh` and its script, so that the page holds still while it is checked.
        await page.route(`${url}/product`, async (route) => {
          const response = await route.fetch({ headers: { ...PAGE_VIEW, "Accept-Language": locale } });
          assert.ok((await response.body()).length <= 1500);
          const headers = Object.fromEntries(Object.entries(response.headers()).filter(([name]) => !["refresh", "content-length"].includes(name)));
          await route.fulfill({ response, headers, body: (await response.text()).replace(/<script>.*<\/script>/s, "") });
        });
        await page.goto(`${url}/product`);
        await heading(page, title);
        assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
        await assertAccessible(page);
        await page.finish();
      }
    }
  });

  it("shows in the demo, in front of a slow page", async (t) => {
    const demo = launch(["demo", "--port", "0", "--crowd", "1"]);
    t.after(() => demo.stop());
    const [, url] = await until("the demo has started", () => demo.output().match(/A waiting room: +(\S+)/));
    const page = await browser.page();
    page.setDefaultTimeout(120_000);
    await page.goto(url);
    await heading(page, "You are in line");
    await heading(page, "You are in");
    await page.finish();
  });
});
