// The drop that `dropgate init` writes, on its folder of HTML.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { it } from "node:test";
import { Browser, freePorts, launch, until, widget } from "./harness.js";

const dropgate = (...args) => execFileSync(process.env.DROPGATE_BIN ?? "target/debug/dropgate", args, { encoding: "utf8" }).trim();

it("a stranger buys from what `init` writes", async (t) => {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "dropgate-folder-")), file = path.join(dir, "dropgate.yaml");
  dropgate("init", dir);
  // Only the test needs other ports.
  const [site, admin] = (await freePorts(2)).map((port) => `127.0.0.1:${port}`);
  const written = fs.readFileSync(file, "utf8").replace("127.0.0.1:8080", site).replace("127.0.0.1:9090", admin);
  fs.writeFileSync(file, written);
  const [gateway, browser] = [launch(["run", "-c", file]), await Browser.start()];
  t.after(async () => {
    await Promise.all([gateway.stop(), browser.stop()]);
    fs.rmSync(dir, { recursive: true });
  });
  await until("the gateway is ready", () => gateway.output().includes("ready as"));

  const stranger = await browser.page(), gate = widget(stranger.locator("drop-gate"));
  await stranger.goto(`http://${site}/`);
  await gate.win();
  assert.ok(stranger.sent("GET", /\/challenge$/).length);
  const [order] = dropgate("orders", "launch", "--json", "-c", file).split("\n").map((line) => JSON.parse(line));
  assert.match(order.user, /^guest:/);
  dropgate("pay", order.order, "-c", file);
  await gate.reaches("paid");
  await stranger.finish();
});
