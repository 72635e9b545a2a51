// A drop on a folder of HTML, as docs/folder.md sets it up.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { it } from "node:test";
import { Browser, freePorts, launch, until, widget } from "./harness.js";

const dropgate = (...args) => execFileSync(process.env.DROPGATE_BIN ?? "target/debug/dropgate", args, { encoding: "utf8" }).trim();

it("a folder, one changed line in the file of `init`, and one command give a working drop", async (t) => {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "dropgate-folder-")), file = path.join(dir, "dropgate.yaml");
  dropgate("init", dir);
  fs.cpSync("examples/folder", path.join(dir, "public"), { recursive: true });
  // Only the test needs other ports.
  const [site, admin] = (await freePorts(2)).map((port) => `127.0.0.1:${port}`);
  const written = fs.readFileSync(file, "utf8").replace("127.0.0.1:8080", site).replace("127.0.0.1:9090", admin);
  fs.writeFileSync(file, written.replace(/^#origin: .*/m, "origin: ./public"));
  const [gateway, browser] = [launch(["run", "-c", file]), await Browser.start()];
  t.after(async () => {
    await Promise.all([gateway.stop(), browser.stop()]);
    fs.rmSync(dir, { recursive: true });
  });
  await until("the gateway is ready", () => gateway.output().includes("ready as"));

  const [stranger, ann] = [await browser.page(), await browser.page()];
  await stranger.goto(`http://${site}/`);
  await widget(stranger.locator("drop-gate")).reaches("signed_out");
  await ann.goto(`http://${site}/#${dropgate("jwt", "ann", "-c", file)}`);
  const gate = widget(ann.locator("drop-gate"));
  await gate.press("Buy now");
  await gate.reaches("held");
  const [order] = dropgate("orders", "launch", "--json", "-c", file).split("\n").map((line) => JSON.parse(line));
  assert.equal(order.user, "ann");
  dropgate("pay", order.order, "-c", file);
  await gate.reaches("paid");
  await Promise.all([stranger.finish(), ann.finish()]);
});
