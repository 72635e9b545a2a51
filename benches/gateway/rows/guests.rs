//! What guests cost, and what a script gains by making them.

use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dropgate::loadgen;
use serde_json::json;

use super::lottery::Lottery;
use super::{CROWD, MILLION, checkout};
use crate::Bench;
use crate::contest::Entrant;
use crate::load::{Expect, Load, Request, Script};
use crate::report::count;
use crate::servers::Redis;
use crate::shop::{self, SALE, Shop, User};
use crate::subjects::{self, Gateway, Role};

const SCRIPT_GUESTS: usize = 10_000;
const SCRIPT_ADDRESSES: usize = 100;
const UNITS: u32 = 1000;

type MakeRequest = fn(User) -> Request;

fn guests(count: usize) -> impl Iterator<Item = User> {
    (0..count).map(|number| User::new(number).guest())
}

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (redis, origin, shop) = (Redis::start(), TcpListener::bind("127.0.0.1:0")?, Shop::new(1, UNITS));
    let mut settings = subjects::settings(&Shop { origin: Some(origin.local_addr()?), ..shop.clone() });
    settings["auth"]["session"] = json!({ "url": format!("http://{}/whoami", origin.local_addr()?), "cookie": "sid" });
    (settings["redis"], settings["sales"][0]["guests"]) = (redis.url().into(), true.into());
    let gateway = Gateway::sold_out(&bench.options.binary, &shop, &settings)?;
    gateway.until("the winners' orders are held", || Ok((gateway.orders("held")? == UNITS as usize).then_some(())))?;
    refusal(bench, &gateway)?;

    let crowd = bench.options.size(MILLION);
    let (idle, keys) = (commands_during(&redis, rest)?, keys_of(&redis));
    let steps: [(Expect, MakeRequest); 3] = [
        (Expect::code(200, "ok"), |guest| guest.visit("POST", "/drop/guest".into())),
        (Expect::code(200, "ok"), User::token),
        (shop::sold_out(), User::buy),
    ];
    let busy = commands_during(&redis, || {
        let send = |(expect, request)| {
            Load::new(&gateway.subject.http, &Script::http1(expect, guests(crowd).map(request))).fill()
        };
        steps.into_iter().try_for_each(|step| send(step).map(drop))
    })?;
    origin.set_nonblocking(true)?;
    // A health check connects and sends nothing.
    let has_request = |stream: &TcpStream| stream.peek(&mut [0]).is_ok_and(|bytes| bytes > 0);
    let (calls, report) = (origin.incoming().map_while(Result::ok).filter(has_request).count(), &mut bench.report);
    let what = format!("{} guests get an id and a token, and lose: calls to the shop", count(crowd));
    report.figure(&what, calls as f64, "");
    let stored = gateway.orders("held")? - UNITS as usize + keys_of(&redis).saturating_sub(keys);
    report.figure("New orders in the ledger and keys in Redis", stored as f64, "");
    report.figure("Redis's commands a second meanwhile, over those with no visitor", busy / idle, "×");
    Ok(())
}

fn rest() -> Result<()> {
    std::thread::sleep(Duration::from_secs(2));
    Ok(())
}

fn keys_of(redis: &Redis) -> usize {
    redis.query(&["DBSIZE"])
}

/// Redis's commands a second.
fn commands_during(redis: &Redis, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let (before, started) = (redis.commands_processed(), Instant::now());
    work()?;
    Ok((redis.commands_processed() - before) / started.elapsed().as_secs_f64())
}

