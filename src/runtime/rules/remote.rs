//! Reaches the fleet's revisions from any process: in the ledger where there is one, and otherwise through Redis.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::decide::{Proposal, Verdict, current_revision, decide};
use crate::config::Config;
use crate::deduct::Store;
use crate::deduct::redis::fleet::relay::Topic;
use crate::domain::history::Revision;
use crate::domain::store_error::{StoreError, is_transient};

#[derive(Serialize, Deserialize)]
enum Reply {
    Verdict(Verdict),
    Refused(String),
    Unavailable(String),
}

/// `known` is as for [`decide`].
pub async fn propose(store: &Store, known: &[Arc<Config>], proposal: &Proposal) -> Result<Verdict> {
    let Some(link) = store.link().filter(|_| store.ledger().is_none()) else {
        return decide(store, known, proposal).await;
    };
    if link.announced_revision().await?.is_none() {
        return Err(StoreError::Outage("Redis has no revision yet; is a worker of this release running?".into()).into());
    }
    let secrets: Vec<_> = known.iter().flat_map(|config| config.secrets.clone()).collect();
    match serde_json::from_str(&link.ask_worker(Topic::Proposal, &serde_json::to_string(proposal)?, &secrets).await?)? {
        Reply::Verdict(verdict) => Ok(verdict),
        Reply::Refused(why) => Err(anyhow!(why)),
        Reply::Unavailable(why) => Err(StoreError::Outage(why).into()),
    }
}

/// The worker's side of [`propose`].
pub async fn answer(store: &Store, config: Arc<Config>, request: String) -> Result<String> {
    let proposal = serde_json::from_str(&request).context("the worker cannot read the request; upgrade it")?;
    Ok(serde_json::to_string(&match decide(store, &[config], &proposal).await {
        Ok(verdict) => Reply::Verdict(verdict),
        Err(error) if is_transient(&error) => Reply::Unavailable(format!("{error:#}")),
        Err(error) => Reply::Refused(format!("{error:#}")),
    })?)
}

/// `None` if no store knows of one that is at least as recent as `known`.
pub async fn latest(store: &Store, known: Option<&Revision>) -> Option<Revision> {
    read_latest(store, known).await.ok().flatten()
}

/// As [`latest`], with the cause if no store answers.
pub async fn read_latest(store: &Store, known: Option<&Revision>) -> Result<Option<Revision>> {
    if let Some(ledger) = store.ledger() {
        let revision = current_revision(ledger).await;
        if revision.is_ok() || !store.has_redis() {
            return revision;
        }
    }
    let announced = store.link().context("this process has no store")?.announced_revision().await?;
    Ok(announced
        .filter(|announced| known.is_none_or(|known| announced.is_as_recent_as(known)))
        .map(|announced| announced.revision))
}

pub async fn body(store: &Store, revision: &Revision) -> Result<Arc<str>> {
    let mut body = None;
    if let Some(ledger) = store.ledger() {
        body = ledger.revision_body(revision.number).await.ok().flatten();
    }
    if let (None, Some(link)) = (&body, store.link()) {
        body = link.announced_body(revision).await?;
    }
    Ok(body.ok_or_else(|| StoreError::Outage(format!("revision {} cannot be fetched", revision.number)))?.into())
}
