// The widget in other languages, and on a narrow phone.
import assert from "node:assert/strict";
import fs from "node:fs";
import { describe, it } from "node:test";
import { WHOLE, assertAccessible, inSeconds, shopForSuite, until } from "./harness.js";

const FOLDER = new URL("../../src/web/widget/languages/", import.meta.url);
const wordsOf = (language) => JSON.parse(fs.readFileSync(new URL(`${language}.json`, FOLDER)));
const VARIANTS = ["XS", "Small", "Medium", "Large", "Oversized", "Petite", "Extra tall"].map((name, at) => ({ id: `v${at}`, name, stock: at < 3 ? 1 : 1200, price: 129_900 }));

/** Fails if anything sticks out of the card, or a word in Latin letters is broken over two lines. */
async function assertFits(page) {
  const faults = await page.evaluate(() => {
    const card = document.querySelector("drop-gate").shadowRoot.firstElementChild, { left, right } = card.getBoundingClientRect();
    const found = document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : [];
    for (const walker = document.createTreeWalker(card, NodeFilter.SHOW_TEXT); walker.nextNode(); ) {
      const node = walker.currentNode, box = node.parentElement.closest('[part~="option"], [part~="action"]')?.getBoundingClientRect() ?? { left, right };
      for (const { 0: word, index } of node.data.matchAll(/[\p{Script=Latin}\d]+|\S/gu)) {
        const range = new Range();
        range.setStart(node, index);
        range.setEnd(node, index + word.length);
        const lines = [...range.getClientRects()].filter(({ width }) => width > 0);
        if (lines.length > 1 || lines.some((line) => line.left < box.left || line.right > box.right)) found.push(`${word} in "${node.data}"`);
      }
    }
    return found;
  });
  assert.deepEqual(faults, []);
  await assertAccessible(page);
}

describe("the widget's languages", { concurrency: 2 }, () => {
  const { gateway, visit } = shopForSuite();
  const fetched = (page) => page.sent("GET", /\.json$/).map(({ url }) => url.split("/").pop());

  it("are each fetched once, when the page asks for them, and follow the language's plural rules", async () => {
    await gateway.addSale({ id: "plural", products: [1, 2, 5, 22].map((stock) => ({ id: `p${stock}`, stock })) });
    const { page, gate } = await visit("plural", "polyglot", { products: ["", "p1"] });
    const speak = (lang) => page.evaluate((lang) => void (document.documentElement.lang = lang), lang);
    await gate.shows("On sale now");
    await speak("sv");
    await gate.wake();
    assert.deepEqual(fetched(page), []);
    const files = fs.readdirSync(FOLDER).filter((name) => name.endsWith(".json"));
    for (const language of files.map((name) => name.slice(0, 2))) {
      await speak(`${language}-CH`);
      await gate.wake();
      await gate.shows(wordsOf(language)["open.hint"]);
    }
    await speak("pl");
    await gate.shows(wordsOf("pl").open);
    assert.deepEqual(await gate.part("option-note").allTextContents(), ["Została 1 sztuka", "Zostały 2 sztuki", "Zostało 5 sztuk", "Zostały 22 sztuki"]);
    assert.deepEqual(fetched(page), files);

    await gate.element.evaluate((element) => void (element.messages = { left: { few: "Tylko {n}", other: "Jeszcze {n}" } }));
    await gate.shows("Tylko 22");
    await gate.shows("Jeszcze 5");
    await page.finish();
  });

  it("give way to English while their file cannot be had", async () => {
    await gateway.addSale({ id: "lost" });
    const prepare = (page) => Promise.all([page.clock.install(), page.route(/de\.json$/, (route) => route.abort(), { times: 1 })]);
    const { page, gate } = await visit("lost", "patient", { attributes: { lang: "de" }, prepare });
    await gate.shows("On sale now");
    await page.clock.fastForward(10_000);
    await gate.shows("Jetzt im Verkauf");
    await page.finish();
  });

  for (const language of ["de", "ja"]) {
    it(`fit 360 px in ${language}, with seven variants in whole words`, async () => {
      const words = wordsOf(language), [shop, raffle] = [`shop-${language}`, `raffle-${language}`], days = (count) => inSeconds(count * 86_400);
      await gateway.addSale({ id: shop, per_user: 5, waitlist: true, closes: days(12), products: VARIANTS });
      await gateway.addSale({ id: raffle, mode: "lottery", opens: days(12), entry: { closes: days(11) }, per_user: 2, products: VARIANTS });
      await gateway.buy(`rival-${language}`, shop, "v2");
      const prepare = (page) => page.setViewportSize({ width: 360, height: 740 });
      const { page, gate } = await visit(raffle, null, { ...WHOLE, attributes: { lang: language, cooldown: "0" }, prepare });
      const fitsWith = (key) => gate.shows(words[key].split("{n}")[0]).then(() => assertFits(page));
      const glyphWidth = await page.evaluate(() => Object.assign(document.createElement("canvas").getContext("2d"), { font: "20px sans-serif" }).measureText("抽").width);
      assert.equal(Math.round(glyphWidth), 20, "there is no Japanese font: run scripts/setup.sh");

      await fitsWith("signed_out");
      await gateway.signIn(page, language);
      await gate.wake();
      for (const name of ["Medium", "Oversized"]) await gate.choose(name);
      await fitsWith("lottery.button");
      await gate.press(words["lottery.button"]);
      await gate.press(words["check.button"]);
      await gate.shows(words["guarantee.operator"]);
      // The seed's hash is the one word that is wider than a phone.
      await page.reload();
      await gate.press(words["withdraw.button"]);
      await fitsWith("leave.sure");

      await gate.element.evaluate((element, sale) => element.setAttribute("sale", sale), shop);
      await gate.choose("Oversized");
      await gate.part("quantity").selectOption("3");
      await fitsWith("open");
      await gate.press(words["buy.button"]);
      await gate.reaches("held");
      await gate.choose("Medium");
      await fitsWith("waitlist.button");
      await gate.press(words["waitlist.button"]);
      await fitsWith("standby");
      await gateway.settle(shop, `rival-${language}`, "cancel");
      await until("the offer is shown", async () => gate.wake().then(async () => (await gate.element.getAttribute("state")) === "turn"));
      await gate.part("release").first().click();
      await fitsWith("release.sure");
      await gate.part("release").first().click();
      await gateway.admin("POST", `/orders/${(await gateway.orders(shop)).find(({ product }) => product === "v4").order}/pay`);
      await fitsWith("paid");
      await page.finish();
    });
  }
});
