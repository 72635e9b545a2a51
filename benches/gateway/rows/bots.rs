//! What speed buys in each mode: the same crowd of people and bots, and the bots' share of the wins.

use std::time::Duration;

use anyhow::{Result, ensure};
use dropgate::loadgen::{self, Crowd};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::lottery::{self, Lottery};
use crate::Bench;
use crate::shop::{self, LOGINS, SALE, Shop, User};
use crate::subjects::{self, Gateway, ask, block_on};

const PEOPLE: u32 = 10_000;
const BOTS: u32 = 100;
const UNITS: u32 = 1000;
/// Everyone is there before the sale opens.
const OPENS_AFTER: Duration = Duration::from_secs(4);

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (accounts, units) = (f64::from(PEOPLE + BOTS), f64::from(UNITS));
    let fair = f64::from(BOTS) / accounts;
    bench.report.figure("100 bots' share of the accounts, among 10,000 people", fair * 100.0, "%");
    for mode in ["first_come", "queue", "lottery"] {
        let share = f64::from(bot_wins(bench, mode)?) / units;
        bench.report.figure(&format!("Their share of 1,000 wins in `{mode}`"), share * 100.0, "%");
    }
    sizes(bench)?;
    super::guests::script(bench)
}

/// A shoe in eight sizes. The bots enter first, and one of them clicks for every unit the moment that it returns.
fn sizes(bench: &mut Bench) -> Result<()> {
    const SIZES: usize = 8;
    // More bots than above, so that the 125 pairs of one size tell something.
    let (bots, accounts) = (1000, 10_000);
    let entries = (0..accounts).map(|n| lottery::entry(User::new(n), [n % SIZES].into_iter()));
    let mut lottery = Lottery::start(bench, Shop::new(SIZES, UNITS / SIZES as u32), entries)?;
    lottery.draw(|_| Ok(()))?;
    let first_person = User::new(bots).id();
    let mut report = |what: &str, orders: &[&Value]| {
        let share = orders.iter().filter(|order| order["user"].as_str() < Some(&first_person)).count() as f64
            / orders.len() as f64;
        bench.report.figure(what, share * 100.0, "%");
    };
    let drawn = lottery.held()?;
    for size in 0..SIZES {
        let own: Vec<_> = drawn.iter().filter(|order| order["product"] == shop::product_id(size)).collect();
        report(&format!("With 10% of the entries, bots' share of size {}", size + 1), &own);
    }
    for (n, order) in drawn.iter().enumerate() {
        let product = (0..SIZES).find(|size| order["product"] == shop::product_id(*size)).unwrap_or_default();
        lottery.cancel(order)?;
        ask(&lottery.gateway.subject.http, &User { product, ..User::new(n % bots) }.buy())?;
    }
    report("Their share of 1,000 returned units", &lottery.held()?.iter().collect::<Vec<_>>());
    lottery.gateway.audit(SALE)
}

fn bot_wins(bench: &Bench, mode: &str) -> Result<u32> {
    let shop = Shop::new(1, UNITS);
    let mut settings = subjects::settings(&shop);
    // The default limit for a user; none for an address, which the whole crowd shares.
    settings["limits"] = json!({ "ip": "off" });
    settings["sales"][0]["mode"] = mode.into();
    settings["sales"][0]["opens"] = json!(jiff::Timestamp::now() + OPENS_AFTER);
    let gateway = Gateway::open(&bench.options.binary, &shop, &settings)?;
    let goal = loadgen::Goal::new("/drop", SALE, &shop::product_id(0));
    let crowd = Crowd {
        target: gateway.subject.http.clone(),
        goals: vec![if mode == "first_come" { goal } else { goal.with_entry() }],
        people: PEOPLE,
        bots: BOTS,
        clicks: 30,
        within: OPENS_AFTER / 4,
        think: Duration::from_secs(1),
        connections: 256,
        timeout: Duration::from_secs(45),
        seed: 1,
    };
    let (mut wins, mut bot_wins, sold_out) = (0, 0, Notify::new());
    let login = |account| LOGINS.sign(&User::new(account as usize).claims());
    let play = crowd.play(login, |win| {
        wins += u32::from(win.is_some());
        bot_wins += u32::from(win.is_some_and(|win| win.bot));
        if wins == UNITS {
            sold_out.notify_one();
        }
    });
    block_on(async {
        tokio::select! {
            _ = play => {}
            () = sold_out.notified() => {}
        }
    })?;
    ensure!(wins == UNITS, "{mode} sold {wins} of {UNITS} units");
    if mode != "first_come" {
        let draw = User::new(0).visit("GET", format!("/drop/sales/{SALE}/draw"));
        let drawn = ask(&gateway.subject.http, &draw)?.json()["entries"].take();
        ensure!(drawn == PEOPLE + BOTS, "only {drawn} accounts had entered the {mode} when it opened");
    }
    gateway.audit(SALE)?;
    Ok(bot_wins)
}
