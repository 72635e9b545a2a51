//! Far more visitors than the origin can serve, and holders of an order who check out among them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use dropgate::loadgen::Target;
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use tokio::time::sleep;

use super::origin::Origin;
use super::visitors::{Seen, Visitors};
use crate::contest::{median, quantile};
use crate::load::{Load, Script};
use crate::machine::Core;
use crate::report::{CrowdOutcome, Goal, count};
use crate::servers::Redis;
use crate::shop::{self, Shop, User, users};
use crate::subjects::{self, Gateway, Subject};
use crate::{Bench, Options};

const VISITORS: usize = 2000;
const WORKERS: usize = 4;
/// The first users hold orders.
const HOLDERS: usize = 2;
const ARRIVALS: Duration = Duration::from_secs(10);
const LENGTH: Duration = Duration::from_secs(22);
/// How busy the origin is counts from this time on.
const RAMP_UP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Front {
    Gateways(usize),
    Nginx,
    Haproxy,
}

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    front: Front,
    page_ms: u32,
    /// Pages that each visitor views.
    pages: u32,
    /// Halfway through, pages start to take this many times as long.
    slowdown: u32,
    /// One visitor in this many is willing to wait.
    willing: usize,
}

const USUAL: Case =
    Case { name: "four workers at 100 ms", front: Front::Gateways(1), page_ms: 100, pages: 4, slowdown: 1, willing: 1 };
const FAST: Case = Case { name: "four workers at 10 ms", page_ms: 10, pages: 12, ..USUAL };
const SLOWING: Case = Case { name: "100 ms, then 300 ms from halfway", slowdown: 3, ..USUAL };
const LEAVING: Case = Case { name: "100 ms; four in five leave if they must wait", willing: 5, ..USUAL };
const FLEET: Case = Case { name: "100 ms; three gateways", front: Front::Gateways(3), ..USUAL };

/// The servers in front of one origin, which stop when this is dropped.
#[derive(Default)]
struct Servers {
    fronts: Vec<Target>,
    gateways: Vec<Gateway>,
    peer: Option<Subject>,
    redis: Option<Redis>,
}

impl Servers {
    fn start(options: &Options, front: Front, origin: &Origin) -> Result<Self> {
        let (shop, mut servers) = (Shop { origin: Some(origin.address), ..Shop::new(1, 10) }, Self::default());
        let Front::Gateways(gateways) = front else {
            let start = if front == Front::Nginx { subjects::nginx_with_limit } else { subjects::haproxy_with_limit };
            servers.fronts.push(servers.peer.insert(start(&shop, WORKERS)?).http.clone());
            return Ok(servers);
        };
        let mut settings = subjects::settings(&shop);
        settings["auth"]["cookie"] = shop::LOGIN_COOKIE.into();
        if gateways > 1 {
            settings["redis"] = servers.redis.insert(Core::Server.host(Redis::start)).url().into();
        }
        for nth in 0..gateways {
            let mut gateway = Gateway::prepare(&options.binary, &shop, &settings)?;
            gateway.start(if nth == 0 { "all" } else { "gateway" })?;
            gateway.await_left(shop.units())?;
            servers.fronts.push(gateway.subject.http.clone());
            servers.gateways.push(gateway);
        }
        Load::new(&servers.fronts[0], &Script::http1(shop::ordered(), users(0..HOLDERS, 1).map(User::buy))).fill()?;
        servers.gateways.iter().try_for_each(|gateway| gateway.await_left(shop.units() - HOLDERS as u64))?;
        Ok(servers)
    }
}

/// Starts an origin and its front, and runs `job` with their visitors.
fn with_shop<T>(
    options: &Options,
    front: Front,
    workers: usize,
    job: impl AsyncFnOnce(&Visitors) -> Result<T>,
) -> Result<(T, Seen)> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let origin = runtime.block_on(async { Origin::start(workers) })?;
    let servers = Servers::start(options, front, &origin)?;
    let visitors = Visitors { fronts: &servers.fronts, origin: &origin, seen: Default::default() };
    Ok((runtime.block_on(job(&visitors))?, visitors.seen.take().finish()))
}

