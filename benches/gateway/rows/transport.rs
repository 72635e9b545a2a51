//! The same refusal over other connections, and the site's pages.

use std::rc::Rc;

use anyhow::Result;

use super::CROWD;
use super::front::{FEW_USERS, PAGE_SIZES};
use crate::Bench;
use crate::contest::{Entrant, Standings};
use crate::load::{Expect, Load, Request, Script};
use crate::report::count;
use crate::shop::{self, Shop, User, users};
use crate::subjects::{self, BARE_PINGORA, Gateway, PAGE_MARK, PAGE_TAG, Role, Subject, TlsLibrary};

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    Short,
    Headline,
}

fn contest(bench: &mut Bench, title: &str, timing: Timing, entrants: &mut [Entrant]) -> Result<Standings> {
    let lower_case = title[..1].to_lowercase() + &title[1..];
    let standings = match timing {
        Timing::Short => bench.contest(&lower_case, entrants)?,
        Timing::Headline => bench.headline_contest(&lower_case, 1.0, entrants)?,
    };
    bench.report.lead(title, &standings);
    Ok(standings)
}

/// `load` aims the refusals at one server.
fn compare(
    bench: &mut Bench,
    title: &str,
    timing: Timing,
    load: impl Fn(&Subject, &Rc<Script>) -> Result<Load>,
) -> Result<Standings> {
    let large = bench.large()?;
    let entrants = large.front.subjects().map(|one| Ok(Entrant::new(one, load(one, &large.refusals)?)));
    contest(bench, title, timing, &mut entrants.collect::<Result<Vec<_>>>()?)
}

pub fn connections(bench: &mut Bench) -> Result<()> {
    for connections in [64, 8000] {
        let title = format!("Refusal over {} connections", count(connections));
        compare(bench, &title, Timing::Short, |one, script| Ok(Load::new(&one.http, script).over(connections)))?;
    }
    Ok(())
}

pub fn reconnect(bench: &mut Bench) -> Result<()> {
    let load = |one: &Subject, script: &Rc<Script>| Ok(Load::new(&one.http, script).over(64).reconnecting());
    compare(bench, "A new connection for each refusal", Timing::Headline, load).map(drop)
}

pub fn tls(bench: &mut Bench) -> Result<()> {
    let load = |one: &Subject, script: &Rc<Script>| Ok(Load::new(&one.https("http/1.1")?, script));
    let standings = compare(bench, "Refusal over HTTP/1.1 with TLS", Timing::Short, load)?;
    bench.report.project("A refusal over HTTP/1.1 with TLS", &standings);
    Ok(())
}

pub fn http2(bench: &mut Bench) -> Result<()> {
    let script = Script::build(shop::sold_out(), users(0..bench.options.size(CROWD), 1).map(User::buy), true);
    let load = |one: &Subject, _: &Rc<Script>| Ok(Load::new(&one.https("h2")?, &script));
    let standings = compare(bench, "Refusal over HTTP/2 with TLS", Timing::Headline, load)?;
    bench.report.project("A refusal over HTTP/2 with TLS", &standings);
    Ok(())
}

pub fn handshake(bench: &mut Bench) -> Result<()> {
    let load =
        |one: &Subject, script: &Rc<Script>| Ok(Load::new(&one.https("http/1.1")?, script).over(64).reconnecting());
    let standings = compare(bench, "A full TLS handshake for each refusal", Timing::Short, load)?;
    bench.report.project("A refusal on a new TLS connection", &standings);
    Ok(())
}

/// The choice between Pingora's TLS back ends, with nothing else in the way.
pub fn tls_libraries(bench: &mut Bench) -> Result<()> {
    let loops = [subjects::floor(Some(TlsLibrary::Rustls))?, subjects::floor(Some(TlsLibrary::Openssl))?];
    let script = Script::http1(shop::sold_out(), users(0..FEW_USERS, 1).map(User::buy));
    for (what, reconnects) in [("a request", false), ("a full handshake and a request", true)] {
        let mut entrants = loops.each_ref().map(|one| {
            let load = Load::new(&one.http, &script);
            Entrant::new(one, if reconnects { load.over(64).reconnecting() } else { load })
        });
        let standings = bench.contest(what, &mut entrants)?;
        let version = openssl::version::version().split(' ').nth(1).unwrap_or_default();
        let ratio = standings.all[1].typical.cpu_us / standings.ours().cpu_us;
        bench.report.figure(&format!("CPU of OpenSSL {version} over that of rustls, for {what}"), ratio, "×");
    }
    Ok(())
}

