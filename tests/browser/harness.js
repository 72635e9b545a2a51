// Starts the real binary, a shop with a strict content security policy, and Chromium.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { createHmac, randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const PATIENCE_MS = 45_000;
const BINARY = path.resolve(process.env.DROPGATE_BIN ?? "target/debug/dropgate");

export const inSeconds = (seconds) => new Date(Date.now() + seconds * 1000).toISOString();

/** Waits until `check` gives something true, and returns it. */
export async function until(what, check) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(50)) {
    const value = await check();
    if (value) return value;
  }
  assert.fail(`timed out waiting until ${what}`);
}

export async function serve(handler) {
  const server = http.createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  server.unref();
  const close = () => new Promise((resolve) => {
    server.close(resolve);
    server.closeAllConnections();
  });
  return { port: server.address().port, url: `http://127.0.0.1:${server.address().port}`, close };
}

export async function freePorts(count) {
  const servers = await Promise.all(Array.from({ length: count }, () => serve()));
  await Promise.all(servers.map((server) => server.close()));
  return servers.map((server) => server.port);
}

/** Runs the binary until `stop`. `output()` is all that it has printed, and throws once it has died. */
export function launch(args) {
  assert.ok(fs.existsSync(BINARY), `${BINARY} is missing: run cargo build, or set DROPGATE_BIN`);
  const child = spawn(BINARY, args, { stdio: ["ignore", "pipe", "pipe"] });
  const exited = once(child, "exit");
  let printed = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (printed += text));
  // Node 18 skips `after` when `before` has failed, so the child must not keep the run alive.
  for (const handle of [child, child.stdout, child.stderr]) handle.unref();
  process.on("exit", () => child.kill("SIGKILL"));
  return {
    output() {
      assert.equal(child.exitCode ?? child.signalCode, null, `dropgate ended early:\n${printed}`);
      return printed;
    },
    async stop() {
      child.ref();
      child.kill("SIGTERM");
      return (await exited)[0];
    },
  };
}

export class Browser {
  static async start() {
    const candidates = process.env.PATH.split(path.delimiter).flatMap((dir) => ["chromium", "chromium-browser"].map((name) => path.join(dir, name)));
    const executablePath = candidates.find((file) => fs.existsSync(file));
    assert.ok(executablePath, "chromium is not on PATH: run scripts/setup.sh");
    const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
    return Object.assign(new Browser(), { chromium: await chromium.launch({ executablePath, args }) });
  }

  /** A page with its own cookies. `close` fails on a script error, a policy violation or an outside request. */
  async page(options = {}) {
    const context = await this.chromium.newContext({ locale: "en-US", reducedMotion: "reduce", ...options });
    context.setDefaultTimeout(PATIENCE_MS);
    const page = await context.newPage();
    const faults = [], requests = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("dialog", (dialog) => faults.push(`a dialog opened: ${dialog.message()}`) && dialog.dismiss());
    page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => {
      requests.push({ url: request.url(), method: request.method(), headers: request.headers(), at: Date.now() });
      if (!/^(file:|data:|(blob:)?http:\/\/127\.0\.0\.1:)/.test(request.url())) faults.push(`outside request: ${request.url()}`);
    });
    return Object.assign(page, {
      sent: (method, pattern) => requests.filter((request) => request.method === method && pattern.test(request.url)),
      async finish() {
        await context.close();
        assert.deepEqual(faults, []);
      },
    });
  }

  stop() {
    return this.chromium.close();
  }
}

/** A gateway in front of a one-page shop. Each test adds its own sale. */
export class Gateway {
  #sales = [];
  #reloads = Promise.resolve();
  #secret = randomBytes(32).toString("hex");
  token = randomBytes(16).toString("hex");
  dir = fs.mkdtempSync(path.join(os.tmpdir(), "dropgate-browser-"));
  #file = path.join(this.dir, "dropgate.yaml");

