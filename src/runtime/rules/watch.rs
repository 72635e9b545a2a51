//! Notices new revisions. On a worker it also copies them to Redis, and answers the gateways' requests.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::decide::current_revision;
use super::remote;
use crate::admin::Api;
use crate::deduct::redis::fleet::relay::{Request, Topic};
use crate::deduct::redis::link::Link;
use crate::domain::history::Revision;
use crate::edge::Gateway;
use crate::ledger::Ledger;
use crate::tasks::report;

const ANSWERING: &str = "answering the gateways";
const POLL: Duration = Duration::from_millis(100);
/// What need not be quick is done at every so many polls.
const SLOW_ROUNDS: u64 = 10;
const MOST_REQUESTS: usize = 32;

/// Notifies `news` whenever the latest revision is another than before.
pub async fn notice_revisions(gateway: &Gateway, news: Arc<Notify>) {
    let mut seen = None;
    loop {
        if let Some(Some(latest)) =
            report("watching the revisions", remote::read_latest(&gateway.service.store, None).await)
            && seen.replace(latest.clone()) != Some(latest)
        {
            news.notify_one();
        }
        tokio::time::sleep(POLL).await;
    }
}

pub async fn serve_gateways(gateway: &'static Gateway, api: Api) {
    let store = &gateway.service.store;
    let (Some(ledger), Some(link)) = (store.ledger(), store.link()) else { return };
    let mut answering = JoinSet::new();
    for round in 0.. {
        tokio::time::sleep(POLL).await;
        // A worker that cannot reach the ledger leaves the requests to those that can.
        let Some(Some(revision)) = report(ANSWERING, current_revision(ledger).await) else { continue };
        while answering.try_join_next().is_some() {}
        for request in report(ANSWERING, link.take_requests(MOST_REQUESTS - answering.len()).await).unwrap_or_default()
        {
            answering.spawn(answer(gateway, link, api.clone(), request));
        }
        report(ANSWERING, keep_redis_current(link, ledger, &revision, round % SLOW_ROUNDS == 0).await);
    }
}

async fn keep_redis_current(link: &Link, ledger: &Ledger, revision: &Revision, is_thorough: bool) -> Result<()> {
    let is_announced = link.announced_revision().await?.is_some_and(|announced| announced.revision == *revision);
    if !is_announced || (is_thorough && !link.has_body(revision).await?) {
        link.announce(ledger).await?;
    }
    if is_thorough {
        link.collect_actions(ledger).await?;
    }
    Ok(())
}

async fn answer(gateway: &'static Gateway, link: &'static Link, api: Api, request: Request) {
    let config = gateway.rules.load().config.clone();
    let (topic, own) = (request.topic, config.clone());
    let work = move |body| async move {
        match topic {
            Topic::Proposal => remote::answer(&gateway.service.store, own, body).await,
            Topic::Call => api.answer(body).await,
        }
    };
    report(ANSWERING, link.answer(&request, &config.secrets, work).await);
}
