// The <drop-gate> element in Chromium, against the real gateway with its default limits.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { describe, it } from "node:test";
import { inSeconds, serve, shopForSuite, until } from "./harness.js";

const BUY = /\/buy\b/;
const seconds = (clock) => clock.split(":").reduce((sum, part) => sum * 60 + Number(part), 0);

describe("the widget", { concurrency: 4 }, () => {
  const { gateway, visit } = shopForSuite();

  /** Adds a sale that opens soon only once its pages have loaded, however long that takes. */
  async function addSaleFor(gates, sale) {
    await Promise.all(gates.map((gate) => gate.reaches("unknown")));
    const opens = inSeconds(8);
    await gateway.addSale({ ...sale, opens });
    await Promise.all(gates.map((gate) => gate.element.evaluate((element) => element.refresh())));
    return Date.parse(opens);
  }

  async function buyers(sale) {
    return (await gateway.orders(sale)).map((order) => order.user);
  }

  it("keeps a place in the queue across a refresh, and buys at its turn", async () => {
    await gateway.addSale({ id: "queue", mode: "queue", opens: inSeconds(2), admit: { rate: "1/s", burst: 1 } }, { stock: 50 });
    const { page, gate } = await visit("queue", "queuer");
    await gate.element.getByText("You will join at the back").waitFor();
    // Entering just before the buyer, these are ahead however long the page took to load.
    const { frontier } = JSON.parse(await gateway.admin("GET", "/status")).sales.find((sale) => sale.id === "queue");
    const ahead = frontier + 15;
    await Promise.all(Array.from({ length: ahead }, (_, n) => gateway.post(`ahead-${n}`, "queue/entry")));
    await gate.press("Join the queue");
    await gate.reaches("waiting");
    assert.equal(await gate.part("value").textContent(), `${ahead + 1}`);
    assert.match(await gate.part("wait").textContent(), /^About \d+ s to go$/);

    await page.reload();
    await gate.reaches("waiting");
    assert.equal(await gate.part("value").textContent(), `${ahead + 1}`);
    await gate.reaches("turn");
    await gate.win();
    assert.equal(page.sent("POST", /\/entry$/).length, 1);
    assert.deepEqual(await buyers("queue"), ["queuer"]);
    await page.finish();
  });

  for (const minutes of [10, -10]) {
    it(`counts on the gateway's clock when the browser's is ${minutes} minutes off`, async () => {
      const id = `clock${minutes}`;
      const prepare = (page) => page.addInitScript((skew) => {
        const Real = Date;
        globalThis.seen = {};
        document.addEventListener("dropgate:state", ({ target: { shadowRoot }, detail }) => {
          const [value, button] = ["value", "button"].map((name) => shadowRoot.querySelector(`[part~="${name}"]`));
          globalThis.seen[detail.state] ??= { at: Real.now(), figure: value.textContent, off: button.ariaDisabled };
        });
        globalThis.Date = class extends Real {
          constructor(...given) {
            super(...(given.length ? given : [Real.now() + skew]));
          }
          static now = () => Real.now() + skew;
        };
      }, minutes * 60_000);
      const { page, gate } = await visit(id, id, { prepare });
      assert.equal(Math.round(((await page.evaluate(() => Date.now())) - Date.now()) / 60_000), minutes);
      const opens = await addSaleFor([gate], { id });
      await gate.reaches("open");
      const { upcoming, open } = await page.evaluate(() => globalThis.seen);
      assert.ok(seconds(upcoming.figure) <= 30, `the countdown began at ${upcoming.figure}`);
      assert.deepEqual([upcoming.off, open.off], ["true", "false"]);
      // The gateway's clock is read in whole milliseconds, and the browser's is coarsened.
      assert.ok(open.at >= opens - 20, `the button turned on ${opens - open.at} ms early`);
      await gate.win();
      const toPay = seconds(await gate.part("value").textContent());
      assert.ok(toPay > 14 * 60 && toPay < 16 * 60, `${toPay} s to pay`);
      await page.finish();
    });
  }

  it("takes a winner through to payment, with the status pushed", async () => {
    await gateway.addSale({ id: "win" }, { name: "Phone" });
    const { page, gate } = await visit("win", "winner");
    await gate.reaches("open");
    assert.equal(await gate.part("header").innerText(), "Phone\n€499.00\n1 left");
    await gate.win();
    const [{ order }] = await gateway.orders("win");

    await gate.element.getByRole("link", { name: "Pay now" }).click();
    await page.waitForURL(`${gateway.url}/checkout?order=${order}`);
    const streaming = page.waitForResponse(/\/events$/);
    await page.goBack();
    await gate.reaches("held");
    assert.equal((await streaming).status(), 200);

    await page.evaluate(() => document.addEventListener("dropgate:order", (event) => (globalThis.heard = event.detail)));
    await page.route(/\/orders$/, (route) => route.abort());
    await gateway.admin("POST", `/orders/${order}/pay`);
    await gate.reaches("paid");
    const heard = await page.evaluate(() => globalThis.heard);
    assert.deepEqual([heard.sale, heard.order, heard.status], ["win", order, "paid"]);
    await page.finish();
  });

  it("tells a loser that it is sold out, and for good once the winner pays", async () => {
    await gateway.addSale({ id: "loss" });
    let order;
    const prepare = (page) => page.route(BUY, async (route) => {
      order = await gateway.buy("quicker", "loss");
      await route.continue();
    });
    const { page, gate } = await visit("loss", "slower", { prepare });
    await gate.press("Buy now");
    await gate.reaches("sold_out");
    assert.match(await gate.part("hint").textContent(), /Unpaid units come back/);
    assert.equal(await gate.element.getByRole("button").count(), 0);
    await gateway.admin("POST", `/orders/${order}/pay`);
    await gate.element.getByText("Every unit has been sold.").waitFor();
    assert.deepEqual(await buyers("loss"), ["quicker"]);
    await page.finish();
  });

  it("opens again when a unit comes back", async () => {
    await gateway.addSale({ id: "back" });
    const order = await gateway.buy("undecided", "back");
    const { page, gate } = await visit("back", "patient");
    await gate.reaches("sold_out");
    await gateway.admin("POST", `/orders/${order}/cancel`);
    await gate.reaches("open");
    await gate.win();
    assert.deepEqual(await buyers("back"), ["undecided", "patient"]);
    await page.finish();
  });

  it("follows a pause, and recovers from a lost connection", async () => {
    await gateway.addSale({ id: "bumpy" });
    const { page, gate } = await visit("bumpy", "traveller", { prepare: (page) => page.route(/\/sales\//, (route) => route.abort()) });
    await gate.reaches("offline");
    await gateway.admin("POST", "/sales/bumpy/pause");
    await page.unroute(/\/sales\//);
    await gate.reaches("paused");
    await gateway.admin("POST", "/sales/bumpy/resume");
    await gate.win();
    await page.finish();
  });

  it("says so when the account is not eligible, and when the sale has ended", async () => {
    await gateway.addSale({ id: "members", eligibility: { verified: "member" } });
    await gateway.addSale({ id: "over", closes: inSeconds(4) });
    const { page, gate } = await visit("members", "stranger");
    if ((await gate.reaches("open", "barred")) === "open") await gate.press("Buy now");
    await gate.element.getByText("does not meet the sale's conditions").waitFor();
    await gate.element.evaluate((element) => element.setAttribute("sale", "over"));
    await gate.reaches("closed");
    assert.equal(await gate.element.getByRole("button").count(), 0);
    await page.finish();
  });

  it("lets a buyer who was not eligible try again when they come back to the tab", async () => {
    await gateway.addSale({ id: "joined" });
    const refuse = (route) => route.fulfill({ status: 403, json: { code: "not_eligible" } });
    const { page, gate } = await visit("joined", "newcomer", { prepare: (page) => page.route(/\/token$/, refuse, { times: 1 }) });
    await gate.press("Buy now");
    await gate.reaches("barred");
    await gate.wake();
    await gate.win();
    await page.finish();
  });

  it("does not tell a holder that it is sold out while their orders cannot be read", async () => {
    await gateway.addSale({ id: "unread" });
    await gateway.buy("holder", "unread");
    const busy = (route) => route.fulfill({ status: 503, json: { code: "unavailable" } });
    const { page, gate } = await visit("unread", "holder", { prepare: (page) => page.route(/\/orders$/, busy) });
    await until("it has asked twice", () => page.sent("GET", /\/orders$/).length > 1);
    await gate.reaches("offline");
    await page.unroute(/\/orders$/);
    await gate.reaches("held");
    await page.finish();
  });

  it("polls no faster while the gateway has not heard from its store", async () => {
    await gateway.addSale({ id: "unheard" });
    const DOCUMENT = /\/sales\/unheard$/, doc = await (await fetch(`${gateway.url}/drop/sales/unheard`)).json();
    const prepare = (page) => page.route(DOCUMENT, (route) => route.fulfill({ json: { ...doc, left: null } }));
    const { page } = await visit("unheard", "onlooker", { prepare });
    const [first, , third] = await until("it has polled twice", () => page.sent("GET", DOCUMENT).length > 2 && page.sent("GET", DOCUMENT));
    assert.ok(third.at - first.at > 4_000, `polled twice in ${third.at - first.at} ms`);
    await page.finish();
  });

  it("says when an order has expired, and sells again without meeting the rate limit", async () => {
    await gateway.addSale({ id: "late", pay_within: "2s" });
    const { page, gate } = await visit("late", "dawdler");
    await gate.press("Buy now");
    await gate.element.getByText("Your order was not paid in time.").waitFor();
    await gate.press("Buy now");
    await until("there is a second order", async () => (await buyers("late")).length === 2);
    assert.equal(page.sent("POST", /\/token$/).length, 2);
    await page.finish();
  });

  it("sends the same token again after a lost reply, past the rate limit", async () => {
    await gateway.addSale({ id: "lost" });
    const prepare = (page) => page.route(BUY, (route) => route.fetch().then(() => route.abort()), { times: 1 });
    const { page, gate } = await visit("lost", "unlucky", { prepare });
    await gate.win();
    const tokens = page.sent("POST", BUY).map((request) => request.headers["x-drop-token"]);
    assert.ok(tokens.length >= 2);
    assert.equal(new Set(tokens).size, 1);
    assert.deepEqual(await buyers("lost"), ["unlucky"]);
    await page.finish();
  });

  it("sends the token again when the store has lost a queued order, also after a refresh", async () => {
    await gateway.addSale({ id: "flushed" }, { stock: 2 });
    // The gateway never sees this purchase, so its order is in no list, as after a flush of Redis.
    const queued = (route) => {
      const order = route.request().headers()["x-drop-token"].slice(0, 32);
      return route.fulfill({ status: 202, json: { code: "ordered", order, status: "queued", quantity: 1, pay_by: null, test: false } });
    };
    await Promise.all(["calm", "restless"].map(async (user) => {
      const { page, gate } = await visit("flushed", user, { prepare: (page) => page.route(BUY, queued, { times: 1 }) });
      await gate.press("Buy now");
      await gate.reaches("confirming");
      if (user === "restless") await page.reload();
      await gate.reaches("held");
      assert.equal(page.sent("POST", /\/token$/).length, 1);
      await page.finish();
    }));
    assert.deepEqual((await buyers("flushed")).sort(), ["calm", "restless"]);
  });

  it("asks for payment until the deadline, and no longer, when a gateway says that the sale has gone", async () => {
    await gateway.addSale({ id: "retired", pay_within: "15s" });
    const { page, gate } = await visit("retired", "last", { prepare: (page) => page.route(/\/events$/, (route) => route.abort()) });
    await gate.win();
    await page.route(/\/orders$/, (route) => route.fulfill({ status: 409, json: { code: "closed" } }));
    const asked = page.sent("GET", /\/orders$/).length;
    await until("it has been told twice", () => page.sent("GET", /\/orders$/).length > asked + 1);
    const [{ pay_by: deadline }] = await gateway.orders("retired");
    await gate.reaches("sold_out", "open");
    assert.ok(Date.now() >= Date.parse(deadline) - 1_000, "the order was dropped early");
    await page.finish();
  });

  it("lets a test account with a bearer token buy before the opening", async () => {
    await gateway.addSale({ id: "early", opens: inSeconds(3600) });
    const { page, gate } = await visit("early", null, { site: gateway.shop.url });
    await gate.element.evaluate((element, jwt) => (element.jwt = jwt), gateway.jwt("tester"));
    await gate.reaches("open");
    await gate.win();
    assert.deepEqual([await buyers("early"), await buyers("early~test")], [[], ["tester"]]);
    await page.finish();
  });

  it("rides out one rejection by the jwt function, and offers to sign in if it never gives a token", async () => {
    await gateway.addSale({ id: "rejecting" }, { stock: 2 });
    const { page, gate } = await visit("rejecting", null);
    // The third call is the purchase's, after the order list and the token.
    await gate.element.evaluate((element, jwt) => {
      let calls = 0;
      element.jwt = () => (++calls === 3 ? Promise.reject(new Error("too many requests")) : jwt);
    }, gateway.jwt("known"));
    await gate.reaches("open");
    await gate.win();
    await gate.element.evaluate((element) => {
      element.jwt = () => Promise.reject(new Error("login required"));
      element.refresh();
    });
    await gate.reaches("signed_out");
    await page.finish();
  });

  it("waits out Retry-After, and carries on with the same token after a refresh", async () => {
    await gateway.addSale({ id: "busy" });
    const busy = { status: 503, headers: { "Retry-After": "3" }, json: { code: "unavailable" } };
    const { page, gate } = await visit("busy", "steady", { prepare: (page) => page.route(BUY, (route) => route.fulfill(busy)) });
    await gate.press("Buy now");
    await gate.reaches("retrying");
    const [first, second] = await until("it tries again", () => page.sent("POST", BUY).length > 1 && page.sent("POST", BUY));
    assert.ok(second.at - first.at >= 3000, `tried again after ${second.at - first.at} ms`);
    await page.goto("about:blank");
    await page.unroute(BUY);
    await page.goBack();
    await gate.reaches("held");
    assert.equal(page.sent("POST", /\/token$/).length, 1);
    assert.ok(first.headers["x-drop-token"].startsWith((await gateway.orders("busy"))[0].order));
    await page.finish();
  });

  it("cools down after a refusal, however often it is clicked or refreshed", async () => {
    await gateway.addSale({ id: "cool", drop: 1 });
    const { page, gate } = await visit("cool", "clicker", { attributes: { cooldown: "120" } });
    await gate.reaches("open");
    const hammer = () => gate.part("button").evaluate((button) => [1, 2, 3].forEach(() => button.click()));
    await hammer();
    await gate.element.getByText("Many people are buying.").waitFor();
    await page.reload();
    await gate.reaches("open");
    await hammer();
    assert.match(await gate.part("button").textContent(), /^Try again in \d+ s$/);
    assert.deepEqual(page.sent("POST", /./).map(({ url }) => new URL(url).pathname.split("/").pop()), ["token", "buy"]);
    await page.finish();
  });

  it("says confirming until the order is held, polling when there is no stream", async () => {
    await gateway.addSale({ id: "poll" });
    // Without Redis an order is held at once, so the wait for the ledger is put into the replies.
    const asQueued = async (route) => {
      const response = await route.fetch();
      await route.fulfill({ response, body: (await response.text()).replace('"held"', '"queued"') });
    };
    const { page, gate } = await visit("poll", "poller");
    await page.route(/\/events$/, (route) => route.fulfill({ status: 503, json: { code: "unavailable" } }));
    await page.route(/\/(buy|orders)\b/, asQueued);
    await gate.press("Buy now");
    await gate.reaches("confirming");
    assert.equal(await gate.element.getByRole("link").count(), 0);
    await page.route(/\/orders$/, (route) => route.continue());
    await gate.reaches("held");
    await gateway.admin("POST", `/orders/${(await gateway.orders("poll"))[0].order}/pay`);
    await gate.reaches("paid");
    await page.finish();
  });

  it("keeps showing a new order that another gateway has not heard of yet", async () => {
    await gateway.addSale({ id: "lag" });
    const { page, gate } = await visit("lag", "roamer");
    await page.route(/\/events$/, (route) => route.fulfill({ contentType: "text/event-stream", body: 'data: {"orders":[]}\n\n' }), { times: 1 });
    await gate.win();
    await until("it asks again", () => page.sent("GET", /\/events$/).length > 1);
    assert.equal(await gate.element.getAttribute("state"), "held");
    await page.finish();
  });

  it("solves the proof of work in a worker, for a reservation", async () => {
    await gateway.addSale({ id: "work", entry: { required: true }, challenge: { kind: "pow" } });
    const { page, gate } = await visit("work", "solver");
    const worker = page.waitForEvent("worker");
    await gate.press("Reserve");
    assert.equal((await worker).url(), `${gateway.url}/drop/pow.js`);
    await gate.win();
    assert.deepEqual(page.sent("GET", /\.(js|css)$/).map(({ url }) => url.split("/").pop()), ["dropgate.js", "pow.js"]);
    await page.finish();
  });

  it("works from another origin with a bearer token, where no worker can start", async () => {
    await gateway.addSale({ id: "afar", challenge: { kind: "pow" } });
    const { page, gate } = await visit("afar", null, { site: gateway.shop.url, attributes: { login: "/login?next={return}" } });
    await gate.reaches("signed_out");
    const login = await gate.element.getByRole("link", { name: "Sign in" }).getAttribute("href");
    assert.equal(new URL(login).searchParams.get("next"), page.url());
    await gate.element.evaluate((element, jwt) => void (element.jwt = async () => jwt), gateway.jwt("visitor"));
    await gate.win();
    await gateway.admin("POST", `/orders/${(await gateway.orders("afar"))[0].order}/pay`);
    await gate.reaches("paid");
    await page.finish();
  });

  it("asks the shop's hook for a captcha, and says when the answer is wrong", async (t) => {
    const provider = await serve(async (request, response) => {
      const success = new URLSearchParams(await text(request)).get("response") === "right for public-key";
      response.setHeader("Content-Type", "application/json").end(JSON.stringify({ success }));
    });
    t.after(provider.close);
    await gateway.addSale({ id: "captcha", challenge: { kind: "captcha", verify_url: provider.url, secret: "provider-secret", site_key: "public-key" } });
    const { page, gate } = await visit("captcha", "human");
    await gate.element.evaluate((element) => {
      element.captcha = ({ siteKey, container }) => new Promise((resolve) => {
        for (const answer of ["wrong", "right"]) {
          container.append(Object.assign(document.createElement("button"), { textContent: answer, onclick: () => resolve(`${answer} for ${siteKey}`) }));
        }
      });
    });
    await gate.press("Buy now");
    await gate.press("wrong");
    await gate.element.getByText("The check did not pass.").waitFor();
    await gate.press("Buy now");
    await gate.press("right");
    await gate.reaches("held");
    await page.finish();
  });

  it("sells two units by keyboard alone, in Chinese, on a narrow screen, with storage blocked", async () => {
    await gateway.addSale({ id: "keys" }, { stock: 5, per_user: 3 });
    const prepare = async (page) => {
      await page.setViewportSize({ width: 320, height: 560 });
      await page.addInitScript(() => Object.defineProperty(globalThis, "localStorage", { get: () => { throw new DOMException("blocked", "SecurityError"); } }));
    };
    const { page, gate } = await visit("keys", "typist", { attributes: { lang: "zh-CN" }, prepare });
    await gate.element.getByRole("combobox", { name: "数量" }).waitFor();
    for (const key of ["Tab", "ArrowDown", "Tab", "Enter"]) await page.keyboard.press(key);
    await gate.reaches("held");
    assert.match(await gate.element.getByRole("status").first().textContent(), /^抢购成功/);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    const [{ order, quantity }] = await gateway.orders("keys");
    assert.equal(quantity, 2);
    await page.keyboard.press("Enter");
    await page.waitForURL(`${gateway.url}/checkout?order=${order}`);
    await page.finish();
  });
});
