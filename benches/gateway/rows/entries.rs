//! The waiting room's requests: entries, the draw, polls and challenges.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{CROWD, MILLION};
use crate::Bench;
use crate::contest::Entrant;
use crate::load::{Expect, Load, Script};
use crate::report::count;
use crate::shop::{self, SALE, Shop, User, users};
use crate::subjects::{self, Gateway, Role, ask};

const OTHER: &str = "other";

/// The users of the second sale. The first is sold out, for the refusal to compare with.
fn entrants_of(crowd: usize) -> impl Iterator<Item = User> {
    users(0..crowd, 1).map(|user| User { sale: OTHER, ..user })
}

fn two_sales(bench: &mut Bench, shop: &Shop, other: Value) -> Result<(Gateway, Value)> {
    bench.clear_the_core();
    let mut settings = subjects::settings(shop);
    settings["sales"] = vec![subjects::sale(SALE), other].into();
    Ok((Gateway::sold_out(&bench.options.binary, shop, &settings)?, settings))
}

fn entrant(gateway: &Gateway, name: &str, script: &Rc<Script>) -> Entrant {
    Entrant::new(&gateway.subject, Load::new(&gateway.subject.http, script))
        .named(&format!("Dropgate, {name}"), Role::Aside)
}

/// What `read` finds in the reply to each request, in the script's order.
fn gather(gateway: &Gateway, script: &Rc<Script>, read: impl Fn(&[u8]) -> Option<String>) -> Result<Vec<String>> {
    let mut found = vec![None; script.len()];
    Load::new(&gateway.subject.http, script).collect(|index, body| found[index] = read(body))?;
    found.into_iter().collect::<Option<_>>().context("a reply lacked what the next request needs")
}

pub fn queue(bench: &mut Bench) -> Result<()> {
    let (shop, mut sale) = (Shop::new(1, 1000), subjects::sale(OTHER));
    sale["mode"] = "queue".into();
    sale["opens"] = json!(Timestamp::now() + Duration::from_secs(1800));
    let (gateway, mut settings) = two_sales(bench, &shop, sale)?;
    let http = &gateway.subject.http;
    let entering = |crowd| Script::http1(Expect::code(200, "ok"), entrants_of(crowd).map(|user| user.entry("POST")));

    let entries = if bench.options.shrink == 1 { MILLION } else { MILLION / 10 };
    let mut newcomers = [Entrant::new(&gateway.subject, Load::new(http, &entering(entries)).once())];
    bench.contest("a new entry, into SQLite", &mut newcomers)?;
    newcomers[0].load.fill()?;

    let crowd = bench.options.size(CROWD);
    let receipt = |body: &[u8]| Some(serde_json::from_slice::<Value>(body).ok()?["receipt"].as_str()?.to_owned());
    let receipts = gather(&gateway, &entering(crowd), receipt)?;
    let polls =
        || entrants_of(crowd).zip(&receipts).map(|(user, receipt)| user.entry("GET").with("x-drop-entry", receipt));

    let opens = Timestamp::now() + Duration::from_secs(1);
    settings["sales"][1]["opens"] = json!(opens);
    gateway.configure(&shop, &settings)?;
    gateway.call("POST", "/reload")?;
    let poll = polls().next().context("nobody entered")?;
    gateway.until("places are known", || Ok(ask(http, &poll)?.json()["place"].as_u64()))?;
    let took_ms = Timestamp::now().duration_since(opens).as_secs_f64() * 1e3;
    let what = format!("From opening until {} entries have places", count(entries));
    bench.report.figure(&what, took_ms, " ms");

    let refusals = Script::http1(shop::sold_out(), users(0..crowd, 1).map(User::buy));
    Load::new(http, &refusals).fill()?;
    let polls = Script::http1(Expect::text(200, r#""place":"#, 0), polls());
    let mut pair = [entrant(&gateway, "poll", &polls), entrant(&gateway, "refusal", &refusals)];
    let standings = bench.contest(&format!("poll for a place among {}", count(entries)), &mut pair)?;
    let ratio = standings.ours().cpu_us / standings.all[1].typical.cpu_us;
    bench.report.figure("CPU of a poll, over that of a refusal", ratio, "×");
    bench.report.project("A poll for a place", &standings);
    Ok(())
}

pub fn challenge(bench: &mut Bench) -> Result<()> {
    let mut sale = subjects::sale(OTHER);
    // Checking a solution takes one hash at any difficulty; a low one lets the benchmark solve many.
    sale["challenge"] = json!({ "kind": "pow", "difficulty": 20 });
    let (gateway, _) = two_sales(bench, &Shop::new(1, 1000), sale)?;
    let crowd = bench.options.size(CROWD);
    let asking = Script::http1(Expect::text(200, r#""salt":"#, 0), entrants_of(crowd).map(User::challenge));
    let solutions = gather(&gateway, &asking, |body| dropgate::loadgen::solve(body).map(String::from))?;
    let offering = |expect, skip| {
        let offers = entrants_of(crowd).zip(solutions.iter().skip(skip));
        Script::http1(expect, offers.map(|(user, solution)| user.token().with("x-drop-challenge", solution)))
    };
    let mut kinds = [
        entrant(&gateway, "issuing one", &asking),
        entrant(&gateway, "a token for a good solution", &offering(Expect::text(200, r#""token":""#, 0), 0)),
        entrant(&gateway, "refusing another user's", &offering(Expect::code(403, "challenge_required"), 1)),
    ];
    bench.contest("proof-of-work challenge", &mut kinds).map(drop)
}
