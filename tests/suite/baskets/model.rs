//! Rounds of seeded random calls that race each other and the expiry of holds. After each round the ledger is held
//! against a model that is made from the replies alone. `DROPGATE_MODEL_SEEDS=1-20` runs more seeds.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;

use super::checkout::basket;
use super::holds::clothes;
use crate::harness::*;
use crate::store::shop::*;

const PRODUCTS: [&str; 2] = ["jacket", "cap"];
const STOCK: u64 = 9;
const PER_PRODUCT: u64 = 2;
const PER_SALE: u64 = 3;
const LEAST_ROUNDS: usize = 30;
const CALLS_PER_ROUND: usize = 16;
/// What a run must have met, or it has shown too little.
const OUTCOMES: [&str; 7] = ["paid", "repeated", "not_held", "limit_reached", "replaced", "refunded", "expired"];

/// Units of each product.
type Amounts = [u64; 2];

on_both_stores!(baskets_are_paid_whole_and_within_the_limits_whatever_races);

struct Checkout {
    /// The ids that hold its orders.
    ids: Vec<String>,
    key: String,
    wanted: Amounts,
    body: Value,
    /// The first 200.
    reply: Option<Value>,
    /// By the refund's reference. The empty one is of everything.
    refunds: BTreeMap<String, Amounts>,
}

impl Checkout {
    fn paid(&self) -> Amounts {
        let stands = self.reply.is_some() && !self.refunds.contains_key("");
        [0, 1]
            .map(|at| if stands { self.wanted[at] - self.refunds.values().map(|one| one[at]).sum::<u64>() } else { 0 })
    }

    fn shares_a_name_with(&self, other: &Checkout) -> bool {
        self.key == other.key || self.ids.iter().any(|id| other.ids.contains(id))
    }
}

enum Call {
    Buy(Buyer, u64),
    Release(Buyer, String),
    CheckOut(usize),
    /// Of one unit of a product, or of everything.
    Refund(usize, Option<usize>),
}

struct Model {
    rng: fastrand::Rng,
    node: Node,
    guests: Vec<Buyer>,
    users: Vec<Buyer>,
    checkouts: Vec<Checkout>,
    orders: Vec<Value>,
    met: BTreeMap<String, usize>,
}

async fn baskets_are_paid_whole_and_within_the_limits_whatever_races(store: Store) {
    let products = PRODUCTS.map(|id| json!({"id": id, "stock": STOCK, "per_user": PER_PRODUCT}));
    let sale = clothes(json!({"guests": true, "per_user": PER_SALE, "pay_within": "400ms", "products": products}));
    for seed in seeds("DROPGATE_MODEL_SEEDS") {
        store.redis.iter().for_each(|redis| redis.run("FLUSHALL"));
        let node = Node::start(store.config(merged(json!({"threads": 2}), sale.clone()))).await;
        let (guests, users) = (join_all((0..4).map(|_| node.guest())).await, node.buyers("user", 3));
        let (rng, checkouts, orders) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
        let mut model = Model { rng, node, guests, users, checkouts, orders, met: BTreeMap::new() };
        for round in 0.. {
            if round >= LEAST_ROUNDS && OUTCOMES.iter().all(|outcome| model.met.contains_key(*outcome)) {
                break;
            }
            assert!(round < 10 * LEAST_ROUNDS, "seed {seed} met only {:?}", model.met);
            model.round().await;
        }
        println!("seed {seed} met {:?}", model.met);
        let paid: u64 = model.checkouts.iter().flat_map(Checkout::paid).sum();
        model.node.await_units(units(2 * STOCK - paid, 0, paid)).await;
    }
}

fn amounts<'a>(orders: impl Iterator<Item = &'a Value> + Clone) -> Amounts {
    let of = |product| orders.clone().filter(move |order| order["product"] == product);
    PRODUCTS.map(|product| of(product).map(|order| order["quantity"].as_u64().unwrap()).sum())
}

fn is_over_a_limit(parts: impl Iterator<Item = Amounts>) -> bool {
    let total = parts.fold([0, 0], |sum, part| [sum[0] + part[0], sum[1] + part[1]]);
    total.iter().any(|units| *units > PER_PRODUCT) || total.iter().sum::<u64>() > PER_SALE
}

fn lines(wanted: Amounts) -> Vec<(&'static str, u64)> {
    PRODUCTS.into_iter().zip(wanted).filter(|(_, units)| *units > 0).collect()
}

impl Model {
    fn note(&mut self, outcome: &str) {
        *self.met.entry(outcome.into()).or_default() += 1;
    }

