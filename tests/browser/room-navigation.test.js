// Every way to come to a page waits in the same line and gets in, in Chromium and in Firefox.
import assert from "node:assert/strict";
import fs from "node:fs";
import { after, before, describe, it } from "node:test";
import { html, newVisitor, startCrowdedShop } from "./crowded-shop.js";
import { until } from "./harness.js";
import { BROWSERS } from "./stock-browsers.js";

const WAITING = "You are in line";
const OWN_PAGE = html(`<h1>Nearly there</h1><p id="place">{{place}}</p>`);
const STRICT = { "Content-Security-Policy": "default-src 'self'; img-src data:" };
const NOTE = `Größe 42 & 靴 👟 + 100% "</script><!--\r\nsecond line`;
/** Every byte, so that a body which is taken for text is damaged. */
const PHOTO = Array.from({ length: 3000 }, (_, at) => at % 256);

const form = (type) => `<h1>Form</h1><form method="post" action="/basket?from=form" enctype="${type}">
  <textarea name="note"></textarea><input name="size" value="41"><input name="size" value="42"><input name="action" value="">
  ${type.startsWith("multipart") ? `<input type="file" name="photo">` : ""}<button name="submit" value="Add">Add</button></form>`;
const step = (title, action) => `<h1>${title}</h1><form method="post" action="${action}"><input name="step" value="${title}"><button>Go on</button></form>`;
const script = (src) => `<script src="${src}"></script>`;
const LIBRARIES = { "GET /hooks/turbo.js": "@hotwired/turbo/dist/turbo.es2017-umd.js", "GET /hooks/htmx.js": "htmx.org/dist/htmx.min.js" };
const TURBO = `${script("/hooks/turbo.js")}<a href="/product#reviews">Sneaker</a>${form("application/x-www-form-urlencoded")}`;
// What is under /hooks/ never waits, as if it came from the cache.
const PAGES = {
  "GET /product": "<h1>Sneaker</h1>",
  "GET /hooks/start": `<h1>Start</h1><a href="/product#reviews">Sneaker</a>`,
  "GET /hooks/frame": `<h1>Frame</h1><iframe src="/product#reviews"></iframe>`,
  "GET /hooks/form": form("application/x-www-form-urlencoded"),
  "GET /hooks/upload": form("multipart/form-data"),
  "GET /hooks/turbo": TURBO,
  "GET /hooks/turbo-room": script("/drop/room.js") + TURBO,
  "GET /hooks/htmx-room": `${script("/drop/room.js")}${script("/hooks/htmx.js")}<body hx-boost="true">${form("application/x-www-form-urlencoded")}`,
  "GET /basket": "<h1>Basket</h1>",
  "GET /address": step("Address", "/address"),
  "GET /payment": step("Payment", "/payment"),
  "GET /thanks": "<h1>Thank you</h1>",
};
const NEXT = { "POST /basket": "/basket", "POST /address": "/payment", "POST /payment": "/thanks" };
const WORKER = `
  addEventListener("activate", (event) => event.waitUntil(clients.claim()));
  addEventListener("fetch", (event) => event.respondWith(fetch(event.request)));`;

function answer({ route, url, headers }) {
  if (headers.host.startsWith("shop.example")) return { status: 302, headers: { Location: `http://www.${headers.host}${url}` } };
  if (route === "GET /hooks/worker.js") return { headers: { "Content-Type": "text/javascript", "Service-Worker-Allowed": "/" }, body: WORKER };
  if (LIBRARIES[route]) return { headers: { "Content-Type": "text/javascript" }, body: fs.readFileSync(`node_modules/${LIBRARIES[route]}`) };
  if (route === "GET /begin") return { status: 303, headers: { Location: "/address", "Set-Cookie": `session=${crypto.randomUUID()}; HttpOnly` } };
  return NEXT[route] ? { status: 303, headers: { Location: NEXT[route] } } : { body: html(PAGES[route] ?? "") };
}

