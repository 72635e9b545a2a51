//! The crowd, and the shop that settles its orders. Each request goes to a process chosen at random.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    time::{Duration, Instant},
};

use dropgate::crowd::{Client, Target};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::{
    faults,
    history::{Ask, Exchange},
    world::{PRODUCTS, RETURNING, World},
};
use crate::harness::*;

const SHOPPERS: u64 = 40;
const REGULARS: u64 = 4;
const HOPEFULS: u64 = 6;
const REPLY_TIMEOUT: Duration = Duration::from_millis(1200);
/// After the last fault, the rest of the stock has this long to sell.
const TIME_TO_SELL: Duration = PATIENCE;

/// One user and what they are after.
#[derive(Clone)]
struct Errand {
    user: String,
    login: String,
    product: usize,
    token: String,
}

pub struct Mall {
    seed: u64,
    gateways: Vec<SocketAddr>,
    workers: Vec<SocketAddr>,
    start: Instant,
    /// The faults are over, and from now on every order is paid.
    calm: Cell<bool>,
    closed: Cell<bool>,
    winners: RefCell<Vec<Errand>>,
    /// Products that have sold out for good, in that order.
    gone: RefCell<Vec<usize>>,
    history: RefCell<Vec<Exchange>>,
}

impl Mall {
    pub fn new(world: &World<'_>, seed: u64) -> Self {
        Self {
            seed,
            gateways: world.gateways.iter().map(|node| node.address).collect(),
            workers: world.workers.iter().map(|node| node.admin_address).collect(),
            start: Instant::now(),
            calm: false.into(),
            closed: false.into(),
            winners: RefCell::default(),
            gone: RefCell::default(),
            history: RefCell::default(),
        }
    }

    pub fn into_history(self) -> Vec<Exchange> {
        self.history.into_inner()
    }

    /// Whether it did sell out is for the checker to say.
    pub async fn close_once_sold_out(&self, world: &World<'_>) {
        self.calm.set(true);
        let (since, stock) = (Instant::now(), PRODUCTS.iter().map(|product| product.stock).sum::<u64>());
        while since.elapsed() < TIME_TO_SELL {
            let status = world.workers[0].admin_get("/status").await;
            if status["sales"][0]["orders"]["paid"].as_u64().is_some_and(|paid| paid >= stock) {
                break;
            }
            sleep(Duration::from_millis(100)).await;
        }
        self.closed.set(true);
    }

    pub async fn trade(&self) {
        let visit = async |number: u64| {
            let client = |address: &SocketAddr| Client::new(Target::plain(*address)).with_timeout(REPLY_TIMEOUT);
            let (gateways, workers) =
                (self.gateways.iter().map(client).collect(), self.workers.iter().map(client).collect());
            let mut shopper = Shopper { mall: self, rng: Rng::with_seed(self.seed << 16 | number), gateways, workers };
            for visit in (0..).take_while(|_| !self.closed.get()) {
                shopper.rest().await;
                let user = format!("user{number}-{visit}");
                match number.checked_sub(REGULARS) {
                    None => shopper.come_back().await,
                    Some(..HOPEFULS) => shopper.hope(user).await,
                    Some(_) => shopper.shop(user).await,
                }
            }
        };
        join_all((0..REGULARS + HOPEFULS + SHOPPERS).map(visit)).await;
    }
}

struct Shopper<'a> {
    mall: &'a Mall,
    rng: Rng,
    gateways: Vec<Client>,
    workers: Vec<Client>,
}

