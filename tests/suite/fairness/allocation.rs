//! Holds the ledger's offers against a model, through random draws, returns, restocks, bans and crashes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dropgate::clock;
use dropgate::config::Config;
use dropgate::deduct::Store as Stores;
use dropgate::domain::entries::{Choices, Entrant};
use dropgate::domain::ids::{ProductId, SaleId, UserId};
use dropgate::domain::order::{Order, Status};
use dropgate::ledger::Ledger;
use dropgate::ledger::orders::settle::StatusChange;
use fastrand::Rng;

use crate::harness::*;
use crate::store::shop::seeds;

const PRODUCTS: [&str; 4] = ["a", "b", "c", "d"];
const PER_USER: i64 = 2;

#[derive(Default)]
struct Model {
    left: [i64; PRODUCTS.len()],
    /// By place: the user, their choices and their quantity.
    waiting: Vec<(String, Vec<usize>, i64)>,
    banned: Vec<String>,
    offers: BTreeMap<String, (String, i64)>,
}

impl Model {
    fn allocate(&mut self) {
        self.waiting.retain(|(user, choices, quantity)| {
            let fullest = (0..PRODUCTS.len()).min_by_key(|at| Reverse(self.left[*at])).filter(|_| choices.is_empty());
            let Some(at) = choices.iter().copied().chain(fullest).find(|at| self.left[*at] > 0) else { return true };
            if !self.banned.contains(user) {
                let units = self.left[at].min(*quantity).min(PER_USER);
                self.left[at] -= units;
                self.offers.insert(user.clone(), (PRODUCTS[at].into(), units));
            }
            false
        });
    }
}

struct Subject {
    path: PathBuf,
    settings: Value,
    stores: Stores,
}

impl Subject {
    fn load(path: &Path, settings: &Value) -> Arc<Config> {
        std::fs::write(path, settings.to_string()).unwrap();
        Arc::new(Config::load(path).unwrap())
    }

    fn ledger(&self) -> &Ledger {
        self.stores.ledger().unwrap()
    }

    /// Starts anew on the present settings.
    async fn restart(&mut self) {
        let config = Self::load(&self.path, &self.settings);
        self.stores = Stores::open(&config, true).await.unwrap();
        self.ledger().config.store(Some(config.clone()));
        publish::publish(self.ledger(), &config).await;
    }

    /// What the worker does, and then any steps.
    async fn work(&self, steps: &[StatusChange]) {
        self.ledger().step_line(SALE).await.unwrap();
        self.ledger().settle(steps).await.unwrap();
        while self.ledger().sale(SALE).await.unwrap().unwrap().owes_offers(clock::wall()) {
            self.ledger().make_offers(SALE).await.unwrap();
        }
    }

    /// At times the work is cut off at a random moment, and done again by a new process.
    async fn work_through_crashes(&mut self, steps: &[StatusChange], rng: &mut Rng) {
        while rng.u8(..3) == 0 {
            let _ = tokio::time::timeout(Duration::from_micros(1 << rng.u32(8..18)), self.work(steps)).await;
            self.restart().await;
        }
        self.work(steps).await;
    }

    async fn orders(&self) -> Vec<Order> {
        let mut orders: Vec<Order> = Vec::new();
        loop {
            match self.ledger().orders_after(SALE, orders.last().map(|last| last.order)).await.unwrap() {
                page if page.is_empty() => return orders,
                page => orders.extend(page),
            }
        }
    }
}