/** A page that reloads may be gone when it is asked. */
const read = (page, script) => page.evaluate(script).catch(() => undefined);
const heading = (page) => read(page, () => (document.querySelector("iframe")?.contentDocument ?? document).querySelector("h1").textContent);
const shows = (page, title) => until(title, async () => (await heading(page)) === title)
  .catch(async () => assert.fail(`wanted "${title}", but ${page.url()} shows: ${await read(page, () => document.body.innerText)}`));
const click = (page, selector) => page.evaluate((found) => void setTimeout(() => document.querySelector(found).click()), selector);
const go = (page, url) => page.evaluate((to) => void setTimeout(() => location.assign(to)), url);

/** Sees the waiting page come, and come again, before the line moves. */
async function waitAndGetIn(shop, page, title, waiting = WAITING) {
  const loads = new Set();
  await shows(page, waiting);
  await until("the waiting page has reloaded twice", async () => {
    const loadedAt = await read(page, () => (frames[0] ?? window).performance.timeOrigin);
    return loadedAt && loads.add(loadedAt).size > 2;
  });
  await shows(page, waiting);
  await shop.open();
  await shows(page, title);
}

const fieldsOf = async ({ body, headers }) => [...await new Response(body, { headers: { "Content-Type": headers["content-type"] } }).formData()];
const FIELDS = [["note", NOTE], ["size", "41"], ["size", "42"], ["action", ""]];

