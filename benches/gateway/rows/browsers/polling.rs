//! More polling browsers than fit in `bounds.memory` on HTTP/2.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dropgate::loadgen::Target;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Semaphore;

use super::{settings, shop_with_page};
use crate::Bench;
use crate::browser::{Browser, Visit};
use crate::machine::{memory_bytes, peak_memory_during};
use crate::report::{MIB, count};
use crate::shop::User;
use crate::subjects::{Gateway, block_on};

const BROWSERS: usize = 15_000;
const BUDGET_MIB: f64 = 256.0;
const ARRIVING_AT_ONCE: usize = 16;
const POLL_EVERY: Duration = Duration::from_secs(3);
/// Each browser polls about twice before memory is read.
const SETTLE: Duration = Duration::from_secs(7);

struct Crowd {
    target: Target,
    /// A browser takes a permit to arrive.
    admitted: Semaphore,
    arriving: Semaphore,
    arrived: Cell<usize>,
    failed: Cell<usize>,
    ended: Cell<bool>,
}

impl Crowd {
    /// Returns the browser's handshakes, and whether it ended on HTTP/2.
    async fn browse(&self, number: usize) -> Result<(u32, bool)> {
        self.admitted.acquire().await?.forget();
        let permit = self.arriving.acquire().await?;
        let mut browser = Browser::new(&self.target, User::new(number), &Arc::default());
        self.note(browser.visit(Visit::FirstCome).await);
        self.arrived.set(self.arrived.get() + 1);
        drop(permit);
        loop {
            browser.wait(POLL_EVERY.mul_f64(1.0 + 0.3 * fastrand::f64())).await;
            if self.ended.get() {
                return Ok((browser.handshakes, browser.is_on_http2()));
            }
            self.note(browser.poll().await);
        }
    }

    fn note(&self, outcome: Result<()>) {
        if let Err(error) = outcome
            && self.failed.replace(self.failed.get() + 1) == 0
        {
            eprintln!("The first failure of a browser: {error:#}");
        }
    }

    async fn grow_to(&self, browsers: usize) {
        self.admitted.add_permits(browsers - self.arrived.get());
        while self.arrived.get() < browsers {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        tokio::time::sleep(SETTLE).await;
    }
}

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (shop, _origin) = shop_with_page()?;
    let mut settings = settings(&shop);
    settings["bounds"]["memory"] = format!("{BUDGET_MIB}MiB").into();
    let gateway = Gateway::sold_out(&bench.options.binary, &shop, &settings)?;
    let (pids, browsers) = (gateway.subject.pids(), bench.options.size(BROWSERS));
    let crowd = Crowd {
        target: gateway.subject.https_as_chromium()?,
        admitted: Semaphore::new(0),
        arriving: Semaphore::new(ARRIVING_AT_ONCE),
        arrived: Cell::new(0),
        failed: Cell::new(0),
        ended: Cell::new(false),
    };
    let (empty, last_third) = (memory_bytes(&pids), browsers / 3);
    let stages = async {
        crowd.grow_to(browsers - last_third).await;
        let before = memory_bytes(&pids);
        crowd.grow_to(browsers).await;
        crowd.ended.set(true);
        (before, memory_bytes(&pids))
    };
    let everyone = (1..=browsers).map(|number| crowd.browse(number)).collect::<FuturesUnordered<_>>();
    let (((before, after), peak), ends) =
        block_on(async { tokio::join!(peak_memory_during(&pids, stages), everyone.collect::<Vec<_>>()) })?;
    let ends = ends.into_iter().collect::<Result<Vec<_>>>()?;

    let fit = format!("Peak memory with {} polling browsers and `bounds.memory: {BUDGET_MIB}MiB`", count(browsers));
    let handshakes = ends.iter().map(|end| end.0).max().unwrap_or_default();
    let on_http2 = ends.iter().filter(|end| end.1).count() as f64 * 100.0 / browsers as f64;
    let further = format!("Memory for each of the last {}", count(last_third));
    let what = format!("Memory for each of {} waiting browsers, which are moved to HTTP/1.1", count(browsers));
    bench.report.headline_figure(&what, (after - empty) / 1024.0 / browsers as f64, " KiB");
    for (what, value, unit) in [
        (&*fit, peak / MIB, " MiB"),
        ("Failed visits and polls", crowd.failed.get() as f64, ""),
        ("Most handshakes of one browser", handshakes.into(), ""),
        ("Browsers that are still on HTTP/2", on_http2, "%"),
        (&further, (after - before).max(0.0) / 1024.0 / last_third as f64, " KiB"),
    ] {
        bench.report.figure(what, value, unit);
    }
    Ok(())
}
