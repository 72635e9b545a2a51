//! Reaches the fleet's revisions from any process: in the ledger where there is one, and otherwise through Redis.

use std::sync::Arc;

use anyhow::Result;

use super::decide::{Proposal, Publication, current_revision, decide};
use crate::clock;
use crate::config::Config;
use crate::deduct::Store;
use crate::domain::history::Revision;
use crate::domain::store_error::StoreError;
use crate::fleet::Channel;

/// `known` is as for [`decide`].
pub async fn propose(
    store: &Store,
    channel: &Channel,
    known: &[Arc<Config>],
    proposal: &Proposal,
) -> Result<Publication> {
    let Some(link) = store.link().filter(|_| store.ledger().is_none()) else {
        return decide(store, channel, known, proposal).await;
    };
    if link.announced_revision().await?.is_none() {
        return Err(StoreError::Outage("Redis has no revision yet; is a worker running?".into()).into());
    }
    channel.ask_worker(proposal, clock::wall()).await
}

/// `None` if no store knows of one that is at least as recent as `known`.
pub async fn latest(store: &Store, known: Option<&Revision>) -> Option<Revision> {
    if let Some(ledger) = store.ledger()
        && let Ok(revision) = current_revision(ledger).await
    {
        return revision;
    }
    announced(store, known).await.ok()?
}

/// The same, from Redis alone.
pub async fn announced(store: &Store, known: Option<&Revision>) -> Result<Option<Revision>> {
    let Some(link) = store.link() else { return Ok(None) };
    let announced = link.announced_revision().await?;
    Ok(announced.filter(|it| known.is_none_or(|known| it.is_as_recent_as(known))).map(|it| it.revision))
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
