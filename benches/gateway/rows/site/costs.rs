//! The CPU of a waiting page, of a refusal with a session cookie, and of a file from a folder.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use crate::Bench;
use crate::browser::{Browser, Kind};
use crate::contest::Entrant;
use crate::load::{Expect, Load, Request, Script};
use crate::machine::Core;
use crate::report::count;
use crate::rows::front::{FEW_USERS, PAGE_SIZES};
use crate::shop::{self, Shop, User, users};
use crate::subjects::{self, Gateway, PAGE_MARK, Role, block_on};

const SESSIONS: usize = 20_000;

pub fn waiting_page(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let origin = subjects::origin(&PAGE_SIZES)?;
    let shop = Shop { origin: Some(origin.http.address), ..Shop::new(1, 10) };
    let mut settings = subjects::settings(&shop);
    settings["site"] = json!({ "room": { "admit": "1/h" }, "routes": [{ "path": "/cached/", "cache": "shared" }] });
    let open = |binary: &Path| Gateway::open(binary, &shop, &settings);
    let gateways: Vec<_> = [open(&bench.options.binary)?].into_iter().chain(bench.options.before(open)?).collect();
    let [cached, uncached] = ["cached", "proxied"].map(|kind| format!("/{kind}/{}.html", PAGE_SIZES[0]));
    let lines = gateways.iter().map(|gateway| block_on(join_the_line(gateway, &cached, &uncached))?);
    let lines = lines.collect::<Result<Vec<_>>>()?;

    let mut cpu_us = Vec::new();
    for (title, path, expect) in [
        ("The waiting page", &uncached, Expect::text(503, "You are in line", 0)),
        ("A cached page of 2 KiB, for a waiting visitor", &cached, Expect::text(200, PAGE_MARK, PAGE_SIZES[0])),
    ] {
        let view = |(user, cookies): &(User, String)| {
            let request = user.visit("GET", path.into()).with("sec-fetch-dest", "document");
            request.with("accept", "text/html").with("cookie", cookies)
        };
        let entrant = |(Gateway { subject, .. }, line): (&Gateway, &Vec<_>)| {
            Entrant::new(subject, Load::new(&subject.http, &Script::http1(expect.clone(), line.iter().map(view))))
        };
        let mut entrants: Vec<_> = gateways.iter().zip(&lines).map(entrant).collect();
        let standings = bench.contest(&(title[..1].to_lowercase() + &title[1..]), &mut entrants)?;
        bench.report.lead(title, &standings);
        cpu_us.push(standings.ours().cpu_us);
    }
    bench.report.figure("CPU of the waiting page, over that of a cached page", cpu_us[0] / cpu_us[1], "×");
    Ok(())
}

/// Fills the cache, and returns the users who have a place, with their cookies.
async fn join_the_line(gateway: &Gateway, cached: &str, uncached: &str) -> Result<Vec<(User, String)>> {
    let mut waiting = Vec::new();
    for user in users(0..FEW_USERS, 1) {
        let mut browser = Browser::new(&gateway.subject.http, user, &Arc::default());
        if user.number == 0 {
            browser.fetch(Kind::Page, cached).await?;
        } else if browser.fetch(Kind::Page, uncached).await?.status == 503 && user.number > FEW_USERS / 10 {
            // Those at the very front might be let in while the row runs.
            waiting.push((user, browser.cookie_header()));
        }
    }
    anyhow::ensure!(!waiting.is_empty(), "nobody got the waiting page");
    Ok(waiting)
}

pub fn session(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (origin, shop) = (subjects::origin(&[])?, Shop::new(1, 10));
    let mut settings = subjects::settings(&shop);
    let with_jwts = Gateway::sold_out(&bench.options.binary, &shop, &settings)?;
    settings["auth"]["session"] = json!({ "url": format!("http://{}/whoami", origin.http.address), "cookie": "sid" });
    let with_sessions = Gateway::sold_out(&bench.options.binary, &shop, &settings)?;
    let with_session = |user: User| -> Request {
        let mut request = user.buy().with("cookie", format!("sid={}-k3v9q2x7m4c8z1b6t5", user.id()));
        request.headers.retain(|header| header.0 != "authorization");
        request
    };
    let crowd = || users(0..bench.options.size(SESSIONS), 1);
    let mut entrants = Vec::new();
    for (gateway, name, script) in [
        (&with_sessions, "Dropgate, a remembered session", Script::http1(shop::sold_out(), crowd().map(with_session))),
        (&with_jwts, "Dropgate, a JWT", Script::http1(shop::sold_out(), crowd().map(User::buy))),
    ] {
        Load::new(&gateway.subject.http, &script).over(16).fill()?;
        let entrant = Entrant::new(&gateway.subject, Load::new(&gateway.subject.http, &script));
        entrants.push(entrant.named(name, Role::Aside));
    }
    let standings = bench.contest(&format!("refusal, {} users", count(crowd().count())), &mut entrants)?;
    let (what, jwt_us) =
        ("CPU of a refusal with a remembered session, over one with a JWT", standings.all[1].typical.cpu_us);
    bench.report.figure(what, standings.ours().cpu_us / jwt_us, "×");
    Ok(())
}

pub fn folder(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let shop = Shop::new(1, 10);
    let mut settings = subjects::settings(&shop);
    settings["origin"] = "./public".into();
    let mut gateway = Gateway::prepare(&bench.options.binary, &shop, &settings)?;
    for size in PAGE_SIZES {
        gateway.subject.write(&format!("public/cached/{size}.html"), &subjects::page(size))?;
    }
    gateway.start("all")?;
    let nginx = (!bench.options.alone).then(|| subjects::file_server(Core::Server, &PAGE_SIZES)).transpose()?;
    for size in PAGE_SIZES {
        let requests = users(0..FEW_USERS, 1).map(|user| user.visit("GET", format!("/cached/{size}.html")));
        let script = Script::http1(Expect::text(200, PAGE_MARK, size), requests);
        let subjects = [&gateway.subject].into_iter().chain(&nginx);
        let mut entrants: Vec<_> =
            subjects.map(|one| Entrant::new(one, Load::new(&one.http, &script).over(64))).collect();
        let standings = bench.contest(&format!("a file of {} KiB from a folder", size >> 10), &mut entrants)?;
        bench.report.lead(&format!("A file of {} KiB from a folder", size >> 10), &standings);
    }
    Ok(())
}
