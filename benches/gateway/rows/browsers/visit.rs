//! A buyer's whole visit, from the TLS handshake to the last reply.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dropgate::loadgen::{Target, Traffic};
use futures_util::future::try_join_all;
use rustls::NamedGroup;

use super::page::sale_page;
use super::{LOTTERY, QUEUE, settings, shop_with_page};
use crate::Bench;
use crate::browser::{Browser, Kind, PAGE_PATH, RECORDING, SCRIPT_PATH, Visit};
use crate::contest::{range, typical};
use crate::machine::{CpuMeter, memory_bytes, peak_memory_during};
use crate::report::VisitCost;
use crate::shop::{Certificate, SALE, Shop, User};
use crate::subjects::{self, Gateway, StaticFile, Subject, VISIT_FLOOR, ask, block_on};

const AT_ONCE: usize = 32;
/// Buyers who stay connected while memory is measured.
const HELD: usize = 1000;
/// After this many views, and this long, Dropgate has given a page its best compression.
const POPULAR_AFTER: usize = 1000;
const COMPRESSING: Duration = Duration::from_millis(300);

/// Every visit is by a new user.
static NEXT_USER: AtomicUsize = AtomicUsize::new(1);

struct Entrant<'a> {
    subject: &'a Subject,
    target: Target,
    visit: Visit,
    sale: &'static str,
}

/// This Dropgate, and the earlier one if there is any.
fn gateways(bench: &Bench, shop: &Shop) -> Result<Vec<Gateway>> {
    let start = |binary: &Path| Gateway::sold_out(binary, shop, &settings(shop));
    Ok([start(&bench.options.binary)?].into_iter().chain(bench.options.before(start)?).collect())
}

/// The peers, with the page and the widget as files, and the floor.
fn others(ours: &Subject, shop: &Shop) -> Result<Vec<Subject>> {
    let (page, script) = (sale_page(), ask(&ours.http, &User::new(0).visit("GET", SCRIPT_PATH.into()))?.body);
    let files = [
        StaticFile { path: PAGE_PATH, content_type: "text/html", text: &page },
        StaticFile { path: SCRIPT_PATH, content_type: "text/javascript", text: str::from_utf8(&script)? },
    ];
    let sold_out = Shop { stock: vec![0], ..shop.clone() };
    Ok(vec![
        subjects::nginx_with_files(&sold_out, &files)?,
        subjects::haproxy_with_files(&sold_out, &files)?,
        subjects::visit_floor(shop.certificate, &transcript(ours)?)?,
    ])
}

/// What Dropgate sends on a visit, once the page is popular.
fn transcript(ours: &Subject) -> Result<Vec<Vec<u8>>> {
    let target = ours.https_as_chromium()?;
    block_on(async {
        // One connection, so that the memory of many is not used before it is measured.
        let mut browser = Browser::new(&target, User::new(0), &Arc::default());
        for _ in 0..POPULAR_AFTER {
            browser.fetch(Kind::Page, PAGE_PATH).await?;
        }
        tokio::time::sleep(COMPRESSING).await;
        let mut browser = Browser::new(&target, User::new(0), &Arc::default());
        browser.transcript = Some(Vec::new());
        browser.visit(Visit::Common).await?;
        Ok(browser.transcript.unwrap_or_default())
    })?
}

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    RECORDING.check_encoder()?;
    let (shop, _origin) = shop_with_page()?;
    same_requests(bench, &shop)?;
    same_requests(bench, &Shop { certificate: Certificate::Rsa, ..shop })
}

pub fn in_each_mode(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    let (shop, _origin) = shop_with_page()?;
    for (sale, mode, visit) in
        [(SALE, "first_come", Visit::FirstCome), (QUEUE, "queue", Visit::Entry), (LOTTERY, "lottery", Visit::Entry)]
    {
        let gateway = Gateway::sold_out(&bench.options.binary, &shop, &settings(&shop))?;
        let title = format!("The widget's own visit in `{mode}`");
        let costs = contest(bench, &title, &[Entrant::new(&gateway.subject, visit, sale)?], false)?;
        bench.report.project_sale(&format!("`{mode}`"), &costs[0]);
    }
    Ok(())
}

fn same_requests(bench: &mut Bench, shop: &Shop) -> Result<()> {
    let (gateways, is_headline) = (gateways(bench, shop)?, shop.certificate == Certificate::Ecdsa);
    let others = if bench.options.alone { Vec::new() } else { others(&gateways[0].subject, shop)? };
    let subjects = gateways.iter().map(|gateway| &gateway.subject).chain(&others);
    let entrants = subjects.map(|subject| Entrant::new(subject, Visit::Common, SALE)).collect::<Result<Vec<_>>>()?;
    let title = if is_headline {
        "A buyer's visit: a TLS handshake, HTTP/2, the page, the widget, five polls, a click"
    } else {
        "The same visit with an RSA certificate"
    };
    let costs = contest(bench, title, &entrants, is_headline)?;
    if is_headline {
        if let Some(floor) = costs.iter().find(|cost| cost.name == VISIT_FLOOR) {
            let what = "The visit's CPU, over that of TLS and the kernel alone";
            bench.report.headline_figure(what, costs[0].cpu_us / floor.cpu_us, "×");
        }
        let kib = costs[0].memory_bytes / 1024.0;
        bench.report.headline_figure("Memory for a browser on HTTP/2", kib, " KiB");
    }
    Ok(())
}

