//! A buyer's whole visit, from the TLS handshake to the last reply.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dropgate::loadgen::{Target, Traffic};
use futures_util::future::try_join_all;
use rustls::NamedGroup;
use serde_json::json;

use super::page::sale_page;
use super::{LOTTERY, QUEUE, settings, shop_with_page};
use crate::Bench;
use crate::browser::{Browser, RECORDING, SCRIPT_PATH, Visit, Widget};
use crate::contest::{median, range};
use crate::machine::{CpuMeter, memory_bytes, peak_memory_during};
use crate::report::{Goal, VisitCost};
use crate::shop::{Certificate, SALE, Shop, User};
use crate::subjects::{self, Compression, Gateway, Role, Subject, ask, block_on};

const AT_ONCE: usize = 32;
/// Buyers who stay connected while memory is measured.
const HELD: usize = 1000;

/// Every visit is by a new user.
static NEXT_USER: AtomicUsize = AtomicUsize::new(1);

struct Entrant<'a> {
    subject: &'a Subject,
    target: Target,
    visit: Visit,
    sale: &'static str,
}

struct Servers {
    ours: Gateway,
    before: Option<Gateway>,
    peers: Vec<Subject>,
}

impl Servers {
    fn start(bench: &Bench, shop: &Shop, with_peers: bool) -> Result<Self> {
        let ours = Gateway::sold_out(&bench.options.binary, shop, &settings(shop))?;
        let before = bench.options.before(|binary| {
            let mut settings = settings(shop);
            // 0.2.0 has no routes, and another way to share a page between signed-in visitors.
            if Gateway::prepare(binary, shop, &settings)?.command(&["check"]).is_err() {
                (settings["site"], settings["cache"]) = (json!({}), json!({ "ignore_cookies": true }));
            }
            Gateway::sold_out(binary, shop, &settings)
        })?;
        let mut peers = Vec::new();
        if with_peers && !bench.options.alone {
            let script = ask(&ours.subject.http, &User::new(0).visit("GET", SCRIPT_PATH.into()))?.body;
            let files = [("sale/index.html", &*sale_page()), ("drop/dropgate.js", str::from_utf8(&script)?)];
            let shop = Shop { stock: vec![0], ..shop.clone() };
            let nginx = subjects::nginx_with_files(&shop, &files, Compression::Brotli)?;
            // HAProxy serves no folder. It keeps nginx's compressed files in its cache.
            let haproxy = subjects::haproxy(&Shop { origin: Some(nginx.http.address), ..shop.clone() })?;
            peers.extend([nginx, haproxy]);
            if shop.certificate == Certificate::Ecdsa {
                peers.push(subjects::nginx_with_files(&shop, &files, Compression::Gzip)?);
            }
        }
        Ok(Self { ours, before, peers })
    }

    fn gateways(&self) -> impl Iterator<Item = &Subject> {
        [&self.ours].into_iter().chain(&self.before).map(|gateway| &gateway.subject)
    }
}

pub fn row(bench: &mut Bench) -> Result<()> {
    bench.clear_the_core();
    RECORDING.check_encoder()?;
    let (shop, _origin) = shop_with_page()?;
    for certificate in [Certificate::Ecdsa, Certificate::Rsa] {
        let shop = Shop { certificate, ..shop.clone() };
        same_requests(bench, &shop)?;
        for sale in [SALE, QUEUE, LOTTERY] {
            whole_visit(bench, &shop, sale)?;
        }
    }
    Ok(())
}

