//! Purchases that win, each by a new user. Redis shares the gateway's core, and its CPU and memory count.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{CATALOGUE, MILLION};
use crate::Bench;
use crate::contest::Entrant;
use crate::load::{Load, Script};
use crate::machine::Core;
use crate::report::count;
use crate::servers::{Redis, RedisCluster};
use crate::shop::{self, Shop, User, users};
use crate::subjects::{self, Gateway, Role, Subject};

const IN_A_FLEET: &str = "Dropgate, one of a fleet + Redis";

pub fn one_product(bench: &mut Bench) -> Result<()> {
    row(bench, "one product", &Shop::new(1, 10_000_000))
}

pub fn catalogue(bench: &mut Bench) -> Result<()> {
    let products = bench.options.size(CATALOGUE);
    row(bench, &format!("{} products", count(products)), &Shop::new(products, 1000))
}

/// A gateway, and the worker that stocked its Redis and then stopped, so that orders stay in the queue.
pub fn gateway_and_resting_worker(bench: &Bench, shop: &Shop, settings: &Value) -> Result<(Gateway, Gateway)> {
    with_stopped_worker(&bench.options.binary, shop, settings)
}

fn with_stopped_worker(binary: &Path, shop: &Shop, settings: &Value) -> Result<(Gateway, Gateway)> {
    let prepare = || Gateway::prepare(binary, shop, settings);
    let (mut gateway, mut worker) = (prepare()?, prepare()?);
    worker.start("worker")?;
    gateway.start("gateway")?;
    gateway.await_left(shop.units())?;
    worker.stop();
    Ok((gateway, worker))
}

fn row(bench: &mut Bench, what: &str, shop: &Shop) -> Result<()> {
    bench.clear_the_core();
    let options = bench.options;
    let buyers = if options.shrink == 1 { MILLION / 2 } else { MILLION / 10 };
    let script = Script::http1(shop::ordered(), users(0..buyers, shop.stock.len()).map(User::buy));
    let entrant = |subject: &Subject, stores: &[Redis]| -> Result<Entrant> {
        let mut entrant = Entrant::new(subject, Load::new(&subject.http, &script).once());
        for redis in stores {
            entrant.pids.push(redis.info("process_id").context("Redis gave no pid")?.parse()?);
        }
        Ok(entrant)
    };
    let on = |redis: Value| {
        let mut settings = subjects::settings(shop);
        settings["redis"] = redis;
        settings
    };

    let [ours, theirs, shared, whole] = [(); 4].map(|()| [Core::Server.host(Redis::start)]);
    let (gateway, _) = gateway_and_resting_worker(bench, shop, &on(ours[0].url().into()))?;
    let mut entrants = vec![entrant(&gateway.subject, &ours)?.named("Dropgate, a lone gateway + Redis", Role::Ours)];

    let earlier = [Core::Server.host(Redis::start)];
    let before = options.before(|binary| Ok(with_stopped_worker(binary, shop, &on(earlier[0].url().into()))?.0))?;
    entrants.extend(before.as_ref().map(|before| entrant(&before.subject, &earlier)).transpose()?);

    let nginx = (!options.alone).then(|| subjects::nginx_with_redis(shop, &theirs[0])).transpose()?;
    entrants.extend(nginx.as_ref().map(|nginx| entrant(nginx, &theirs)).transpose()?);

    // A second gateway, even an idle one, makes the first check each buyer's limits in Redis too.
    let mut in_a_fleet = |name: &str, redis: Value, stores: &[Redis]| -> Result<[Gateway; 2]> {
        let (busy, mut idle) = gateway_and_resting_worker(bench, shop, &on(redis))?;
        idle.start("gateway")?;
        entrants.push(entrant(&busy.subject, stores)?.named(name, Role::Aside));
        Ok([busy, idle])
    };
    let _fleet = in_a_fleet(IN_A_FLEET, shared[0].url().into(), &shared)?;
    let cluster = Core::Server.host(|| RedisCluster::start(3, 0, None));
    let _clustered = in_a_fleet("Dropgate, one of a fleet + Cluster of 3", cluster.setting(), &cluster.nodes)?;

    let complete = Gateway::open(&options.binary, shop, &on(whole[0].url().into()))?;
    let mut to_the_ledger =
        entrant(&complete.subject, &whole)?.named("Dropgate + Redis + worker + SQLite", Role::Aside);
    to_the_ledger.settle = Some(Box::new(move |sent| {
        complete.until("the ledger has every order", || Ok((complete.orders("held")? >= sent).then_some(())))
    }));
    entrants.push(to_the_ledger);

    let embedded = Gateway::open(&options.binary, shop, &subjects::settings(shop))?;
    entrants.push(entrant(&embedded.subject, &[])?.named("Dropgate + SQLite, no Redis", Role::Aside));

    let title = format!("winning purchase, {what}");
    let standings = if shop.stock.len() == 1 {
        // Short rounds, since each buyer can win only once.
        bench.headline_contest(&title, 0.5, &mut entrants)?
    } else {
        bench.contest(&title, &mut entrants)?
    };
    bench.report.lead(&format!("Winning purchase of {what}, with Redis's CPU"), &standings);
    let fleet = standings.all.iter().find(|one| one.name == IN_A_FLEET);
    if let Some((fleet, peer_us)) = fleet.zip(standings.best_peer(|round| round.cpu_us)) {
        let what = "The same as one of a fleet, which holds the limits across gateways as the peer does not";
        bench.report.figure(what, peer_us / fleet.typical.cpu_us, "×");
    }
    Ok(())
}
