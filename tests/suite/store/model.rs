//! Seeded random steps against the real binary, held against a model after each one.
//! `DROPGATE_MODEL_SEEDS=1-20` runs more seeds.

use super::shop::*;
use crate::harness::*;

const USERS: usize = 4;
const PER_USER: u64 = 3;
const STEPS: usize = 100;

on_both_stores!(the_promises_hold_after_every_random_step);

async fn the_promises_hold_after_every_random_step(store: Store) {
    for seed in seeds("DROPGATE_MODEL_SEEDS") {
        if let Some(redis) = &store.redis {
            redis.run("FLUSHALL");
        }
        let node = Node::start(store.config(rules(6, "1h"))).await;
        let mut model = Model { rng: fastrand::Rng::with_seed(seed), node, stock: 6, orders: Vec::new() };
        model.check().await;
        for number in 0..STEPS {
            print!("seed {seed}, step {number}: ");
            model.step(&store).await;
            model.check().await;
        }
    }
}

fn rules(stock: u64, pay_within: &str) -> Value {
    selling(0, json!({"pay_within": pay_within, "products": [{"id": PRODUCT, "stock": stock, "per_user": PER_USER}]}))
}

struct Order {
    id: String,
    token: String,
    buyer: Buyer,
    quantity: u64,
    status: &'static str,
}

struct Model {
    rng: fastrand::Rng,
    node: Node,
    stock: u64,
    orders: Vec<Order>,
}

impl Model {
    fn units(&self, statuses: &[&str], user: Option<&str>) -> u64 {
        let counted = |order: &&Order| statuses.contains(&order.status) && user.is_none_or(|u| u == order.buyer.user);
        self.orders.iter().filter(counted).map(|order| order.quantity).sum()
    }

    fn left(&self) -> u64 {
        self.stock - self.units(&["held", "paid"], None)
    }

    /// Mostly a recent order, since old ones have ended.
    fn pick(&mut self) -> Option<usize> {
        let from = if self.rng.u8(..4) == 0 { 0 } else { self.orders.len().saturating_sub(4) };
        self.rng.choice(from..self.orders.len())
    }

    async fn step(&mut self, store: &Store) {
        match self.rng.u8(..22) {
            0..=6 => self.buy("held").await,
            7 => self.buy_and_let_expire().await,
            8..=9 => self.repeat().await,
            10..=12 => self.settle("pay", "held", "paid").await,
            13..=14 => self.settle("cancel", "held", "cancelled").await,
            15..=16 => self.settle("refund", "paid", "refunded").await,
            17..=18 => self.restock().await,
            19 => {
                println!("reload");
                self.node.reload().await.ok();
            }
            20 if store.redis.is_some() => {
                println!("flush");
                store.redis.as_ref().unwrap().run("FLUSHALL");
            }
            _ => {
                println!("crash");
                self.node.restart().await;
            }
        }
    }

    async fn buy(&mut self, status: &'static str) {
        let (buyer, quantity) = (self.node.buyer(&format!("user{}", self.rng.usize(..USERS))), self.rng.u64(1..=2));
        println!("{} buys {quantity}, to be {status}", buyer.user);
        let owned = self.units(&["held", "paid"], Some(&buyer.user));
        let given = send_until_known(buyer.request(reqwest::Method::POST, "/token")).await;
        let Some(token) = given["token"].as_str().map(String::from) else {
            given.expect(409, "sold_out");
            return assert_eq!((self.left(), owned), (0, 0));
        };
        let reply = buyer.buy_quantity(&token, quantity).await;
        if owned + quantity <= PER_USER && quantity <= self.left() {
            let id = reply.expect(202, "ordered").string("order");
            return self.orders.push(Order { id, token, buyer, quantity, status });
        }
        let reply = reply.expect(409, if owned + quantity > PER_USER { "limit_reached" } else { "sold_out" });
        let shown = reply["orders"].as_array().into_iter().flatten().map(|order| order["quantity"].as_u64().unwrap());
        assert_eq!(shown.sum::<u64>(), owned, "a refusal shows the buyer's live orders: {}", reply.text);
    }

    async fn buy_and_let_expire(&mut self) {
        self.node.patch(rules(self.stock, "1s"));
        self.node.reload().await.ok();
        self.buy("expired").await;
        self.check().await;
        self.node.patch(rules(self.stock, "1h"));
        self.node.reload().await.ok();
    }

    async fn repeat(&mut self) {
        let Some(order) = self.pick().map(|n| &self.orders[n]) else { return };
        println!("the token of {} again", order.id);
        let reply = order.buyer.buy(&order.token).await.expect(202, "ordered");
        assert_eq!((&reply["order"], &reply["status"]), (&json!(order.id), &json!(order.status)));
    }

    async fn settle(&mut self, action: &str, from: &str, to: &'static str) {
        let Some(order) = self.pick().map(|n| &mut self.orders[n]) else { return };
        println!("{action} {}, which is {}", order.id, order.status);
        if order.status == from {
            order.status = to;
        }
        let reply = self.node.settle(&order.id, action).await;
        assert_eq!(
            (reply.status, &reply["status"]),
            (if order.status == to { 200 } else { 409 }, &json!(order.status))
        );
    }

    async fn restock(&mut self) {
        let total = self.rng.u64(2..=12);
        println!("the total goes from {} to {total}", self.stock);
        let allowed = total >= self.units(&["held", "paid"], None);
        self.node.patch(rules(total, "1h"));
        assert_eq!(self.node.reload().await.status, if allowed { 200 } else { 409 });
        if allowed {
            self.stock = total;
        }
        self.node.patch(rules(self.stock, "1h"));
    }

    /// The ledger, the buyers' lists, the audit and the shelf all come to agree with the model.
    async fn check(&self) {
        let summary = |orders: &[Value]| {
            let mut rows: Vec<_> =
                orders.iter().map(|o| json!([o["order"], o["quantity"], o["status"]]).to_string()).collect();
            rows.sort();
            rows
        };
        let expected = |user: Option<&str>| {
            let own = self.orders.iter().filter(|order| user.is_none_or(|user| user == order.buyer.user));
            summary(
                &own.map(|o| json!({"order": o.id, "quantity": o.quantity, "status": o.status})).collect::<Vec<_>>(),
            )
        };
        eventually_eq("the ledger", expected(None), async || summary(&self.node.ledger_orders(SALE).await)).await;
        for buyer in self.node.buyers("user", USERS) {
            eventually_eq(&buyer.user, expected(Some(&buyer.user)), async || summary(&buyer.orders().await)).await;
        }
        self.node.await_units(units(self.left(), self.units(&["held"], None), self.units(&["paid"], None))).await;
        self.node.await_left(self.left()).await;
    }
}