impl Shopper<'_> {
    async fn rest(&mut self) {
        sleep(Duration::from_millis(self.rng.u64(20..120))).await;
    }

    fn choose_product(&mut self) -> usize {
        let progress = self.mall.start.elapsed().as_secs_f64() / faults::LENGTH.as_secs_f64();
        let wanted = RETURNING + 1 + (progress * (PRODUCTS.len() - RETURNING) as f64) as usize;
        match self.rng.u8(..6) {
            0 | 1 => 0,
            2 => 1,
            _ if self.mall.calm.get() => self.rng.usize(RETURNING..PRODUCTS.len()),
            _ => wanted.min(PRODUCTS.len()).saturating_sub(self.rng.usize(1..=3)).max(RETURNING),
        }
    }

    /// `None` if no token is given.
    async fn arrive(&mut self, user: String, product: usize) -> Option<Errand> {
        let login = format!("Bearer {}", jwt(json!({"sub": user})));
        let errand = Errand { user, login, product, token: String::new() };
        let token = self.ask(&errand, Ask::Token).await.body["token"].as_str()?.into();
        Some(Errand { token, ..errand })
    }

    /// Clicks once for something that has just sold out, and waits for nothing. Only a Redis that has
    /// forgotten its last sales says yes, and then the ledger must say no.
    async fn hope(&mut self, user: String) {
        let gone = self.mall.gone.borrow().clone();
        let Some(&product) = self.rng.choice(&gone[gone.len().saturating_sub(3)..]) else { return };
        if !self.mall.calm.get()
            && let Some(errand) = self.arrive(user, product).await
        {
            self.ask(&errand, Ask::Buy { token: errand.token.clone() }).await;
        }
    }

    /// A newcomer tries once. After an unknown outcome they send the same token until they know.
    async fn shop(&mut self, user: String) {
        let product = self.choose_product();
        let Some(errand) = self.arrive(user, product).await else { return };
        let order = loop {
            let reply = self.ask(&errand, Ask::Buy { token: errand.token.clone() }).await;
            match (reply.status, reply.body["status"].as_str()) {
                _ if self.mall.closed.get() => return,
                (202, Some("held")) => break reply.body["order"].as_str().unwrap().to_owned(),
                (202, Some("queued")) | (0 | 429 | 503, _) => self.rest().await,
                _ => return,
            }
        };
        self.mall.winners.borrow_mut().push(errand.clone());
        self.ask(&errand, Ask::Orders).await;
        let actions: &[_] = match self.rng.u8(..10) {
            _ if self.mall.calm.get() || errand.product >= RETURNING => &["pay"],
            0..=1 => &["pay"],
            2..=3 => &["pay", "refund"],
            4..=8 => &["cancel"],
            _ => &[],
        };
        for action in actions {
            let ask = Ask::Settle { order: order.clone(), action };
            while matches!(self.ask(&errand, ask.clone()).await.status, 0 | 503) && !self.mall.closed.get() {
                self.rest().await;
            }
        }
    }

    /// A recent winner clicks again, with the old token and with a new one, and looks at their orders.
    async fn come_back(&mut self) {
        let winners = self.mall.winners.borrow().len();
        let Some(chosen) = self.rng.choice(winners.saturating_sub(30)..winners) else { return };
        let errand = self.mall.winners.borrow()[chosen].clone();
        self.ask(&errand, Ask::Buy { token: errand.token.clone() }).await;
        self.ask(&errand, Ask::Orders).await;
        // A second order is left to expire, which would keep the run from ending.
        if !self.mall.calm.get()
            && let Some(token) = self.ask(&errand, Ask::Token).await.body["token"].as_str()
        {
            self.ask(&errand, Ask::Buy { token: token.into() }).await;
        }
    }

    async fn ask(&mut self, errand: &Errand, ask: Ask) -> Exchange {
        let product = PRODUCTS[errand.product].id;
        let (path, admin) = (format!("/drop/sales/{SALE}/products/{product}"), format!("Bearer {ADMIN_TOKEN}"));
        let login = ("Authorization", errand.login.as_str());
        let (clients, method, path, headers) = match &ask {
            Ask::Token => (&mut self.gateways, "POST", path + "/token", vec![login]),
            Ask::Buy { token } => (&mut self.gateways, "POST", path + "/buy", vec![login, ("X-Drop-Token", token)]),
            Ask::Orders => (&mut self.gateways, "GET", path + "/orders", vec![login]),
            Ask::Settle { order, action } => (
                &mut self.workers,
                "POST",
                format!("/orders/{order}/{action}"),
                vec![("Authorization", admin.as_str())],
            ),
        };
        let (chosen, sent) = (self.rng.usize(..clients.len()), self.mall.start.elapsed());
        let reply = clients[chosen].send(method, &path, &headers).await;
        let (status, body) = reply.map_or((0, Value::Null), |reply| (reply.status, reply.json()));
        let answered = self.mall.start.elapsed();
        let exchange = Exchange { user: errand.user.clone(), product, ask, sent, answered, status, body };
        let mut gone = self.mall.gone.borrow_mut();
        if exchange.code() == "sold_out" && errand.product >= RETURNING && !gone.contains(&errand.product) {
            gone.push(errand.product);
        }
        self.mall.history.borrow_mut().push(exchange.clone());
        exchange
    }
}
