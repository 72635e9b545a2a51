// Random histories of two devices in one sale. After each step both cards are compared with what the gateway has.
// A seed fixes the dice, though not the draw or the timing. DROPGATE_SEED=N plays another.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { after, before, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Browser, Gateway, WHOLE, inSeconds, sizes, until } from "./harness.js";

const SEED = process.env.DROPGATE_SEED ?? "1";
const [LEAST_STEPS, MOST_STEPS] = [40, 300];
const LIMIT = 2;
const USERS = ["ann", "bob"];
const [CALM, HURRIED] = [{ turn: "10m", pay_within: "30m" }, { turn: "3s", pay_within: "3s" }];
const SALES = {
  "a waiting list": { waitlist: true },
  "a lottery": { mode: "lottery", opens: inSeconds(3600) },
  "a queue": { mode: "queue", opens: inSeconds(3600) },
};
const STATUSES = {
  "To be paid": "held", "To be confirmed": "offer", Paid: "paid", Cancelled: "cancelled", Refunded: "refunded",
  "Not paid in time": "expired", "Not confirmed in time": "expired", "Not confirmed": "rejected",
};

function dice(seed) {
  let throws = 0;
  return (items) => items[createHash("sha256").update(`${seed} ${throws++}`).digest().readUInt32BE() % items.length];
}

/** What a buyer can read and press. */
const readCard = ({ gate }) => gate.part("card").evaluate((card) => {
  const shown = (selector) => [...card.querySelectorAll(selector)].filter((node) => node.checkVisibility());
  const text = (node, name) => node.querySelector(`[part="${name}"]`).textContent;
  return {
    titles: shown('[part="title"]').map((node) => node.textContent),
    buttons: shown('[part~="action"]:not([aria-disabled="true"])').map((node) => node.textContent),
    clocks: Object.fromEntries(shown('[part="figure"]').map((node) => [text(node, "label"), text(node, "value").split(":").reduce((sum, part) => sum * 60 + Number(part), 0)])),
    rows: shown('[part="order-row"]').map((node) => [text(node, "order-item"), text(node, "order-status")]),
    options: shown('[part~="option"]').map((node) => ({ id: node.control.value, isEnabled: !node.control.disabled, note: text(node, "option-note") })),
  };
});

/** Throws unless the card is true of the sale, the buyer's orders and their entry. */
function assertTrue(card, { sale, orders, entry }, user) {
  const says = (title) => card.titles.includes(title), isTurnedAway = says("Sold out") || says("The sale has ended");
  for (const { id, note } of card.options) assert.equal(parseInt(note, 10) || 0, sale.products.find((product) => product.id === id).left, "the units left");
  if (!user) return assert.deepEqual([card.rows, card.buttons, isTurnedAway], [[], ["Sign in"], false]);

  const statusOf = ({ order, status }) => (status === "held" && entry.order === order && entry.turn_ends ? "offer" : status);
  const rows = card.rows.map(([item, status]) => `${item} ${STATUSES[status]}`);
  assert.deepEqual(rows.sort(), orders.map((order) => `${order.quantity} × EU ${order.product.slice(1)} ${statusOf(order)}`).sort());
  for (const [status, clock, button] of [["held", "Time to pay", "Pay now"], ["offer", "Time to confirm", "Confirm my order"]]) {
    const due = Math.min(...orders.filter((order) => statusOf(order) === status).map((order) => (Date.parse(order.pay_by) - Date.now()) / 1000));
    assert.ok(due === Infinity ? !(clock in card.clocks) : Math.abs(card.clocks[clock] - due) < 3, `${clock} is ${due} s`);
    assert.equal(card.buttons.includes(button), due < Infinity, button);
  }

  const units = orders.filter(({ status }) => status === "held" || status === "paid").reduce((sum, { quantity }) => sum + quantity, 0);
  const mayBuy = sale.state === "open" && units < LIMIT && (sale.mode === "first_come" || Boolean(entry.number && (sale.mode === "lottery" || entry.turn)));
  assert.ok(!isTurnedAway || (!units && sale.left === 0), "turned away");
  assert.ok(mayBuy || !card.buttons.some((label) => label.startsWith("Buy")), "a purchase would be refused");
  for (const { id } of sale.products.filter(({ left }) => mayBuy && left > 0)) assert.ok(card.options.some((option) => option.id === id && option.isEnabled), `${id} can be bought`);
  if (sale.mode === "queue") return assert.equal(says("It is your turn"), mayBuy && !sale.second_round);
  if (entry.outcome !== "waiting") assert.ok(!says("You are on the waiting list"), "it no longer waits");
  if (units) return undefined;
  const isOnSale = sale.products.some(({ id, left }) => left > 0 && entry.choices?.includes(id));
  if (entry.outcome === "waiting" && !isOnSale) assert.deepEqual([says("You are on the waiting list"), card.clocks["Your place"]], [true, entry.waiting_place]);
  return assert.equal(says("You did not win"), entry.outcome === "lost");
}

