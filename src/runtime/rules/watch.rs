//! Notices new revisions. A worker also keeps Redis's copy current, and judges the gateways' proposals.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::decide::{Proposal, current_revision, decide};
use super::remote;
use crate::deduct::redis::link::Link;
use crate::domain::history::Revision;
use crate::edge::Gateway;
use crate::fleet::revision::NewRevision;
use crate::ledger::Ledger;
use crate::tasks::report;

pub const WATCHING: &str = "watching the revisions";
const COPYING: &str = "copying the revision to Redis";
const LEDGER_POLL: Duration = Duration::from_millis(100);
/// News can be lost, and Redis can lose its copy, so each process also looks this often.
const REDIS_CHECK: Duration = Duration::from_secs(1);
/// While the ledger takes longer than this to name its revision, other workers get the gateways' requests.
const SLOW_LEDGER: Duration = Duration::from_millis(500);

/// Notifies `news` whenever there may be another revision than before.
pub async fn run(gateway: &'static Gateway, news: Arc<Notify>) {
    let (store, channel) = (&gateway.service.store, &gateway.service.channel);
    let told = news.clone();
    channel.on(move |NewRevision, _| {
        told.notify_one();
        async { Ok(()) }
    });
    channel.on(move |proposal: Proposal, _| async move {
        decide(store, channel, &[gateway.rules.load().config.clone()], &proposal).await
    });
    let (mut seen, mut checked) = (None, None::<Instant>);
    loop {
        let is_check_due = checked.is_none_or(|at| at.elapsed() >= REDIS_CHECK);
        if is_check_due {
            checked = Some(Instant::now());
        }
        let latest = match store.ledger() {
            Some(ledger) => ask_ledger(gateway, ledger).await,
            None => None,
        };
        let latest = match (latest, store.ledger().zip(store.link())) {
            (Some(revision), Some((ledger, link))) if is_check_due => {
                report(COPYING, keep_redis_current(gateway, link, ledger, &revision).await);
                Some(revision)
            }
            (None, _) if is_check_due => report(WATCHING, remote::announced(store, None).await).flatten(),
            (latest, _) => latest,
        };
        if latest.is_some() && std::mem::replace(&mut seen, latest) != seen {
            news.notify_one();
        }
        tokio::time::sleep(if store.ledger().is_some() { LEDGER_POLL } else { REDIS_CHECK }).await;
    }
}

async fn ask_ledger(gateway: &Gateway, ledger: &Arc<Ledger>) -> Option<Revision> {
    let (channel, mut asking) = (&gateway.service.channel, std::pin::pin!(current_revision(ledger)));
    let answer = match timeout(SLOW_LEDGER, &mut asking).await {
        Ok(answer) => answer,
        Err(_) => tokio::join!(channel.set_takes_requests(false), asking).1,
    };
    let revision = report(WATCHING, answer).flatten();
    channel.set_takes_requests(revision.is_some()).await;
    revision
}

async fn keep_redis_current(gateway: &Gateway, link: &Link, ledger: &Ledger, revision: &Revision) -> Result<()> {
    let is_announced = link.announced_revision().await?.is_some_and(|announced| announced.revision == *revision);
    if !is_announced || !link.has_body(revision).await? {
        gateway.service.channel.announce(ledger).await?;
    }
    link.collect_actions(ledger).await.context("collecting operators' actions")
}
