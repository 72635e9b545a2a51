//! `dropgate rehearse`: plays a crowd against the configured deployment, on practice stock, and judges the result.

mod needs;
mod verdict;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc;

use self::needs::{Needs, Usage};
use self::verdict::{Payments, RehearsalResult};
use super::client::{Operator, reachable};
use super::operate::Common;
use super::say;
use crate::config::{Config, Sale};
use crate::domain::terms::Mode;
use crate::domain::{ids, time};
use crate::loadgen::{self, Client, Crowd, Goal, Line, MAX_CONNECTIONS, MAX_USERS, SalePage, Target, wire};
use crate::service::acme::storage::Storage;
use crate::{clock, gate};

const LONGEST: Duration = Duration::from_secs(3600);
const THINK: Duration = Duration::from_secs(1);
/// One winner in this many never pays.
const NEVER_PAYS: u32 = 10;
const PAYMENTS_AT_ONCE: usize = 16;
/// How long the gateway may take to hear that the practice stock is back.
const RESTOCK_WAIT: Duration = Duration::from_secs(30);
/// Linux's default range of local ports holds this many.
const USUAL_PORTS: u64 = 28_232;

#[derive(clap::Args)]
pub struct Args {
    /// The sale; may be left out when there is only one
    sale: Option<String>,
    #[command(flatten)]
    common: Common,
    /// In a fleet: a worker's admin address, for the payments and the audit
    #[arg(long, value_name = "ADDRESS")]
    worker: Option<std::net::SocketAddr>,
    /// People who come
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = count(1, MAX_USERS))]
    users: u32,
    /// Refusals after which a person gives up
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = count(1, 100))]
    clicks: u32,
    /// Bots that come too, and click 100 times as often
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = count(0, 10_000))]
    bots: u32,
    /// Most browsers at once, each with a connection; by default as many as this machine and the gateway allow
    #[arg(long, value_name = "N", value_parser = count(1, MAX_CONNECTIONS))]
    connections: Option<u32>,
    /// Time over which people arrive, most of them early
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    within: Duration,
    /// Time after which the rehearsal stops and fails
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    timeout: Duration,
}

fn count(least: u32, most: u32) -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(i64::from(least)..=i64::from(most))
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    parsed.filter(|time| *time <= LONGEST).ok_or("expected a time of at most 1h, such as 500ms, 10s or 5m")
}

pub async fn run(args: Args) -> Result<()> {
    let path = &args.common.file.config;
    let (config, operator) = (Config::load(path)?, Operator::new(path)?.at(args.worker));
    let (real, sale) = sale_and_twin(&config, args.sale.as_deref())?;
    let target = target(&config).await?;
    ensure!(
        !(config.listen.proxy_protocol && config.policy.trusted_proxies.contains(target.address.ip())),
        "the gateway expects a PROXY header from {}, and the crowd sends none; take that address out of \
         `trusted_proxies`, or rehearse from another machine",
        target.address.ip()
    );
    ensure!(
        operator.get(&["status"]).await?["role"] != "gateway",
        "a `gateway` has no ledger; name a worker's admin address with --worker"
    );
    operator.post(&["sales", &real.id, "practice", "reset"]).await?;
    await_stock(&target, &config.prefix, sale).await?;

    let accounts = args.users + args.bots;
    let products = sale.catalogue.products().iter().take(accounts as usize);
    let crowd = Crowd {
        target,
        goals: products.map(|product| Goal::new(&config.prefix, &sale.id, &product.id)).collect(),
        people: args.users,
        bots: args.bots,
        clicks: args.clicks,
        within: args.within,
        think: THINK,
        connections: connections(&config).min(args.connections.unwrap_or(MAX_CONNECTIONS)),
        timeout: args.timeout,
        seed: u64::from_le_bytes(ids::random()),
    };
    // The names are new each time, or the last rehearsal's limits would still hold.
    let expires_s = (clock::wall() + 2 * time::millis(LONGEST)) / 1000;
    let user = |account: u32| format!("rehearsal-{:06x}-{account}", crowd.seed >> 40);
    let login = |account| gate::rehearsal_login(config.secrets[0].as_ref(), &user(account), expires_s);

    let progress = ProgressBar::new(accounts.into());
    progress.set_style(ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} buyers done, {elapsed}")?);
    let (winners, to_pay) = mpsc::channel(accounts as usize);
    let (bar, mut wins) = (progress.clone(), 0);
    let page = SalePage::new(&config.prefix, &sale.id, line(real, &crowd));
    let (gateway, traffic) = (Operator::new(path)?, Arc::default());
    let play = crowd.play_in_browsers(&page, &traffic, login, move |win| {
        bar.inc(1);
        wins += u32::from(win.is_some());
        if let Some(win) = win.filter(|_| wins % NEVER_PAYS != 0) {
            // This cannot fail, as the channel has room for every account.
            let _ = winners.try_send(win.order.clone());
        }
    });
    let ((tally, usage), payments) = tokio::join!(Usage::during(&gateway, play), pay(&operator, to_pay, args.timeout));
    progress.finish_and_clear();

    let audit = operator.get(&["sales", &sale.id, "audit"]).await?;
    let needs = Needs::new(&crowd, &traffic, usage);
    let verdict = RehearsalResult::new(sale, &crowd, &tally, payments, serde_json::from_value(audit)?, needs);
    if args.common.json { say(serde_json::to_string(&verdict)?) } else { say(&verdict) }?;
    ensure!(verdict.pass, "the rehearsal failed");
    Ok(())
}