fn play(options: &Options, case: Case) -> Result<CrowdOutcome> {
    let (path, crowd) = (&format!("/shop/{}", case.page_ms), options.size(VISITORS));
    let ((idle_s, busy), seen) = with_shop(options, case.front, WORKERS, async |visitors| {
        visitors.check_out(0, path, 5).await?;
        let idle_s = median(visitors.seen.take().holder_s.into_iter());
        let arrivals = (0..crowd).map(|nth| async move {
            sleep(ARRIVALS.mul_f64(nth as f64 / crowd as f64)).await;
            visitors.visit(HOLDERS + nth, path, case.pages, nth % case.willing == 0).await
        });
        let holders = try_join_all((0..HOLDERS).map(|number| visitors.check_out(number, path, usize::MAX)));
        let everyone =
            async { tokio::try_join!(holders, arrivals.collect::<FuturesUnordered<_>>().try_collect::<()>()) };
        let clock = async {
            sleep(RAMP_UP).await;
            let before = visitors.origin.busy();
            sleep(LENGTH / 2 - RAMP_UP).await;
            visitors.origin.slowdown.store(case.slowdown, Relaxed);
            sleep(LENGTH / 2).await;
            (visitors.origin.busy() - before).div_duration_f64((LENGTH - RAMP_UP) * WORKERS as u32)
        };
        tokio::select! {
            Err(error) = everyone => Err(error),
            busy = clock => Ok((idle_s, busy)),
        }
    })?;
    Ok(CrowdOutcome {
        origin: case.name,
        server: match case.front {
            Front::Gateways(_) => "Dropgate",
            Front::Nginx => "nginx `limit_conn 4`",
            Front::Haproxy => "HAProxy `maxconn 4`",
        },
        holder_p50: median(seen.holder_s.iter().copied()) / idle_s,
        holder_p99: quantile(seen.holder_s.iter().copied(), 0.99) / idle_s,
        busy_percent: busy * 100.0,
        let_in: seen.overtook_s.len(),
        out_of_order_s: seen.overtook_s.iter().copied().fold(0.0, f64::max),
    })
}

/// Thirty visitors a second keep about ten of 32 workers busy. Returns the refusals.
fn below_capacity(options: &Options) -> Result<usize> {
    let played = with_shop(options, Front::Gateways(1), 32, async |visitors| {
        let (mut random, mut at) = (fastrand::Rng::with_seed(1), Duration::ZERO);
        let arrivals = (HOLDERS..HOLDERS + 30 * 17).map(|number| {
            at += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / 30.0);
            let page_ms = match random.u32(..100) {
                0..50 => 5,
                50..80 => 50,
                80..95 => 500,
                _ => 5000,
            };
            let arrives = at;
            async move {
                sleep(arrives).await;
                visitors.visit(number, &format!("/shop/{page_ms}"), 1, false).await
            }
        });
        arrivals.collect::<FuturesUnordered<_>>().try_collect::<()>().await
    });
    Ok(played?.1.refusals)
}

/// The crowds mostly wait, so several can share the cores.
fn play_together(options: &Options, cases: &[Case]) -> Result<Vec<CrowdOutcome>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            cases.iter().map(|case| scope.spawn(|| play(options, *case).context(case.name))).collect();
        threads.into_iter().map(|thread| thread.join().ok().context("a crowd panicked")?).collect()
    })
}

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let options = bench.options;
    let mut first = vec![USUAL];
    if !options.alone {
        first.extend([Front::Nginx, Front::Haproxy].map(|front| Case { front, ..USUAL }));
    }
    first.extend([SLOWING, LEAVING, FLEET]);
    let mut outcomes = play_together(options, &first)?;
    // Pages of 10 ms would show the other crowds' use of the cores.
    let (fast, refusals) = std::thread::scope(|scope| {
        let mixed = scope.spawn(|| below_capacity(options));
        (play(options, FAST), mixed.join().ok().context("a crowd panicked"))
    });
    outcomes.push(fast?);
    bench.report.crowds(&outcomes);

    let ours = || outcomes.iter().filter(|outcome| outcome.server == "Dropgate");
    let slowest = ours().map(|outcome| outcome.holder_p99).fold(0.0, f64::max);
    let least_busy = ours().map(|outcome| outcome.busy_percent).fold(f64::MAX, f64::min);
    let out_of_order = ours().map(|outcome| outcome.out_of_order_s).fold(0.0, f64::max);
    let what =
        format!("A holder's p99 among {} visitors, over its idle time; the worst case", count(options.size(VISITORS)));
    bench.report.figure(&what, slowest, "×", Goal::AtMost(5.0));
    bench.report.figure("How busy the origin is; the worst case", least_busy, "%", Goal::AtLeast(70.0));
    bench.report.figure("Furthest from the order of arrival; the worst case", out_of_order, " s", Goal::AtMost(5.0));
    let what = "Waiting pages from an origin below capacity, with pages from 5 ms to 5 s";
    bench.report.figure(what, refusals?? as f64, "", Goal::AtMost(0.0));
    Ok(())
}
