//! `dropgate rehearse`: plays a crowd against the configured deployment, on practice stock, and judges the result.

mod verdict;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::mpsc;

use self::verdict::{Payments, Verdict};
use super::client::{Operator, reachable};
use super::operate::Common;
use super::say;
use crate::config::{Config, Sale};
use crate::domain::{ids, time};
use crate::loadgen::{self, Client, Crowd, Goal, MAX_CONNECTIONS, MAX_USERS, Target, wire};
use crate::{clock, gate};

const LONGEST: Duration = Duration::from_secs(3600);
const THINK: Duration = Duration::from_secs(1);
/// One winner in this many never pays.
const NEVER_PAYS: u32 = 10;
const PAYMENTS_AT_ONCE: usize = 16;
/// For the gateway to hear that the practice stock is back.
const RESTOCK_WAIT: Duration = Duration::from_secs(30);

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
    /// Connections that the crowd shares
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count(1, MAX_CONNECTIONS))]
    connections: u32,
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
    let sale = practice_sale(&config, args.sale.as_deref())?;
    let target = target(&config)?;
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
    operator.post(&["sales", sale.id.trim_end_matches(ids::PRACTICE_SUFFIX), "practice", "reset"]).await?;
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
        connections: args.connections,
        timeout: args.timeout,
        seed: u64::from_le_bytes(ids::random()),
    };
    // New names each time, or the last rehearsal's limits would still hold.
    let expires_s = (clock::wall() + 2 * time::millis(LONGEST)) / 1000;
    let user = |account: u32| format!("rehearsal-{:06x}-{account}", crowd.seed >> 40);
    let login = |account| gate::rehearsal_login(config.secrets[0].as_ref(), &user(account), expires_s);

    let progress = ProgressBar::new(accounts.into());
    progress.set_style(ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} buyers done, {elapsed}")?);
    let (winners, to_pay) = mpsc::channel(accounts as usize);
    let (bar, mut wins) = (progress.clone(), 0);
    let play = crowd.play(login, move |win| {
        bar.inc(1);
        wins += u32::from(win.is_some());
        if let Some(win) = win.filter(|_| wins % NEVER_PAYS != 0) {
            // There is room for every account.
            let _ = winners.try_send(win.order.clone());
        }
    });
    let (tally, payments) = tokio::join!(play, pay(&operator, to_pay, args.timeout));
    progress.finish_and_clear();

    let audit = operator.get(&["sales", &sale.id, "audit"]).await?;
    let verdict = Verdict::new(sale, &crowd, &tally, payments, serde_json::from_value(audit)?);
    if args.common.json { say(serde_json::to_string(&verdict)?) } else { say(&verdict) }?;
    ensure!(verdict.pass, "the rehearsal failed");
    Ok(())
}

fn practice_sale<'a>(config: &'a Config, named: Option<&str>) -> Result<&'a Arc<Sale>> {
    let real: Vec<&str> = config.sales.iter().filter(|sale| !sale.id.is_practice()).map(|sale| &*sale.id).collect();
    let id = match (named, &real[..]) {
        (_, []) => bail!("the configuration has no sale"),
        (None, [only]) => only,
        (Some(named), _) if real.contains(&named) => named,
        _ => bail!("name one of the sales: {}", real.join(", ")),
    };
    let twin = config.sale(&format!("{id}{}", ids::PRACTICE_SUFFIX));
    twin.with_context(|| format!("a sale as large as `{id}` has practice stock only when `test_accounts` is set"))
}

/// The TLS listener if there is one, since that is where buyers come.
fn target(config: &Config) -> Result<Target> {
    let listen = &config.listen;
    let certificate = listen.certificates.first().and_then(|pair| pair.cert.first());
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