    fn anyone(&mut self) -> Buyer {
        self.rng.choice(self.guests.iter().chain(&self.users).collect::<Vec<_>>()).unwrap().clone()
    }

    /// Mostly for what its buyer was last seen to hold.
    fn new_checkout(&mut self) -> usize {
        let (guest, user) = (self.rng.choice(&self.guests).unwrap(), self.rng.choice(&self.users).unwrap());
        let (guest, user) = [(Some(guest), None), (None, Some(user)), (Some(guest), Some(user))][self.rng.usize(..3)];
        let ids: Vec<_> = guest.into_iter().chain(user).map(|buyer| buyer.user.clone()).collect();
        let held = amounts(
            self.orders.iter().filter(|order| order["status"] == "held" && ids.iter().any(|id| order["user"] == *id)),
        );
        let mut wanted = held.map(|units| if self.rng.u8(..4) == 0 { self.rng.u64(..=2) } else { units });
        if wanted == [0, 0] {
            wanted[self.rng.usize(..2)] = 1;
        }
        let key = format!("key{}", self.rng.u8(..3));
        let sent_key = if self.rng.bool() { key.to_uppercase() } else { key.clone() };
        let who = json!({"buyer": guest.map(|guest| &guest.jwt), "user": user.map(|user| &user.user), "key": sent_key});
        let body = basket(&format!("r{}", self.checkouts.len()), who, &lines(wanted));
        self.checkouts.push(Checkout { ids, key, wanted, body, reply: None, refunds: BTreeMap::new() });
        self.checkouts.len() - 1
    }

    fn call(&mut self) -> Call {
        let count = self.checkouts.len();
        let recent = self.rng.choice(count.saturating_sub(6)..count);
        let paid: Vec<_> = (0..count).filter(|at| self.checkouts[*at].paid() != [0, 0]).collect();
        let held: Vec<_> = self.orders.iter().filter(|order| order["status"] == "held").cloned().collect();
        match (self.rng.u8(..16), recent, self.rng.choice(held)) {
            (0..=3, ..) => Call::CheckOut(self.new_checkout()),
            (4..=5, Some(at), _) => Call::CheckOut(at),
            (6..=7, Some(at), _) => {
                Call::Refund(self.rng.choice(paid).unwrap_or(at), self.rng.choice(0..3).filter(|at| *at < 2))
            }
            (8, _, Some(order)) => {
                let owner = self.guests.iter().chain(&self.users).find(|buyer| order["user"] == buyer.user);
                Call::Release(owner.unwrap().clone(), order["order"].as_str().unwrap().into())
            }
            _ => Call::Buy(self.anyone().product(PRODUCTS[self.rng.usize(..2)]), self.rng.u64(1..=2)),
        }
    }

    async fn send(&self, call: &Call, delay: Duration) -> Reply {
        tokio::time::sleep(delay).await;
        match call {
            Call::Buy(buyer, quantity) => {
                let given = send_until_known(buyer.request(reqwest::Method::POST, "/token")).await;
                let Some(token) = given["token"].as_str() else { return given };
                buyer.buy_quantity(token, quantity).await
            }
            Call::Release(buyer, order) => buyer.release(order).await,
            Call::CheckOut(at) => self.node.check_out(&self.checkouts[*at].body).await,
            Call::Refund(at, product) => {
                let part = product.map(|product| basket(PRODUCTS[product], json!({}), &[(PRODUCTS[product], 1)]));
                self.node.refund_checkout(&format!("r{at}"), &part.unwrap_or_default()).await
            }
        }
    }

    async fn round(&mut self) {
        let calls: Vec<_> =
            (0..CALLS_PER_ROUND).map(|_| (self.call(), Duration::from_millis(self.rng.u64(..3) * 25))).collect();
        let paid_before: Vec<_> = self.checkouts.iter().map(|one| (one.reply.is_some(), one.paid())).collect();
        let replies = join_all(calls.iter().map(|(call, delay)| self.send(call, *delay))).await;
        let before = std::mem::replace(&mut self.orders, self.node.ledger_orders(SALE).await);
        let results = || calls.iter().map(|(call, _)| call).zip(&replies);
        results().filter(|(_, reply)| reply.status == 200).for_each(|(call, reply)| self.accept(call, reply));
        for (call, reply) in results().filter(|(_, reply)| reply.status != 200) {
            if let Call::CheckOut(at) = call {
                self.judge_refusal(*at, reply, &before, &paid_before);
            }
        }
        self.check();
    }