/// `scale` multiplies the entries and the units.
async fn play(seed: u64, scale: usize, rounds: usize) {
    let (mut rng, dir, is_lottery) = (Rng::with_seed(seed), tempfile::tempdir().unwrap(), !seed.is_multiple_of(3));
    let products = PRODUCTS.map(|id| json!({"id": id, "stock": 0, "per_user": PER_USER}));
    let mode =
        if is_lottery { json!({"mode": "lottery", "opens": time_in(3600.0)}) } else { json!({"waitlist": true}) };
    let settings = config(json!({"sales": [merged(json!({"id": SALE, "turn": "1h", "products": products}), mode)]}));
    let path = dir.path().join("dropgate.yaml");
    let stores = Stores::open(&Subject::load(&path, &settings), true).await.unwrap();
    let (mut subject, mut model, mut entrants) = (Subject { path, settings, stores }, Model::default(), Vec::new());
    subject.restart().await;

    for number in 0..rng.usize(30..60) * scale {
        let mut ranked: Vec<_> = (0..PRODUCTS.len()).collect();
        rng.shuffle(&mut ranked);
        ranked.truncate(rng.usize(..4));
        let (user, quantity) = (format!("user{number}"), rng.u32(1..=3));
        let choices =
            Choices { products: ranked.iter().map(|at| ProductId::new(PRODUCTS[*at]).unwrap()).collect(), quantity };
        let (sale, id) = (SaleId::new(SALE).unwrap(), UserId::new(&user).unwrap());
        entrants.push(Entrant { choices: Some(choices), ..Entrant::new(&sale, &id) });
        model.waiting.push((user, ranked, quantity.into()));
    }
    subject.ledger().enter(&entrants).await.unwrap();

    let (mut totals, mut orders) = ([0; PRODUCTS.len()], Vec::<Order>::new());
    for round in 0..rounds {
        let mut steps = Vec::new();
        if round == 0 || rng.u8(..3) == 0 {
            for (at, total) in totals.iter_mut().enumerate() {
                let more = rng.i64(0..if round == 0 { 12 * scale as i64 } else { 3 });
                (*total, model.left[at]) = (*total + more, model.left[at] + more);
                subject.settings["sales"][0]["products"][at]["stock"] = json!(total);
            }
            model.banned = (0..4).map(|_| rng.choice(&entrants).unwrap().user.to_string()).collect();
            subject.settings["deny"] = json!({"users": model.banned});
            subject.settings["sales"][0]["opens"] = "2020-01-01T00:00:00Z".into();
            subject.restart().await;
        } else {
            for order in orders.iter().filter(|order| order.status.is_live() && rng.u8(..5) == 0).collect::<Vec<_>>() {
                let (wanted, asked_at) = match (order.status, rng.u8(..3)) {
                    (Status::Paid, _) => (Status::Refunded, 0),
                    (_, 0) => (Status::Paid, 0),
                    (_, 1) => (Status::Cancelled, 0),
                    _ => (Status::Expired, i64::MAX),
                };
                let at = PRODUCTS.iter().position(|id| *id == order.product.as_str()).unwrap();
                model.left[at] += if wanted == Status::Paid { 0 } else { order.quantity.into() };
                steps.push(StatusChange { order: order.order, wanted, reference: None, asked_at });
            }
        }
        subject.work_through_crashes(&steps, &mut rng).await;
        if round == 0 && is_lottery {
            let sale = subject.ledger().sale(SALE).await.unwrap().unwrap();
            let places = sale.state.line.draw(&sale.terms).unwrap().places(SALE);
            model.waiting.sort_by_cached_key(|(user, ..)| places.of(user[4..].parse::<u64>().unwrap() + 1));
        }
        model.allocate();
        orders = subject.orders().await;
        let offer = |order: &Order| (order.user.to_string(), (order.product.to_string(), order.quantity.into()));
        let offers: BTreeMap<_, _> = orders.iter().map(offer).collect();
        assert!(offers == model.offers && orders.len() == offers.len(), "seed {seed}, round {round}");
    }
    assert!(subject.ledger().audit(SALE).await.unwrap().unwrap().ok, "seed {seed}");
}

#[tokio::test]
async fn offers_are_those_of_the_model() {
    for seed in seeds("DROPGATE_MODEL_SEEDS") {
        for part in 0..12 {
            play(12 * seed + part, 1, 12).await;
        }
    }
}

#[tokio::test]
async fn draw_that_takes_several_transactions_gives_the_offers_of_the_model() {
    play(1, 350, 3).await;
}
