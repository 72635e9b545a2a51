// The card is a pure function of one state, so every state is checked here, without a browser.
import assert from "node:assert/strict";
import fs from "node:fs";
import { it } from "node:test";
import zlib from "node:zlib";
import { isLive, walkStates } from "./states.js";

const read = (file) => fs.readFileSync(new URL(`../../src/web/${file}`, import.meta.url), "utf8");
const english = (script) => JSON.parse(read(`widget/languages/en/${script}.json`));
const [BUILT_IN, WITH_ENTRIES] = [english("dropgate"), { ...english("dropgate"), ...english("entries") }];

const SOURCES = ["timing", "model/orders", "model/model", "model/entry", "panel", "view/view", "view/orders", "view/sale", "view/entry", "entries"];
const viewOf = new Function("ENGLISH", `${SOURCES.map((file) => read(`widget/${file}.js`)).join("")}const entryCode = ENTRY_CODE; return viewOf;`)({});

// What the gateway would do, by docs/fairness.md. None of this is taken from the widget.

const areEntriesOpen = ({ sale }) => sale.stage !== "closed" && !(sale.entriesOpenIn > 0) && sale.entriesCloseIn > 0;
const isOfferUnread = ({ entry, orders }) => entry?.outcome === "won" && !orders.length;
const canCome = (product) => product.allowance > 0 && (product.left > 0 || product.may_return);

function canBuy(state, product) {
  const { sale, entry, login } = state;
  if (login === "out" || sale.stage !== "open" || product.paused || product.left === 0 || product.allowance <= 0) return false;
  if (sale.needsEntry && !entry) return false;
  if (sale.mode === "lottery") return entry.outcome !== "pending";
  return sale.mode !== "queue" || entry.turn === "on" || entry.turn === "second_round";
}

function canJoinList(state, product) {
  const { sale, entry, login } = state, isListed = entry && (!entry.choices.length || entry.choices.includes(product.id));
  return login !== "out" && sale.waitlist && sale.stage === "open" && product.left === 0 && canCome(product) && !isListed && !entry?.order && !entry?.passed;
}

/** Whether pressing the button changes anything. */
function works(state, { does, products: ids = [], quantity = 1, label: [label] }, shown) {
  const { sale, entry, products, orders, login } = state, named = products.filter(({ id }) => ids.includes(id));
  if (does === "login") return login !== "in" && state.canSignIn;
  if (does === "refresh") return shown.phase === "barred";
  if (does === "pay") return shown.lines.some((order) => order.status === "held" && order.dueIn > 0);
  if (does === "wait") {
    // It is off, and says why.
    if (label === "choose.button") return !state.product && shown.choice.enabled.length > 0 && !shown.choice.ids.length;
    if (label === "cooldown.button") return state.cooldown.ms > 0;
    return label === "buy.button" ? sale.stage === "upcoming" : state.attempt || shown.phase === "confirming";
  }
  if (state.attempt) return false;
  if (does === "confirm") return orders.some((order) => order.offer && order.dueIn > 0 && order.product === ids[0]);
  if (does === "buy") return named.length === 1 && canBuy(state, named[0]) && quantity >= 1 && quantity <= Math.min(named[0].left, named[0].allowance);
  if (does === "leave") return entry && (sale.waitlist || (sale.mode === "lottery" && areEntriesOpen(state)));
  if (login === "out" || !areEntriesOpen(state) || entry?.order || entry?.passed || ids.length > 5 || quantity < 1) return false;
  // No choices would mean any product.
  if ((sale.mode === "lottery" || sale.waitlist) && !ids.length) return false;
  return !entry || `${[ids, quantity]}` !== `${[entry.choices, entry.quantity]}`;
}

/** Lines that tell a buyer what they are waiting for. */
const PROMISES = new Set([
  "sold_out.may_return", "sold_out.wave", "paused.hint", "drawing.hint", "waiting.hint", "waiting.empty", "lapsed.later", "leftover.later",
  "standby.hint", "waitlist.joined", "lottery.entered", "queue.entered", "first_come.entered", "not_chosen.hint", "not_chosen.full", "offline.hint", "overdue.hint",
]);

