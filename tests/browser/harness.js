// Starts the real binary, a shop with a strict content security policy, and Chromium.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { createHmac, randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";
import { after, before } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const TIMEOUT_MS = 45_000;
const BINARY = path.resolve(process.env.DROPGATE_BIN ?? "target/debug/dropgate");

export const inSeconds = (seconds) => new Date(Date.now() + seconds * 1000).toISOString();

export const sizes = (...stocks) => stocks.map((stock, at) => ({ id: `s${41 + at}`, name: `EU ${41 + at}`, stock, price: 15_900 }));
/** For `visit`: one element for the whole sale. */
export const WHOLE = { products: [""] };

/** Waits until `check` gives something true, and returns it. */
export async function until(what, check) {
  for (const deadline = Date.now() + TIMEOUT_MS; Date.now() < deadline; await sleep(50)) {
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

/** Runs the binary, or a server, until `stop`. `output()` is all that it has printed, and throws once it has died. */
export function launch(args, file = BINARY) {
  assert.ok(fs.existsSync(file), `${file} is missing: run cargo build, or set DROPGATE_BIN`);
  const child = spawn(file, args, { stdio: ["ignore", "pipe", "pipe"] });
  const exited = once(child, "exit");
  let printed = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (printed += text));
  // Node 18 skips `after` when `before` has failed, so the child must not keep the run alive.
  for (const handle of [child, child.stdout, child.stderr]) handle.unref();
  process.on("exit", () => child.kill("SIGKILL"));
  return {
    output() {
      assert.equal(child.exitCode ?? child.signalCode, null, `${file} ended early:\n${printed}`);
      return printed;
    },
    async stop(signal = "SIGTERM") {
      child.ref();
      child.kill(signal);
      return (await exited)[0];
    },
  };
}

export function program(...names) {
  const folders = [...process.env.PATH.split(path.delimiter), "/usr/sbin"];
  const found = folders.flatMap((dir) => names.map((name) => path.join(dir, name))).find((file) => fs.existsSync(file));
  return found ?? assert.fail(`${names[0]} is not on PATH: run scripts/setup.sh`);
}

export const run = async (file, ...args) => (await promisify(execFile)(file, args)).stdout;

export function signJwt(secret, user, claims = {}) {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const signed = `${encode({ alg: "HS256", typ: "JWT" })}.${encode({ ...claims, sub: user, exp: Math.floor(Date.now() / 1000) + 3600 })}`;
  return `${signed}.${createHmac("sha256", secret).update(signed).digest("base64url")}`;
}

export async function startRedis() {
  const port = `${(await freePorts(1))[0]}`;
  const server = launch(["--bind", "127.0.0.1", "--port", port, "--save", ""], program("redis-server"));
  const command = (...args) => run("redis-cli", "-p", port, ...args);
  await until("Redis answers", () => command("ping").catch(() => false));
  return { url: `redis://127.0.0.1:${port}`, command, stop: server.stop };
}

const AXE = fs.readFileSync(createRequire(import.meta.url).resolve("axe-core/axe.min.js"), "utf8");

/** Fails on what axe-core calls serious or critical. It takes a page of Playwright or of Puppeteer. */
export async function assertAccessible(page) {
  await page.evaluate(`${AXE}; null`);
  const found = await page.evaluate(async () => {
    const { violations } = await globalThis.axe.run({ resultTypes: ["violations"], preload: false });
    return violations.filter(({ impact }) => impact === "serious" || impact === "critical").map(({ id, nodes }) => `${id}: ${nodes[0].html}`);
  });
  assert.deepEqual(found, []);
}

export const CHROMIUM_ARGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

export class Browser {
  static async start() {
    const executablePath = program("chromium", "chromium-browser");
    return Object.assign(new Browser(), { chromium: await chromium.launch({ executablePath, args: CHROMIUM_ARGS }) });
  }

  /** A page with its own cookies. `close` fails on a script error, a policy violation or an outside request. */
  async page(options = {}) {
    const context = await this.chromium.newContext({ locale: "en-US", reducedMotion: "reduce", ...options });
    context.setDefaultTimeout(TIMEOUT_MS);
    return this.#tab(context, []);
  }

  async #tab(context, faults) {
    const page = await context.newPage(), requests = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("dialog", (dialog) => faults.push(`a dialog opened: ${dialog.message()}`) && dialog.dismiss());
    page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => {
      requests.push({ url: request.url(), method: request.method(), headers: request.headers(), at: Date.now() });
      if (!/^(file:|data:|(blob:)?http:\/\/127\.0\.0\.1:)/.test(request.url())) faults.push(`outside request: ${request.url()}`);
    });
    return Object.assign(page, {
      sent: (method, pattern) => requests.filter((request) => request.method === method && pattern.test(request.url)),
      /** Another tab of the same browser, on the same address. */
      duplicate: async () => {
        const tab = await this.#tab(context, faults);
        await tab.goto(page.url());
        return tab;
      },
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

function balance(nodes) {
  let turn = 0;
  return serve((request, response) => {
    const { method, headers } = request;
    const onward = http.request(nodes[turn++ % nodes.length].url + request.url, { method, headers }, (reply) => {
      reply.pipe(response.writeHead(reply.statusCode, reply.headers));
    });
    request.pipe(onward).on("error", () => response.destroy());
    response.on("close", () => onward.destroy());
  });
}

/** A gateway in front of a one-page shop. Each test adds its own sale. */
export class Gateway {
  #sales = [];
  #reloads = Promise.resolve();
  #secret = randomBytes(32).toString("hex");
  token = randomBytes(16).toString("hex");
  dir = fs.mkdtempSync(path.join(os.tmpdir(), "dropgate-browser-"));
  /** The first has the ledger. */
  #nodes = [];

  /**
   * A fleet is a worker and two gateways on one Redis, behind a balancer with no stickiness.
   * `stop` is safe after a start that failed half-way.
   */
  async start({ fleet = false } = {}) {
    this.shop = await serve((request, response) => this.#shopPage(request, response));
    this.redis = fleet ? await startRedis() : undefined;
    const roles = fleet ? ["worker", "gateway", "gateway"] : ["all"];
    const urls = (await freePorts(2 * roles.length)).map((port) => `http://127.0.0.1:${port}`);
    this.#nodes = roles.map((role, at) => ({ role, url: urls.pop(), adminUrl: urls.pop(), file: path.join(this.dir, at ? `gateway-${at}.yaml` : "dropgate.yaml") }));
    this.balancer = fleet ? await balance(this.#nodes.slice(1)) : undefined;
    this.url = (this.balancer ?? this.#nodes[0]).url;
    this.adminUrl = this.#nodes[0].adminUrl;
    for (const node of this.#nodes) {
      this.#writeConfig(node);
      node.process = launch(["run", "-c", node.file, "--role", node.role]);
      await until("the process is ready", () => {
        node.process.output();
        return fetch(`${node.adminUrl}/readyz`).then((response) => response.ok, () => false);
      });
    }
    this.process = this.#nodes[0].process;
  }

  // JSON is YAML. The limits are the defaults, which the widget has to live with.
  #writeConfig({ file, url, adminUrl }) {
    fs.writeFileSync(file, JSON.stringify({
      listen: { http: new URL(url).host },
      admin: { listen: new URL(adminUrl).host, token: this.token },
      redis: this.redis?.url,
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
    const attributes = [...searchParams].filter(([name]) => name !== "product").map(([name, value]) => `${name}="${escape(value)}"`).join(" ");
    // One element for each `product`; an empty one shows the whole sale.
    const products = searchParams.has("product") ? searchParams.getAll("product") : [""];
    const elements = products.map((id) => `<drop-gate ${attributes} ${id && `product="${escape(id)}"`}></drop-gate>`).join("");
    const policy = `default-src 'none'; script-src ${this.url}; connect-src ${this.url}; img-src data:`;
    const body = pathname === "/" ? `<script src="${this.url}/drop/dropgate.js" defer></script>${elements}` : "Another page";
    response.writeHead(200, { "Content-Type": "text/html; charset=utf-8", "Content-Security-Policy": policy });
    response.end(`<!doctype html><html lang="en"><title>Shop</title><link rel="icon" href="data:,"><body>${body}`);
  }

  /** Adds a sale by a reload. Its one product is `item`, unless `product` says otherwise. */
  async addSale(sale, product = {}) {
    const products = [{ id: "item", stock: 1, price: 49_900, ...product }];
    await this.#reload((sales) => [...sales, { checkout: "/checkout?order={order}", currency: "EUR", products, ...sale }]);
    await this.#everyGatewaySays(sale.id, ({ left }) => left > 0);
  }

  /** Changes a sale by a reload. */
  async change(id, changes) {
    await this.#reload((sales) => sales.map((sale) => (sale.id === id ? { ...sale, ...changes } : sale)));
    await this.#everyGatewaySays(id, ({ opens }) => opens === (changes.opens ?? opens));
  }

  async #everyGatewaySays(sale, check) {
    for (const { url } of this.#nodes.filter(({ role }) => role !== "worker")) {
      await until("the sale is loaded", async () => check(await (await fetch(`${url}/drop/sales/${sale}`)).json()));
    }
  }

  #reload(edit) {
    const reloaded = this.#reloads.then(async () => {
      const before = this.#sales;
      this.#sales = edit(before);
      try {
        this.#writeConfig(this.#nodes[0]);
        await this.admin("POST", "/reload?force=true");
      } catch (error) {
        this.#sales = before;
        throw error;
      }
    });
    this.#reloads = reloaded.catch(() => {});
    return reloaded;
  }

  jwt(user, claims) {
    return signJwt(this.#secret, user, claims);
  }

  async admin(method, route) {
    const request = { method, headers: { Authorization: `Bearer ${this.token}` }, signal: AbortSignal.timeout(TIMEOUT_MS) };
    const response = await fetch(this.adminUrl + route, request);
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

  /** Pays, cancels or refunds a buyer's newest order. */
  async settle(sale, buyer, step) {
    const { order } = await until("the ledger has the order", async () => (await this.orders(sale)).findLast(({ user }) => user === buyer));
    await this.admin("POST", `/orders/${order}/${step}`);
  }

  async sale(id) {
    return (await fetch(`${this.url}/drop/sales/${id}`)).json();
  }

  /** Opens a queue or a lottery now that its buyers have entered, however long that took, and waits for the draw. */
  async draw(id, ...gates) {
    await this.change(id, { opens: inSeconds(1) });
    await this.#everyGatewaySays(id, ({ drawn }) => drawn);
    await Promise.all(gates.map((gate) => gate.wake()));
  }

  signIn(page, user, claims) {
    return page.context().addCookies([{ name: "session", value: this.jwt(user, claims), url: this.url }]);
  }

  /** Opens the shop's page as `user`. `prepare` runs before it loads. */
  async visit(browser, sale, user, { products = ["item"], attributes = {}, prepare, site = this.url } = {}) {
    const page = await browser.page();
    if (user) await this.signIn(page, user);
    await prepare?.(page);
    await page.goto(`${site}/?${new URLSearchParams([...Object.entries({ sale, ...attributes }), ...products.map((id) => ["product", id])])}`);
    const gates = products.map((_, at) => widget(page.locator("drop-gate").nth(at)));
    return { page, gate: gates[0], gates };
  }

  command(...args) {
    return run(BINARY, ...args, "-c", this.#nodes[0].file);
  }

  async stop() {
    await Promise.all([...this.#nodes.map((node) => node.process?.stop()), this.shop?.close(), this.balancer?.close()]);
    await this.redis?.stop();
    fs.rmSync(this.dir, { recursive: true });
  }
}

/** Gives the suite that calls it a gateway and a browser. `visit` is the gateway's, in that browser. */
export function shopForSuite() {
  const gateway = new Gateway();
  let browser;
  before(async () => {
    await gateway.start();
    browser = await Browser.start();
  });
  after(() => Promise.all([gateway.stop(), browser?.stop()]));
  return { gateway, visit: (...args) => gateway.visit(browser, ...args) };
}

/** A <drop-gate> as a buyer meets it. */
export function widget(element) {
  const part = (name) => element.locator(`[part~="${name}"]`);
  return {
    element,
    part,
    press: (name) => element.getByRole("button", { name }).click(),
    shows: (text) => element.getByText(text).first().waitFor(),
    choose: (name) => part("option").filter({ hasText: name }).locator("input").click(),
    orders: () => part("order-row").evaluateAll((rows) => rows.map((row) => ["item", "status"].map((name) => row.querySelector(`[part="order-${name}"]`).textContent).join(": "))),
    async release(name) {
      for (const label of ["Release", "Yes, release"]) await element.getByRole("button", { name: `${label} ${name}`, exact: true }).click();
    },
    /** As when its tab is shown again. */
    wake: () => element.evaluate(() => document.dispatchEvent(new Event("visibilitychange"))),
    /** Buys, and clicks again only if a starved machine made the token request time out. */
    async win(name = "Buy now") {
      await this.press(name);
      const busy = element.getByText("Nothing was ordered");
      await element.getByText("It is yours", { exact: true }).or(busy).waitFor();
      if (await busy.isVisible()) await this.press(name);
      await this.reaches("held");
    },
    async reaches(...states) {
      let state;
      await until("the state changes", async () => states.includes((state = await element.getAttribute("state"))))
        .catch(async () => assert.fail(`wanted ${states}, but the widget is ${state}: ${await part("card").innerText()}`));
      return state;
    },
  };
}
