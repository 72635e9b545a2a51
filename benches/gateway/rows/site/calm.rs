//! Origins below their capacity, with Dropgate in front and with nothing.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use tokio::time::{Instant, sleep};

use super::origin::{Kind, POLL_PATH};
use super::stage::{Front, HOLDERS, together, with_shop};
use super::visitors::Who;
use crate::browser;
use crate::contest::quantile;
use crate::{Bench, Options};

const LENGTH_S: f64 = 25.0;
/// Until then there is only a fiftieth of the traffic, if the case `jumps`.
const JUMP_AT_S: f64 = 10.0;
const FIRST_POLLER: usize = 1_000_000;

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    origin: (Kind, usize),
    /// Each page is one of these, at random.
    pages_ms: &'static [u32],
    pages_a_second: f64,
    jumps: bool,
    polls_a_second: f64,
}

const STEADY: Case = Case {
    name: "Eight workers at 100 ms, uneven, 85% busy",
    origin: (Kind::Uneven, 8),
    pages_ms: &[100],
    pages_a_second: 68.0,
    jumps: false,
    polls_a_second: 0.0,
};
const CASES: [Case; 4] = [
    STEADY,
    Case {
        name: "No limit of workers, 1 s, uneven; from 2 to 100 pages a second at once",
        origin: (Kind::Uneven, 100_000),
        pages_ms: &[1000],
        pages_a_second: 100.0,
        jumps: true,
        ..STEADY
    },
    Case {
        name: "32 workers at 80 ms; 20 pages and 20 long polls of 25 s a second",
        origin: (Kind::Even, 32),
        pages_ms: &[80],
        pages_a_second: 20.0,
        polls_a_second: 20.0,
        ..STEADY
    },
    Case {
        name: "32 workers, pages from 5 ms to 2 s, 30 a second",
        origin: (Kind::Even, 32),
        pages_ms: &[5, 5, 5, 5, 5, 50, 50, 50, 500, 2000],
        pages_a_second: 30.0,
        ..STEADY
    },
];

/// The times of random arrivals, which are the same in every play.
fn arrivals(rate_at: impl Fn(f64) -> f64) -> impl Iterator<Item = Duration> {
    let mut random = fastrand::Rng::with_seed(1);
    let times = std::iter::successors(Some(0.0), move |at| Some(at - (1.0 - random.f64()).ln() / rate_at(*at)));
    times.skip(1).take_while(|at| *at < LENGTH_S).map(Duration::from_secs_f64)
}

/// Returns the refusals, and the pages' p95.
fn play(options: &Options, case: &Case, front: Front) -> Result<(usize, f64)> {
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(2));
    let ((), seen) = with_shop(options, front, case.origin, async |visitors| {
        let rate_at = |at| case.pages_a_second / if case.jumps && at < JUMP_AT_S { 50.0 } else { 1.0 };
        let pages = arrivals(rate_at).zip(HOLDERS..).map(|(at, number)| {
            let path = format!("/shop/{}", case.pages_ms[random.usize(..case.pages_ms.len())]);
            async move {
                sleep(at).await;
                visitors.visit(number, [&*path], true).await
            }
        });
        let polls = arrivals(|_| case.polls_a_second).zip(FIRST_POLLER..).map(async |(at, number)| {
            sleep(at).await;
            let status = visitors.browser(number).fetch(browser::Kind::Read, POLL_PATH).await?.status;
            visitors.seen.borrow_mut().replies.push((Instant::now(), Who::Newcomer, status == 200));
            anyhow::Ok(())
        });
        tokio::select! {
            Err(error) = polls.collect::<FuturesUnordered<_>>().try_collect::<()>() => Err(error),
            viewed = pages.collect::<FuturesUnordered<_>>().try_collect::<()>() => viewed,
        }
    })?;
    let refusals = seen.replies.iter().filter(|(.., is_page)| !is_page).count();
    Ok((refusals, quantile(seen.seconds_since(start, Who::Newcomer), 0.95)))
}

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (options, plays) = (bench.options, CASES.map(|case| [(case, Front::Gateways(1)), (case, Front::Nothing)]));
    let outcomes = together(plays.as_flattened(), |(case, front)| play(options, case, *front).context(case.name))?;
    for (case, [(refusals, p95_s), (_, direct_p95_s)]) in CASES.iter().zip(outcomes.as_chunks().0) {
        bench.report.calm(case.name, *refusals, *p95_s, *direct_p95_s);
    }
    Ok(())
}