fn contest(bench: &mut Bench, title: &str, entrants: &[Entrant], is_headline: bool) -> Result<Vec<VisitCost>> {
    let (options, count) = (bench.options, entrants.len());
    let held = options.size(HELD).max(AT_ONCE);
    let first_rounds = entrants.iter().map(|one| one.warm_up(held).context(one.subject.name));
    let mut costs = first_rounds.collect::<Result<Vec<_>>>()?;
    let mut rounds = vec![Vec::new(); count];
    for round in 0..if is_headline { options.headline_rounds() } else { options.rounds } as usize {
        for index in (0..count).map(|place| (place + round) % count) {
            let one = &entrants[index];
            rounds[index].push(one.cpu_us(Duration::from_secs_f64(options.seconds)).context(one.subject.name)?);
        }
    }
    for ((cost, rounds), one) in costs.iter_mut().zip(rounds).zip(entrants) {
        (cost.bytes_down, cost.bytes_up) = one.bytes().context(one.subject.name)?;
        (cost.cpu_us, cost.cpu_range_us) = (typical(rounds.iter().copied()), range(rounds.iter().copied()));
    }
    bench.report.visits(title, &costs);
    let compared: Vec<_> = costs.iter().map(|cost| (cost.name, cost.role, cost.cpu_us)).collect();
    bench.report.compare(title, &compared, is_headline);
    Ok(costs)
}

impl<'a> Entrant<'a> {
    fn new(subject: &'a Subject, visit: Visit, sale: &'static str) -> Result<Self> {
        Ok(Self { subject, target: subject.https_as_chromium()?, visit, sale })
    }

    /// Fills the server's cache, and finds everything but the CPU and the bytes.
    fn warm_up(&self, buyers: usize) -> Result<VisitCost> {
        let (pids, mut browsers) = (self.subject.pids(), Vec::new());
        block_on(async {
            self.play(&Arc::default(), |started| started < 1, drop).await?;
            self.play(&Arc::default(), |started| started < 2 * AT_ONCE, drop).await?;
            let before = memory_bytes(&pids);
            let visits = async {
                browsers = self.play(&Arc::default(), |started| started < buyers, |browser| browser).await?;
                anyhow::Ok(())
            };
            let (played, peak) = peak_memory_during(&pids, visits).await;
            played?;
            Ok(VisitCost {
                name: self.subject.name,
                role: self.subject.role,
                cpu_us: 0.0,
                cpu_range_us: (0.0, 0.0),
                key_exchange: format!("{:?}", browsers[0].key_exchange.unwrap_or(NamedGroup::Unknown(0))),
                handshakes: browsers[0].handshakes,
                requests: browsers[0].requests,
                bytes_down: 0.0,
                bytes_up: 0.0,
                memory_bytes: (peak - before) / buyers as f64,
            })
        })?
    }

    /// To and from a buyer, once the page is popular.
    fn bytes(&self) -> Result<(f64, f64)> {
        let traffic = Arc::<Traffic>::default();
        let buyers = block_on(self.play(&traffic, |started| started < AT_ONCE, drop))??.len() as f64;
        Ok((traffic.bytes_received() as f64 / buyers, traffic.bytes_sent() as f64 / buyers))
    }

    fn cpu_us(&self, length: Duration) -> Result<f64> {
        let pids = self.subject.pids();
        let (cpu, start) = (CpuMeter::start(&pids), Instant::now());
        let visits = block_on(async {
            // This core never sleeps, so that no server pays for waking it.
            tokio::spawn(async {
                loop {
                    tokio::task::yield_now().await;
                }
            });
            self.play(&Arc::default(), |_| start.elapsed() < length, drop).await
        })??;
        // The server has yet to close the last connections.
        std::thread::sleep(Duration::from_millis(5));
        Ok(cpu.read().as_secs_f64() * 1e6 / visits.len() as f64)
    }

    /// Starts visits while `more(visits started)`, and gives what `keep` takes from each browser afterwards.
    async fn play<T>(
        &self,
        traffic: &Arc<Traffic>,
        more: impl Fn(usize) -> bool,
        keep: impl Fn(Browser) -> T,
    ) -> Result<Vec<T>> {
        let started = Cell::new(0);
        let one_after_another = || async {
            let mut kept = Vec::new();
            while more(started.replace(started.get() + 1)) {
                let user = User { sale: self.sale, ..User::new(NEXT_USER.fetch_add(1, Ordering::Relaxed)) };
                let mut browser = Browser::new(&self.target, user, traffic);
                browser.visit(self.visit).await?;
                kept.push(keep(browser));
            }
            anyhow::Ok(kept)
        };
        Ok(try_join_all((0..AT_ONCE).map(|_| one_after_another())).await?.into_iter().flatten().collect())
    }
}
