//! What the shoppers share with each other, and with the faults that they shop through.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use reqwest::Method;
use tokio::time::sleep;

use super::{
    history::History,
    scenario::{Mode, PRODUCTS, RESERVED, RETURNING, Scenario},
    shoppers::Customer,
    world::World,
};
use crate::harness::*;

/// Twice the stock, so that most seeds run out of waiting entries, and the rest goes on sale.
const LOTTERY_ENTRANTS: usize = 300;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Faults,
    /// Winners wait with their payment until the outage has begun.
    BeforeOutage,
    /// The faults are over, and from now on every order is paid.
    Calm,
    Closed,
}

pub struct Mall {
    pub scenario: Scenario,
    pub gateways: Vec<SocketAddr>,
    pub workers: Vec<SocketAddr>,
    admin_ports: Vec<SocketAddr>,
    next_port: AtomicUsize,
    pub http: reqwest::Client,
    pub start: Instant,
    phase: Mutex<Phase>,
    /// The newest of the products that are wanted one after another.
    pub wanted: AtomicUsize,
    /// Winners who wait for the outage.
    pub at_checkout: AtomicUsize,
    pub winners: Mutex<Vec<Customer>>,
    /// Products that have sold out for good, in that order.
    pub gone: Mutex<Vec<usize>>,
    /// Once it is calm, the products that have units left.
    pub left: Mutex<Vec<usize>>,
    /// A lottery's users with their receipts, by place.
    entrants: Vec<(String, String)>,
    next_entrant: AtomicUsize,
    pub history: Mutex<History>,
}

impl Mall {
    pub async fn open(world: &mut World<'_>) -> Self {
        Self {
            entrants: if world.scenario.mode == Mode::Lottery { draw(world).await } else { Vec::new() },
            scenario: world.scenario,
            gateways: world.gateways.iter().map(|node| node.address).collect(),
            workers: world.workers.iter().map(|node| node.admin_address).collect(),
            admin_ports: world.workers.iter().chain(&world.gateways).map(|node| node.admin_address).collect(),
            next_port: 0.into(),
            http: client(),
            start: Instant::now(),
            phase: Mutex::new(Phase::Faults),
            wanted: RETURNING.into(),
            at_checkout: 0.into(),
            winners: Mutex::default(),
            gone: Mutex::default(),
            left: Mutex::default(),
            next_entrant: 0.into(),
            history: Mutex::new(History { start: jiff::Timestamp::now(), ..History::default() }),
        }
    }

    pub fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    pub fn enter(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    pub fn next_admin_port(&self) -> SocketAddr {
        self.admin_ports[self.next_port.fetch_add(1, Relaxed) % self.admin_ports.len()]
    }

    /// Moves demand on, as `done` of `all` faults have begun.
    pub fn note_progress(&self, done: usize, all: usize) {
        self.wanted.store((RETURNING + (RESERVED - RETURNING) * done / all).min(RESERVED - 1), Relaxed);
    }

    /// After the last place comes the first again, for the units that no waiting entry wants.
    pub fn next_entrant(&self) -> (String, String) {
        self.entrants[self.next_entrant.fetch_add(1, Relaxed) % self.entrants.len()].clone()
    }

    /// Gives up once nothing has been paid for a long time. Whether it did sell out is for the checker to say.
    pub async fn await_sold_out(&self, world: &World<'_>) {
        self.enter(Phase::Calm);
        let stock = PRODUCTS.iter().map(|product| product.stock).sum::<u64>();
        let (mut paid, mut last_payment) = (0, Instant::now());
        while paid < stock && last_payment.elapsed() < TIMEOUT {
            sleep(Duration::from_millis(200)).await;
            let status = world.workers[0].admin_get("/status").await;
            let sale = &status["sales"][0];
            let has_units = |id: &str| {
                let mut shown = sale["products"].as_array().into_iter().flatten();
                shown.any(|product| product["id"] == id && product["left"] != 0)
            };
            *self.left.lock() = (0..PRODUCTS.len()).filter(|n| has_units(PRODUCTS[*n].id)).collect();
            if let Some(more) = sale["orders"]["paid"].as_u64().filter(|now| *now > paid) {
                (paid, last_payment) = (more, Instant::now());
            }
        }
    }
}

/// Takes a lottery's entries and only then opens it, however slow the machine is.
async fn draw(world: &mut World<'_>) -> Vec<(String, String)> {
    let buyers = world.gateways[0].buyers("entrant", LOTTERY_ENTRANTS);
    // Nobody names the last product, so it is on sale to every entrant.
    let enter = async |(n, buyer): (usize, &Buyer)| {
        let choices = [PRODUCTS[RETURNING + n % (RESERVED - RETURNING)].id, PRODUCTS[n % RETURNING].id];
        send_until_known(buyer.sale_request(Method::POST, "/entry").query(&choices.map(|id| ("product", id))))
            .await
            .ok()
    };
    let entries: Vec<Reply> = stream::iter(&buyers).enumerate().map(enter).buffered(50).collect().await;
    let opened = json!({"sales": [world.scenario.sale(time_in(0.0))]});
    world.gateways.iter_mut().chain(&mut world.workers).for_each(|node| node.patch(opened.clone()));
    join_all(world.gateways.iter().chain(&world.workers).map(async |node| node.reload().await.ok())).await;

    let mut entrants = Vec::new();
    for (buyer, entry) in buyers.into_iter().zip(entries) {
        let receipt = entry.string("receipt");
        let ask = || send(buyer.sale_request(Method::GET, "/entry").header("X-Drop-Entry", &receipt));
        let place = eventually("the draw is made", async || ask().await["place"].as_u64()).await;
        entrants.push((place, buyer.user, receipt));
    }
    entrants.sort();
    entrants.into_iter().map(|(_, user, receipt)| (user, receipt)).collect()
}
