// Every state of the widget that a sale can bring about, for a sale of two products, `a` and `b`.

const MINUTE = 60_000;
const KINDS = {
  plain: { mode: "first_come", waitlist: false, needsEntry: false },
  reservation: { mode: "first_come", waitlist: false, needsEntry: true },
  waitlist: { mode: "first_come", waitlist: true, needsEntry: false },
  queue: { mode: "queue", waitlist: false, needsEntry: true },
  lottery: { mode: "lottery", waitlist: false, needsEntry: true },
};
const STOCK = {
  left: { left: 2, may_return: false },
  paused: { left: 2, may_return: false, paused: true },
  held: { left: 0, may_return: true },
  gone: { left: 0, may_return: false },
};
const LOGINS = [["in", false], ["out", true], ["anonymous", true], ["anonymous", false]];
const PICKS = [null, { ids: ["a"], quantity: 2, ranks: false }, { ids: ["b", "a"], quantity: 1, ranks: true }];

/** Each order is a product and what has become of it. */
const PURCHASES = ["", "a held", "a queued", "a overdue", "a paid", "a expired", "b held", "b paid", "a held,b held", "a paid,b cancelled", "a held,b queued"];
const OFFERS = ["a offer", "b offer", "a overdue_offer", "a unconfirmed", "a held", "a paid", "a cancelled", "b held,a offer", "a held,b offer"];
const ORDER = {
  held: { status: "held", dueIn: 9 * MINUTE },
  overdue: { status: "held", dueIn: -1 },
  offer: { status: "held", offer: true, dueIn: 4 * MINUTE },
  overdue_offer: { status: "held", offer: true, dueIn: -1 },
  unconfirmed: { status: "expired", offer: true, dueIn: -1 },
};

export const isLive = ({ status }) => ["queued", "held", "paid"].includes(status);

const ordersOf = (text) => text.split(",").filter(Boolean).map((each, at) => {
  const [product, status] = each.split(" ");
  return { order: `o${at}`, product, quantity: 1, status, dueIn: NaN, ...ORDER[status] };
});

function* sales() {
  for (const [kind, terms] of Object.entries(KINDS)) {
    const times = { opensIn: -MINUTE, closesIn: 60 * MINUTE, entriesOpenIn: -MINUTE, entriesCloseIn: 60 * MINUTE, waveIn: NaN };
    const before = { ...times, opensIn: 30 * MINUTE, entriesCloseIn: 20 * MINUTE }, after = kind === "lottery" ? { ...times, entriesCloseIn: -MINUTE } : times;
    const stages = [["upcoming", before], ["open", after], ["open", { ...after, waveIn: 5 * MINUTE }], ["paused", after], ["closed", { ...times, closesIn: -1, entriesCloseIn: -1 }]];
    if (terms.needsEntry) stages.push(["upcoming", { ...before, entriesOpenIn: MINUTE }], ["upcoming", { ...before, entriesCloseIn: -1 }]);
    if (kind === "reservation") stages.push(["open", { ...times, entriesCloseIn: -1 }]);
    for (const [stage, rest] of stages) yield { kind, ...terms, stage, ...rest };
  }
}

function* stocks({ stage, waveIn }) {
  const kinds = stage === "upcoming" ? ["left"] : waveIn > 0 ? ["left", "held"] : Object.keys(STOCK);
  for (const a of kinds) for (const b of kinds.filter((kind) => kind !== "paused")) yield { a: STOCK[a], b: STOCK[b] };
}