    fn accept(&mut self, call: &Call, reply: &Reply) {
        match call {
            Call::CheckOut(at) => {
                let checkout = &mut self.checkouts[*at];
                assert_eq!(amounts(reply["orders"].as_array().unwrap().iter()), checkout.wanted, "{}", reply.text);
                let outcome = if checkout.reply.is_some() { "repeated" } else { "paid" };
                assert_eq!(*checkout.reply.get_or_insert(reply.json.clone()), reply.json);
                self.note(outcome);
            }
            Call::Refund(at, product) => {
                let (reference, units) =
                    (product.map_or("", |at| PRODUCTS[at]), [0, 1].map(|at| (*product == Some(at)).into()));
                self.checkouts[*at].refunds.insert(reference.into(), units);
                self.note("refunded");
            }
            Call::Release(_, id) => {
                let order = self.orders.iter().find(|order| order["order"] == *id).unwrap();
                assert!(!is_live(order), "{order}");
            }
            Call::Buy(..) => unreachable!("a purchase gets 202"),
        }
    }

    /// A refusal needs a cause that held at some moment of the round.
    fn judge_refusal(&mut self, at: usize, reply: &Reply, before: &[Value], paid_before: &[(bool, Amounts)]) {
        let checkout = &self.checkouts[at];
        if reply.code() == "limit_reached" {
            let at_most = |(other, (was_paid, units)): (&Checkout, &(bool, Amounts))| match was_paid {
                true => *units,
                false => other.reply.as_ref().map_or([0, 0], |_| other.wanted),
            };
            let others = self.checkouts.iter().zip(paid_before).filter(|(other, _)| other.shares_a_name_with(checkout));
            // A late order must also fit beside the buyer's other holds.
            let is_own = |order: &&Value| checkout.ids.iter().any(|id| order["user"] == *id);
            let had_ended =
                |order: &Value| before.iter().any(|old| old["order"] == order["order"] && old["status"] != "held");
            let held = amounts(self.orders.iter().filter(is_own).filter(|order| !had_ended(order)));
            let held = [0, 1].map(|at| if checkout.wanted[at] == 0 { held[at] } else { 0 });
            assert!(is_over_a_limit(others.map(at_most).chain([checkout.wanted, held])), "{}", checkout.body);
        } else if checkout.reply.is_none() || checkout.paid() != [0, 0] {
            let stayed = |order: &&Value| {
                let is_same = |now: &Value| now["order"] == order["order"] && now["status"] == "held";
                checkout.ids.iter().any(|id| order["user"] == *id) && self.orders.iter().any(is_same)
            };
            let held = amounts(before.iter().filter(stayed));
            assert_eq!((reply.status, reply.code(), paid_before[at].0), (409, "not_held", false), "{}", checkout.body);
            assert!((0..2).any(|at| held[at] < checkout.wanted[at]), "{} with {held:?} held", checkout.body);
        }
        self.note(reply.code());
    }

    fn check(&mut self) {
        let paid = || self.orders.iter().filter(|order| order["status"] == "paid");
        for checkout in &self.checkouts {
            let own = || paid().filter(|order| order["reference"] == checkout.body["reference"]);
            assert_eq!(amounts(own()), checkout.paid(), "{}", checkout.body);
            assert!(own().all(|order| checkout.ids.iter().any(|id| order["user"] == *id)), "{}", checkout.body);
        }
        for key in self.checkouts.iter().map(|checkout| &checkout.key) {
            assert!(!is_over_a_limit(self.checkouts.iter().filter(|one| one.key == *key).map(Checkout::paid)), "{key}");
        }
        for Buyer { user, .. } in &self.users {
            assert!(
                !is_over_a_limit(self.checkouts.iter().filter(|one| one.ids.contains(user)).map(Checkout::paid)),
                "{user}"
            );
        }
        for Buyer { user, .. } in self.guests.iter().chain(&self.users) {
            let live = self.orders.iter().filter(|order| order["user"] == *user && is_live(order));
            assert!(!is_over_a_limit([amounts(live)].into_iter()), "{user}");
        }
        assert!(amounts(self.orders.iter().filter(|order| is_live(order))).iter().all(|units| *units <= STOCK));
        let has_replaced = paid().any(|order| order["created_at"] == order["pay_by"]);
        let has_expired = self.orders.iter().any(|order| order["status"] == "expired");
        for (outcome, _) in [("replaced", has_replaced), ("expired", has_expired)].iter().filter(|(_, is_met)| *is_met)
        {
            self.note(outcome);
        }
    }
}
