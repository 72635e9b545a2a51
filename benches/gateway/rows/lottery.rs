//! A lottery's offers: the time to make a draw's, and the time to offer a returned unit.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::MILLION;
use crate::Bench;
use crate::load::{Expect, Load, Request, Script};
use crate::report::count;
use crate::shop::{self, SALE, Shop, User};
use crate::subjects::{self, Gateway, ask};

const PRODUCTS: usize = 50;
const CHOICES: usize = 3;
const ENTRIES_PER_UNIT: usize = 5;
const RETURNS: usize = 21;
const OTHER: &str = "other";
const LONGEST_DRAW: Duration = Duration::from_secs(300);

/// A lottery that takes entries, and a first-come sale beside it.
pub struct Lottery {
    pub gateway: Gateway,
    shop: Shop,
    settings: Value,
}

impl Lottery {
    pub fn start(bench: &Bench, shop: Shop, entries: impl Iterator<Item = Request>) -> Result<Lottery> {
        let lottery = Lottery::open(bench, shop, &json!({}))?;
        Load::new(&lottery.gateway.subject.http, &Script::http1(Expect::code(200, "ok"), entries)).fill()?;
        Ok(lottery)
    }

    /// With no entries yet, and these further `terms`.
    pub fn open(bench: &Bench, shop: Shop, terms: &Value) -> Result<Lottery> {
        let (mut settings, mut sale) = (subjects::settings(&shop), subjects::sale(SALE));
        terms.as_object().into_iter().flatten().for_each(|(name, value)| sale[name] = value.clone());
        (sale["mode"], sale["turn"]) = ("lottery".into(), "1h".into());
        sale["opens"] = json!(Timestamp::now() + Duration::from_secs(3600));
        settings["sales"] = json!([sale, {"id": OTHER, "products": [{"id": shop::product_id(0), "stock": MILLION}]}]);
        let gateway = Gateway::open(&bench.options.binary, &shop, &settings)?;
        Ok(Lottery { gateway, shop, settings })
    }

    /// Opens the lottery, and calls `meanwhile` until its offers are made. Returns the time since the opening.
    pub fn draw(&mut self, mut meanwhile: impl FnMut(&Gateway) -> Result<()>) -> Result<f64> {
        let opens = Timestamp::now() + Duration::from_secs(1);
        self.settings["sales"][0]["opens"] = json!(opens);
        self.gateway.configure(&self.shop, &self.settings)?;
        self.gateway.call("POST", "/reload")?;
        let sale = User::new(0).visit("GET", User::new(0).sale_path());
        while ask(&self.gateway.subject.http, &sale)?.json()["drawn"] != true {
            ensure!(Timestamp::now() < opens + LONGEST_DRAW, "the draw did not end");
            meanwhile(&self.gateway)?;
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Timestamp::now().duration_since(opens).as_secs_f64())
    }

    pub fn held(&self) -> Result<Vec<Value>> {
        let orders = self.gateway.command(&["orders", SALE, "--json"])?;
        let held = orders.lines().filter(|line| line.contains(r#""held""#));
        Ok(held.map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    pub fn cancel(&self, order: &Value) -> Result<()> {
        let id = order["order"].as_str().context("an order has no id")?;
        self.gateway.call("POST", &format!("/orders/{id}/cancel")).map(drop)
    }
}

pub fn entry(user: User, products: impl Iterator<Item = usize>) -> Request {
    let query: Vec<_> = products.map(|product| format!("product={}", shop::product_id(product))).collect();
    let request = user.entry("POST");
    Request { path: format!("{}?{}", request.path, query.join("&")), ..request }
}

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let most = bench.options.size(MILLION);
    let (few_ms, many_ms) = (measure(bench, most / 100)?, measure(bench, most)?);
    bench.report.figure("That time with 100 times the entries, over the first", many_ms / few_ms, "×");
    Ok(())
}

/// Returns the median time to offer a returned unit.
fn measure(bench: &mut Bench, entries: usize) -> Result<f64> {
    let shop = Shop::new(PRODUCTS, (entries / ENTRIES_PER_UNIT / PRODUCTS).max(1) as u32);
    let (entries, units) = (entries.max(ENTRIES_PER_UNIT * PRODUCTS), shop.units() as usize);
    let neighbours = |number: usize| (0..CHOICES).map(move |rank| (number + rank) % PRODUCTS);
    let mut lottery = Lottery::start(bench, shop, (0..entries).map(|n| entry(User::new(n), neighbours(n))))?;

    let (mut buyers, mut slowest) = (entries.., Duration::ZERO);
    let seconds = lottery.draw(|gateway| {
        let purchase = User { sale: OTHER, ..User::new(buyers.next().unwrap_or_default()) }.buy();
        let started = Instant::now();
        while ask(&gateway.subject.http, &purchase)?.status != 202 {
            ensure!(started.elapsed() < LONGEST_DRAW, "the other sale does not sell");
        }
        slowest = slowest.max(started.elapsed());
        Ok(())
    })?;
    let what = format!("From opening until {} units are offered among {} entries", count(units), count(entries));
    bench.report.figure(&what, seconds, " s");
    let what = "The slowest purchase in another sale meanwhile";
    bench.report.figure(what, slowest.as_secs_f64() * 1e3, " ms");

    // The offer is made in the transaction that cancels, so the call's time covers it.
    let mut times_ms = Vec::new();
    for order in lottery.held()?.iter().take(RETURNS) {
        let started = Instant::now();
        lottery.cancel(order)?;
        times_ms.push(started.elapsed().as_secs_f64() * 1e3);
    }
    let held = lottery.held()?.len();
    ensure!(held == units, "{held} of {units} units are offered");
    lottery.gateway.audit(SALE)?;
    times_ms.sort_by(f64::total_cmp);
    let what = format!("The slowest offer of a returned unit among {} entries", count(entries));
    bench.report.figure(&what, times_ms[RETURNS - 1], " ms");
    bench.report.figure("The median time of such an offer", times_ms[RETURNS / 2], " ms");
    Ok(times_ms[RETURNS / 2])
}