fn timing_of(page_size: usize) -> Timing {
    if page_size == PAGE_SIZES[0] { Timing::Headline } else { Timing::Short }
}

fn page_views(kind: &str, size: usize) -> impl Iterator<Item = Request> {
    users(0..FEW_USERS, 1).map(move |user| user.visit("GET", format!("/{kind}/{size}.html")))
}

fn cached_pages(bench: &mut Bench, http2: bool) -> Result<()> {
    for size in PAGE_SIZES {
        let script = Script::build(Expect::text(200, PAGE_MARK, size), page_views("cached", size), http2);
        let title = format!("A cached page of {} KiB{}", size >> 10, if http2 { " over HTTP/2 with TLS" } else { "" });
        let target = |one: &Subject| if http2 { one.https("h2") } else { Ok(one.http.clone()) };
        compare(bench, &title, timing_of(size), |one, _| Ok(Load::new(&target(one)?, &script).over(64)))?;
    }
    Ok(())
}

pub fn cached_page(bench: &mut Bench) -> Result<()> {
    cached_pages(bench, false)?;
    cached_pages(bench, true)?;
    let refreshes = page_views("cached", PAGE_SIZES[0]).map(|view| view.with("if-none-match", PAGE_TAG));
    let script = Script::http1(Expect::text(304, "", 0), refreshes);
    let title = "A refresh of a cached page, answered with 304";
    compare(bench, title, Timing::Short, |one, _| Ok(Load::new(&one.http, &script).over(64))).map(drop)
}

pub fn proxied_page(bench: &mut Bench) -> Result<()> {
    let large = bench.large()?;
    let floor = (!bench.options.alone).then(|| subjects::bare_pingora(large.origin.http.address)).transpose()?;
    for size in PAGE_SIZES {
        let script = Script::http1(Expect::text(200, PAGE_MARK, size), page_views("proxied", size));
        let subjects = large.front.subjects().chain(&floor);
        let mut entrants: Vec<_> =
            subjects.map(|one| Entrant::new(one, Load::new(&one.http, &script).over(64))).collect();
        let standings =
            contest(bench, &format!("A proxied page of {} KiB", size >> 10), timing_of(size), &mut entrants)?;
        if let Some(floor) = standings.all.iter().find(|one| one.name == BARE_PINGORA) {
            let ratio = standings.ours().cpu_us / floor.typical.cpu_us;
            bench.report.figure("Its CPU, over that of bare Pingora", ratio, "×");
        }
    }
    Ok(())
}

/// Connections come one at a time, so that each finds the threads asleep. All the threads share one core.
pub fn threads(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (shop, script) = (Shop::new(1, 10), Script::http1(shop::sold_out(), users(0..FEW_USERS, 1).map(User::buy)));
    let (mut gateways, mut entrants) = (Vec::new(), Vec::new());
    for (threads, name) in [(16, "Dropgate, 16 threads"), (1, "Dropgate, one thread")] {
        let mut settings = subjects::settings(&shop);
        settings["threads"] = threads.into();
        let gateway = Gateway::sold_out(&bench.options.binary, &shop, &settings)?;
        let load = Load::new(&gateway.subject.http, &script).over(1).reconnecting();
        entrants.push(Entrant::new(&gateway.subject, load).named(name, Role::Aside));
        gateways.push(gateway);
    }
    let standings = bench.contest("a new connection for each refusal, one at a time", &mut entrants)?;
    let ratio = standings.ours().cpu_us / standings.all[1].typical.cpu_us;
    bench.report.figure("CPU for a new connection at 16 threads, over that at one", ratio, "×");
    Ok(())
}
