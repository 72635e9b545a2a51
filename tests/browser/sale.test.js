// A whole sale in the widget, and what its elements, tabs and devices have to agree on.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { describe, it } from "node:test";
import { WHOLE, assertAccessible, freePorts, inSeconds, launch, program, shopForSuite, sizes, until, widget } from "./harness.js";

describe("a sale's widgets", { concurrency: 4 }, () => {
  const { gateway, visit } = shopForSuite();

  const duplicate = async (page) => widget((await page.duplicate()).locator("drop-gate"));

  it("show what is left of each size, and agree on the order and the limit", async () => {
    await gateway.addSale({ id: "sizes", per_user: 1, products: sizes(1, 2, 3) });
    await gateway.buy("quick", "sizes", "s41");
    const { page, gates: [whole, s42, s43] } = await visit("sizes", "chooser", { products: ["", "s42", "s43"] });
    await whole.shows("Sold out");
    assert.deepEqual(await whole.part("option-note").allTextContents(), ["Sold out", "2 left", "3 left"]);
    assert.ok(await whole.element.getByRole("radio", { name: "EU 41" }).isDisabled());
    assert.equal(await whole.part("limit").textContent(), "Limit: 1 per customer");
    assert.equal(await whole.part("button").textContent(), "Choose first");
    assert.equal(page.sent("GET", /\/orders$/).length, 1);
    await assertAccessible(page);

    await whole.choose("EU 42");
    await whole.win();
    await s42.reaches("held");
    await s43.reaches("limit");
    assert.deepEqual(await whole.orders(), ["1 × EU 42: To be paid"]);
    assert.equal(await whole.part("header").innerText(), "EU 42\n€159.00");
    await gateway.settle("sizes", "chooser", "cancel");
    await s43.reaches("open");
    assert.deepEqual(await whole.orders(), ["1 × EU 42: Cancelled"]);
    await page.finish();
  });

  it("sell a product that the sale's document has no room for", async () => {
    await gateway.addSale({ id: "many", products: sizes(...Array(120).fill(1)) });
    const { page, gates: [last, missing] } = await visit("many", "collector", { products: ["s160", "s999"] });
    await missing.reaches("unknown");
    await last.win();
    assert.equal(await last.part("name").textContent(), "EU 160");
    await page.finish();
  });

  it("follow a purchase in another tab", async () => {
    await gateway.addSale({ id: "tabs" }, { stock: 5 });
    const { page, gate } = await visit("tabs", "juggler");
    const other = await duplicate(page);
    await other.reaches("open");
    await gate.win();
    await other.reaches("held");
    await page.finish();
  });

  it("find an order from another device when the tab is shown again, though it holds one already", async () => {
    await gateway.addSale({ id: "devices", products: sizes(1, 1) });
    const { page, gates: [s41, s42] } = await visit("devices", "commuting", { products: ["s41", "s42"] });
    const setHidden = (value) => page.evaluate((value) => void Object.defineProperty(document, "hidden", { value, configurable: true }), value).then(s41.wake);
    await s41.win();
    await Promise.all([page.waitForResponse(/\/orders$/), setHidden(true)]);
    await gateway.buy("commuting", "devices", "s42");
    await setHidden(false);
    await s42.reaches("held");
    await page.finish();
  });

  it("say that the chosen size is paused, and sell another", async () => {
    await gateway.addSale({ id: "recall", products: sizes(1, 1) });
    await gateway.admin("POST", "/sales/recall/pause?product=s41");
    const { page, gate } = await visit("recall", "flexible", WHOLE);
    await gate.choose("EU 41");
    await gate.reaches("paused");
    await gate.choose("EU 42");
    await gate.win();
    await page.finish();
  });

  it("let a winner confirm their order during a pause", async () => {
    await gateway.addSale({ id: "halted", mode: "lottery", opens: inSeconds(3600), turn: "5m", pay_within: "30m" });
    const { page, gate } = await visit("halted", "lucky");
    await gate.press("Enter the draw");
    await gate.reaches("entered");
    await gateway.draw("halted", gate);
    await gate.reaches("turn");
    await gateway.admin("POST", "/sales/halted/pause");
    await until("the sale is paused", async () => (await (await fetch(`${gateway.url}/drop/sales/halted`)).json()).state === "paused");
    await page.reload();
    await gate.win("Confirm my order");
    const [{ pay_by: deadline }] = await gateway.orders("halted");
    assert.ok(Date.parse(deadline) > Date.parse(inSeconds(600)), `due at ${deadline}`);
    await page.finish();
  });

  it("state the limit, and keep stating it, to a page that had not heard of a paid order", async () => {
    await gateway.addSale({ id: "limit" }, { stock: 5 });
    const { page, gate } = await visit("limit", "twice", { attributes: { cooldown: "0" } });
    await gate.reaches("open");
    await gateway.buy("twice", "limit");
    await gateway.settle("limit", "twice", "pay");
    // The first press may meet the limit on requests.
    await until("the purchase is refused", () => gate.part("button").evaluate((button) => button.getRootNode().textContent.includes("reached the limit") || button.click()));
    await gate.reaches("paid");
    assert.equal(await gate.part("notice").innerText(), "You have reached the limit for this sale.");
    await page.finish();
  });

  it("list every order, and tell of one that expired after another was paid", async () => {
    await gateway.addSale({ id: "three" }, { name: "Cap", stock: 5, per_user: 3 });
    await gateway.buy("regular", "three");
    await gateway.settle("three", "regular", "pay");
    await gateway.change("three", { pay_within: "2s" });
    const { page, gate } = await visit("three", "regular");
    await until("there is a second order", async () => {
      await gate.part("button").evaluateAll((buttons) => buttons.find(({ textContent }) => textContent === "Buy more")?.click());
      return (await gateway.orders("three")).length === 2;
    });
    await gate.shows("Your order was not paid in time.");
    assert.deepEqual(await gate.orders(), ["1 × Cap: Paid", "1 × Cap: Not paid in time"]);
    assert.deepEqual(await gate.part("title").allTextContents(), ["Paid. Thank you!", "On sale now"]);
    await page.finish();
  });

  it("tell of an expired order at its deadline, though the event stream has stalled", async () => {
    await gateway.addSale({ id: "stalled", pay_within: "6s" });
    const prepare = (page) => page.addInitScript(() => {
      const real = fetch;
      // Passes the first event on, and then nothing, not even the end.
      globalThis.fetch = async (url, options) => {
        const response = await real(url, options);
        if (!url.endsWith("/events")) return response;
        const { value } = await response.body.getReader().read();
        return new Response(new ReadableStream({
          start(stream) {
            stream.enqueue(value);
            options.signal.addEventListener("abort", () => stream.error(options.signal.reason));
          },
        }));
      };
    });
    const { page, gate } = await visit("stalled", "stuck", { prepare });
    await gate.press("Buy now");
    await gate.shows("Your order was not paid in time.");
    // Silence alone would end the stream only after 25 seconds.
    const late = Date.now() - Date.parse((await gateway.orders("stalled"))[0].pay_by);
    assert.ok(late < 15_000, `told ${late} ms late`);
    await page.finish();
  });

  it("say that nothing was ordered when Buy is pressed offline", async () => {
    await gateway.addSale({ id: "tunnel" });
    const { page, gate } = await visit("tunnel", "commuter", { attributes: { cooldown: "0" } });
    await gate.reaches("open");
    await page.context().setOffline(true);
    await gate.shows("The connection was lost.");
    await gate.press("Buy now");
    await gate.shows("Nothing was ordered");
    await page.context().setOffline(false);
    await gate.press("Buy now");
    await gate.reaches("held");
    await page.finish();
  });

  it("show the same place and turn in another tab and on another device, with a countdown and a note in the title", async () => {
    await gateway.addSale({ id: "watch", mode: "queue", opens: inSeconds(3600), turn: "10m" }, { stock: 5 });
    const [phone, laptop] = await Promise.all([visit("watch", "watcher"), visit("watch", "watcher")]);
    const gates = [phone.gate, await duplicate(phone.page), laptop.gate];
    await Promise.all(gates.map((gate) => gate.reaches("enter")));
    await phone.gate.press("Join the queue");
    await gates[1].reaches("entered");
    await gateway.draw("watch", ...gates);
    for (const gate of gates) {
      await gate.reaches("turn");
      await gate.shows("Your turn ends in");
      assert.match(await gate.part("value").textContent(), /^(09|10):\d\d$/);
      assert.equal(await gate.part("entry").textContent(), "Entry no. 1");
    }
    assert.equal(await laptop.page.title(), "(It is your turn) Shop");
    await laptop.gate.win();
    assert.equal(await laptop.page.title(), "Shop");
    await Promise.all([phone.page.finish(), laptop.page.finish()]);
  });

  it("count down to the close of entries and to the draw", async () => {
    await gateway.addSale({ id: "deadlines", mode: "lottery", opens: inSeconds(3000), entry: { closes: inSeconds(600) } });
    const { page, gate } = await visit("deadlines", "planner");
    await gate.reaches("enter");
    assert.match(await gate.part("figure").innerText(), /^Entries close in\n(09|10):\d\d\nDraw in (49|50):\d\d$/);
    await page.finish();
  });

  it("start clean for another account, and leave the first one its entry and its token", async () => {
    await gateway.addSale({ id: "family", entry: { required: true } }, { stock: 2 });
    const { page, gate } = await visit("family", "first", { prepare: (page) => page.route(/\/buy\b/, (route) => route.abort()) });
    await gate.press("Reserve");
    await gate.press("Buy now");
    await gate.reaches("retrying");
    await page.goto("about:blank");
    await page.unroute(/\/buy\b/);
    const sent = page.sent("POST", /\/buy\b/).length;

    await gateway.signIn(page, "second");
    await page.goBack();
    await gate.press("Reserve");
    await gate.reaches("open");
    assert.deepEqual([await gate.part("button").textContent(), page.sent("POST", /\/buy\b/).length], ["Buy now", sent]);

    // This time with no page load.
    await gateway.signIn(page, "first");
    await gate.wake();
    await gate.reaches("held");
    assert.equal(await gate.part("entry").textContent(), "Entry no. 1");
    assert.equal(page.sent("POST", /\/token$/).length, 1);
    await page.finish();
  });

  it("put a buyer on the waiting list of a size, and offer them the unit that comes back", async () => {
    await gateway.addSale({ id: "list", waitlist: true, products: sizes(1, 1) });
    await gateway.buy("unsure", "list", "s41");
    const { page, gate } = await visit("list", "hopeful", WHOLE);
    await gate.choose("EU 41");
    await gate.press("Join the waiting list");
    await gate.reaches("standby");
    // However late the list of orders comes, the winner is not told "sold out".
    await page.route(/\/orders$/, (route) => route.abort());
    await gateway.settle("list", "unsure", "cancel");
    await gate.reaches("confirming");
    await page.unroute(/\/orders$/);
    await gate.shows("One came back for you");
    await gate.win("Confirm my order");
    assert.deepEqual(await gate.orders(), ["1 × EU 41: To be paid"]);
    await page.finish();
  });

  it("take five ranked choices and a quantity, and change them from any element or tab", async () => {
    const products = sizes(2, 2, 2, 2, 2, 2).map((product) => ({ ...product, per_user: 2 }));
    await gateway.addSale({ id: "ranks", mode: "lottery", opens: inSeconds(3600), products });
    const { page, gates: [whole, s46] } = await visit("ranks", "ranker", { products: ["", "s46"] });
    const other = widget((await page.duplicate()).locator("drop-gate").first());
    for (const size of [43, 41, 45, 42, 44]) await whole.choose(`EU ${size}`);
    assert.deepEqual(await whole.part("rank").allTextContents(), ["2", "4", "1", "5", "3", ""]);
    assert.ok(await whole.element.getByRole("checkbox", { name: "EU 46" }).isDisabled());
    await whole.part("quantity").selectOption("2");
    await whole.press("Enter the draw");
    await other.shows("Entry no. 1 · 2 × EU 43 › EU 41 › EU 45 › EU 42 › EU 44");

    for (const size of [41, 45, 42]) await other.choose(`EU ${size}`);
    await other.press("Save my choices");
    await s46.press("Add to my choices");
    for (const gate of [whole, other]) await gate.shows("Entry no. 1 · 2 × EU 43 › EU 44 › EU 46");
    await gateway.draw("ranks", whole);
    await whole.shows("You won");
    assert.deepEqual(await whole.orders(), ["2 × EU 43: To be confirmed"]);
    await s46.shows("Some units are left");
    await page.finish();
  });

  it("pass an offer that is not confirmed to the next in line, and end with one outcome for each", async () => {
    await gateway.addSale({ id: "outcomes", mode: "lottery", opens: inSeconds(3600), turn: "15s" });
    const entrants = await Promise.all(["a", "b", "c"].map((user) => visit("outcomes", `entrant-${user}`)));
    const gates = entrants.map(({ gate }) => gate);
    await Promise.all(gates.map((gate) => gate.press("Enter the draw").then(() => gate.reaches("entered"))));
    await gateway.draw("outcomes", ...gates);
    const states = await Promise.all(gates.map((gate) => gate.reaches("turn", "standby")));
    assert.deepEqual([...states].sort(), ["standby", "standby", "turn"]);
    const places = await Promise.all(gates.map((gate, at) => (states[at] === "turn" ? "0" : gate.part("value").textContent())));
    const [first, second, third] = ["0", "1", "2"].map((place) => gates[places.indexOf(place)]);

    await first.reaches("lapsed");
    await second.win("Confirm my order");
    await gateway.settle("outcomes", `entrant-${"abc"[gates.indexOf(second)]}`, "pay");
    await second.reaches("paid");
    await third.reaches("lost");
    await gateway.change("outcomes", { closes: inSeconds(0) });
    await Promise.all(entrants.map(({ page }) => page.reload()));
    await Promise.all([first.reaches("lapsed"), second.reaches("paid"), third.reaches("lost")]);
    await Promise.all(entrants.map(({ page }) => page.finish()));
  });

  it("check a draw from another origin, and say when the seed or the place is not what it should be", async () => {
    await gateway.addSale({ id: "audit", mode: "lottery", opens: inSeconds(3600) });
    await Promise.all(Array.from({ length: 20 }, (_, n) => gateway.post(`other-${n}`, "audit/entry")));
    const { page, gate } = await visit("audit", null, { site: gateway.shop.url });
    await gate.element.evaluate((element, jwt) => void (element.jwt = jwt), gateway.jwt("sceptic"));
    await gate.press("Enter the draw");
    await gate.press("Check this draw");
    await gate.shows(/has not been made yet.*[0-9a-f]{64}.*trust it not to steer/);
    assert.equal(page.sent("GET", /draw\.js$/).length, 0);
    await gateway.draw("audit", gate);
    await gate.shows(/place \d+ is right\. The seed is the one that was fixed before you entered/);

    async function checkWith(pattern, edit, verdict) {
      await page.route(pattern, async (route) => {
        const response = await route.fetch();
        await route.fulfill({ response, json: edit(await response.json()) });
      });
      await gate.wake();
      await until("the check fails", async () => {
        await gate.press("Check this draw");
        await gate.shows(/The check failed|is right/);
        return verdict.test(await gate.part("verdict").textContent());
      });
      await page.unrouteAll({ behavior: "wait" });
    }
    await checkWith(/\/draw$/, (record) => ({ ...record, seed_hash: "0".repeat(64) }), /the seed has changed/);
    await checkWith(/\/draw$/, (record) => ({ ...record, seed: "0".repeat(64) }), /not consistent/);
    await checkWith(/\/entry$/, (entry) => ({ ...entry, place: 99 }), /your place should be \d+/);
    await page.finish();
  });

  it("count from a cached document's age", async () => {
    const opens = inSeconds(600);
    await gateway.addSale({ id: "aged", opens });
    const prepare = (page) => page.route(/\/sales\/aged$/, async (route) => {
      const doc = await (await route.fetch()).json();
      await route.fulfill({ headers: { Age: "300" }, json: { ...doc, now: new Date(Date.parse(doc.now) - 300_000).toISOString() } });
    });
    const { page, gate } = await visit("aged", "punctual", { prepare });
    await gate.reaches("upcoming");
    assert.match(await gate.part("value").textContent(), /^(09|10):\d\d$/);
    await page.finish();
  });

  it("cost the gateway three requests for ten minutes in a queue, behind nginx as a cache", async (t) => {
    const [port] = await freePorts(1), file = (name) => path.join(gateway.dir, name), cdn = `http://127.0.0.1:${port}`;
    fs.writeFileSync(file("nginx.conf"), `daemon off; master_process off; pid ${file("nginx.pid")}; events {}
      http {
        ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${file(kind)};`).join(" ")}
        proxy_cache_path ${file("cache")} keys_zone=cdn:1m;
        log_format plain '$upstream_cache_status $request_method $request_uri [$http_authorization$http_cache_control]';
        access_log ${file("access.log")} plain;
        server {
          listen 127.0.0.1:${port};
          location /drop/ { proxy_pass ${gateway.url}; proxy_cache cdn; proxy_cache_lock on; }
          location / { default_type text/html; return 200 '<script src="/drop/dropgate.js"></script><drop-gate sale="long"></drop-gate>'; }
        }
      }`);
    const nginx = launch(["-e", "stderr", "-c", file("nginx.conf")], program("nginx"));
    t.after(() => nginx.stop());
    await until("nginx answers", () => fetch(cdn).catch(() => false));
    await gateway.addSale({ id: "long", mode: "queue", opens: inSeconds(3600), admit: "1/min" }, { stock: 50 });
    await gateway.draw("long");
    for (let n = 0; n < 30; n += 1) await gateway.post(`early-${n}`, "long/entry");

    const { page, gate } = await visit("long", "waiter", { ...WHOLE, site: cdn, prepare: (page) => page.clock.install() });
    await gate.press("Join the queue");
    await gate.reaches("waiting");
    const polls = () => page.sent("GET", /\/sales\/long$/).length, before = polls();
    for (let second = 0; second < 600; second += 5) await page.clock.fastForward(5_000);
    await gate.wake();
    await until("it has polled", () => polls() > before + 5);
    assert.ok(polls() - before < 30, `${polls() - before} polls`);
    assert.equal(await gate.part("value").textContent(), "31");
    await page.finish();

    const log = fs.readFileSync(file("access.log"), "utf8").split("\n").filter((line) => line.includes("/drop/sales/"));
    const shared = log.filter((line) => line.endsWith("GET /drop/sales/long [--]"));
    const own = log.filter((line) => !shared.includes(line)).map((line) => line.split(" ").slice(1, 3).join(" "));
    assert.deepEqual(own, ["GET", "POST", "GET"].map((method) => `${method} /drop/sales/long/entry`));
    await until("nginx serves the document from its cache", async () => {
      await fetch(`${cdn}/drop/sales/long`);
      return fs.readFileSync(file("access.log"), "utf8").includes("HIT GET /drop/sales/long ");
    });
  });
});
