//! Start-up and reload, with a small catalogue and a large one.

use std::time::Instant;

use anyhow::Result;

use super::front::FEW_USERS;
use super::{CATALOGUE, MILLION};
use crate::Bench;
use crate::load::{Expect, Load, Script};
use crate::machine::Core;
use crate::report::count;
use crate::servers::Redis;
use crate::shop::{Shop, User, users};
use crate::subjects::{self, Gateway, ask};

const TOKENS_A_SECOND: f64 = 5000.0;

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let tokens = Script::http1(Expect::code(200, "ok"), users(0..FEW_USERS, 1).map(User::token));
    for products in [1, bench.options.size(CATALOGUE)] {
        let mut shop = Shop::new(products, 10);
        let settings = subjects::settings(&shop);
        let mut gateway = Gateway::prepare(&bench.options.binary, &shop, &settings)?;
        let first = gateway.start("all")?;
        gateway.await_left(shop.units())?;
        gateway.stop();
        let again = gateway.start("all")?;
        gateway.await_left(shop.units())?;

        shop.stock.iter_mut().step_by(100).for_each(|units| *units += 1);
        gateway.configure(&shop, &settings)?;
        let reload = || {
            let started = Instant::now();
            gateway.call("POST", "/reload").map(|_| started.elapsed())
        };
        let (run, reload) =
            Load::new(&gateway.subject.http, &tokens).warm_pool()?.run_during(TOKENS_A_SECOND, reload)?;
        gateway.await_left(shop.units())?;

        let size = if products == 1 { "one product".into() } else { format!("{} products", count(products)) };
        for (what, took) in [
            (format!("First start with {size}, until ready"), first),
            ("A restart".into(), again),
            ("A reload that restocks one product in a hundred".into(), reload),
            ("The slowest of 5,000 requests a second during it".into(), run.latency.quantile(1.0)),
        ] {
            bench.report.figure(&what, took.as_secs_f64() * 1e3, " ms");
        }
    }
    Ok(())
}

/// From the first start until the last product can be bought.
pub fn million_products(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let shop = Shop::new(bench.options.size(MILLION), 10);
    let last = User { product: shop.stock.len() - 1, ..User::new(0) };
    for (stores, redis) in [("SQLite", None), ("Redis and SQLite", Some(Core::Server.host(Redis::start)))] {
        let mut settings = subjects::settings(&shop);
        if let Some(redis) = &redis {
            settings["redis"] = redis.url().into();
        }
        let mut gateway = Gateway::prepare(&bench.options.binary, &shop, &settings)?;
        let started = Instant::now();
        gateway.start("all")?;
        // The status adds up every product, so it is not asked for until the end is near.
        let is_stocked = || Ok((ask(&gateway.subject.http, &last.state())?.json()["left"] == 10).then_some(()));
        gateway.until("the last product is on sale", is_stocked)?;
        gateway.await_left(shop.units())?;
        let what = format!("From a first start until {} products are on sale, on {stores}", count(shop.stock.len()));
        bench.report.figure(&what, started.elapsed().as_secs_f64(), " s");
    }
    Ok(())
}
