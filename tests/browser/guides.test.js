// Follows the README and each guide that it lists, block by block, as a reader would.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { after, before, it } from "node:test";
import { Browser, freePorts, run, until, widget } from "./harness.js";

const BINARY = path.resolve(process.env.DROPGATE_BIN ?? "target/debug/dropgate");
const ADMIN = "127.0.0.1:9090";
const LOCAL_ADDRESS = /127\.0\.0\.1:\d+/g;
const read = (/** @type {string} */ file) => fs.readFileSync(file, "utf8");

// A rehearsal must pass every check but those of speed, which depend on the machine.
const PRELUDE = `
exec 2>&1
set -o pipefail
dropgate() {
  case $1 in
    rehearse) { "$DROPGATE" "$@" --json || true; } | jq -ne 'input.checks | all(.ok or (.what | test("within a second|503")))' ;;
    *) "$DROPGATE" "$@" ;;
  esac
}
`;

/** Replaces the top-level sections of `file` that `fragment` has. */
function overlay(/** @type {string} */ file, /** @type {string} */ fragment) {
  const sections = (/** @type {string} */ text) => text.split(/^(?=[a-z_]+:)/m).map((section) => [section.split(":")[0], section]);
  return [...new Map([...sections(file), ...sections(fragment)]).values()].join("\n");
}

/** A terminal and a browser. Every address on loopback is moved to a free port, and nothing else is changed. */
class Reader {
  #printed = "";
  #steps = 0;
  /** @type {Map<string, string>} */
  #addresses = new Map();
  #home = fs.mkdtempSync(path.join(os.tmpdir(), "dropgate-guide-"));

  async start() {
    this.ports = await freePorts(8);
    this.page = await browser.page();
    this.shell = spawn("bash", { cwd: this.#home, env: { ...process.env, DROPGATE: BINARY }, detached: true });
    this.shell.stdout.on("data", (text) => (this.#printed += text));
    await this.type(PRELUDE);
  }

  async stop() {
    const exited = once(this.shell, "close");
    process.kill(-this.shell.pid, "SIGKILL");
    await exited;
    fs.rmSync(this.#home, { recursive: true });
    await this.page.finish();
  }

  #moved(/** @type {string} */ text) {
    return text.replace(LOCAL_ADDRESS, (address) => {
      if (!this.#addresses.has(address)) this.#addresses.set(address, `127.0.0.1:${this.ports.pop()}`);
      return this.#addresses.get(address);
    });
  }

  /** Runs a command that must succeed, and returns what was printed meanwhile. */
  async type(/** @type {string} */ command) {
    const [start, end] = [this.#printed.length, `step ${++this.#steps} ended with`];
    this.shell.stdin.write(`${command}\nprintf '\\n${end} %s\\n' $?\n`);
    const ended = () => new RegExp(`^([^]*)\n${end} (\\d+)\n`).exec(this.#printed.slice(start));
    const [, output, status] = await until("it ends", ended).catch(() => assert.fail(`${command} does not end:\n${this.#printed}`));
    assert.equal(status, "0", `${command}\n${output}`);
    return output.trim();
  }

  async #edit(/** @type {string} */ name, /** @type {(text: string) => string} */ change) {
    const file = path.join(fs.realpathSync(`/proc/${this.shell.pid}/cwd`), name);
    fs.writeFileSync(file, change(fs.existsSync(file) ? read(file) : ""));
  }

  /** Buys the page's product, or enters its lottery. */
  async #visit(/** @type {string} */ url) {
    await this.page.goto(url);
    const gate = widget(this.page.locator("drop-gate"));
    if ((await gate.reaches("open", "enter")) === "open") return gate.win();
    await gate.part("option").first().locator("input").click();
    await gate.part("button").click();
    await gate.reaches("entered");
  }

  async command(/** @type {string} */ line) {
    const [program, first] = line.split(/\s+/);
    // These build the project, or are this test's own command. `make check-install` runs the installation.
    if (program === "make") return run("make", "--dry-run", first);
    if (line.startsWith("cargo install --locked --path . ")) return;
    if (program === "xdg-open") return this.#visit(first);
    await this.type(line);
    if (line.startsWith("dropgate init")) await this.#edit("dropgate.yaml", (text) => this.#moved(text));
    if (line.startsWith("dropgate run")) await this.type(`until curl -fs ${this.#moved(ADMIN)}/readyz; do sleep 0.1; done`);
  }

  async follow(/** @type {string} */ page) {
    const blocks = [...read(page).matchAll(/^```(sh|yaml)\n([^]*?)^```/gm)];
    assert.ok(blocks.length > 0, `${page} has no commands`);
    for (const [, language, written] of blocks) {
      const block = this.#moved(written);
      const [, name] = /^# (\w+\.yaml)\n/.exec(block) ?? [];
      if (name) {
        await this.#edit(name, () => block);
      } else if (language === "yaml") {
        await this.#edit("dropgate.yaml", (text) => overlay(text, block));
        assert.ok((await this.type("cat dropgate.yaml")).includes(this.#moved(ADMIN)), "the admin port is still this test's");
        await this.type("dropgate check");
      } else {
        for (const [command] of block.matchAll(/^.*<<'(\w+)'\n[^]*?^\1$|^.+$/gm)) await this.command(command);
      }
    }
  }

  async statuses() {
    return (await this.type("dropgate orders launch --json | jq -r .status")).split("\n");
  }
}

/** @type {Browser} */
let browser;
before(async () => (browser = await Browser.start()));
after(() => browser?.stop());

/** What each page promises by its end. */
const OUTCOMES = {
  "README.md": async (reader) => assert.deepEqual(await reader.statuses(), ["paid"]),
  "docs/static-drop.md": async (reader) => {
    assert.deepEqual(await reader.statuses(), ["paid"]);
    await widget(reader.page.locator("drop-gate")).reaches("paid");
  },
  "docs/first-drop.md": async (reader) => assert.match(await reader.type("dropgate status --json"), /Limited sneaker/),
  "docs/raffle.md": async (reader) => assert.equal(await reader.type("dropgate entries launch --json | jq -r .outcome"), "won"),
  // Its other transcripts need a cluster. The fleet's own tests run the chart's pods and job.
  "docs/fleet.md": async (reader) => {
    for (const line of ["dropgate init", "dropgate run &"]) await reader.command(line);
    for (const [line] of read("docs/fleet.md").matchAll(/(?<=^\$ )dropgate .*/gm)) await reader.command(line);
    assert.match(await reader.type("dropgate history"), /revision 2, by apply/);
  },
  "docs/sale-day.md": async (reader) => assert.deepEqual(await reader.statuses(), ["refunded"]),
};

const guides = [...read("README.md").split("| Guide |")[1].split("\n\n")[0].matchAll(/\]\((.*?)\)/g)].map(([, page]) => page);

for (const page of ["README.md", ...guides]) {
  it(`${page} works as written`, async (t) => {
    const reader = new Reader();
    await reader.start();
    t.after(() => reader.stop());
    await reader.follow(page);
    await OUTCOMES[page](reader);
  });
}
