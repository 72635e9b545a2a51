// room.js in a single-page shop whose only calls go to a GraphQL API on another origin, in Chromium and in Firefox.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { html, newVisitor, recordingServer, startCrowdedShop } from "./crowded-shop.js";
import { assertAccessible, signJwt, until } from "./harness.js";
import { BROWSERS } from "./stock-browsers.js";

const QUERIES = ["{ sneaker }", "{ größe 靴 }", "mutation { add }", "{ basket }"];
const LANGUAGES = ["en", "de", "es", "fr", "it", "ja", "ko", "nl", "pl", "pt-BR", "zh-CN"];

/** Runs in the page before room.js, so it sees what is really sent. */
function app() {
  const plainFetch = fetch;
  Object.assign(globalThis, { sent: [], results: {}, events: [], violations: [] });
  globalThis.fetch = async (request) => {
    const query = await request.clone().text(), response = await plainFetch(request);
    globalThis.sent.push({ query, pass: request.headers.get("X-Drop-Pass"), status: response.status });
    return response;
  };
  globalThis.ask = (url, query, signal) => {
    const init = { method: "POST", headers: { "Content-Type": "application/graphql" }, body: query, signal };
    // Libraries pass a Request as often as an address.
    return (query.startsWith("mutation") ? fetch(new Request(url, init)) : fetch(url, init))
      .then(async (reply) => (reply.ok ? reply.text() : reply.status), (error) => error.name)
      .then((result) => (globalThis.results[query] = result));
  };
  document.addEventListener("securitypolicyviolation", (event) => globalThis.violations.push(event.violatedDirective));
  for (const type of ["room-waiting", "room-left"]) document.addEventListener(`dropgate:${type}`, ({ detail }) => globalThis.events.push({ type, ...detail }));
}

/** An API that knows nothing of passes. */
function api({ route, headers, body }) {
  const own = { "Access-Control-Allow-Origin": headers.origin ?? "*", "Access-Control-Allow-Headers": "content-type", "Content-Type": "application/json" };
  if (route === "GET /menu") return { headers: { ...own, "Cache-Control": "private, max-age=600" }, body: "menu" };
  return `${body}` === "{ broken }" ? { status: 503, headers: own, body: `{"code": "waiting"}` } : { headers: own, body: `got ${body}` };
}

const notice = (page) => page.evaluate(() => document.querySelector("drop-room")?.shadowRoot.querySelector("section").innerText.replace(/\s+/g, " "));
const inPage = (page, name) => page.evaluate((key) => globalThis[key], name);
const results = (page, count) => until(`${count} calls end`, async () => {
  const ended = await inPage(page, "results");
  return Object.keys(ended).length >= count && ended;
});

