//! Questions that tests of stock keep asking, and a fleet to ask them of.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use crate::harness::*;

/// The patch for one sale of `stock` phones, with `settings` merged into the sale.
pub fn selling(stock: u64, settings: Value) -> Value {
    json!({"sales": [merged(sale(stock), settings)]})
}

/// The patch for one sale of phones, with `settings` merged into the product.
pub fn selling_product(settings: Value) -> Value {
    selling(0, json!({"products": [merged(json!({"id": PRODUCT}), settings)]}))
}

pub fn is_live(order: &Value) -> bool {
    order["status"] == "held" || order["status"] == "paid"
}

pub fn distinct(orders: &[Value], field: &str) -> HashSet<String> {
    orders.iter().map(|order| order[field].as_str().unwrap().to_owned()).collect()
}

/// The ids of the orders that these replies acknowledged.
pub fn acknowledged(replies: &[Reply]) -> HashSet<String> {
    replies.iter().filter(|reply| reply.code() == "ordered").map(|reply| reply.string("order")).collect()
}

/// Units of a sale, summed over its products.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Units {
    pub available: u64,
    pub held: u64,
    pub paid: u64,
}

pub fn units(available: u64, held: u64, paid: u64) -> Units {
    Units { available, held, paid }
}

impl Node {
    pub async fn audit(&self, sale: &str) -> Reply {
        send_until_known(self.admin(reqwest::Method::GET, &format!("/sales/{sale}/audit"))).await.ok()
    }

    pub async fn await_units(&self, expected: Units) {
        self.await_units_of(SALE, expected).await;
    }

    /// Waits for a clean audit with these units and nothing queued.
    pub async fn await_units_of(&self, sale: &str, expected: Units) {
        eventually(&format!("the audit is clean with {expected:?}"), async || {
            let audit = self.audit(sale).await;
            let products = audit["products"].as_array().unwrap();
            let sum = |field: &str| products.iter().map(|product| product[field].as_u64().unwrap()).sum::<u64>();
            let found = units(sum("available"), sum("held"), sum("paid"));
            if audit["ok"] == true && sum("queued") == 0 && found == expected { Ok(()) } else { Err(audit.text) }
        })
        .await;
    }

    /// Waits until this gateway shows `left` phones.
    pub async fn await_left(&self, left: u64) {
        eventually_eq("left", json!(left), async || self.buyer("").state().await["left"].clone()).await;
    }

    pub async fn await_state(&self, state: &str) {
        eventually_eq("the state", json!(state), async || self.buyer("").state().await["state"].clone()).await;
    }

    /// Waits until the ledger holds `count` live orders, each of another user, and returns them.
    pub async fn await_winners(&self, count: usize) -> Vec<Value> {
        let orders = eventually(&format!("the ledger holds {count} orders"), async || {
            let orders: Vec<Value> = self.ledger_orders(SALE).await.into_iter().filter(is_live).collect();
            if orders.len() >= count { Ok(orders) } else { Err(orders.len()) }
        })
        .await;
        assert_eq!((orders.len(), distinct(&orders, "user").len()), (count, count));
        orders
    }

    /// Sends newcomers until the ledger holds `stock` orders, and checks that it then holds no more.
    pub async fn sell_the_rest(&self, gateway: &Node, stock: usize) -> Vec<Value> {
        let round = fastrand::u32(..);
        let mut waves = 0..;
        eventually("the rest of the stock sells", async || {
            let sold = self.ledger_orders(SALE).await.into_iter().filter(is_live).count();
            let name = format!("rest-{round}-{}-", waves.next().unwrap());
            crowd(&gateway.buyers(&name, stock.saturating_sub(sold) + 5)).await;
            if sold >= stock { Ok(()) } else { Err(sold) }
        })
        .await;
        self.await_units(units(0, stock as u64, 0)).await;
        self.await_winners(stock).await
    }
}

impl Buyer {
    /// Clicks until a unit is won, as for one that is on its way back to the shelf.
    pub async fn insist(&self) -> String {
        eventually(&format!("{} wins a unit", self.user), async || {
            let reply = self.purchase().await;
            if reply.code() == "ordered" { Ok(reply.string("order")) } else { Err(reply.text) }
        })
        .await
    }
}

/// Checks a deadline that the product sets by its own timers. A busy machine can delay any one round, so
/// the best of a few counts.
pub async fn best_round_is_within(limit: Duration, what: &str, mut round: impl AsyncFnMut() -> Duration) {
    let mut times = Vec::new();
    while times.last().is_none_or(|time| *time > limit) {
        assert!(times.len() < 5, "{what} took {times:?}");
        times.push(round().await);
    }
    println!("{what}: {times:?}");
}

/// Waits until an RFC 3339 time has passed, by enough that the wait counts as an outage.
pub async fn await_time(time: impl AsRef<str>) {
    let time = time.as_ref().parse::<jiff::Timestamp>().unwrap() + Duration::from_secs(1);
    eventually("the time has come", async || jiff::Timestamp::now() > time).await;
}

pub async fn timed(work: impl Future) -> Duration {
    let start = Instant::now();
    work.await;
    start.elapsed()
}

/// One worker on SQLite, and gateways that know only Redis.
pub struct Fleet {
    pub worker: Node,
    pub gateways: Vec<Node>,
}

impl Fleet {
    pub async fn start(gateways: usize, config: Value) -> Self {
        let worker = Node::start_as("worker", config.clone()).await;
        let gateways = (0..gateways).map(|_| Node::start_as("gateway", config.clone()));
        Self { worker, gateways: futures_util::future::join_all(gateways).await }
    }

    /// Buyers dealt out over the gateways.
    pub fn spread(&self, users: impl IntoIterator<Item = String>) -> Vec<Buyer> {
        users.into_iter().zip(self.gateways.iter().cycle()).map(|(user, gateway)| gateway.buyer(&user)).collect()
    }

    pub fn buyers(&self, name: &str, count: usize) -> Vec<Buyer> {
        self.spread((0..count).map(|n| format!("{name}{n}")))
    }

    pub async fn await_state(&self, state: &str) {
        for gateway in &self.gateways {
            gateway.await_state(state).await;
        }
    }
}

/// The seeds that an environment variable names, as `7` or `1-50`; seed 1 without it.
pub fn seeds(variable: &str) -> std::ops::RangeInclusive<u64> {
    let text = std::env::var(variable).unwrap_or("1".into());
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    let number = |text: &str| text.parse().unwrap_or_else(|_| panic!("{variable} is a number or a range such as 1-50"));
    assert!(number(first) <= number(last), "{variable} names no seed");
    number(first)..=number(last)
}

/// Whether a line of MONITOR is a call that charges the fleet's rate limits.
pub fn is_charge(line: &str) -> bool {
    line.contains("{limits}:current") && !line.contains(" lua] ")
}

/// What `work` gives, and the lines of MONITOR while it ran.
pub async fn monitored<T>(redis: &Redis, work: impl Future<Output = T>) -> (T, Vec<String>) {
    const END: &str = "end-of-monitoring";
    let mut monitor = redis.connect().unwrap();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();
    let result = work.await;
    redis.run(&format!("ECHO {END}"));
    let lines = std::iter::repeat_with(|| redis::from_redis_value::<String>(monitor.recv_response().unwrap()).unwrap());
    (result, lines.take_while(|line| !line.contains(END)).collect())
}
