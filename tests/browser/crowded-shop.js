// A small shop behind a gateway whose waiting room a test shuts and opens, whatever the machine's speed.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { buffer } from "node:stream/consumers";
import { freePorts, launch, serve, until } from "./harness.js";

export const PAGE_VIEW = { Accept: "text/html" };
export const html = (body, language = "en") => `<!doctype html><html lang="${language}"><meta charset="utf-8"><title>Shop</title><link rel="icon" href="data:,">${body}`;

/** A server that keeps what it `received`. `answer` gives the `status`, `headers` and `body` of a reply. */
export async function recordingServer(answer) {
  const received = [];
  const server = await serve(async (incoming, response) => {
    const body = await buffer(incoming).catch(() => null), { method, headers, url } = incoming;
    if (!body) return;
    const request = { route: `${method} ${url.split("?")[0]}`, method, url, headers, body };
    received.push(request);
    const reply = answer(request);
    response.writeHead(reply.status ?? 200, { "Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store", ...reply.headers }).end(reply.body);
  });
  return { ...server, received: (route) => received.filter((request) => !route || request.route === route) };
}

/** `settings` are added to the gateway's, `page` is the shop's own waiting page, and `headers` are the site's. */
export async function startCrowdedShop(answer, { settings, page, headers } = {}) {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "dropgate-room-")), file = path.join(dir, "dropgate.yaml");
  const [origin, [port, adminPort]] = [await recordingServer(answer), await freePorts(2)];
  const [token, secret, loginSecret] = [0, 1, 2].map(() => randomBytes(32).toString("hex"));
  if (page) fs.writeFileSync(path.join(dir, "waiting.html"), page);
  const write = (admit) => fs.writeFileSync(file, JSON.stringify({
    listen: { http: `127.0.0.1:${port}` }, admin: { listen: `127.0.0.1:${adminPort}`, token }, secret, auth: { secret: loginSecret },
    origin: origin.url, threads: 2, timeouts: { drain: "1s" },
    site: { headers, room: { admit, page: page && path.join(dir, "waiting.html") }, routes: [{ path: "/hooks/", room: "off" }] },
    sales: [{ id: "launch", products: [{ id: "item", stock: 10 }] }],
    ...settings,
  }));
  async function admit(rate) {
    write(rate);
    const reply = await fetch(`http://127.0.0.1:${adminPort}/reload?force=true`, { method: "POST", headers: { Authorization: `Bearer ${token}` } });
    assert.ok(reply.ok, await reply.text());
  }
  write("auto");
  const gateway = launch(["run", "-c", file]), url = `http://127.0.0.1:${port}`;
  await until("the gateway is ready", () => gateway.output().includes("ready as"));
  async function newcomerWaits() {
    const reply = await fetch(`${url}/newcomer`, { headers: PAGE_VIEW });
    return (await reply.text()).includes('id="place"');
  }
  return {
    url, port, loginSecret, admit, newcomerWaits,
    received: origin.received,
    /** Nobody new gets in, and someone is ahead of them. */
    async shut() {
      await admit("1/h");
      for (const ahead of [1, 2]) await until(`${ahead} wait`, newcomerWaits);
    },
    /** The line moves, but it still takes a place or a pass to get in. */
    open: () => admit("600/min"),
    async stop() {
      await Promise.all([gateway.stop(), origin.close()]);
      fs.rmSync(dir, { recursive: true });
    },
  };
}

/** A Puppeteer page with cookies of its own, until the test ends. The test fails on a script's error. */
export async function newVisitor(t, browser) {
  const context = await browser.createBrowserContext(), page = await context.newPage(), faults = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.message));
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  return page;
}
