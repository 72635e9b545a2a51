// Guests and their basket, with the gateway's default limits and the widget's default cool-down.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { WHOLE, assertAccessible, inSeconds, shopForSuite, until, widget } from "./harness.js";

const CLOTHES = [{ id: "jacket", name: "Jacket", stock: 5, price: 12_000, per_user: 1 }, { id: "cap", name: "Cap", stock: 5, price: 2500, per_user: 3 }];
const GUESTS = { guests: true, challenge: { kind: "pow", difficulty: 1000 }, products: CLOTHES };

describe("a guest", { concurrency: 4 }, () => {
  const { gateway, visit } = shopForSuite();
  const showsOrders = (gate, ...rows) => until(`the orders are ${rows}`, async () => `${await gate.orders()}` === `${rows}`);

  async function checkOut(page, gate) {
    await page.evaluate(() => document.addEventListener("dropgate:checkout", (event) => {
      event.preventDefault();
      globalThis.checkout = event.detail;
    }));
    await gate.element.getByRole("link", { name: "Pay now" }).click();
    return page.evaluate(() => globalThis.checkout);
  }

  it("fills a basket with one total and one deadline, releases an item, and keeps the rest at sign-in", async () => {
    await gateway.addSale({ id: "basket", ...GUESTS });
    const { page, gate } = await visit("basket", null, WHOLE);
    await gate.choose("Jacket");
    assert.deepEqual([page.sent("POST", /./), await page.context().cookies()], [[], []]);
    assert.deepEqual(page.sent("GET", /\.js/).map(({ url }) => url.split("/").pop()), ["dropgate.js"]);
    await gate.win();
    await gate.choose("Cap");
    assert.equal(await gate.part("button").last().textContent(), "Buy more");
    await gate.part("quantity").last().selectOption("3");
    await gate.press("Buy more");
    await showsOrders(gate, "1 × Jacket: To be paid", "3 × Cap: To be paid");
    assert.deepEqual([/\/guest$/, /\/token$/, /\/buy\b/].map((path) => page.sent("POST", path).length), [1, 2, 2]);
    assert.deepEqual(await gate.part("order-amount").allTextContents(), ["€120.00", "€75.00"]);
    assert.equal(await gate.part("total").innerText(), "Total\n€195.00");
    assert.equal(await gate.element.getByRole("timer").count(), 1);
    await assertAccessible(page);

    // The price that was held is the one to pay.
    await gateway.change("basket", { products: CLOTHES.map((product) => ({ ...product, price: product.price + 100 })) });
    await page.reload();
    const [jacket, cap] = (await gateway.orders("basket")).map(({ order }) => order), { order, lines } = await checkOut(page, gate);
    assert.deepEqual([order, lines], [jacket, [
      { order: jacket, product: "jacket", sku: "jacket", quantity: 1, price: 12_000 },
      { order: cap, product: "cap", sku: "cap", quantity: 3, price: 2500 },
    ]]);

    await gate.element.getByRole("button", { name: "Release Cap" }).dblclick();
    await gate.part("title").first().click();
    assert.equal(page.sent("DELETE", /./).length, 0);
    await gate.release("Jacket");
    await showsOrders(gate, "3 × Cap: To be paid", "1 × Jacket: Cancelled");
    assert.ok(await gate.element.getByRole("radio", { name: "Jacket" }).isEnabled());

    await gateway.signIn(page, "known");
    await page.reload();
    assert.deepEqual((await checkOut(page, gate)).lines.map(({ sku }) => sku), ["cap"]);
    await gateway.admin("POST", `/orders/${cap}/pay`);
    await gate.reaches("paid");
    assert.doesNotMatch(await gate.part("card").innerText(), /Your order was cancelled/);
    await page.finish();
  });

  it("sees the basket on the page of another product, and adds to it", async () => {
    await gateway.addSale({ id: "pages", ...GUESTS });
    const { page, gate } = await visit("pages", null, { products: ["jacket"] });
    await gate.win();
    await page.goto(`${gateway.url}/?sale=pages&product=cap`);
    await gate.reaches("open");
    assert.deepEqual([await gate.orders(), await gate.part("button").first().textContent()], [["1 × Jacket: To be paid"], "Buy now"]);
    await gate.press("Buy now");
    await gate.reaches("held");
    assert.deepEqual((await checkOut(page, gate)).lines.map(({ sku }) => sku), ["jacket", "cap"]);
    await page.finish();
  });

  it("gets one id when two tabs ask at once", async () => {
    await gateway.addSale({ id: "tabs", ...GUESTS });
    const { page, gate } = await visit("tabs", null, { products: ["jacket"] }), tab = await page.duplicate();
    await tab.goto(`${gateway.url}/?sale=tabs&product=cap`);
    // The first tab's request is slow, and the second tab clicks meanwhile.
    let arrive;
    const arrived = new Promise((resolve) => (arrive = resolve)), ids = [], other = widget(tab.locator("drop-gate"));
    await page.route("**/guest", (route) => arrived.then(() => route.continue()));
    page.context().on("response", async (reply) => reply.url().endsWith("/guest") && ids.push((await reply.json()).buyer));
    await gate.press("Buy now");
    await until("the first tab has asked", () => page.sent("POST", /\/guest$/).length);
    await other.press("Buy now");
    await until("the second tab has asked, or waits", async () => ids.length || (await tab.evaluate(() => navigator.locks.query())).pending.length);
    arrive();
    await until("both have an id", () => ids.length === 2);
    assert.equal(ids[0], ids[1]);
    await page.finish();
  });

  it("enters a lottery, and finds the offer after signing in", async () => {
    await gateway.addSale({ id: "raffle", ...GUESTS, mode: "lottery", opens: inSeconds(3600) });
    const { page, gate } = await visit("raffle", null, WHOLE);
    await gate.choose("Cap");
    await gate.press("Enter the draw");
    await gate.reaches("entered");
    await gateway.signIn(page, "member");
    await gateway.draw("raffle", gate);
    await gate.win("Confirm my order");
    await page.finish();
  });

  it("buys from another site, whose cookies the browser withholds", async () => {
    await gateway.addSale({ id: "afar", ...GUESTS });
    const { page, gate } = await visit("afar", null, { products: ["cap"], site: gateway.shop.url });
    await gate.win();
    await page.context().clearCookies();
    await page.reload();
    const { buyer } = await checkOut(page, gate), [{ user }] = await gateway.orders("afar");
    assert.ok(buyer.startsWith(`${user}.`), buyer);
    await page.finish();
  });

  it("is made again when the cookie has gone, and is told when their network holds too much", async () => {
    await gateway.addSale({ id: "crowded", guests: true }, { stock: 20, per_user: 2 });
    const { page, gate } = await visit("crowded", null, { attributes: { cooldown: "0" } });
    await gate.win();
    for (let n = 0; n < 9; n += 1) {
      const { buyer } = await (await fetch(`${gateway.url}/drop/guest`, { method: "POST" })).json();
      const post = async (step, headers) => (await fetch(`${gateway.url}/drop/sales/crowded/products/item/${step}`, { method: "POST", headers: { "X-Drop-Buyer": buyer, ...headers } })).json();
      assert.equal((await post("buy", { "X-Drop-Token": (await post("token")).token })).code, "ordered");
    }
    await page.context().clearCookies();
    await gate.press("Buy more");
    await until("it is refused", async () => {
      await gate.element.getByRole("button", { name: /^Buy/ }).click();
      return gate.element.getByText("Too many unpaid orders come from your network.").isVisible();
    });
    assert.equal(page.sent("POST", /\/guest$/).length, 2);
    await page.finish();
  });
});
