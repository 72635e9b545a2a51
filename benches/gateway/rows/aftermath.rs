//! What follows the orders: their events, and the commands of operators and support.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{CATALOGUE, CROWD};
use crate::Bench;
use crate::load::{Load, Script};
use crate::report::count;
use crate::servers::Redis;
use crate::shop::{self, SALE, Shop, User, users};
use crate::subjects::{self, Gateway};

const WEBHOOK_SECRET: &str = "whsec_dGhlLWJlbmNobWFyay1zaWducy1pdHMtZXZlbnRz";

fn sell(gateway: &Gateway, orders: usize, products: usize) -> Result<()> {
    Load::new(&gateway.subject.http, &Script::http1(shop::ordered(), users(0..orders, products).map(User::buy)))
        .fill()?;
    gateway.until("the ledger has every order", || Ok((gateway.orders("held")? >= orders).then_some(())))
}

/// The sink is set aside while the orders are made, so that it then meets all their events at once.
pub fn events(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (orders, shop, receiver) = (bench.options.size(100_000), Shop::new(1, 10_000_000), subjects::origin(&[])?);
    let (without, url) = (subjects::settings(&shop), format!("http://{}/hook", receiver.http.address));
    let mut with = without.clone();
    with["events"] = json!({ "webhook": { "url": url, "secret": WEBHOOK_SECRET } });
    let gateway = Gateway::open(&bench.options.binary, &shop, &with)?;
    let reload = |settings| gateway.configure(&shop, settings).and_then(|()| gateway.call("POST", "/reload"));
    reload(&without)?;
    sell(&gateway, orders, 1)?;

    let started = Instant::now();
    reload(&with)?;
    let delivered = || gateway.metric(r#"events_total{result="ok""#);
    gateway.until("every event is delivered", || Ok((delivered()? >= orders as f64).then_some(())))?;
    let what = format!("{} waiting events go to a webhook", count(orders));
    bench.report.figure(&what, orders as f64 / started.elapsed().as_secs_f64(), " a second");
    Ok(())
}

pub fn audit(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    for (orders, products) in [(1000, 1), (bench.options.size(CROWD), bench.options.size(CATALOGUE))] {
        let (redis, shop) = (Redis::start(), Shop::new(products, 1000));
        let mut settings = subjects::settings(&shop);
        settings["redis"] = redis.url().into();
        let gateway = Gateway::open(&bench.options.binary, &shop, &settings)?;
        sell(&gateway, orders, products)?;
        let (user, product) = (&*User::new(0).id(), &*shop::product_id(0));
        // The ban cancels the user's order, so that they can be erased.
        let commands: [&[&str]; 7] = [
            &["audit", SALE],
            &["orders", SALE],
            &["report", SALE],
            &["user", user],
            &["pause", SALE, "--product", product],
            &["ban", user],
            &["erase", user],
        ];
        for command in commands {
            let (name, started) = (command[0], Instant::now());
            let printed = gateway.command(&[command, &["--json"]].concat())?;
            let took_ms = started.elapsed().as_secs_f64() * 1e3;
            ensure!(name != "orders" || printed.lines().count() == orders, "the export lacks orders");
            let what =
                format!("`dropgate {name}` with {} orders and a catalogue of {}", count(orders), count(products));
            bench.report.figure(&what, took_ms, " ms");
        }
    }
    Ok(())
}
