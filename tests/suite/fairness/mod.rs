//! Entries, the queue, the lottery, the draw, challenges and eligibility.

mod allocation;
mod beacon;
mod captcha;
mod draw;
mod eligibility;
mod entries;
mod lottery;
mod places;
mod proof_of_work;
mod queue;
mod raffle;
mod waiting_place;
mod waitlist;
mod withdrawal;

use futures_util::{StreamExt, stream};
use reqwest::Method;

use crate::harness::*;

/// A configuration patch: one sale of `stock` phones, with `settings` merged in.
fn with_sale(stock: u64, settings: Value) -> Value {
    json!({"sales": [merged(sale(stock), settings)]})
}

/// The same, for a sale in `mode` that waits for `Node::open`, so that no test races the clock to enter.
fn upcoming(mode: &str, stock: u64, settings: Value) -> Value {
    with_sale(stock, merged(json!({"mode": mode, "opens": time_in(3600.0)}), settings))
}

const PACER: &str = "pacer";

/// Adds an open queue, whose turns show that the lines are being moved on: see `Node::await_turns_elsewhere`.
fn with_pacer(mut patch: Value) -> Value {
    let pacer = json!({"id": PACER, "mode": "queue", "opens": time_in(-60.0), "admit": "4/s", "turn": "1h"});
    patch["sales"].as_array_mut().unwrap().push(merged(sale(1), pacer));
    patch
}

impl Node {
    /// Waits until the pacer has given `count` new turns, one after another. By then, the first sale has had
    /// the chance to give its own.
    async fn await_turns_elsewhere(&self, count: usize) {
        for _ in 0..count {
            let entrant = self.buyer(&fastrand::u64(..).to_string()).sale(PACER).enter().await;
            entrant.await_poll("turn", json!(true)).await;
        }
    }

    /// Changes settings of the first sale, and reloads.
    async fn amend(&mut self, settings: Value) {
        self.config["sales"][0] = merged(self.config["sales"][0].take(), settings);
        self.reload().await.ok();
    }

    /// Brings the opening forward to now, and waits for it.
    async fn open(&mut self) {
        self.amend(json!({"opens": time_in(0.2)})).await;
        eventually("the sale opens", async || self.buyer("").state().await["state"] != "upcoming").await;
    }

    async fn draw_record(&self) -> Reply {
        send_until_known(self.http.get(self.url("/drop/sales/launch/draw"))).await.ok()
    }

    async fn entries(&self) -> Value {
        self.admin_get("/status").await["sales"][0]["entries"].clone()
    }
}

impl Buyer {
    async fn ask_entry(&self) -> Reply {
        send_until_known(self.sale_request(Method::POST, "/entry")).await
    }

    /// The same buyer, showing the receipt of their entry.
    async fn enter(&self) -> Self {
        self.header("X-Drop-Entry", &self.ask_entry().await.string("receipt"))
    }

    /// As `enter`, with a query such as `product=s42&quantity=2`.
    async fn choose(&self, query: &str) -> Self {
        self.header("X-Drop-Entry", &self.ask_choices(query).await.string("receipt"))
    }

    async fn ask_choices(&self, query: &str) -> Reply {
        send_until_known(self.sale_request(Method::POST, &format!("/entry?{query}"))).await
    }

    async fn poll(&self) -> Reply {
        send_until_known(self.sale_request(Method::GET, "/entry")).await
    }

    async fn place(&self) -> u64 {
        eventually("the draw", async || self.poll().await.ok()["place"].as_u64()).await
    }

    async fn await_poll(&self, field: &str, value: Value) {
        eventually_eq(&format!("{}'s {field}", self.user), value, async || self.poll().await[field].clone()).await;
    }
}

/// Enters the buyers one after another, so that their numbers follow their order.
async fn enter_all(buyers: &[Buyer]) -> Vec<Buyer> {
    stream::iter(buyers).then(Buyer::enter).collect().await
}

async fn places(entrants: &[Buyer]) -> Vec<u64> {
    stream::iter(entrants).then(Buyer::place).collect().await
}

/// Enters `count` buyers, opens the sale, and returns them by place.
async fn line_up(node: &mut Node, count: usize) -> Vec<Buyer> {
    let entrants = enter_all(&node.buyers("user", count)).await;
    node.open().await;
    by_place(entrants).await
}

async fn by_place(entrants: Vec<Buyer>) -> Vec<Buyer> {
    let count = entrants.len();
    let mut line: Vec<_> = places(&entrants).await.into_iter().zip(entrants).collect();
    line.sort_by_key(|(place, _)| *place);
    assert!(line.iter().map(|(place, _)| *place).eq(1..=count as u64));
    line.into_iter().map(|(_, buyer)| buyer).collect()
}