/** What a signed-in buyer can have: an entry, or none, with the orders that can go with it. */
function* holdings({ kind, stage, needsEntry, entriesOpenIn }, stock) {
  const entry = (rest) => ({ number: 7, choices: [], quantity: 1, outcome: "waiting", place: 9, ahead: 3, turn: "ahead", turnEndsIn: NaN, waitSeconds: 0, ...rest });
  const choices = [["a"], ["b"], ["a", "b"], []];
  if (stage === "upcoming") {
    yield [null, []];
    if (!needsEntry || entriesOpenIn > 0) return;
    for (const ids of kind === "lottery" ? [...choices, ["b", "c", "d", "e", "f"]] : [[]]) yield [entry({ outcome: "pending", place: null, choices: ids }), []];
    return;
  }
  for (const text of needsEntry ? [""] : PURCHASES) yield [null, ordersOf(text)];
  if (kind === "reservation") for (const text of PURCHASES) yield [entry(), ordersOf(text)];
  if (kind === "queue") {
    yield* [entry({ place: null, ahead: NaN }), entry({ waitSeconds: 30 })].map((each) => [each, []]);
    const called = [{ turn: "on", turnEndsIn: 2 * MINUTE }, { turn: "over" }, { turn: "second_round" }];
    for (const turn of called) for (const text of PURCHASES) yield [entry({ ahead: -1, ...turn }), ordersOf(text)];
  }
  if (kind !== "lottery" && kind !== "waitlist") return;
  if (kind === "lottery") yield [entry({ outcome: "pending", place: null, choices: ["a"] }), []];
  for (const ids of choices) {
    const isOver = stage === "closed" || (ids.length ? ids : ["a", "b"]).every((id) => stock[id] === STOCK.gone);
    for (const text of kind === "lottery" ? [""] : ["", "b held", "b paid"]) {
      yield [entry({ choices: ids, outcome: isOver ? "lost" : "waiting", waiting_place: ids.length === 1 && !isOver ? 2 : null }), ordersOf(text)];
    }
  }
  yield [entry({ choices: ["a"], outcome: "lost", passed: true }), []];
  // The entry has heard of its offer, and the list of orders not yet.
  yield [entry({ choices: ["a"], outcome: "won", order: "o0" }), []];
  for (const orders of OFFERS.map(ordersOf)) {
    const offer = orders.at(-1);
    yield [entry({ choices: [offer.product], outcome: isLive(offer) ? "won" : "lapsed", order: offer.order }), orders];
  }
}

const CALM = { areOrdersKnown: true, isEntryKnown: true, network: "up", attempt: null, refusal: null, cooldown: { ms: 0, won: null } };
const NETWORKS = [
  {},
  { network: "down" },
  { attempt: { does: "buy", step: "retrying", product: "a" } },
  { attempt: { does: "confirm", step: "buying", product: "a" } },
  { refusal: { code: "not_eligible", does: "buy", product: null } },
  { refusal: { code: "sold_out", does: "buy", product: "a" }, cooldown: { ms: 3000, won: null } },
  { cooldown: { ms: 3000, won: "b" } },
].map((each) => ({ ...CALM, ...each }));
const UNREAD = ["up", "orders_down"].map((network) => ({ ...CALM, areOrdersKnown: false, isEntryKnown: false, network }));

/** Calls `visit` with each state. The element is for the whole sale, or for `a` with or without one for `b` beside it. */
export function walkStates(visit) {
  for (const sale of sales()) for (const stock of stocks(sale)) for (const [login, canSignIn] of LOGINS) {
    for (const [entry, owned] of login === "in" ? holdings(sale, stock) : [[null, []]]) for (const limit of owned.some(isLive) ? [1, 3] : [3]) {
      const all = ["a", "b"].map((id) => ({ id, name: null, ...stock[id], allowance: limit - owned.filter(isLive).length }));
      for (const element of ["whole", "alone", "beside"]) {
        const orders = owned.map((order) => ({ ...order, isElsewhere: element === "beside" }));
        const [product, products] = element === "whole" ? [null, all] : [all[0], [all[0]]];
        for (const picks of PICKS.filter((each) => !each?.ranks || sale.mode === "lottery")) {
          for (const { areOrdersKnown, isEntryKnown, network, attempt, refusal, cooldown } of login === "in" ? [...NETWORKS, ...UNREAD] : NETWORKS.slice(0, 2)) {
            visit({ sale, login, canSignIn, product, products, picks, entry, isEntryKnown, orders, areOrdersKnown, network, attempt, refusal, cooldown });
          }
        }
      }
    }
  }
}