fn sale_and_twin<'a>(config: &'a Config, named: Option<&str>) -> Result<(&'a Arc<Sale>, &'a Arc<Sale>)> {
    let real: Vec<&str> = config.sales.iter().filter(|sale| !sale.id.is_practice()).map(|sale| &*sale.id).collect();
    let id = match (named, &real[..]) {
        (_, []) => bail!("the configuration has no sale"),
        (None, [only]) => only,
        (Some(named), _) if real.contains(&named) => named,
        _ => bail!("name one of the sales: {}", real.join(", ")),
    };
    let twin = config.sale(&format!("{id}{}", ids::PRACTICE_SUFFIX));
    let both = config.sale(id).zip(twin);
    both.with_context(|| format!("a sale as large as `{id}` has practice stock only when `test_accounts` is set"))
}

/// Practice stock has no draw, so the crowd keeps the turns of a queue or a lottery by itself.
fn line(sale: &Sale, crowd: &Crowd) -> Option<Line> {
    let between_turns = match sale.terms.mode {
        Mode::FirstCome => return None,
        Mode::Queue => Duration::try_from_secs_f64(1.0 / sale.terms.admit_per_second).unwrap_or(LONGEST),
        Mode::Lottery => Duration::ZERO,
    };
    let units = sale.catalogue.products().iter().take(crowd.goals.len()).map(|product| product.stock);
    Some(Line { units: units.collect(), between_turns })
}

/// Nine tenths of what descriptors, local ports and the gateway's bound for one address allow.
fn connections(config: &Config) -> u32 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If the limit cannot be raised, the crowd keeps within the present one.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let ports = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok().and_then(|range| {
        let (first, last) = range.trim().split_once(char::is_whitespace)?;
        last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)
    });
    let most = descriptors.min(ports.unwrap_or(USUAL_PORTS)).min(config.bounds.connections_per_address as u64);
    (most * 9 / 10).max(1) as u32
}

/// The TLS listener if there is one, since that is where buyers come.
async fn target(config: &Config) -> Result<Target> {
    let listen = &config.listen;
    let issued = match &listen.acme {
        Some(acme) => Some(Storage::of(acme).certificate().await?.context("no certificate has been issued yet")?),
        None => None,
    };
    let certificate = issued.as_ref().or(listen.certificates.first()).and_then(|pair| pair.cert.first());
    Ok(match (listen.https.zip(certificate), listen.http) {
        (Some((address, certificate)), _) => {
            Target { address: reachable(address), tls: Some(loadgen::tls::pinned(certificate.clone())?.into()) }
        }
        (None, http) => Target::plain(reachable(http.context("the configuration has no listener")?)),
    })
}

async fn await_stock(target: &Target, prefix: &str, sale: &Sale) -> Result<()> {
    let stocked = sale.catalogue.products().iter().rfind(|product| product.stock > 0);
    let product = stocked.context("the sale has no stock to practise on")?;
    let (path, mut client) = (wire::product_path(prefix, &sale.id, &product.id), Client::new(target.clone()));
    let started = Instant::now();
    loop {
        let reply = client.send("GET", &path, &[]).await;
        let reply = reply.with_context(|| format!("cannot reach the buyer API at {}", target.address))?.json();
        if reply["state"] == "open" && reply["left"] == product.stock {
            return Ok(());
        }
        let hopeless = reply["state"] == "closed" || reply["state"] == "paused" || started.elapsed() > RESTOCK_WAIT;
        ensure!(!hopeless, "the practice stock is not on sale: {reply}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Pays as the shop would, while the crowd plays. An order that is still unpaid at the time limit counts as refused.
async fn pay(operator: &Operator, mut orders: mpsc::Receiver<String>, limit: Duration) -> Payments {
    let deadline = tokio::time::Instant::now() + limit;
    let pay_one = |order: String| async move {
        let paid = tokio::time::timeout_at(deadline, operator.post(&["orders", &order, "pay"])).await;
        matches!(paid, Ok(Ok(_)))
    };
    let mut replies =
        stream::poll_fn(|context| orders.poll_recv(context)).map(pay_one).buffer_unordered(PAYMENTS_AT_ONCE);
    let mut payments = Payments::default();
    while let Some(accepted) = replies.next().await {
        *if accepted { &mut payments.accepted } else { &mut payments.refused } += 1;
    }
    payments
}