for (const [name, start] of Object.entries(BROWSERS)) {
  describe(`a single-page shop in ${name}`, () => {
    let browser;
    before(async () => (browser = await start()));
    after(() => browser?.close());

    async function arrive(t) {
      const site = await recordingServer(({ route }) => {
        if (route === "GET /app.js") return { headers: { "Content-Type": "text/javascript" }, body: `(${app})()` };
        const policy = `default-src 'none'; script-src 'self' ${shop.url}; connect-src 'self' ${shop.url}; img-src data:; require-trusted-types-for 'script'`;
        return { headers: { "Content-Security-Policy": policy }, body: html(`<script src="/app.js"></script><script src="${shop.url}/drop/room.js"></script><main><h1>Shop</h1></main>`) };
      });
      const [shop, page] = await Promise.all([startCrowdedShop(api, { settings: { cors: { origins: [site.url] } } }), newVisitor(t, browser)]);
      t.after(() => Promise.all([shop.stop(), site.close()]));
      await shop.shut();
      await page.goto(site.url);
      const ask = (...queries) => page.evaluate((url, all) => all.forEach((query) => globalThis.ask(url, query)), `${shop.url}/graphql`, queries);
      return { site, shop, page, ask, asked: () => shop.received("POST /graphql").map(({ body }) => `${body}`) };
    }

    it("waits with one place and one poll, also over a reload, and then makes each call once", async (t) => {
      const { site, shop, page, ask, asked } = await arrive(t);
      await ask(...QUERIES);
      await until("only one call polls", async () => {
        const sent = await inPage(page, "sent");
        return sent.length > QUERIES.length && new Set(sent.slice(-4).map(({ query }) => query)).size === 1;
      });
      const passes = async () => [...new Set((await inPage(page, "sent")).map(({ pass }) => pass))];
      const [none, place, ...others] = await passes(), shown = await notice(page);
      assert.deepEqual([none, others], [null, []]);
      assert.match(shown, /^You are in line .* Your place [3-9] Estimated wait \d+ min$/);
      assert.deepEqual(await inPage(page, "violations"), []);

      await page.reload();
      await ask(...QUERIES);
      await until("the place is shown again", () => notice(page));
      assert.deepEqual([await passes(), asked()], [[place], []]);

      await shop.open();
      assert.deepEqual(await results(page, QUERIES.length), Object.fromEntries(QUERIES.map((query) => [query, `got ${query}`])));
      assert.deepEqual([asked().sort(), await notice(page)], [[...QUERIES].sort(), undefined]);

      await shop.shut();
      await page.reload();
      await ask("{ more }", "{ broken }");
      assert.deepEqual([await results(page, 2), await inPage(page, "events")], [{ "{ more }": "got { more }", "{ broken }": 503 }, []]);
      await page.evaluate(() => globalThis.ask("/own", "{ own }"));
      assert.equal(site.received("POST /own").length, 1);
      assert.deepEqual([...site.received(), ...shop.received()].filter(({ headers }) => headers["x-drop-pass"]), []);
    });

    it("drops a call that is aborted, and lets the shop show the place itself", async (t) => {
      const { shop, page, ask, asked } = await arrive(t);
      await page.evaluate((url) => {
        document.addEventListener("dropgate:room-waiting", (event) => event.preventDefault());
        globalThis.ask(url, "{ search }", (globalThis.search = new AbortController()).signal);
      }, `${shop.url}/graphql`);
      const [first] = await until("the shop is told", async () => (await inPage(page, "events")).length && inPage(page, "events"));
      assert.ok(first.place > 1 && first.wait > 3000, JSON.stringify(first));
      assert.equal(await notice(page), undefined);
      await ask("{ basket }");
      await page.evaluate(() => globalThis.search.abort());
      assert.deepEqual(await results(page, 1), { "{ search }": "AbortError" });
      await until("the other call polls", async () => (await inPage(page, "sent")).filter(({ query }) => query === "{ basket }").length > 1);
      await shop.open();
      await results(page, 2);
      assert.deepEqual([asked(), (await inPage(page, "events")).at(-1)], [["{ basket }"], { type: "room-left" }]);
    });

    it("has XMLHttpRequest wait too, and tells the page only of the last attempt", async (t) => {
      const { shop, page, asked } = await arrive(t);
      const send = (query, responseType = "") => page.evaluate((url, body, type) => {
        const call = Object.assign(new XMLHttpRequest(), { responseType: type }), heard = [];
        for (const name of ["loadstart", "load", "error", "abort"]) call.addEventListener(name, () => heard.push(name));
        call.onreadystatechange = () => call.readyState === call.DONE && heard.push(call.status);
        call.onloadend = () => (globalThis.results[body] = [...heard, call.status ? call.response : null]);
        call.open("POST", url);
        call.setRequestHeader("Content-Type", "application/graphql");
        call.send(body);
        globalThis.last = call;
      }, `${shop.url}/graphql`, query, responseType);
      await send("{ search }", "arraybuffer");
      await until("the place is shown", () => notice(page));
      await page.evaluate(() => globalThis.last.abort());
      assert.deepEqual([(await results(page, 1))["{ search }"].slice(-2), await notice(page)], [["abort", null], undefined]);

      await send("{ basket }");
      await send("{ broken }", "json");
      await until("a call has polled", async () => (await inPage(page, "events")).length > 5);
      await shop.open();
      const ended = await results(page, 3);
      assert.deepEqual(ended["{ basket }"], ["loadstart", 200, "load", "got { basket }"]);
      assert.deepEqual(ended["{ broken }"], ["loadstart", 503, "load", { code: "waiting" }]);
      assert.deepEqual([asked().sort(), await notice(page)], [["{ basket }", "{ broken }"], undefined]);
      assert.ok(shop.received("POST /graphql").every(({ headers }) => headers["content-type"] === "application/graphql"));
    });

    it("holds 100 calls, and gives the next one its 503", async (t) => {
      const { page, ask } = await arrive(t);
      await ask("{ first }");
      await until("the place is shown", () => notice(page));
      await ask(...Array.from({ length: 100 }, (_, at) => `{ item${at} }`));
      await until("every call has been told to wait", async () => new Set((await inPage(page, "sent")).map(({ query }) => query)).size === 101);
      assert.deepEqual(Object.values(await results(page, 1)), [503]);
    });

    it("does not take an old pass from the browser's cache", async (t) => {
      const { shop, page, ask } = await arrive(t), menu = () => page.evaluate((url) => fetch(url).then((reply) => reply.text()), `${shop.url}/menu`);
      await shop.open();
      await menu();
      // As when that pass has ended, and the visitor has a new place.
      await page.evaluate((key) => {
        const { at, passes } = JSON.parse(localStorage.getItem(key));
        localStorage.setItem(key, JSON.stringify({ at, passes: [...passes, "newer"] }));
      }, `dropgate:room:${shop.url}`);
      assert.deepEqual([await menu(), shop.received("GET /menu").length], ["menu", 1]);
      await ask("{ next }");
      await results(page, 1);
      assert.equal((await inPage(page, "sent")).find(({ query }) => query === "{ next }").pass, "newer");
    });

    it("lets a waiting visitor in when they win an order", async (t) => {
      const { shop, page, ask } = await arrive(t);
      await ask("{ checkout }");
      await until("the place is shown", () => notice(page));
      const post = (step, headers) => until(`the ${step} succeeds`, () => page.evaluate(
        (url, init) => fetch(url, init).then((reply) => reply.ok && reply.json()),
        `${shop.url}/drop/sales/launch/products/item/${step}`,
        { method: "POST", headers: { ...headers, Authorization: `Bearer ${signJwt(shop.loginSecret, "ann")}` } },
      ));
      await post("buy", { "X-Drop-Token": (await post("token")).token });
      assert.deepEqual(await results(page, 1), { "{ checkout }": "got { checkout }" });
      assert.match((await inPage(page, "sent")).findLast(({ query }) => query === "{ checkout }").pass, /,holder\./);
      assert.ok(await shop.newcomerWaits());
    });

    it("shows the place in each language, within a phone's width", async (t) => {
      const { shop, page } = await arrive(t), texts = new Set();
      await page.setViewport({ width: 320, height: 568 });
      for (const language of [...LANGUAGES, "sv"]) {
        await page.evaluate((url, lang) => {
          document.documentElement.lang = lang;
          globalThis.call = globalThis.ask(url, "{ sneaker }", (globalThis.search = new AbortController()).signal);
        }, `${shop.url}/graphql`, language);
        texts.add(await until("the place is shown", () => notice(page)));
        assert.ok(await page.evaluate(() => {
          const card = document.querySelector("drop-room").shadowRoot.querySelector("section"), { left, right } = card.getBoundingClientRect();
          return left > 0 && right < 320 && card.scrollWidth <= card.clientWidth;
        }), language);
        if (language === "ja") await assertAccessible(page);
        await page.evaluate(() => (globalThis.search.abort(), globalThis.call));
        assert.equal(await notice(page), undefined);
      }
      assert.equal(new Set([...texts].map((text) => text.split(/\d/)[0])).size, LANGUAGES.length);
    });
  });
}