fn same_requests(bench: &mut Bench, shop: &Shop) -> Result<()> {
    let servers = Servers::start(bench, shop, true)?;
    let is_judged = shop.certificate == Certificate::Ecdsa;
    let goal = |goal| if is_judged { goal } else { Goal::None };
    for post_quantum in [true, false] {
        let subjects = servers.gateways().chain(&servers.peers);
        let entrants = subjects.filter(|one| post_quantum || one.role != Role::Aside).map(|subject| {
            Ok(Entrant { subject, target: subject.https_as_chromium(post_quantum)?, visit: Visit::Common, sale: SALE })
        });
        let offer = if post_quantum { "Chromium's key shares" } else { "X25519 only" };
        let title = format!("the same requests, {}, {offer}", shop.certificate.name());
        // Memory that a process has once used hides later growth, so only its first contest can measure that.
        let costs = contest(bench, &title, &entrants.collect::<Result<Vec<_>>>()?, post_quantum)?;
        let (ours, peers) = (&costs[0], costs.iter().filter(|cost| cost.role == Role::Peer));
        let Some(peer) = peers.min_by(|a, b| a.cpu_us.total_cmp(&b.cpu_us)) else { return Ok(()) };
        let mut what = format!("A visit with {title}: visits per CPU-second, over the better peer's");
        let is_alike = peer.key_exchange == ours.key_exchange;
        if !is_alike {
            what += &format!(". The peer's OpenSSL lacks {}, and uses {}", ours.key_exchange, peer.key_exchange);
        }
        let lead_goal = if is_alike { goal(Goal::AtLeast(2.0)) } else { Goal::None };
        bench.report.figure(&what, peer.cpu_us / ours.cpu_us, "×", lead_goal);
        if let Some(gzip) = costs.iter().find(|cost| cost.role == Role::Aside) {
            let what = "Its bytes to the buyer, over those of nginx with `gzip_static`";
            bench.report.figure(what, ours.bytes_down / gzip.bytes_down, "×", Goal::AtMost(1.0));
        }
        if is_alike {
            bench.report.figure("Its bytes to the buyer", ours.bytes_down / 1000.0, " kB", goal(Goal::AtMost(24.0)));
            break;
        }
    }
    Ok(())
}

fn whole_visit(bench: &mut Bench, shop: &Shop, sale: &'static str) -> Result<()> {
    let servers = Servers::start(bench, shop, false)?;
    let entrants = servers.gateways().map(|subject| {
        let widget = Widget::of(&subject.http)?;
        let visit = if sale == SALE { Visit::FirstCome(widget) } else { Visit::Entry(widget) };
        Ok(Entrant { subject, target: subject.https_as_chromium(true)?, visit, sale })
    });
    let title = format!("`{}`, {}", if sale == SALE { "first_come" } else { sale }, shop.certificate.name());
    let entrants = entrants.collect::<Result<Vec<_>>>()?;
    let costs = contest(bench, &format!("each one's own widget, {title}"), &entrants, true)?;
    if let [ours, before] = &costs[..] {
        let goal = if shop.certificate == Certificate::Ecdsa { Goal::AtMost(0.5) } else { Goal::None };
        let what = format!("A buyer's visit in {title}: CPU, over that of the earlier Dropgate with its widget");
        bench.report.figure(&what, ours.cpu_us / before.cpu_us, "×", goal);
    }
    bench.report.project_sale(&title, &costs[0]);
    Ok(())
}

fn contest(bench: &mut Bench, title: &str, entrants: &[Entrant], with_memory: bool) -> Result<Vec<VisitCost>> {
    let (options, count) = (bench.options, entrants.len());
    let held = with_memory.then(|| options.size(HELD).max(AT_ONCE));
    let first_rounds = entrants.iter().map(|one| one.warm_up(held).context(one.subject.name));
    let mut costs = first_rounds.collect::<Result<Vec<_>>>()?;
    let mut rounds = vec![Vec::new(); count];
    for round in 0..options.rounds as usize {
        for index in (0..count).map(|place| (place + round) % count) {
            let one = &entrants[index];
            rounds[index].push(one.cpu_us(Duration::from_secs_f64(options.seconds * 0.75)).context(one.subject.name)?);
        }
    }
    for ((cost, rounds), one) in costs.iter_mut().zip(rounds).zip(entrants) {
        (cost.bytes_down, cost.bytes_up) = one.bytes().context(one.subject.name)?;
        (cost.cpu_us, cost.cpu_range_us) = (median(rounds.iter().copied()), range(rounds.iter().copied()));
    }
    bench.report.visits(title, &costs);
    Ok(costs)
}

impl Entrant<'_> {
    /// Fills the server's cache, and finds everything but the CPU and the bytes.
    fn warm_up(&self, held: Option<usize>) -> Result<VisitCost> {
        let (pids, mut browsers) = (self.subject.pids(), Vec::new());
        block_on(async {
            self.play(&Arc::default(), |started| started < 1, drop).await?;
            self.play(&Arc::default(), |started| started < 2 * AT_ONCE, drop).await?;
            let (before, buyers) = (memory_bytes(&pids), held.unwrap_or(AT_ONCE));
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
                memory_bytes: held.map(|_| (peak - before) / buyers as f64),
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
