//! Far more visitors than the origin can serve, and holders of an order who check out among them.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use tokio::time::{Instant, sleep};

use super::origin::{Health, Kind, Origin, STORED_PATH};
use super::scripts;
use super::stage::{Front, HOLDERS, together, with_shop};
use super::visitors::Who;
use crate::contest::{median, quantile};
use crate::report::{CrowdOutcome, count};
use crate::{Bench, Options};

const VISITORS: usize = 2000;
const WORKERS: usize = 4;
const ARRIVALS: Duration = Duration::from_secs(10);
/// The figures count from this long after the crowd has started, or the origin has last changed.
const SETTLING: Duration = Duration::from_secs(20);
const TROUBLE_STARTS: Duration = Duration::from_secs(5);
const OUTAGE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    front: Front,
    kind: Kind,
    page_ms: u32,
    /// Pages that each visitor views.
    pages: usize,
    /// The share of those that are another page, which the shop's own cache has.
    stored: f64,
    trouble: Health,
    /// One visitor in this many is willing to wait.
    willing: usize,
    has_scripts: bool,
    /// How long the figures are taken for.
    seconds: u64,
}

const EVEN: Case = Case {
    name: "Four workers at 100 ms",
    front: Front::Gateways(1),
    kind: Kind::Even,
    page_ms: 100,
    pages: 4,
    stored: 0.0,
    trouble: Health::Well,
    willing: 1,
    has_scripts: false,
    seconds: 15,
};
const FAST: Case = Case { name: "Four workers at 10 ms", page_ms: 10, pages: 12, ..EVEN };
const WITH_ROUTES: Case =
    Case { name: "With sessions and a `room: off` path", front: Front::GatewayWithRoutes, seconds: 35, ..EVEN };
const HARD_ORIGINS: [Case; 8] = [
    Case { name: "Sends its header at once", kind: Kind::Streaming, seconds: 35, ..EVEN },
    Case { name: "Its own cache has a third, on other paths", stored: 1.0 / 3.0, seconds: 35, ..EVEN },
    Case {
        name: "Its own cache has four fifths, on the same path",
        kind: Kind::Caching(0.8),
        pages: 10,
        seconds: 35,
        ..EVEN
    },
    Case { name: "Answers 502 when its workers are busy", kind: Kind::Shedding, seconds: 35, ..EVEN },
    Case { name: "Hangs for 15 s", trouble: Health::Hanging, ..EVEN },
    Case { name: "Answers 500 for 15 s", trouble: Health::Failing, ..EVEN },
    Case { name: "Becomes six times slower", trouble: Health::Slower(6), seconds: 30, ..EVEN },
    Case { name: "Uneven pages", kind: Kind::Uneven, seconds: 35, ..EVEN },
];

/// Returns when the figures may start to count.
async fn settle(origin: &Origin, trouble: Health) {
    if trouble != Health::Well {
        sleep(TROUBLE_STARTS).await;
        origin.health.send_replace(trouble);
    }
    if matches!(trouble, Health::Hanging | Health::Failing) {
        sleep(OUTAGE).await;
        origin.health.send_replace(Health::Well);
    }
    sleep(SETTLING).await;
}

