//! The crowd, and the shop that settles its orders. Each request goes to a process chosen at random.

use std::{
    net::SocketAddr,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use dropgate::domain::ids::stable_hash;
use dropgate::loadgen::{Client, Target};
use fastrand::Rng;
use futures_util::future::{join_all, select_all};
use tokio::time::sleep;

use super::{
    history::{Ask, Exchange},
    mall::{Mall, Phase},
    scenario::{Mode, PRODUCTS, RESERVED, RETURNING},
};
use crate::harness::*;

const SHOPPERS: u64 = 24;
const REGULARS: u64 = 3;
const HOPEFULS: u64 = 6;
/// While faults last. Afterwards a slow reply is waited for, or a slow machine could never take a payment.
const REPLY_TIMEOUT: Duration = Duration::from_millis(1200);
const BETWEEN_PAYMENTS: Duration = Duration::from_millis(300);
const LONGEST_WAIT: Duration = Duration::from_millis(800);

/// One user and what they are after.
#[derive(Clone)]
pub struct Customer {
    user: String,
    login: String,
    receipt: String,
    product: usize,
    /// The product that a lottery holds for them.
    offer: Option<usize>,
    token: String,
}

/// Returns once the mall has closed.
pub async fn trade(mall: &Mall) {
    let visit = async |number: u64| {
        let client = |address: &SocketAddr| Client::new(Target::plain(*address)).with_timeout(TIMEOUT);
        let (gateways, workers) =
            (mall.gateways.iter().map(client).collect(), mall.workers.iter().map(client).collect());
        let mut shopper = Shopper { mall, rng: Rng::with_seed(mall.scenario.seed << 16 | number), gateways, workers };
        for visit in (0..).take_while(|_| mall.phase() != Phase::Closed) {
            sleep(Duration::from_millis(shopper.rng.u64(40..200))).await;
            let user = format!("user{number}-{visit}");
            match number.checked_sub(REGULARS) {
                None => shopper.come_back().await,
                Some(..HOPEFULS) => shopper.hope(user).await,
                Some(_) => shopper.shop(user).await,
            };
        }
    };
    join_all((0..REGULARS + HOPEFULS + SHOPPERS).map(visit)).await;
}

/// Each method gives `None` when the visit ends early.
struct Shopper<'a> {
    mall: &'a Mall,
    rng: Rng,
    gateways: Vec<Client>,
    workers: Vec<Client>,
}

