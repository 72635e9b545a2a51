//! Promise 1 while operators change the stock, roll back, and restart processes on old files, with buyers at work.

use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use reqwest::Method;

use super::scenario::Scenario;
use super::world::{Servers, World};
use super::{SEEDS, block_on};
use crate::harness::*;
use crate::store::shop::{is_live, seeds};

const ID: &str = "changing";
const FIRST_TOTAL: u64 = 40;
const ROUNDS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    ChangeStock,
    RollBack,
    RestartOnOldFile,
    /// As a new machine would be, with no copy of the rules on its disk.
    ReplaceOnOldFile,
    HangUp,
    FlushRedis,
}

#[test]
fn live_units_never_exceed_the_total_last_published() {
    let mut servers = Servers::start();
    for seed in seeds(SEEDS) {
        block_on(run(&mut servers, seed));
    }
}

fn file_with(total: u64) -> Value {
    json!({"limits": {"user": "off"}, "sales": [{"id": ID, "pay_within": "1s", "products": [{"id": PRODUCT, "stock": total}]}]})
}

async fn run(servers: &mut Servers, seed: u64) {
    let mut operators = Operators { world: World::start(servers, Scenario::of(seed)).await, published: Vec::new() };
    operators.change_stock(0, FIRST_TOTAL).await;
    let (mut rng, is_over) = (Rng::with_seed(seed), Cell::new(false));
    let shoppers: Vec<_> = operators.world.gateways.iter().map(|gateway| gateway.buyer("")).collect();
    let addresses: Vec<_> = operators.world.gateways.iter().map(|gateway| gateway.address).collect();
    let shopping = join_all(shoppers.iter().zip(addresses).map(async |(template, address)| {
        for number in (0..).take_while(|_| !is_over.get()) {
            let mut buyer = template.sale(ID);
            buyer.jwt =
                jwt(json!({"sub": format!("{address}-{number}"), "exp": jiff::Timestamp::now().as_second() + 600}));
            if let Some(token) = send(buyer.request(Method::POST, "/token")).await["token"].as_str() {
                buyer.buy_once(token).await;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }));
    let operating = async {
        use Step::*;
        let mut steps =
            [ChangeStock, ChangeStock, RollBack, RestartOnOldFile, ReplaceOnOldFile, HangUp, FlushRedis].repeat(ROUNDS);
        rng.shuffle(&mut steps);
        for step in steps {
            operators.take(step, &mut rng).await;
            operators.check(step).await;
        }
        is_over.set(true);
    };
    tokio::join!(shopping, operating);
    operators.check_the_log().await;
}

struct Operators<'a> {
    world: World<'a>,
    /// Each revision that was acknowledged, with its total.
    published: Vec<(u64, u64)>,
}

impl Operators<'_> {
    fn node(&mut self, number: usize) -> &mut Node {
        self.world.workers.iter_mut().chain(&mut self.world.gateways).nth(number).unwrap()
    }

    fn total(&self) -> u64 {
        self.published.last().unwrap().1
    }

    async fn take(&mut self, step: Step, rng: &mut Rng) {
        let (number, (old_revision, old_total)) = (rng.usize(..5), self.published[rng.usize(..self.published.len())]);
        match step {
            Step::ChangeStock => {
                let mut totals = std::iter::repeat_with(|| rng.u64(20..150));
                let total = totals.find(|total| self.published.iter().all(|(_, old)| old != total)).unwrap();
                self.change_stock(number, total).await;
            }
            Step::RollBack => self.publish(number, &format!("/rollback?to={old_revision}"), old_total).await,
            Step::RestartOnOldFile | Step::ReplaceOnOldFile => {
                let node = self.node(number);
                node.kill();
                if matches!(step, Step::ReplaceOnOldFile) {
                    let _ = std::fs::remove_dir_all(node.dir().join("data"));
                }
                node.patch(file_with(old_total));
                node.restart().await;
            }
            Step::HangUp => self.node(number).signal(Signal::HUP),
            Step::FlushRedis => {
                self.world.servers.masters().into_iter().for_each(|node| self.world.servers.flush(node))
            }
        }
    }

    async fn change_stock(&mut self, number: usize, total: u64) {
        let before = self.node(number).config.clone();
        self.node(number).patch(file_with(total));
        self.publish(number, "/reload?force=true", total).await;
        if self.total() != total {
            // A refused edit is taken back, or a later SIGHUP would rightly offer it again.
            self.node(number).config = before;
            self.node(number).save();
        }
    }

    async fn publish(&mut self, number: usize, path: &str, total: u64) {
        let reply = send_until_known(self.node(number).admin(Method::POST, path)).await;
        if reply.status == 409 {
            return assert!(reply.text.contains("already taken"), "{}", reply.text);
        }
        let revision = reply.ok()["revision"].as_u64().unwrap();
        if self.published.last().is_none_or(|(last, _)| revision > *last) {
            self.published.push((revision, total));
        }
    }

    async fn check(&self, step: Step) {
        let (worker, (revision, total)) = (&self.world.workers[0], *self.published.last().unwrap());
        let live = worker.ledger_orders(ID).await.into_iter().filter(is_live).count() as u64;
        assert!(live <= total, "after {step:?}, {live} units are live, of {total}");
        for node in self.world.gateways.iter().chain(&self.world.workers) {
            eventually_eq(
                &format!("the revision and its stock after {step:?}"),
                json!([revision, total]),
                async || {
                    let status = node.admin_get("/status").await;
                    json!([status["revision"], status["sales"][0]["stock"]])
                },
            )
            .await;
        }
    }

    /// The stock log has every moment, also those between the checks.
    async fn check_the_log(&self) {
        let sql = format!("SELECT reason || ' ' || delta FROM stock_log WHERE sale = '{ID}' ORDER BY seq");
        let (mut totals, mut live, mut most_live) = (vec![0], 0, 0);
        for line in self.world.servers.postgres.primary().sql(&sql).lines() {
            let (reason, delta) = line.trim().split_once(' ').unwrap();
            let delta: i64 = delta.parse().unwrap();
            if reason == "stock" {
                totals.push(totals.last().unwrap() + delta)
            } else {
                live -= delta
            }
            assert!(live <= *totals.last().unwrap(), "{live} units were live, of {totals:?}");
            most_live = most_live.max(live);
        }
        let published: Vec<_> = self.published.iter().map(|(_, total)| *total as i64).collect();
        println!("totals {published:?}, and at most {most_live} units live");
        assert_eq!(totals[1..], published);
        assert!(published.len() > 2 && most_live > 0);
    }
}
