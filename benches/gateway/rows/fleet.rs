//! What passes between the processes of a fleet: calls for the ledger, a change of the rules, and nothing at all.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::CATALOGUE;
use super::checkout::basket;
use crate::Bench;
use crate::load::{Expect, Load, Script};
use crate::machine::Core;
use crate::report::count;
use crate::servers::{Database, Redis, TIMEOUT};
use crate::shop::{self, SALE, Shop, User};
use crate::subjects::{self, Gateway};

const CALLERS: usize = 100;
const CHANGES: usize = 5;
const IDLE_FOR: Duration = Duration::from_secs(5);

struct Fleet {
    gateways: Vec<Gateway>,
    worker: Gateway,
    settings: Value,
    redis: Redis,
}

impl Fleet {
    /// `settings` lack only Redis.
    fn open(binary: &Path, shop: &Shop, mut settings: Value, gateways: usize) -> Result<Fleet> {
        let redis = Core::Server.host(Redis::start);
        settings["redis"] = redis.url().into();
        let start = |role| {
            let mut process = Gateway::prepare(binary, shop, &settings)?;
            process.start(role)?;
            process.await_left(shop.units())?;
            anyhow::Ok(process)
        };
        let worker = start("worker")?;
        let gateways = (0..gateways).map(|_| start("gateway")).collect::<Result<_>>()?;
        Ok(Fleet { gateways, worker, settings, redis })
    }

    /// From a reload at one gateway until all have the new revision.
    fn change_to(&self, shop: &Shop) -> Result<Duration> {
        self.gateways[0].configure(shop, &self.settings)?;
        let started = Instant::now();
        let reloaded: Value = serde_json::from_str(&self.gateways[0].call("POST", "/reload")?)?;
        ensure!(reloaded["published"] == true, "nothing was published");
        for gateway in &self.gateways {
            while gateway.get("/status")?["revision"] != reloaded["revision"] {
                ensure!(started.elapsed() < TIMEOUT, "the revision did not come");
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        let took = started.elapsed();
        self.gateways.iter().try_for_each(|gateway| gateway.await_left(shop.units()))?;
        Ok(took)
    }

    fn idle_commands_a_second(&self) -> f64 {
        // Processes look less often at a sale to which nothing happens.
        std::thread::sleep(IDLE_FOR);
        let (before, started) = (self.redis.commands_processed(), Instant::now());
        std::thread::sleep(IDLE_FOR);
        (self.redis.commands_processed() - before) / started.elapsed().as_secs_f64()
    }
}

/// `pay` and `POST /checkouts` at a gateway, which passes them on, beside the same at the worker.
pub fn relay(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (calls, shop, database) = (bench.options.size(10_000), Shop::new(1, 1_000_000), Database::postgres());
    let mut settings = subjects::settings(&shop);
    (settings["ledger"], settings["sales"][0]["guests"]) = (database.url().into(), true.into());
    let Fleet { gateways, worker, .. } = &Fleet::open(&bench.options.binary, &shop, settings, 1)?;

    let mut buyers = 0;
    for (name, is_basket) in [("`pay`", false), ("`POST /checkouts`", true)] {
        let mut rate_at = |process: &Gateway| {
            let guests: Vec<_> = (buyers..buyers + calls).map(|number| User::new(number).guest()).collect();
            buyers += calls;
            let (purchases, mut orders) =
                (Script::http1(shop::ordered(), guests.iter().map(|guest| guest.buy())), vec![]);
            Load::new(&gateways[0].subject.http, &purchases).collect(|_, body| orders.push(body.to_vec()))?;
            worker.until("the orders are held", || Ok((worker.orders("held")? == buyers).then_some(())))?;

            let paid = Expect::text(200, r#""order":"#, 0);
            let load = if is_basket {
                let bodies = guests.iter().map(|guest| basket(*guest, 1, &format!("{}@shop.example", guest.number)));
                process.posts(paid, "/checkouts", bodies)
            } else {
                let path = |reply: &Vec<u8>| {
                    let reply: Value = serde_json::from_slice(reply)?;
                    Ok(format!("/orders/{}/pay", reply["order"].as_str().context("a reply has no order")?))
                };
                process.calls(paid, orders.iter().map(path).collect::<Result<Vec<_>>>()?.into_iter())
            };
            let run = load.over(CALLERS).fill()?;
            ensure!(worker.orders("paid")? == buyers, "not every order was paid");
            anyhow::Ok(calls as f64 / run.elapsed.as_secs_f64())
        };
        let (direct, relayed) = (rate_at(worker)?, rate_at(&gateways[0])?);
        let what = format!("{name} from {CALLERS} callers at a worker, on PostgreSQL");
        bench.report.figure(&what, direct, " a second");
        bench.report.figure("The same at a gateway, over that rate", relayed / direct, "×");
    }
    worker.audit(SALE)
}

pub fn revision(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    for products in [1, bench.options.size(CATALOGUE)] {
        let mut shop = Shop::new(products, 10);
        let fleet = Fleet::open(&bench.options.binary, &shop, subjects::settings(&shop), 3)?;
        let mut restocks = Vec::new();
        for _ in 0..CHANGES {
            shop.stock[0] += 1;
            restocks.push(fleet.change_to(&shop)?);
        }
        restocks.sort();
        shop.stock.push(10);
        for (change, took) in [("A restock", restocks[CHANGES / 2]), ("A new product", fleet.change_to(&shop)?)] {
            let what = format!("{change} in a catalogue of {} reaches three gateways in", count(products));
            bench.report.figure(&what, took.as_secs_f64() * 1e3, " ms");
        }
    }
    Ok(())
}

pub fn idle(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let shop = Shop::new(1, 10);
    let rate =
        |binary: &Path| anyhow::Ok(Fleet::open(binary, &shop, subjects::settings(&shop), 3)?.idle_commands_a_second());
    let ours = rate(&bench.options.binary)?;
    bench.report.figure("Redis commands of an idle worker and three idle gateways", ours, " a second");
    if let Some(before) = &bench.options.before {
        bench.report.figure("The same, over the earlier Dropgate's", ours / rate(before)?, "×");
    }
    Ok(())
}