fn refusal(bench: &mut Bench, gateway: &Gateway) -> Result<()> {
    let (crowd, mut entrants) = (bench.options.size(CROWD), Vec::new());
    for (name, is_guest) in [("Dropgate, a guest's cookie", true), ("Dropgate, a JWT", false)] {
        let script = Script::http1(shop::sold_out(), guests(crowd).map(|user| User { is_guest, ..user }.buy()));
        Load::new(&gateway.subject.http, &script).fill()?;
        let entrant = Entrant::new(&gateway.subject, Load::new(&gateway.subject.http, &script));
        entrants.push(entrant.named(name, Role::Aside));
    }
    let standings = bench.contest(&format!("refusal, {} guests or users", count(crowd)), &mut entrants)?;
    let ratio = standings.ours().cpu_us / standings.all[1].typical.cpu_us;
    bench.report.figure("CPU of a guest's refusal, over one with a JWT", ratio, "×");
    Ok(())
}

/// A request of one of the script's guests, from one of its addresses.
fn by_script(guest: User, request: Request) -> Request {
    request.with("x-forwarded-for", User::new(guest.number % SCRIPT_ADDRESSES).address().to_string())
}

/// For the `bots` row. With the default `limits.guest_holds`.
pub fn script(bench: &mut Bench) -> Result<()> {
    let shop = Shop::new(1, UNITS);
    let mut settings = subjects::settings(&shop);
    settings["sales"][0]["guests"] = true.into();
    let gateway = Gateway::open(&bench.options.binary, &shop, &settings)?;
    let clicks = guests(SCRIPT_GUESTS).map(|guest| by_script(guest, guest.buy()));
    let mut winners = Vec::new();
    Load::new(&gateway.subject.http, &Script::http1(Expect::any(), clicks)).collect(|number, body| {
        winners.extend(body.starts_with(br#"{"code":"ordered""#).then(|| User::new(number).guest()));
    })?;
    let what = "A script with 10,000 guests and 100 addresses clicks first: its share of 1,000 holds in `first_come`";
    bench.report.figure(what, winners.len() as f64 * 100.0 / f64::from(UNITS), "%");
    let baskets = winners.into_iter().map(|guest| checkout::basket(guest, 1, "one card"));
    gateway.posts(Expect::any(), "/checkouts", baskets).fill()?;
    bench.report.figure("Units that it can pay for under one `key`", gateway.orders("paid")? as f64, "");
    gateway.audit(SALE)?;

    let share = script_in_a_lottery(bench, shop)?;
    bench.report.figure("Its share of a lottery's offers, among 10,000 people who are guests too", share, "%");
    Ok(())
}

fn script_in_a_lottery(bench: &Bench, shop: Shop) -> Result<f64> {
    let terms = json!({ "guests": true, "challenge": { "kind": "pow", "difficulty": 1 } });
    let mut lottery = Lottery::open(bench, shop, &terms)?;
    let (target, everyone) = (&lottery.gateway.subject.http, || guests(2 * SCRIPT_GUESTS));
    let send = |guest: User, request| if guest.number < SCRIPT_GUESTS { by_script(guest, request) } else { request };
    let asks = everyone().map(|guest| send(guest, guest.signed_in("GET", guest.sale_path() + "/challenge")));
    let mut solutions = vec![None; 2 * SCRIPT_GUESTS];
    Load::new(target, &Script::http1(Expect::code(200, "ok"), asks))
        .collect(|number, body| solutions[number] = loadgen::solve(body))?;
    let solutions: Vec<_> = solutions.into_iter().collect::<Option<_>>().context("a challenge has no solution")?;
    let enter = |(guest, solution): (User, _)| send(guest, guest.entry("POST").with("x-drop-challenge", solution));
    Load::new(target, &Script::http1(Expect::code(200, "ok"), everyone().zip(solutions).map(enter))).fill()?;

    lottery.draw(|_| Ok(()))?;
    let (offers, first_person) = (lottery.held()?, User::new(SCRIPT_GUESTS).guest().id());
    ensure!(offers.len() == UNITS as usize, "the lottery made {} offers", offers.len());
    let won = offers.iter().filter(|order| order["user"].as_str() < Some(&first_person)).count();
    Ok(won as f64 * 100.0 / f64::from(UNITS))
}
