//! Operators edit and revert files, replace machines, apply and roll back, with buyers at work. After each step the
//! fleet runs the rules last deployed, or a command has exited 1, or a process is not ready. Promise 1 holds throughout.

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
const ROUNDS: usize = 2;
const PROCESSES: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Gives one process a new file, or an old one.
    Deploy(Way),
    /// Gives each process in turn the rules before the last change.
    Revert(Way),
    /// A restart or a SIGHUP, with the file as it is.
    Disturb(Way),
    Apply,
    RollBack,
    FlushRedis,
}

/// How a process comes to read its file.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Restart,
    /// As a new machine or a pod is, with no data folder.
    Replace,
    HangUp,
    Reload,
}

#[test]
fn the_fleet_is_never_green_on_other_rules_than_those_last_deployed() {
    let mut servers = Servers::start();
    for seed in seeds(SEEDS) {
        block_on(run(&mut servers, seed));
    }
}

fn file_with(total: u64) -> Value {
    json!({"limits": {"user": "off"}, "sales": [{"id": ID, "pay_within": "1s", "products": [{"id": PRODUCT, "stock": total}]}]})
}

async fn run(servers: &mut Servers, seed: u64) {
    let (mut operators, is_over) = (Operators::start(servers, seed).await, Cell::new(false));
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
        let mut steps = vec![Step::Disturb(Way::Restart), Step::Disturb(Way::HangUp), Step::FlushRedis];
        steps.extend([Step::Apply, Step::RollBack]);
        steps.extend([Way::Restart, Way::Replace, Way::HangUp, Way::Reload].map(Step::Deploy));
        steps = steps.repeat(ROUNDS);
        steps.extend([Way::Restart, Way::Replace, Way::HangUp].map(Step::Revert));
        operators.rng.shuffle(&mut steps);
        for step in steps {
            operators.take(step).await;
            operators.check(step).await;
            for number in 0..PROCESSES {
                operators.node(number).ready().await;
            }
        }
        is_over.set(true);
    };
    tokio::join!(shopping, operating);
    operators.check_the_log().await;
}

struct Operators<'a> {
    world: World<'a>,
    rng: Rng,
    /// Each revision that the operators expect, with its total.
    published: Vec<(u64, u64)>,
    /// How many deployments ended with a failed command or a process that was not ready.
    stopped: usize,
}

impl<'a> Operators<'a> {
    async fn start(servers: &'a mut Servers, seed: u64) -> Operators<'a> {
        let world = World::start(servers, Scenario::of(seed)).await;
        let mut operators =
            Operators { world, rng: Rng::with_seed(seed), published: vec![(2, FIRST_TOTAL)], stopped: 0 };
        for number in 0..PROCESSES {
            operators.node(number).patch(file_with(FIRST_TOTAL));
            assert!(operators.command(number, &["reload", "--force"]).await);
        }
        operators
    }

    fn node(&mut self, number: usize) -> &mut Node {
        self.world.workers.iter_mut().chain(&mut self.world.gateways).nth(number).unwrap()
    }

    fn total(&self) -> u64 {
        self.published.last().unwrap().1
    }

    fn expect(&mut self, total: u64) {
        if total != self.total() {
            self.published.push((self.published.last().unwrap().0 + 1, total));
        }
    }

    async fn take(&mut self, step: Step) {
        let number = self.rng.usize(..PROCESSES);
        let (old_revision, old_total) = self.published[self.rng.usize(..self.published.len())];
        let total = if self.rng.bool() { old_total } else { self.rng.u64(20..150) };
        match step {
            Step::Deploy(way) => self.deploy(number, way, total).await,
            Step::Revert(way) => {
                let (_, total) = self.published[self.published.len().saturating_sub(2)];
                for number in (0..PROCESSES).map(|n| (number + n) % PROCESSES) {
                    self.deploy(number, way, total).await;
                    self.check(step).await;
                }
            }
            Step::Disturb(way) => assert!(self.read_file(number, way).await),
            Step::Apply => {
                let rules = merged(self.node(number).config.clone(), file_with(total));
                self.node(number).write("rules.yaml", rules.to_string());
                self.publish(number, &["apply", "rules.yaml"], total).await;
            }
            Step::RollBack => self.publish(number, &["rollback", &old_revision.to_string()], old_total).await,
            Step::FlushRedis => {
                self.world.servers.masters().into_iter().for_each(|node| self.world.servers.flush(node))
            }
        }
    }

    /// Every process is ready before and after it, so no step can hide behind an earlier one's failure.
    async fn deploy(&mut self, number: usize, way: Way, total: u64) {
        let node = self.node(number);
        let before = node.config.clone();
        node.patch(file_with(total));
        if node.config == before && way != Way::Replace {
            // A file that has not changed deploys nothing, and must undo nothing.
            return assert!(self.read_file(number, way).await);
        }
        let (has_succeeded, node) = (self.read_file(number, way).await, self.node(number));
        let outcome = async || {
            if node.admin_get("/readyz").await.text.contains("refused") {
                return Ok(false);
            }
            let status = node.admin_get("/status").await;
            if status["sales"][0]["stock"] == total { Ok(true) } else { Err(status.text) }
        };
        let what = format!("{total} units are in force after {way:?}, or the process is not ready");
        if has_succeeded && eventually(&what, outcome).await {
            return self.expect(total);
        }
        self.stopped += 1;
        self.check(Step::Deploy(way)).await;
        // The operator insists in one of two ways, or gives up.
        match self.rng.usize(..3) {
            0 => self.publish(number, &["reload", "--force"], total).await,
            1 => self.publish(number, &["apply", "dropgate.yaml"], total).await,
            _ => {}
        }
        let in_force = file_with(self.total());
        self.node(number).patch(in_force);
        assert!(self.command(number, &["reload"]).await);
        self.node(number).ready().await;
    }

    /// False if a command exited 1.
    async fn read_file(&mut self, number: usize, way: Way) -> bool {
        let node = self.node(number);
        match way {
            Way::Reload => return self.command(number, &["reload"]).await,
            Way::HangUp => {
                let before = node.metric("reloads_total", &[]).await;
                node.signal(Signal::HUP);
                eventually("it has reloaded", async || node.metric("reloads_total", &[]).await > before).await;
            }
            Way::Restart | Way::Replace => {
                node.kill();
                if way == Way::Replace {
                    std::fs::remove_dir_all(node.dir().join("data")).unwrap();
                }
                node.spawn();
                node.await_probe("/healthz").await;
            }
        }
        true
    }

    async fn publish(&mut self, number: usize, args: &[&str], total: u64) {
        if self.command(number, args).await {
            self.expect(total);
        }
    }

    /// False if it is refused. It is repeated while a store is out of reach.
    async fn command(&mut self, number: usize, args: &[&str]) -> bool {
        let node = self.node(number);
        let output = eventually("the outcome is known", async || {
            let output = node.cli(&[args, &["--json"]].concat()).await;
            if output.json()["code"] == "unavailable" { Err(output) } else { Ok(output) }
        });
        let output = output.await;
        let is_due =
            output.stderr.contains("already taken") || (args == ["reload"] && output.stderr.contains("differs"));
        assert!(output.code == 0 || (output.code == 1 && is_due), "{args:?}: {output:?}");
        output.code == 0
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
        println!("totals {published:?}, {} deployments stopped, and at most {most_live} units live", self.stopped);
        assert_eq!(totals[1..], published);
        assert!(published.len() > 2 && most_live > 0);
    }
}