fn play(options: &Options, case: &Case) -> Result<CrowdOutcome> {
    let [page, checkout] = &["shop", "checkout"].map(|section| format!("/{section}/{}", case.page_ms));
    let (crowd, length) = (options.size(VISITORS), Duration::from_secs(case.seconds));
    let played = with_shop(options, case.front, (case.kind, WORKERS), async |visitors| {
        let (origin, before) = (visitors.origin, Instant::now());
        visitors.check_out(0, checkout, 7).await?;
        let idle_s = median(visitors.seen.take().seconds_since(before, Who::Holder));
        let arrivals = (0..crowd).map(|nth| async move {
            sleep(ARRIVALS.mul_f64(nth as f64 / crowd as f64)).await;
            let paths = (0..case.pages).map(|_| if fastrand::f64() < case.stored { STORED_PATH } else { page });
            visitors.visit(HOLDERS + nth, paths, nth % case.willing == 0).await
        });
        let holders = try_join_all((0..HOLDERS).map(|number| visitors.check_out(number, checkout, usize::MAX)));
        let scripts = async {
            sleep(ARRIVALS / 50).await;
            if case.has_scripts { scripts::run(visitors, crowd / 100, case.page_ms).await } else { Ok(()) }
        };
        let arrivals = arrivals.collect::<FuturesUnordered<_>>().try_collect::<()>();
        let clock = async {
            settle(origin, case.trouble).await;
            let (start, busy_before) = (Instant::now(), origin.busy());
            sleep(length).await;
            visitors.seen.borrow_mut().finish();
            let busy = (origin.busy() - busy_before).div_duration_f64(length * WORKERS as u32);
            (start, idle_s * f64::from(origin.slowdown()), busy)
        };
        tokio::select! {
            Err(error) = async { tokio::try_join!(holders, scripts, arrivals) } => Err(error),
            measured = clock => Ok(measured),
        }
    });
    let ((start, idle_s, busy), seen) = played.context(case.name)?;
    let holders = || seen.seconds_since(start, Who::Holder);
    let replies = || seen.replies.iter().filter(|(at, who, _)| *at >= start && *who != Who::Newcomer);
    let let_in = seen.views_since(start, Who::Newcomer).filter(|view| view.came.is_some()).count();
    Ok(CrowdOutcome {
        origin: case.name,
        server: case.front.name(),
        holder_p95_s: quantile(holders(), 0.95),
        holder_p50: median(holders()) / idle_s,
        holder_p99: quantile(holders(), 0.99) / idle_s,
        admitted_p95_s: quantile(seen.seconds_since(start, Who::Admitted), 0.95),
        failed_percent: replies().filter(|(.., is_page)| !is_page).count() as f64 * 100.0 / replies().count() as f64,
        busy_percent: busy * 100.0,
        let_in_a_second: let_in as f64 / length.as_secs_f64(),
        out_of_order_s: seen.overtook.as_secs_f64(),
    })
}

fn play_all(bench: &mut Bench, cases: &[Case]) -> Result<Vec<CrowdOutcome>> {
    bench.clear_the_core();
    let options = bench.options;
    let outcomes = together(cases, |case| play(options, case))?;
    bench.report.crowds(&outcomes);
    Ok(outcomes)
}

/// An even origin, behind Dropgate and behind peers that are told its capacity.
pub fn even(bench: &mut Bench) -> Result<()> {
    let mut cases = vec![EVEN];
    if !bench.options.alone {
        cases.extend([Front::Haproxy, Front::Nginx].map(|front| Case { front, ..EVEN }));
    }
    cases.push(Case { name: "The same; four in five leave if they must wait", willing: 5, ..EVEN });
    cases.push(Case { name: "The same behind three gateways", front: Front::Gateways(3), ..EVEN });
    cases.push(FAST);
    let outcomes = play_all(bench, &cases)?;
    let (ours, crowd) = (&outcomes[0], count(bench.options.size(VISITORS)));
    let what = format!("{crowd} visitors on a shop of four workers: a winner's page at p99, over its idle time");
    bench.report.headline_figure(&what, ours.holder_p99, "×");
    bench.report.headline_figure("An admitted visitor's page at p95", ours.admitted_p95_s, " s");
    if let Some(peer) = outcomes.iter().find(|outcome| outcome.server == Front::Haproxy.name()) {
        let what = "The winner's page behind HAProxy, which is told the capacity and who has won";
        bench.report.headline_figure(what, peer.holder_p99, "×");
        bench.report.headline_figure("The other visitor's page behind it", peer.admitted_p95_s, " s");
    }
    Ok(())
}

/// Origins that hide how busy they are, or fail; and scripts in the crowd.
pub fn hard(bench: &mut Bench) -> Result<()> {
    let with_scripts = Case { name: "The same, and 1% of the crowd are scripts", has_scripts: true, ..WITH_ROUTES };
    let outcomes = play_all(bench, &[&HARD_ORIGINS[..], &[WITH_ROUTES, with_scripts]].concat())?;
    let [.., without, with] = &outcomes[..] else { anyhow::bail!("the plays with routes are missing") };
    let what = "An admitted visitor's p95 among scripts, over that without them";
    bench.report.figure(what, with.admitted_p95_s / without.admitted_p95_s, "×");
    let what = "The line's pace among scripts, over that without them";
    bench.report.figure(what, with.let_in_a_second / without.let_in_a_second, "×");
    Ok(())
}