impl Shopper<'_> {
    /// A newcomer tries for one order, and then pays for it, cancels it or walks away.
    async fn shop(&mut self, user: String) -> Option<()> {
        self.choose_product()?;
        let mut customer = self.await_turn(user).await?;
        customer.product = customer.offer.or_else(|| self.choose_product())?;
        customer.token = self.token(&customer).await?;
        let (order, due) = self.buy(&customer).await?;
        self.mall.winners.lock().push(customer.clone());
        let must_pay = self.mall.phase() != Phase::Faults || customer.product >= RETURNING;
        if self.mall.phase() != Phase::BeforeOutage && self.rng.u8(..4) == 0 {
            return self.check_out(customer, must_pay).await;
        }
        let (pays, then) = match self.rng.u8(..20) {
            _ if must_pay => (true, None),
            0..=2 => (true, None),
            3..=8 => (true, Some("refund")),
            9..=18 => (false, Some("cancel")),
            _ => (false, None),
        };
        if pays {
            self.pay(&customer, &order, due).await;
        }
        let (ask, since) = (Ask::Settle { order, action: then? }, Instant::now());
        while self.ask(&customer, ask.clone()).await.is_unknown() {
            self.wait(since).await?;
        }
        Some(())
    }

    /// A winner tries for a second product, and the shop sends the basket. During the faults it may have the product
    /// though it was not won, or name a person who has bought under another id.
    async fn check_out(&mut self, customer: Customer, must_pay: bool) -> Option<()> {
        let mut products = vec![PRODUCTS[customer.product].id];
        if let Some(product) = self.choose_product().filter(|product| *product != customer.product) {
            let mut second = Customer { product, ..customer.clone() };
            second.token = self.token(&second).await.unwrap_or_default();
            let has_won = !second.token.is_empty() && self.buy(&second).await.is_some();
            products.extend((has_won || (!must_pay && self.rng.bool())).then_some(PRODUCTS[product].id));
        }
        let key = if must_pay { customer.user.clone() } else { format!("person{}", self.rng.u8(..3)) };
        let (reference, since) = (format!("{}-{}", customer.user, self.rng.u32(..)), Instant::now());
        let ask = Ask::Checkout { reference, key, products };
        while self.ask(&customer, ask.clone()).await.is_unknown() {
            self.wait(since).await?;
        }
        if self.rng.bool() {
            self.ask(&customer, ask).await;
        }
        Some(())
    }

    /// Clicks once for something that has just sold out, and waits for nothing. Only a Redis that has
    /// forgotten its last sales says yes, and then the ledger must say no.
    async fn hope(&mut self, user: String) -> Option<()> {
        let gone = self.mall.gone.lock().clone();
        let product = *self.rng.choice(&gone[gone.len().saturating_sub(3)..])?;
        (self.mall.phase() == Phase::Faults).then_some(())?;
        let customer = Customer { product, ..self.await_turn(user).await? };
        let token = self.token(&customer).await?;
        self.ask(&customer, Ask::Buy { token }).await;
        Some(())
    }

    /// A winner clicks again, with the old token and with a new one, and looks at their orders. A failover
    /// forgets the recent winners, and the user limit lets the earlier ones through.
    async fn come_back(&mut self) -> Option<()> {
        let winners = self.mall.winners.lock().len();
        let first = if self.rng.bool() { winners.saturating_sub(30) } else { 0 };
        let customer = self.mall.winners.lock()[self.rng.choice(first..winners)?].clone();
        self.ask(&customer, Ask::Buy { token: customer.token.clone() }).await;
        self.ask(&customer, Ask::Orders).await;
        // A second order is left to expire, which would keep the run from ending.
        (self.mall.phase() == Phase::Faults).then_some(())?;
        let token = self.token(&customer).await?;
        self.ask(&customer, Ask::Buy { token }).await;
        Some(())
    }

    fn choose_product(&mut self) -> Option<usize> {
        match (self.mall.phase(), self.rng.u8(..6)) {
            (Phase::Calm | Phase::Closed, _) => self.rng.choice(self.mall.left.lock().clone()),
            (Phase::BeforeOutage, _) => Some(RESERVED),
            (_, 0 | 1) => Some(0),
            (_, 2) => Some(1),
            _ => Some(self.mall.wanted.load(Relaxed).saturating_sub(self.rng.usize(..3)).max(RETURNING)),
        }
    }

    /// In a lottery the next entrant comes in place of `user`.
    async fn await_turn(&mut self, user: String) -> Option<Customer> {
        let (mode, since) = (self.mall.scenario.mode, Instant::now());
        let (user, receipt) = if mode == Mode::Lottery { self.mall.next_entrant() } else { (user, String::new()) };
        let login = format!("Bearer {}", jwt(json!({"sub": user})));
        let mut customer = Customer { user, login, receipt, product: 0, offer: None, token: String::new() };
        if mode == Mode::FirstCome {
            return Some(customer);
        }
        while customer.receipt.is_empty() {
            customer.receipt = self.ask(&customer, Ask::Enter).await.body["receipt"].as_str().unwrap_or("").into();
            self.wait(since).await?;
        }
        loop {
            let place = self.ask(&customer, Ask::Place).await.body;
            let has_offer = place["turn_ends"].is_string();
            customer.offer = PRODUCTS.iter().position(|product| has_offer && place["product"] == product.id);
            if mode == Mode::Lottery || place["turn"] == true || place["lapsed"] == true {
                return (place["turn"] == true).then_some(customer);
            }
            self.wait(since).await?;
        }
    }

    async fn token(&mut self, customer: &Customer) -> Option<String> {
        Some(self.ask(customer, Ask::Token).await.body["token"].as_str()?.into())
    }

    /// Sends the token until the outcome is known, and again if a queued order has vanished. Returns the order
    /// once it is held, and when it is due on the run's clock.
    async fn buy(&mut self, customer: &Customer) -> Option<(String, Duration)> {
        let (mut queued, since) = (None::<Value>, Instant::now());
        loop {
            let polls = queued.is_some() && self.rng.u8(..4) > 0;
            let ask = if polls { Ask::Orders } else { Ask::Buy { token: customer.token.clone() } };
            let reply = self.ask(customer, ask).await;
            if !reply.is_unknown() && reply.status != 429 {
                let mut listed = reply.body["orders"].as_array().into_iter().flatten();
                let own = if polls {
                    listed.find(|order| Some(&order["order"]) == queued.as_ref())
                } else {
                    Some(&reply.body)
                };
                match own {
                    Some(order) if order["status"] == "held" => {
                        let due = self.mall.history.lock().time_of(&order["pay_by"]);
                        return Some((order["order"].as_str().unwrap().into(), due));
                    }
                    Some(order) if order["status"] != "queued" => return None,
                    _ => queued = own.map(|order| order["order"].clone()),
                }
            }
            self.wait(since).await?;
        }
    }

    /// Keeps trying at every worker at once, so that it gets through whenever any of them can take a payment.
    async fn pay(&mut self, customer: &Customer, order: &str, due: Duration) {
        let mall = self.mall;
        if mall.phase() == Phase::BeforeOutage {
            mall.at_checkout.fetch_add(1, Relaxed);
            while mall.phase() == Phase::BeforeOutage {
                sleep(Duration::from_millis(20)).await;
            }
        }
        let at = async |(worker, client): (usize, &mut Client)| {
            let ask = Ask::Pay { order: order.into(), worker, due };
            while exchange(mall, client, customer, ask.clone()).await.is_unknown() && mall.phase() != Phase::Closed {
                sleep(BETWEEN_PAYMENTS).await;
            }
        };
        select_all(self.workers.iter_mut().enumerate().map(at).map(Box::pin)).await;
    }

    /// The longer a wait has lasted, the more rarely the shopper asks.
    async fn wait(&mut self, since: Instant) -> Option<()> {
        sleep((Duration::from_millis(self.rng.u64(40..120)) + since.elapsed() / 3).min(LONGEST_WAIT)).await;
        (self.mall.phase() != Phase::Closed).then_some(())
    }

    async fn ask(&mut self, customer: &Customer, ask: Ask) -> Exchange {
        let clients = if ask.is_the_shops() { &mut self.workers } else { &mut self.gateways };
        let chosen = self.rng.usize(..clients.len());
        exchange(self.mall, &mut clients[chosen], customer, ask).await
    }
}

