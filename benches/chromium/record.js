// Records what Chromium sends on a buyer's visit, for the benchmark to replay.
// Usage: node benches/chromium/record.js > benches/chromium/recording.json
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import http2 from "node:http2";
import net from "node:net";
import { Duplex, PassThrough } from "node:stream";
import tls from "node:tls";
import { chromium } from "playwright-core";

const HOST = "shop.example";
const PREFACE_BYTES = 24;
const FRAME_HEADER_BYTES = 9;
const HEADERS = 1;
const SUPPORTED_GROUPS = 10;
const KEY_SHARE = 51;

// A signed-in visitor who came from an advert. The benchmark gives each buyer values of their own.
const COOKIES = {
  _ga: "GA1.1.1846203957.1798761600",
  _ga_4KQ7X2M9ZD: "GS2.1.s1798761600$o1$g0$t1798761600$j60$l0$h0",
  _fbp: "fb.1.1798761600123.402918375610293847",
  _gcl_au: "1.1.730194826.1798761600",
  session: "login",
};
const PAGE = `<!doctype html><link rel="icon" href="data:,"><script src="/script" defer></script>`;
// One request of each kind that the widget makes, with its options. The path names the kind.
const SCRIPT = `(async () => {
  const style = Object.assign(document.createElement("link"), { rel: "stylesheet", href: "/style" });
  await new Promise((onload) => document.head.append(Object.assign(style, { onload })));
  await fetch("/anonymous", { credentials: "omit" });
  await fetch("/read", { credentials: "include" });
  await fetch("/poll", { credentials: "include", headers: { "X-Drop-Entry": "receipt" } });
  await fetch("/post", { credentials: "include", method: "POST" });
  await fetch("/buy", { credentials: "include", method: "POST", headers: { "X-Drop-Token": "token" } });
  document.title = "done";
})()`;
const FILES = { "/sale/": ["text/html", PAGE], "/script": ["text/javascript", SCRIPT], "/style": ["text/css", ""] };

/** A stream that reads and writes as `socket` does, and the list of chunks that it has read. */
function tap(socket) {
  const chunks = [], readable = socket.pipe(new PassThrough());
  socket.on("data", (chunk) => chunks.push(chunk)).on("error", () => {});
  return { chunks, stream: Duplex.from({ readable, writable: socket }).on("error", () => {}) };
}

/** RFC 8446, section 4.1.2. The reserved values that Chromium adds at random (RFC 8701) are left out. */
function readClientHello(record) {
  const isReal = (code) => (code & 0x0f0f) !== 0x0a0a;
  const vector = (bytes, at) => bytes.subarray(at + 2, at + 2 + bytes.readUInt16BE(at));
  const codes = (bytes) => Array.from({ length: bytes.length / 2 }, (_, n) => bytes.readUInt16BE(2 * n)).filter(isReal);
  const entries = (bytes) => {
    const found = new Map();
    for (let at = 0; at < bytes.length; at += 4 + bytes.readUInt16BE(at + 2)) found.set(bytes.readUInt16BE(at), vector(bytes, at + 2));
    return found;
  };
  const suitesAt = 44 + record[43], suites = vector(record, suitesAt);
  const extensions = entries(vector(record, suitesAt + 2 + suites.length + 2));
  return {
    bytes: 5 + record.readUInt16BE(3),
    cipher_suites: codes(suites),
    groups: codes(vector(extensions.get(SUPPORTED_GROUPS), 0)),
    key_shares: [...entries(vector(extensions.get(KEY_SHARE), 0)).keys()].filter(isReal),
  };
}

function* readFrames(bytes) {
  for (let at = PREFACE_BYTES; at < bytes.length;) {
    const frame = bytes.subarray(at, at + FRAME_HEADER_BYTES + bytes.readUIntBE(at, 3));
    yield { at, frame };
    at += frame.length;
  }
}

const openssl = (args, input) => execFileSync("openssl", args.split(" "), { input, stdio: "pipe" });
const pem = openssl(`req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=${HOST}`);
const keyHash = createHash("sha256").update(openssl("pkey -pubout -outform der", pem)).digest("base64");

const requests = [], connections = [];
const listener = net.createServer((socket) => {
  const outer = tap(socket);
  const inner = tap(new tls.TLSSocket(outer.stream, { isServer: true, key: pem, cert: pem, ALPNProtocols: ["h2"] }));
  const connection = connections.push({ encrypted: outer.chunks, plain: inner.chunks }) - 1;
  const site = http2.createServer().on("stream", (stream, headers, _flags, raw) => {
    const path = headers[":path"], [type, body] = FILES[path] ?? ["application/json", "{}"];
    const fields = raw.flatMap((name, n) => (n % 2 ? [] : [[name, raw[n + 1]]]));
    const { frame } = headerFrames(connection).find((each) => each.frame.readUInt32BE(5) === stream.id);
    requests.push({ kind: path === "/sale/" ? "page" : path.slice(1), connection, frame: frame.toString("hex"), fields });
    stream.respond({ "content-type": type, "cache-control": "no-store" });
    stream.end(body);
  });
  site.emit("connection", inner.stream);
}).listen(0, "127.0.0.1");
const headerFrames = (connection) => [...readFrames(Buffer.concat(connections[connection].plain))].filter(({ frame }) => frame[3] === HEADERS);
await once(listener, "listening");

const browser = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"]).toString().trim(),
  args: [
    `--host-resolver-rules=MAP ${HOST} 127.0.0.1:${listener.address().port}, MAP * ~NOTFOUND`,
    `--ignore-certificate-errors-spki-list=${keyHash}`,
    "--disable-quic",
    "--no-proxy-server",
  ],
});
const context = await browser.newContext();
await context.addCookies(Object.entries(COOKIES).map(([name, value]) => ({ name, value, url: `https://${HOST}/` })));
const page = await context.newPage();
await page.goto(`https://${HOST}/sale/`, { referer: "https://www.google.com/", timeout: 120_000 });
await page.waitForFunction(() => document.title === "done");
const version = browser.version();
await browser.close();

const first = requests[0].connection, line = (value) => JSON.stringify(value);
console.log(`{
"chromium": ${line(version)},
"client_hello": ${line(readClientHello(Buffer.concat(connections[first].encrypted)))},
"preface": ${line(Buffer.concat(connections[first].plain).subarray(0, headerFrames(first)[0].at).toString("hex"))},
"requests": [\n${requests.map(line).join(",\n")}\n]
}`);
process.exit();
