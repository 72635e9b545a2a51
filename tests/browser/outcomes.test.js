// What the widget tells a buyer off the main path: signed out, on another device, between turns, or too late.
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { WHOLE, assertAccessible, inSeconds, shopForSuite, sizes, until, widget } from "./harness.js";

const LOTTERY = { mode: "lottery", opens: inSeconds(3600), turn: "10m" };
const QUEUE = { ...LOTTERY, mode: "queue" };
const QUICK = { attributes: { cooldown: "0" } };

/** Keeps every title that the page's cards show from now on. */
async function watchTitles(page) {
  await page.evaluate(() => {
    const { shadowRoot } = document.querySelector("drop-gate");
    const note = () => shadowRoot.querySelectorAll('[part="title"]').forEach(({ textContent }) => globalThis.titles.add(textContent));
    globalThis.titles = new Set();
    new MutationObserver(note).observe(shadowRoot, { subtree: true, childList: true });
    note();
  });
  return () => page.evaluate(() => [...globalThis.titles]);
}

describe("a buyer is told the truth", { concurrency: 4 }, () => {
  const { gateway, visit } = shopForSuite();
  const enter = (user, sale, query = "") => gateway.post(user, `${sale}/entry?${query}`);
  const showsPlace = (gate, place) => until(`the place is ${place}`, async () => (await gate.part("figure").first().innerText()) === `Your place\n${place}`);

  it("who comes back to a lottery signed out, in any state of the sale", async () => {
    await gateway.addSale({ id: "back", ...LOTTERY });
    await enter("returning", "back");
    await gateway.draw("back");
    const { page, gate } = await visit("back", null, { attributes: { login: "/login" } });
    const steps = [
      () => {},
      () => gateway.admin("POST", "/sales/back/pause"),
      () => gateway.admin("POST", "/sales/back/resume").then(() => gateway.change("back", { closes: inSeconds(0.5) })),
    ];
    for (const [at, state] of ["sold_out", "paused", "closed"].entries()) {
      await steps[at]();
      await until(`the sale is ${state}`, async () => (await gateway.sale("back")).state === state);
      await page.reload();
      await gate.shows("Sign in to see your result");
      assert.ok(await gate.element.getByRole("link", { name: "Sign in" }).isVisible());
    }
    await gateway.signIn(page, "returning");
    await page.reload();
    await gate.win("Confirm my order");
    await page.finish();
  });

  it("who is offered one size while another is unpaid", async () => {
    await gateway.addSale({ id: "both", waitlist: true, turn: "5m", products: sizes(1, 1) });
    await Promise.all([gateway.buy("rival", "both", "s42"), gateway.buy("greedy", "both", "s41")]);
    const [{ page, gate }, small] = await Promise.all([visit("both", "greedy", WHOLE), visit("both", "greedy", { products: ["s41"] })]);
    await gate.choose("EU 42");
    await gate.press("Join the waiting list");
    await gate.shows("You are on the waiting list");
    await small.gate.wake();
    await small.gate.shows("Entry no. 1");
    await gateway.settle("both", "rival", "cancel");
    await gate.reaches("turn");
    assert.match((await gate.part("figure").allInnerTexts()).join(), /^Time to confirm\n0[45]:\d\d,Time to pay\n1[45]:\d\d$/);
    assert.ok(await gate.element.getByRole("link", { name: "Pay now" }).isVisible());
    await assertAccessible(page);
    // The page of the other size has no element for the offer, and shows it all the same.
    await small.gate.press("Confirm my order");
    await gate.reaches("held");
    assert.deepEqual(await gate.orders(), ["1 × EU 41: To be paid", "1 × EU 42: To be paid"]);
    await Promise.all([page.finish(), small.page.finish()]);
  });

  it("whose phone buys the last unit while their laptop is open", async () => {
    await gateway.addSale({ id: "laptop" });
    const { page, gate } = await visit("laptop", "two-handed");
    await gate.reaches("open");
    const titles = await watchTitles(page);
    await gateway.buy("two-handed", "laptop");
    await gate.reaches("held");
    assert.ok(!(await titles()).includes("Sold out"));
    await page.finish();
  });

  it("who loses the reply for the last unit and closes that tab", async () => {
    await gateway.addSale({ id: "tab" });
    const { page, gate } = await visit("tab", "closer");
    const other = await page.duplicate(), left = widget(other.locator("drop-gate"));
    await left.reaches("open");
    const titles = await watchTitles(other), sent = new Promise((resolve) => page.route(/\/buy\b/, (route) => resolve(route.fetch())));
    await gate.press("Buy now");
    await sent;
    await page.close();
    await left.reaches("held");
    assert.ok(!(await titles()).includes("Sold out"));
    await other.finish();
  });

  for (const status of ["held", "paid"]) {
    it(`who may take three and has one ${status}`, async () => {
      const id = `three-${status}`;
      await gateway.addSale({ id, per_user: 3, waitlist: true, products: sizes(1, 1, 1) });
      await Promise.all([gateway.buy(`rival-${id}`, id, "s43"), gateway.buy(id, id, "s41")]);
      if (status === "paid") await gateway.settle(id, id, "pay");
      const { page, gate } = await visit(id, id, WHOLE);
      await gate.reaches(status);
      await gate.choose("EU 43");
      await gate.press("Join the waiting list");
      await showsPlace({ part: (name) => gate.part(name).filter({ hasText: "Your place" }) }, 1);
      await gate.choose("EU 42");
      await gate.press("Buy more");
      await until("there are two orders", async () => (await gate.orders()).includes("1 × EU 42: To be paid"));
      await page.finish();
    });
  }

  it("whose turn or order in a queue has run out", async () => {
    await gateway.addSale({ id: "slow", ...QUEUE, turn: "4s", pay_within: "2s", admit: "1/h" }, { stock: 5 });
    const { page, gate } = await visit("slow", "dozer");
    await gate.reaches("enter");
    await gateway.draw("slow");
    // The second entrant waits behind the first, so there is no second round.
    const { receipt } = await enter("dozer", "slow");
    await enter("behind", "slow");
    await until("their turn has come", async () => (await gateway.sale("slow")).frontier === 1);
    const { token } = await gateway.post("dozer", "slow/products/item/token", { "X-Drop-Entry": receipt });
    await gateway.post("dozer", "slow/products/item/buy", { "X-Drop-Token": token });
    await gate.wake();
    await gate.reaches("lapsed");
    await gate.shows("If units are left when everyone has had a turn, you can buy here.");
    await gate.shows("Your order was not paid in time.");
    await page.finish();
  });

  it("in a queue's second round, however many come late", async () => {
    await gateway.addSale({ id: "round", ...QUEUE, turn: "1s", admit: "1/s" }, { stock: 5 });
    await enter("early", "round");
    await gateway.draw("round");
    await until("the second round has begun", async () => (await gateway.sale("round")).second_round);
    const { page, gate } = await visit("round", "early", QUICK);
    await gate.shows("Some units are left, and you can buy them now.");
    const titles = await watchTitles(page);
    await Promise.all([1, 2, 3, 4].map((n) => enter(`late-${n}`, "round")));
    await until("the latecomers have been called", async () => {
      await Promise.all([page.waitForResponse(/\/round$/), gate.wake()]);
      assert.ok(await gate.part("figure").isHidden());
      return (await gateway.sale("round")).frontier === 5;
    });
    assert.deepEqual(await titles(), ["On sale now"]);
    await gate.win();
    await page.finish();
  });

  for (const [name, terms] of [["lottery", LOTTERY], ["waiting list", { waitlist: true }]]) {
    it(`whose size has gone for good in a ${name}, while other sizes are held`, async () => {
      const id = `gone-${name[0]}`, [first, second] = [`${id}-1`, `${id}-2`];
      await gateway.addSale({ id, ...terms, products: sizes(1, 1) });
      if (terms.waitlist) await Promise.all([gateway.buy(first, id, "s41"), gateway.buy(`${id}-other`, id, "s42")]);
      else await Promise.all([enter(first, id, "product=s41"), enter(`${id}-other`, id, "product=s42")]);
      await enter(second, id, "product=s41");
      if (!terms.waitlist) await gateway.draw(id);
      const { user: winner } = (await gateway.orders(id)).find(({ product }) => product === "s41");
      const { page, gate } = await visit(id, winner === first ? second : first, WHOLE);
      await gate.reaches("standby");
      await gateway.settle(id, winner, "pay");
      await gate.shows("You did not win");
      if (terms.waitlist) {
        await gate.choose("EU 42");
        await gate.press("Join the waiting list");
        await showsPlace(gate, 1);
      }
      await page.finish();
    });
  }

  it("of their place for a size, which falls as others are served or leave", async () => {
    await gateway.addSale({ id: "next", waitlist: true, products: sizes(1, 1) });
    await Promise.all([gateway.buy("has-41", "next", "s41"), gateway.buy("has-42", "next", "s42")]);
    await enter("ahead", "next", "product=s42");
    await Promise.all(Array.from({ length: 60 }, (_, n) => enter(`for-41-${n}`, "next", "product=s41")));
    await enter("quitter", "next", "product=s42");
    const { page, gate } = await visit("next", "hopeful", { products: ["s42"] });
    await gate.press("Join the waiting list");
    await showsPlace(gate, 3);
    await gateway.settle("next", "has-42", "cancel");
    await showsPlace(gate, 2);
    const quitter = await visit("next", "quitter", WHOLE);
    for (const label of ["Leave the waiting list", "Yes, give up my place"]) await quitter.gate.press(label);
    await quitter.gate.reaches("sold_out");
    await showsPlace(gate, 1);
    await Promise.all([page.finish(), quitter.page.finish()]);
  });

  it("who asks for three and gets two", async () => {
    await gateway.addSale({ id: "vinyl", ...LOTTERY }, { name: "Vinyl", stock: 2, per_user: 3, price: 3000 });
    const { page, gate } = await visit("vinyl", "collector");
    await gate.part("quantity").selectOption("3");
    await gate.press("Enter the draw");
    await gate.shows("Entry no. 1 · 3 × Vinyl");
    await gateway.draw("vinyl", gate);
    await gate.shows("You won");
    assert.deepEqual(await gate.orders(), ["2 × Vinyl: To be confirmed"]);
    assert.equal(await gate.part("total").innerText(), "Total\n€60.00");
    assert.doesNotMatch(await gate.part("card").innerText(), /3 ×/);
    await page.finish();
  });

  it("who queues between two waves", async () => {
    await gateway.addSale({ id: "waves", ...QUEUE, release: { share: 0.5, every: "10m" } }, { stock: 2 });
    const { receipt } = await enter("first", "waves");
    await gateway.draw("waves");
    await until("their turn has come", async () => (await gateway.sale("waves")).frontier === 1);
    const { token } = await gateway.post("first", "waves/products/item/token", { "X-Drop-Entry": receipt });
    await gateway.post("first", "waves/products/item/buy", { "X-Drop-Token": token });
    const { page, gate } = await visit("waves", "second");
    await gate.press("Join the queue");
    await gate.reaches("waiting");
    assert.equal(await gate.part("hint").textContent(), "More units are on their way.");
    assert.match(await gate.part("wait").textContent(), /^Next units in (09|10):\d\d$/);
    await page.finish();
  });

  it("whose offer has expired", async () => {
    await gateway.addSale({ id: "unconfirmed", ...LOTTERY, turn: "1s" });
    await enter("absent", "unconfirmed");
    await gateway.draw("unconfirmed");
    const { page, gate } = await visit("unconfirmed", "absent");
    await gate.shows("You won, but did not confirm in time.");
    assert.doesNotMatch(await gate.part("card").innerText(), /paid/);
    await page.finish();
  });

  it("whose changed choices miss the close", async () => {
    await gateway.addSale({ id: "missed", ...LOTTERY, products: sizes(1, 1) });
    await enter("fickle", "missed", "product=s41");
    const { page, gate } = await visit("missed", "fickle", WHOLE);
    await gate.choose("EU 42");
    await page.route(/\/entry\?/, async (route) => {
      await gateway.change("missed", { entry: { closes: inSeconds(-1) } });
      await route.continue();
    });
    await gate.press("Save my choices");
    for (const reload of [false, true]) {
      if (reload) await page.reload();
      await gate.shows("Entries closed before your changes were saved. Your earlier choices stand.");
      assert.equal(await gate.part("entry").textContent(), "Entry no. 1 · EU 41");
    }
    await page.finish();
  });

  it("who loses the race for a size", async () => {
    await gateway.addSale({ id: "race", products: sizes(1, 1) });
    const prepare = (page) => page.route(/\/buy\b/, (route) => gateway.buy("quicker", "race", "s41").then(() => route.continue()), { times: 1 });
    const { page, gate } = await visit("race", "slower", { ...WHOLE, prepare });
    await gate.choose("EU 41");
    await gate.press("Buy now");
    await gate.shows("Someone was quicker and got the last one: EU 41.");
    await gate.choose("EU 42");
    await gate.win();
    await page.finish();
  });

  it("who enters or releases while offline", async () => {
    await gateway.addSale({ id: "tunnel", ...LOTTERY });
    const { page, gate } = await visit("tunnel", "commuter", QUICK);
    async function offline(act) {
      await page.context().setOffline(true);
      await act();
      await gate.shows("No connection to the shop. Please try again.");
      await page.context().setOffline(false);
    }
    await gate.reaches("enter");
    await offline(() => gate.press("Enter the draw"));
    await gate.press("Enter the draw");
    await gate.reaches("entered");
    await gateway.draw("tunnel", gate);
    await gate.reaches("turn");
    await offline(() => gate.release("item"));
    await gate.win("Confirm my order");
    await page.finish();
  });

  it("and keeps their picks through a refresh and a sign-in, but not for the next account", async () => {
    await gateway.addSale({ id: "ranks", ...LOTTERY, products: sizes(1, 1, 1) });
    await gateway.addSale({ id: "pick", per_user: 2, products: sizes(2, 2) });
    const { page, gate } = await visit("ranks", null, WHOLE), ranks = () => gate.part("rank").allTextContents();
    async function reloadAs(user, state) {
      await gateway.signIn(page, user);
      await page.reload();
      await gate.reaches(state);
    }
    for (const size of [43, 41]) await gate.choose(`EU ${size}`);
    await reloadAs("ranker", "enter");
    assert.deepEqual(await ranks(), ["2", "", "1"]);
    await gate.choose("EU 42");
    await reloadAs("ranker", "enter");
    assert.deepEqual(await ranks(), ["2", "3", "1"]);
    await reloadAs("sibling", "enter");
    assert.deepEqual(await ranks(), ["", "", ""]);

    await page.goto(`${gateway.url}/?sale=pick`);
    await gate.choose("EU 42");
    await gate.part("quantity").selectOption("2");
    await reloadAs("sibling", "open");
    await gate.win();
    assert.deepEqual(await gate.orders(), ["2 × EU 42: To be paid"]);
    await page.finish();
  });

  it("by one element for each size of a lottery", async () => {
    await gateway.addSale({ id: "each", ...LOTTERY, products: sizes(1, 1, 1) });
    const { page, gates } = await visit("each", "sizer", { products: ["s41", "s42", "s43"] });
    const showTitles = (...wanted) => until(`the titles are ${wanted}`, async () => `${await page.locator('[part="title"]').allTextContents()}` === `${wanted}`);
    const [IN, OUT] = ["You are in", "Not among your choices"];
    await gates[0].press("Enter the draw");
    await gates[1].press("Add to my choices");
    await showTitles(IN, IN, OUT);
    await gates[0].press("Remove from my choices");
    await showTitles(OUT, IN, OUT);
    assert.equal(await gates[2].part("entry").textContent(), "Entry no. 1 · EU 42");
    for (const label of ["Withdraw my entry", "Yes, give up my place"]) await gates[1].press(label);
    await page.reload();
    await showTitles(...Array(3).fill("Entries are open"));
    await page.finish();
  });

  it("who checked the draw before it was made, with the public value", async () => {
    await gateway.addSale({ id: "public", ...LOTTERY, draw: { public_source: "Saturday's numbers" } });
    const { page, gate } = await visit("public", "sceptic");
    await gate.press("Enter the draw");
    await gate.press("Check this draw");
    await gate.shows("The draw has not been made yet.");
    await gateway.change("public", { opens: inSeconds(1) });
    await until("the value is taken", () => gateway.command("draw", "mix", "public", "04 08 15").then(() => true, () => false));
    await gate.wake();
    await gate.shows(/place 1 is right.*Saturday's numbers.*The public value was: 04 08 15\./);
    await page.finish();
  });

  it("who becomes eligible while the page is open", async () => {
    await gateway.addSale({ id: "members", eligibility: { verified: "member" } });
    const { page, gate } = await visit("members", "newcomer", QUICK);
    await gate.press("Buy now");
    await gate.reaches("barred");
    await gateway.signIn(page, "newcomer", { member: true });
    await gate.win(/^Try again$/);
    await page.finish();
  });

  it("though the script for entries fails to load once", async () => {
    await gateway.addSale({ id: "script", ...QUEUE });
    const { page, gate } = await visit("script", "unlucky", { prepare: (page) => page.route(/entries\.js/, (route) => route.abort(), { times: 1 }) });
    await gate.press("Join the queue");
    await gate.reaches("entered");
    await page.finish();
  });
});