const RULES = {
  "says neither sold out nor ended to someone who holds, or may hold, an order or an offer"(state, { panels }) {
    const mayHold = state.orders.some(isLive) || isOfferUnread(state) || !state.areOrdersKnown || (state.login !== "in" && state.canSignIn);
    const texts = panels.flatMap(({ phase, title = phase, hint, notice = [] }) => [title, hint, notice[0]]);
    return !mayHold || !texts.some((key) => key && /sold out|has ended|did not win/i.test(WITH_ENTRIES[key]) && !(key === "lost" && state.entry?.outcome === "lost"));
  },

  "says that nothing is on sale only when that is so"({ sale, products }, { panels }) {
    const isSelling = sale.stage === "open" && products.some((product) => product.left > 0 && !product.paused && product.allowance > 0);
    return !isSelling || panels.every(({ phase, title = phase }) => !["sold_out", "closed", "none", "no_more"].includes(title));
  },

  "shows every order that can still be lost, with its clock and its button"({ orders, product }, { panels }) {
    const due = orders.filter((order) => order.status === "held" && order.dueIn > 0 && (!order.isElsewhere || order.product === product.id));
    return due.every((order) => panels.some(({ lines, figure, action }) => {
      const isClocked = figure?.label === (order.offer ? "confirm_within" : "pay_within") && figure.ms <= order.dueIn;
      return lines?.includes(order) && isClocked && (order.offer ? action : action?.does === "pay");
    }));
  },

  "shows every other deadline that can cost the buyer something"(state, { panels }) {
    const { sale, entry, products } = state, labels = panels.flatMap(({ figure, then }) => [figure?.label, then?.label]);
    if (!state.areOrdersKnown || !products.some(canCome)) return true;
    if (sale.needsEntry && sale.stage === "upcoming" && areEntriesOpen(state)) return labels.includes("entries_close");
    if (entry?.turn === "on" && sale.stage === "open") return labels.includes("turn_ends");
    const picked = products.find(({ id }) => id === (state.product?.id ?? (state.picks?.ranks ? null : state.picks?.ids[0])));
    return !picked || !canBuy(state, picked) || isOfferUnread(state) || labels.includes("closes_in");
  },

  "shows no deadline that is not one"({ entry, sale }, { panels }) {
    const figures = panels.flatMap(({ figure, then }) => [figure, then]).filter(Boolean);
    return figures.every(({ label, ms, count }) => (ms ?? count) > 0 && (label !== "turn_ends" || entry.turn === "on") && (label !== "place" || sale.stage !== "closed"));
  },

  "has no button that does nothing"(state, { panels }) {
    return panels.every((shown) => [shown.action, shown.leave].every((action) => !action || works(state, action, shown)));
  },

  "leads to every unit that the buyer can get now"(state, { panels }) {
    if (state.attempt || !state.areOrdersKnown || isOfferUnread(state) || state.refusal?.code === "not_eligible") return true;
    const has = (shown, does) => shown.some(({ action }) => action?.does === does || action?.label[0] === "cooldown.button");
    if (state.login === "out") return has(panels, "login");
    if (state.sale.needsEntry && !state.entry) {
      return !areEntriesOpen(state) || !state.products.some(canCome) || has(panels, "enter") || panels[0].action?.label[0] === "choose.button";
    }
    return state.products.every((product) => {
      const does = canBuy(state, product) ? "buy" : canJoinList(state, product) ? "enter" : null;
      if (!does) return true;
      if (state.product) return has(panels, does);
      const picked = viewOf({ ...state, picks: { ids: [product.id], quantity: 1, ranks: false } }).panels;
      return panels.some(({ choice }) => choice?.enabled.includes(product.id)) && has(picked, does);
    });
  },

  "says what to do or to wait for while a unit may still come"(state, { panels }) {
    const { sale, entry, products } = state, isShutOut = sale.needsEntry && !entry && !(sale.entriesCloseIn > 0);
    if (sale.stage === "closed" || isShutOut || !products.some(canCome)) return true;
    return panels.some(({ phase, action, figure, hint }) => action || figure || PROMISES.has(hint) || phase === "loading" || phase === "paid");
  },

  "does not let one win slow the purchase of another product"({ cooldown }, { panels }) {
    return cooldown.won !== "b" || panels.every(({ action, choice }) => action?.label[0] !== "cooldown.button" || choice.ids[0] === "b");
  },

  "has words for all that it shows, in the scripts that such a sale loads"({ sale }, { panels }) {
    const words = sale.kind === "plain" ? BUILT_IN : WITH_ENTRIES;
    return panels.every(({ phase, title = phase, hint, notice, action, leave, figure, then }) =>
      [title, hint, notice?.[0], action?.label[0], leave?.label[0], figure?.label, then?.label].every((key) => !key || key in words));
  },
};

