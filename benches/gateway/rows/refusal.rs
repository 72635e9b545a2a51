//! Requests that end at the gate, over plain keep-alive HTTP/1.1.

use anyhow::Result;
use dropgate::loadgen::Logins;

use super::front::{FEW_USERS, Front};
use super::{CATALOGUE, CROWD, LONG, MILLION};
use crate::Bench;
use crate::contest::{Entrant, Standings};
use crate::load::{Expect, Load, Request, Script};
use crate::report::count;
use crate::shop::{self, User, users};
use crate::subjects::{self, Role};

pub fn sold_out(bench: &mut Bench) -> Result<()> {
    let large = bench.large()?;
    let floors = if bench.options.alone { Vec::new() } else { vec![subjects::nginx_return()?, subjects::floor(None)?] };
    let mut entrants = large.front.entrants(&large.refusals);
    entrants.extend(floors.iter().map(|floor| Entrant::new(floor, Load::new(&floor.http, &large.refusals))));
    let title = format!("sold out after all checks, {} users", count(large.refusals.len()));
    let standings = bench.headline_contest(&title, LONG, &mut entrants)?;
    bench.report.lead("Refusal after all checks", &standings);
    if let Some(peer_ms) = standings.best_peer(|round| round.latency_ms[1]) {
        let ratio = standings.ours().latency_ms[1] / peer_ms;
        bench.report.headline_figure("A refusal's p99 at the same offered rate, over the better peer's", ratio, "×");
    }
    Ok(())
}

/// One kind of request from many users to the large shop, and from few to Dropgate with a small one.
fn large_and_small(
    bench: &mut Bench,
    title: &str,
    crowd: usize,
    expect: &Expect,
    request: impl Fn(User) -> Request,
    warm: impl Fn(&Front, &std::rc::Rc<Script>) -> Result<()>,
) -> Result<Standings> {
    let (large, small) = (bench.large()?, bench.small()?);
    let (crowd, products) = (bench.options.size(crowd), bench.options.size(CATALOGUE));
    let many = Script::http1(expect.clone(), users(0..crowd, products).map(&request));
    let few = Script::http1(expect.clone(), users(0..FEW_USERS, 1).map(&request));
    warm(&large.front, &many)?;
    let mut entrants = large.front.entrants(&many);
    let aside = Entrant::new(&small.subject, Load::new(&small.subject.http, &few));
    entrants.push(aside.named("Dropgate, 1,000 users, 1 product", Role::Aside));
    let title = format!("{title}, {} users, {} products", count(crowd), count(products));
    if crowd > CROWD { bench.long_contest(&title, &mut entrants) } else { bench.contest(&title, &mut entrants) }
}

fn one_kind(bench: &mut Bench, title: &str, expect: Expect, request: impl Fn(User) -> Request) -> Result<()> {
    let standings = large_and_small(bench, &title.to_lowercase(), CROWD, &expect, request, |_, _| Ok(()))?;
    bench.report.lead(title, &standings);
    Ok(())
}

pub fn forged(bench: &mut Bench) -> Result<()> {
    let forger = Logins::new(b"a key that the shop does not have");
    let request = |user: User| user.buy().login(&forger.sign(&user.claims()));
    one_kind(bench, "Forged login", Expect::code(401, "unauthenticated"), request)
}

pub fn unknown_product(bench: &mut Bench) -> Result<()> {
    let request = |user: User| User { product: CATALOGUE + user.number, ..user }.buy();
    one_kind(bench, "Unknown product", Expect::code(404, "unknown_product"), request)
}

pub fn state(bench: &mut Bench) -> Result<()> {
    one_kind(bench, "State poll", Expect::text(200, r#""state":"sold_out""#, 0), User::state)
}

pub fn token(bench: &mut Bench) -> Result<()> {
    one_kind(bench, "Token issue", Expect::text(200, r#""token":""#, 100), User::token)
}

pub fn million(bench: &mut Bench) -> Result<()> {
    let title = "sold out after all checks";
    let standings = large_and_small(bench, title, MILLION, &shop::sold_out(), User::buy, Front::warm)?;
    let growth = standings.ours().cpu_us / standings.all[standings.all.len() - 1].typical.cpu_us;
    bench.report.lead("Refusal after all checks, a million users", &standings);
    bench.report.figure("Its CPU, over that with 1,000 users and one product", growth, "×");
    bench.report.project("A refusal over HTTP/1.1, a million users", &standings);
    Ok(())
}