  /** `stop` is safe after a start that failed half-way. */
  async start() {
    this.shop = await serve((request, response) => this.#shopPage(request, response));
    [this.url, this.adminUrl] = (await freePorts(2)).map((port) => `http://127.0.0.1:${port}`);
    this.#writeConfig();
    this.process = launch(["run", "-c", this.#file]);
    await until("the gateway is ready", () => {
      this.process.output();
      return fetch(`${this.adminUrl}/readyz`).then((response) => response.ok, () => false);
    });
  }

  // JSON is YAML. The limits are the defaults, which the widget has to live with.
  #writeConfig() {
    fs.writeFileSync(this.#file, JSON.stringify({
      listen: { http: new URL(this.url).host },
      admin: { listen: new URL(this.adminUrl).host, token: this.token },
      origin: this.shop.url,
      threads: 1,
      secret: `purchase-${this.#secret}`,
      auth: { secret: this.#secret, cookie: "session" },
      cors: { origins: [this.shop.url] },
      test_accounts: ["tester"],
      timeouts: { drain: "1s" },
      sales: this.#sales,
    }));
  }

  #shopPage(request, response) {
    const { pathname, searchParams } = new URL(request.url, this.url);
    const escape = (text) => text.replace(/[&"<]/g, (character) => `&#${character.charCodeAt(0)};`);
    const attributes = [...searchParams].map(([name, value]) => `${name}="${escape(value)}"`).join(" ");
    const policy = `default-src 'none'; script-src ${this.url}; style-src ${this.url}; connect-src ${this.url}; img-src data:`;
    const body = pathname === "/" ? `<script src="${this.url}/drop/dropgate.js" defer></script><drop-gate ${attributes}></drop-gate>` : "Another page";
    response.writeHead(200, { "Content-Type": "text/html; charset=utf-8", "Content-Security-Policy": policy });
    response.end(`<!doctype html><html lang="en"><title>Shop</title><link rel="icon" href="data:,"><body>${body}`);
  }

  /** Adds a sale by a reload. Its one product is `item`, unless `product` says otherwise. */
  addSale(sale, product = {}) {
    const added = this.#reloads.then(async () => {
      this.#sales.push({ checkout: "/checkout?order={order}", currency: "EUR", products: [{ id: "item", stock: 1, price: 49_900, ...product }], ...sale });
      this.#writeConfig();
      await this.admin("POST", "/reload");
      const address = `${this.url}/drop/sales/${sale.id}/products/${encodeURIComponent(product.id ?? "item")}`;
      await until("the stock is loaded", async () => (await (await fetch(address)).json()).left > 0);
    });
    this.#reloads = added.catch(() => this.#sales.pop());
    return added;
  }

  jwt(user) {
    const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
    const signed = `${encode({ alg: "HS256", typ: "JWT" })}.${encode({ sub: user, exp: Math.floor(Date.now() / 1000) + 3600 })}`;
    return `${signed}.${createHmac("sha256", this.#secret).update(signed).digest("base64url")}`;
  }

  async admin(method, route) {
    const response = await fetch(this.adminUrl + route, { method, headers: { Authorization: `Bearer ${this.token}` } });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${route}: ${response.status} ${text}`);
    return text;
  }

  async orders(sale) {
    return (await this.admin("GET", `/sales/${sale}/orders`)).split("\n").filter(Boolean).map((line) => JSON.parse(line));
  }

  /** A POST to the buyer API that must succeed, repeated after 429 and 503 as a client would. */
  post(user, route, headers = {}) {
    return until(`${route} answers`, async () => {
      const response = await fetch(`${this.url}/drop/sales/${route}`, { method: "POST", headers: { ...headers, Authorization: `Bearer ${this.jwt(user)}` } });
      const reply = await response.json();
      if (response.status === 429 || response.status === 503) return sleep(1000);
      assert.ok(response.ok, `${route}: ${reply.code}`);
      return reply;
    });
  }

  async buy(user, sale, product = "item") {
    const route = `${sale}/products/${encodeURIComponent(product)}`;
    const { token } = await this.post(user, `${route}/token`);
    return (await this.post(user, `${route}/buy`, { "X-Drop-Token": token })).order;
  }

  signIn(page, user) {
    return page.context().addCookies([{ name: "session", value: this.jwt(user), url: this.url }]);
  }

  async command(...args) {
    return (await promisify(execFile)(BINARY, [...args, "-c", this.#file])).stdout;
  }

  async stop() {
    await Promise.all([this.process?.stop(), this.shop?.close()]);
    fs.rmSync(this.dir, { recursive: true });
  }
}

/** A <drop-gate> as a buyer meets it. */
export function widget(element) {
  const part = (name) => element.locator(`[part~="${name}"]`);
  return {
    element,
    part,
    press: (name) => element.getByRole("button", { name }).click(),
    async reaches(...states) {
      let state;
      await until("the state changes", async () => states.includes((state = await element.getAttribute("state"))))
        .catch(async () => assert.fail(`wanted ${states}, but the widget is ${state}: ${await part("card").innerText()}`));
      return state;
    },
  };
}