class History {
  /** What the buyers' cards have been compared with. The history goes on until it has had all that it must. */
  seen = new Set();
  steps = [];
  #isPaused = false;
  #rivals = 0;

  constructor(gateway, id, devices) {
    Object.assign(this, { gateway, id, devices, pick: dice(`${SEED} ${id}`) });
  }

  async #call(user, method, route, headers) {
    const response = await fetch(`${this.gateway.url}/drop/sales/${this.id}/${route}`, { method, headers: { ...headers, Authorization: `Bearer ${this.gateway.jwt(user)}` } });
    return response.json();
  }

  async signIn(device, user) {
    device.user = user;
    await (user ? this.gateway.signIn(device.page, user) : device.page.context().clearCookies());
    return `signs in as ${user}`;
  }

  /** Picks a size if there is one, and presses any button but those that leave the page. */
  async press({ page, gate }, losesReply) {
    let wasLost = false;
    const lose = async (route) => {
      if (route.request().method() === "GET" || route.request().url().endsWith("/token") || wasLost) return route.fallback();
      wasLost = true;
      return route.fetch().then(() => route.abort());
    };
    if (losesReply) await page.route(/\/drop\/sales\//, lose);
    const pressed = await gate.part("card").evaluate((card, [first, second]) => {
      const any = (selector, at) => ((found) => found[at % found.length])([...card.querySelectorAll(selector)].filter((node) => node.checkVisibility()));
      any("input:enabled", first)?.click();
      const giveUp = second % 4 === 0 && any('[part="release"], [part="leave"]', first);
      const button = giveUp || any('[part~="button"][aria-disabled="false"]', second), label = button?.textContent;
      for (let presses = giveUp ? 2 : 1; presses > 0; presses -= 1) button?.click();
      return label;
    }, [this.pick([0, 1, 2, 3, 4, 5]), this.pick([0, 1, 2, 3])]);
    await until("the press has its answer", async () => !(await gate.element.locator("[data-busy]").count()));
    await page.unrouteAll({ behavior: "wait" });
    if (wasLost) this.seen.add("lost reply");
    return `presses ${pressed}${wasLost ? ", and the reply is lost" : ""}`;
  }

  /** Another buyer tries for a size in whatever way the sale allows. */
  async rival() {
    const user = `rival-${this.id}-${(this.#rivals += 1)}`, product = this.pick(["s41", "s42"]), { mode } = await this.gateway.sale(this.id);
    const { receipt } = mode === "queue" ? await this.#call(user, "POST", "entry") : {};
    const { token } = await this.#call(user, "POST", `products/${product}/token`, receipt && { "X-Drop-Entry": receipt });
    const { code } = await this.#call(user, "POST", `products/${product}/buy`, { "X-Drop-Token": `${token}` });
    if (code === "sold_out" && mode === "first_come") await this.#call(user, "POST", `entry?product=${product}`);
    return `a rival tries for ${product}: ${code}`;
  }

  async settle(from, step) {
    const order = this.pick((await this.gateway.orders(this.id)).filter(({ status }) => status === from));
    // It may expire first.
    if (order) await this.gateway.admin("POST", `/orders/${order.order}/${step}`).catch((error) => assert.match(error.message, /: 409 /));
    return `${step} for ${order?.user}`;
  }

  async pause() {
    this.#isPaused = !this.#isPaused && this.pick([true, false]);
    await this.gateway.admin("POST", `/sales/${this.id}/${this.#isPaused ? "pause" : "resume"}`);
    return `paused: ${this.#isPaused}`;
  }

  /** Whatever the step holds or offers runs out. */
  async hurry(step) {
    await this.gateway.change(this.id, HURRIED);
    const done = await step(), isShort = ({ status, pay_by: due }) => status === "held" && Date.parse(due) < Date.now() + 60_000;
    await this.gateway.change(this.id, CALM);
    await this.compare();
    await until("the short holds have expired", async () => !(await this.gateway.orders(this.id)).some(isShort));
    return `in a hurry: ${done}`;
  }

  async step() {
    const device = this.pick(this.devices), press = () => this.press(device, false), cancel = () => this.settle("held", "cancel");
    const steps = [
      press, press, press, press, cancel, cancel,
      () => this.press(device, true),
      () => this.press(device, true),
      () => this.hurry(this.pick([press, press, cancel])),
      () => this.signIn(device, this.pick([...USERS, ...USERS, null])),
      () => this.signIn(device, device.user ? null : "ann"),
      () => device.page.reload().then(() => "reloads"),
      () => this.rival(),
      () => this.settle("held", "pay"),
      () => this.settle("paid", "refund"),
      () => this.pause(),
    ];
    // Left to the dice alone, a history spends long stretches paused or signed out, and seldom buys in a hurry.
    const mayExpire = !this.seen.has("expired") && device.user && (await this.gateway.sale(this.id)).state === "open";
    const likely = [
      ...Array(this.#isPaused ? 4 : 0).fill(() => this.pause()),
      ...Array(device.user ? 0 : 6).fill(() => this.signIn(device, "ann")),
      ...Array(mayExpire ? 8 : 0).fill(() => this.hurry(press)),
    ];
    this.steps.push(`${device.name} (${device.user}): ${await this.pick([...steps, ...likely])()}`);
  }

  async #truth(user) {
    const [sale, orders, entry] = await Promise.all([this.gateway.sale(this.id), this.gateway.orders(this.id), user && this.#call(user, "GET", "entry")]);
    assert.ok(!entry || entry.account, `the entry is ${entry?.code}`);
    return { sale, orders: orders.filter((order) => order.user === user), entry };
  }

  /** The buyer looks at each device. Its card may take a moment, but must become true by itself. */
  compare() {
    return Promise.all(this.devices.map(async (device) => {
      let card, truth, fault;
      await device.gate.wake();
      await until("the card is true", async () => {
        try {
          [truth, card] = [await this.#truth(device.user), await readCard(device)];
          assertTrue(card, truth, device.user);
          return true;
        } catch (error) {
          fault = error;
          // These reads share the buyer's limit with the widget's.
          return sleep(500);
        }
      }).catch(() => assert.fail([`seed ${SEED}, ${device.name}: ${fault.message}`, JSON.stringify(card), JSON.stringify(truth), ...this.steps].join("\n")));
      for (const fact of [device.user ? truth.sale.state : "signed out", ...card.rows.map(([, status]) => STATUSES[status])]) this.seen.add(fact);
    }));
  }
}

describe("a random history keeps two cards true", { concurrency: 4 }, () => {
  const gateways = { SQLite: new Gateway(), Redis: new Gateway() };
  let browser;
  before(async () => {
    await Promise.all([gateways.SQLite.start(), gateways.Redis.start({ fleet: true })]);
    browser = await Browser.start();
  });
  after(() => Promise.all([...Object.values(gateways).map((gateway) => gateway.stop()), browser?.stop()]));

  for (const [kind, store] of [["a waiting list", "Redis"], ...Object.keys(SALES).map((kind) => [kind, "SQLite"])]) {
    it(`in ${kind} on ${store}`, async (t) => {
      const gateway = gateways[store], id = kind.split(" ")[1], { mode } = SALES[kind];
      await gateway.addSale({ id, ...SALES[kind], ...CALM, per_user: LIMIT, products: sizes(1, 1) });
      const visit = async (name, user) => ({ name, user, ...(await gateway.visit(browser, id, user, { ...WHOLE, attributes: { cooldown: "0" } })) });
      const history = new History(gateway, id, [await visit("phone", "ann"), await visit("laptop", "bob")]);
      // Each history starts with an offer, or with a turn.
      if (!mode) await gateway.buy(`early-${id}`, id, "s41");
      for (const user of USERS) await gateway.post(user, `${id}/entry${mode === "queue" ? "" : "?product=s41"}`);
      await (mode ? gateway.draw(id) : gateway.settle(id, `early-${id}`, "cancel"));
      await until("there is an offer", async () => mode === "queue" || (await gateway.orders(id)).some(({ user }) => USERS.includes(user)));
      await history.compare();

      const missing = () => ["held", "expired", "paused", "signed out", "lost reply", mode === "queue" ? "open" : "offer"].filter((fact) => !history.seen.has(fact));
      while (history.steps.length < LEAST_STEPS || missing().length) {
        assert.ok(history.steps.length < MOST_STEPS, [`never ${missing()}`, ...history.steps].join("\n"));
        await history.step();
        await history.compare();
      }
      t.diagnostic(`${history.steps.length} steps: ${[...history.seen]}`);
      await Promise.all(history.devices.map(({ page }) => page.finish()));
    });
  }
});
