//! What reaches the gateway from a queue that waits behind a caching CDN, which nginx plays.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::stream::{FuturesUnordered, TryStreamExt};

use super::{QUEUE, settings, shop_with_page};
use crate::Bench;
use crate::browser::{Browser, Kind, PAGE_PATH, SCRIPT_PATH};
use crate::load::Expect;
use crate::report::count;
use crate::shop::User;
use crate::subjects::{self, Gateway, block_on};

const BUYERS: usize = 1000;
const ARRIVALS: Duration = Duration::from_secs(2);
const WAIT: Duration = Duration::from_secs(6);
/// This is as often as the widget ever polls.
const POLL_EVERY: Duration = Duration::from_secs(1);

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (shop, _origin) = shop_with_page()?;
    let gateway = Gateway::open(&bench.options.binary, &shop, &settings(&shop))?;
    let cdn = subjects::cdn(gateway.subject.http.address)?;
    let (buyers, polls, before) = (bench.options.size(BUYERS), Cell::new(0), gateway.metric("requests_total")?);
    let started = Instant::now();
    let wait_in_line = async |number: usize| {
        tokio::time::sleep(ARRIVALS.mul_f64(number as f64 / buyers as f64)).await;
        let mut browser = Browser::new(&cdn.http, User { sale: QUEUE, ..User::new(number) }, &Arc::default());
        browser.expect(Kind::Page, PAGE_PATH, &Expect::text(200, "", 0)).await?;
        browser.expect(Kind::Script, SCRIPT_PATH, &Expect::text(200, "", 0)).await?;
        browser.enter().await?;
        browser.read_place().await?;
        while started.elapsed() < ARRIVALS + WAIT {
            browser.wait(POLL_EVERY.mul_f64(1.0 + 0.3 * fastrand::f64())).await;
            browser.poll().await?;
            polls.set(polls.get() + 1);
        }
        anyhow::Ok(())
    };
    block_on((0..buyers).map(wait_in_line).collect::<FuturesUnordered<_>>().try_collect::<()>())??;
    let seconds = started.elapsed().as_secs_f64();
    // The CDN logs each request that it passed on, with its path.
    let passed_on = cdn.read("passed.log")?;
    let of_the_sale = passed_on.lines().filter(|path| path.ends_with(QUEUE)).count() as f64;
    let own = passed_on.lines().filter(|path| path.ends_with("/entry")).count() as f64;
    let reached = gateway.metric("requests_total")? - before;
    anyhow::ensure!(
        reached >= own + of_the_sale,
        "the gateway counted {reached} requests, fewer than the CDN passed on"
    );
    let once = passed_on.lines().count() as f64 - own - of_the_sale;

    let what = format!("Requests of their own that reach the gateway, for each of {} buyers in a queue", count(buyers));
    bench.report.figure(&what, own / buyers as f64, "");
    let what = format!("Their {} polls reach it, however long they wait, at", count(polls.get()));
    bench.report.figure(&what, of_the_sale / seconds, " a second");
    bench.report.figure("Their requests for the page and the widget that reach it", once, "");
    Ok(())
}
