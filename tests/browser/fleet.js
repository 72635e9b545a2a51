// A worker and a gateway on real Redis, whose way to each store a test can cut.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { promisify } from "node:util";
import { freePorts, Gateway, launch, until } from "./harness.js";

/** Passes TCP connections on to `port`, until `cut`. */
async function relay(port) {
  const sockets = new Set();
  let isOpen = true;
  const server = net.createServer((client) => {
    if (!isOpen) return client.destroy();
    const target = net.connect(port, "127.0.0.1");
    for (const [from, to] of [[client, target], [target, client]]) {
      sockets.add(from.unref().setNoDelay());
      from.on("error", () => to.destroy()).on("close", () => sockets.delete(from) && to.destroy()).pipe(to);
    }
  }).listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return {
    port: server.address().port,
    stop: () => server.close(),
    restore: () => (isOpen = true),
    cut() {
      isOpen = false;
      for (const socket of sockets) socket.destroy();
    },
  };
}

/** Starts a server that ends with this process, and waits until its output matches `ready`. */
async function server(program, args, ready, options = {}) {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"], ...options });
  let printed = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (printed += text)).unref();
  child.on("error", (error) => (printed += `${error}; scripts/setup.sh installs it`)).unref();
  process.on("exit", () => child.kill("SIGQUIT"));
  await until(`${program} is ready`, () => {
    assert.ok(child.pid && child.exitCode === null, printed);
    return ready.test(printed);
  });
  return child;
}

const postgresTool = (name) => path.join("/usr/lib/postgresql", fs.readdirSync("/usr/lib/postgresql").sort().at(-1), "bin", name);

async function postgres(dir, port) {
  // PostgreSQL refuses to run as root.
  const options = process.getuid() === 0 ? { uid: 65534, gid: 65534, cwd: dir } : {};
  const data = path.join(dir, "postgres");
  fs.mkdirSync(data, { mode: 0o700 });
  fs.chmodSync(dir, 0o755);
  if (options.uid) fs.chownSync(data, options.uid, options.gid);
  const [code] = await once(spawn(postgresTool("initdb"), ["-D", data, "-U", "postgres", "-A", "trust", "--no-sync"], { stdio: "ignore", ...options }), "exit");
  assert.equal(code, 0, "initdb failed");
  return server(postgresTool("postgres"), ["-D", data, "-p", `${port}`, "-k", "", "-h", "127.0.0.1", "-F"], /ready to accept/, options);
}

/** `url` and the buyers' calls go to the gateway, and `admin` to the worker. */
export class Fleet extends Gateway {
  #running = {};
  #servers = [];
  #loginSecret = "login-secret-for-the-browser-tests-0123";
  sales = [];
  adminUrls = {};

  async start(sales) {
    const [redisPort, ledgerPort, ...ports] = await freePorts(5);
    this.#servers.push(await server("redis-server", ["--port", `${redisPort}`, "--bind", "127.0.0.1", "--save", ""], /Ready to accept/, { cwd: this.dir }));
    this.#servers.push(await postgres(this.dir, ledgerPort));
    [this.redis, this.ledger] = await Promise.all([relay(redisPort), relay(ledgerPort)]);
    [this.url, this.adminUrls.worker, this.adminUrls.gateway] = ports.map((port) => `http://127.0.0.1:${port}`);
    [this.adminUrl, this.sales] = [this.adminUrls.worker, sales];
    for (const role of ["worker", "gateway"]) await this.startProcess(role);
  }

  async startProcess(role) {
    const running = (this.#running[role] = launch(["run", "--role", role, "-c", this.#write(role)]));
    await until(`the ${role} is ready`, () => {
      running.output();
      return fetch(`${this.adminUrls[role]}/readyz`).then((response) => response.ok, () => false);
    });
  }

  stopProcess(role, signal) {
    return this.#running[role].stop(signal);
  }

  #write(role) {
    const file = path.join(this.dir, `${role}.yaml`);
    const tokens = ["read", "support", "checkout", "operate"].map((scope) => ({ name: scope, secret: `${scope}-${this.token}`, scopes: [scope] }));
    fs.writeFileSync(file, JSON.stringify({
      listen: { http: new URL(this.url).host },
      admin: { listen: new URL(this.adminUrls[role]).host, token: this.token, tokens },
      origin: this.shop?.url,
      redis: `redis://127.0.0.1:${this.redis.port}`,
      ledger: `postgres://postgres@127.0.0.1:${this.ledger.port}/postgres`,
      threads: 1,
      secret: `purchase-${this.token}`,
      auth: { secret: this.#loginSecret },
      limits: { user: "off" },
      timeouts: { drain: "1s" },
      sales: this.sales,
    }));
    return file;
  }

  /** Publishes `sales` as it is now, through the worker. */
  reload() {
    this.save();
    return this.admin("POST", "/reload");
  }

  /** Writes both files, and publishes nothing. */
  save() {
    for (const role of ["worker", "gateway"]) this.#write(role);
  }

  sql(statement) {
    return promisify(execFile)(postgresTool("psql"), [`postgres://postgres@127.0.0.1:${this.ledger.port}/postgres`, "-c", statement]);
  }

  jwt(user) {
    const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
    const signed = `${encode({ alg: "HS256", typ: "JWT" })}.${encode({ sub: user, exp: Math.floor(Date.now() / 1000) + 3600 })}`;
    return `${signed}.${createHmac("sha256", this.#loginSecret).update(signed).digest("base64url")}`;
  }

  async stop() {
    await Promise.all(Object.values(this.#running).map((running) => running.stop()));
    await Promise.all(this.#servers.map((child) => {
      child.ref();
      child.kill("SIGINT");
      return once(child, "exit");
    }));
    await super.stop();
  }
}