for (const [name, start] of Object.entries(BROWSERS)) {
  describe(`the waiting room in ${name}`, () => {
    let browser;
    before(async () => (browser = await start()));
    after(() => browser?.close());

    async function arrive(t, options) {
      const [shop, page] = await Promise.all([startCrowdedShop(answer, options), newVisitor(t, browser)]);
      t.after(() => shop.stop());
      return { shop, page };
    }

    const pages = [["the built-in page", {}], ["the shop's own page", { page: OWN_PAGE }, "Nearly there"], ["a site that forbids inline scripts", { headers: STRICT }]];
    for (const [which, options, waiting] of pages) {
      it(`keeps a fragment, with ${which}`, async (t) => {
        const { shop, page } = await arrive(t, options), asked = `${shop.url}/product?size=42#reviews`;
        await shop.shut();
        await go(page, asked);
        await waitAndGetIn(shop, page, "Sneaker", waiting);
        assert.equal(await page.evaluate(() => location.href), asked);
        assert.equal(shop.received("GET /product").length, 1);
      });
    }

    it("holds behind a service worker", async (t) => {
      const { shop, page } = await arrive(t);
      await page.goto(`${shop.url}/hooks/start`);
      await page.evaluate(() => navigator.serviceWorker.register("/hooks/worker.js", { scope: "/" }).then(() => {}));
      await until("the worker has the page", () => page.evaluate(() => !!navigator.serviceWorker.controller));
      await shop.shut();
      await click(page, "a");
      await waitAndGetIn(shop, page, "Sneaker");
      assert.deepEqual(await page.evaluate(() => [location.hash, !!navigator.serviceWorker.controller]), ["#reviews", true]);
      assert.equal(shop.received("GET /product").length, 1);
    });

    it("holds in an iframe, and leaves the page around it alone", async (t) => {
      const { shop, page } = await arrive(t);
      await shop.shut();
      await go(page, `${shop.url}/hooks/frame`);
      await waitAndGetIn(shop, page, "Sneaker");
      assert.deepEqual(["GET /hooks/frame", "GET /product"].map((route) => shop.received(route).length), [1, 1]);
    });

    it("holds for a visit by Turbo", async (t) => {
      const { shop, page } = await arrive(t);
      await shop.shut();
      await page.goto(`${shop.url}/hooks/turbo`);
      const visit = page.waitForResponse((reply) => reply.status() === 503);
      await click(page, "a");
      assert.ok((await visit).request().headers()["x-turbo-request-id"]);
      await waitAndGetIn(shop, page, "Sneaker");
      assert.deepEqual([await page.evaluate(() => location.hash), shop.received("GET /product").length], ["#reviews", 1]);
    });

    /** With room.js the page stays, and shows the place over itself. */
    async function waitInPage(shop, page, title) {
      const loadedAt = () => page.evaluate(() => performance.timeOrigin), before = await loadedAt();
      await page.waitForSelector("drop-room");
      assert.equal(await heading(page), "Form");
      await shop.open();
      await shows(page, title);
      assert.deepEqual([await loadedAt(), await page.$("drop-room")], [before, null]);
    }

    async function sendForm(t, path, wait = waitAndGetIn) {
      const { shop, page } = await arrive(t);
      await shop.shut();
      await page.goto(shop.url + path);
      await page.evaluate((note, bytes) => {
        const { elements } = document.forms[0], chosen = new DataTransfer();
        elements.note.value = note;
        chosen.items.add(new File([new Uint8Array(bytes)], "Fuß 1.png", { type: "image/png" }));
        if (elements.photo) elements.photo.files = chosen.files;
      }, NOTE, PHOTO);
      await click(page, "button");
      await wait(shop, page, "Basket");
      const posts = shop.received("POST /basket");
      assert.deepEqual(posts.map(({ url }) => url), ["/basket?from=form"]);
      // A shop's check against forged requests reads this.
      assert.equal(posts[0].headers.origin, shop.url);
      return fieldsOf(posts[0]);
    }

    it("sends a form's fields once, as they were typed", async (t) => {
      assert.deepEqual(await sendForm(t, "/hooks/form"), [...FIELDS, ["submit", "Add"]]);
    });

    for (const [how, path, wait] of [["Turbo", "turbo"], ["Turbo with room.js", "turbo-room", waitInPage], ["htmx with room.js", "htmx-room", waitInPage]]) {
      it(`sends a form once through ${how}`, async (t) => {
        const fields = (await sendForm(t, `/hooks/${path}`, wait)).map(([field, value]) => [field, value.replace(/\r?\n/, "\r\n")]);
        assert.deepEqual(fields.sort(), [...FIELDS, ["submit", "Add"]].sort());
      });
    }

    it("sends a form's file once, byte for byte", async (t) => {
      const fields = await sendForm(t, "/hooks/upload"), [[field, photo]] = fields.splice(FIELDS.length, 1);
      assert.deepEqual(fields, [...FIELDS, ["submit", "Add"]]);
      assert.deepEqual([field, photo.name, photo.type, [...new Uint8Array(await photo.arrayBuffer())]], ["photo", "Fuß 1.png", "image/png", PHOTO]);
    });

    it("lets a customer finish the checkout that they were in when the crowd came", async (t) => {
      const { shop, page } = await arrive(t), refused = [];
      page.on("response", (reply) => reply.status() >= 400 && refused.push(reply.url()));
      await page.goto(`${shop.url}/begin`);
      await shows(page, "Address");
      assert.deepEqual((await page.browserContext().cookies()).map((cookie) => cookie.name), ["session"]);
      await shop.shut();
      for (const next of ["Payment", "Thank you"]) {
        await click(page, "button");
        await shows(page, next);
        assert.ok(await shop.newcomerWaits());
      }
      assert.deepEqual([refused, shop.received("POST /payment").map(({ body }) => `${body}`)], [[], ["step=Payment"]]);
    });

    it("has one wait for a shop that redirects to www", async (t) => {
      const { shop, page } = await arrive(t), waitedAt = new Set();
      page.on("response", (reply) => reply.status() === 503 && waitedAt.add(new URL(reply.url()).hostname));
      await shop.shut();
      await go(page, `http://shop.example:${shop.port}/product`);
      await waitAndGetIn(shop, page, "Sneaker");
      assert.deepEqual([await page.evaluate(() => location.hostname), [...waitedAt]], ["www.shop.example", ["shop.example"]]);
    });
  });
}