async fn exchange(mall: &Mall, client: &mut Client, customer: &Customer, ask: Ask) -> Exchange {
    let (product, hash) = (PRODUCTS[customer.product].id, stable_hash(&customer.user));
    let address = format!("2001:db8:{:x}:{:x}::1", hash as u16, (hash >> 16) as u16);
    let (sale, admin) = (format!("/drop/sales/{SALE}"), format!("Bearer {ADMIN_TOKEN}"));
    let (method, path, header) = match &ask {
        Ask::Enter => ("POST", format!("{sale}/entry"), None),
        Ask::Place => ("GET", format!("{sale}/entry"), Some(("X-Drop-Entry", &customer.receipt))),
        Ask::Token => ("POST", format!("{sale}/products/{product}/token"), Some(("X-Drop-Entry", &customer.receipt))),
        Ask::Buy { token } => ("POST", format!("{sale}/products/{product}/buy"), Some(("X-Drop-Token", token))),
        Ask::Orders => ("GET", format!("{sale}/products/{product}/orders"), None),
        Ask::Pay { order, .. } => ("POST", format!("/orders/{order}/pay"), None),
        Ask::Checkout { .. } => ("POST", "/checkouts".into(), None),
        Ask::Settle { order, action } => ("POST", format!("/orders/{order}/{action}"), None),
    };
    let login = if ask.is_the_shops() { &admin } else { &customer.login };
    let headers = [("Authorization", login), ("X-Forwarded-For", &address)].into_iter().chain(header);
    let headers: Vec<_> =
        headers.map(|(name, value)| (name, value.as_str())).filter(|(_, value)| !value.is_empty()).collect();

    let sent = mall.start.elapsed();
    let patience = if mall.phase() == Phase::Calm { TIMEOUT / 4 } else { REPLY_TIMEOUT };
    let sending = async {
        let Ask::Checkout { reference, key, products } = &ask else {
            return client.send(method, &path, &headers).await.ok().map(|reply| (reply.status, reply.json()));
        };
        // `client` sends no body. Any process takes a checkout, and each try goes to the next.
        let lines: Vec<_> = products.iter().map(|sku| json!({"sku": sku, "quantity": 1})).collect();
        let basket = json!({"reference": reference, "user": customer.user, "key": key, "lines": lines});
        let url = format!("http://{}{path}", mall.next_admin_port());
        let reply = send(mall.http.post(url).bearer_auth(ADMIN_TOKEN).body(basket.to_string())).await;
        Some((reply.status, reply.json))
    };
    let (status, body) = tokio::time::timeout(patience, sending).await.ok().flatten().unwrap_or_default();
    let answered = mall.start.elapsed();
    let exchange = Exchange { user: customer.user.clone(), product, ask, sent, answered, status, body };
    let mut gone = mall.gone.lock();
    if exchange.code() == "sold_out" && customer.product >= RETURNING && !gone.contains(&customer.product) {
        gone.push(customer.product);
    }
    mall.history.lock().exchanges.push(exchange.clone());
    exchange
}