it("shows a true card in every state", (t) => {
  const rules = Object.entries(RULES), broken = new Map(), phases = new Set();
  let states = 0;
  walkStates((state) => {
    const view = viewOf(state);
    states += 1;
    phases.add(view.panels[0].phase);
    for (const [name, holds] of rules) if (!broken.has(name) && !holds(state, view)) broken.set(name, `${name}:\n${JSON.stringify(state)}\n${JSON.stringify(view)}`);
  });
  t.diagnostic(`${states} states`);
  assert.ok(!broken.size, [...broken.values()].join("\n\n"));
  // So the walk leaves out no kind of card. `unknown` has no state, and `checking` and `joining` are steps like `buying`.
  const all = "barred buying closed confirming drawing enter entered entries_closed held lapsed limit loading lost offline open overdue paid paused retrying signed_out sold_out standby turn upcoming waiting";
  assert.deepEqual([...phases].sort(), all.split(" "));
});

it("has every message in every language, with the same placeholders and every plural form", () => {
  const all = { ...WITH_ENTRIES, ...english("check") }, placeholders = (text) => text.match(/{.*?}/g);
  const files = fs.readdirSync(new URL("../../src/web/widget/languages", import.meta.url)).filter((name) => name.endsWith(".json"));
  const languages = files.map((name) => name.replace(".json", ""));
  assert.deepEqual(languages, JSON.parse(read("widget/words.js").match(/LANGUAGES = (.*);/)[1]));
  for (const language of languages) {
    const messages = JSON.parse(read(`widget/languages/${language}.json`)), rules = new Intl.PluralRules(language);
    assert.deepEqual(Object.keys(messages).sort(), Object.keys(all).sort(), language);
    for (const [key, message] of Object.entries(messages)) {
      const forms = typeof message === "string" ? { other: message } : message;
      assert.ok(forms.other && Object.keys(forms).every((form) => rules.resolvedOptions().pluralCategories.includes(form)), `${language} ${key}`);
      for (const text of Object.values(forms)) assert.deepEqual(placeholders(text), placeholders(all[key]), `${language} ${key}`);
    }
  }
});

it("has every text of the waiting page and of its notice in the widget's languages", () => {
  const languages = ["en", ...JSON.parse(read("widget/words.js").match(/LANGUAGES = (.*);/)[1])].sort();
  const pages = JSON.parse(read("waiting/texts.json")), notices = new Function(`${read("room/notice.js")}return NOTICE_TEXTS;`)();
  const names = [...new Set(read("waiting/page.html").match(/(?<=\[\[)\w+/g))].sort();
  assert.deepEqual([pages.map(({ lang }) => lang.slice(0, 2)).sort(), Object.keys(notices).sort()], [languages, languages]);
  for (const texts of pages) {
    assert.deepEqual(Object.keys(texts).sort(), names, texts.lang);
    for (const name of names) assert.deepEqual([Boolean(texts[name]), texts[name].match(/{{.*?}}/g)], [true, pages[0][name].match(/{{.*?}}/g)], `${texts.lang} ${name}`);
  }
  for (const [language, texts] of Object.entries(notices)) assert.equal(texts.filter(Boolean).length, notices.en.length, language);
});

it("is no larger than the widget of 0.3.0", () => {
  const script = Buffer.from(read("dist/dropgate.js")), sizes = [script, zlib.gzipSync(script, { level: 9 }), zlib.brotliCompressSync(script)].map(({ length }) => length);
  assert.ok([51_510, 18_700, 16_595].every((most, at) => sizes[at] <= most), `plain, gzip and Brotli: ${sizes}`);
});
