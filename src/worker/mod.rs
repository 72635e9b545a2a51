//! The background work of a process that has the ledger: consuming Redis's queues, replicating the ledger to Redis,
//! timers, draws, retention, sending events, and the audit.

mod audit;
mod consumer;
mod draws;
#[cfg(feature = "kafka")]
mod kafka;
pub mod outbox;
mod replicator;
mod retention;
pub mod sinks;
mod timers;

use std::sync::Arc;
use std::sync::atomic::AtomicU16;

use anyhow::Result;

use crate::clock;
use crate::deduct::Store;
use crate::domain::layout::PARTITIONS;
use crate::ledger::Ledger;
use crate::ledger::reports::audit::Audit;
use crate::tasks::supervise;

/// Starts the tasks that run for the life of the process, if it has the ledger.
pub fn start(store: &Store) {
    let Some(batchers) = &store.batchers else { return };
    if store.has_redis() {
        // No hold may expire before Redis has first answered.
        batchers.ledger.note_buyers_reached(0);
    }
    timers::spawn(&batchers.ledger, store.link().cloned());
    draws::spawn(&batchers.ledger);
    retention::spawn(&batchers.ledger);
    let Some((link, changes)) = store.link().zip(store.changes().cloned()) else { return };
    let in_use = Arc::new(AtomicU16::default());
    let (own_link, ledger, used) = (link.clone(), batchers.ledger.clone(), Arc::clone(&in_use));
    let replicate = move || replicator::run(own_link.clone(), changes.clone(), ledger.clone(), used.clone());
    tokio::spawn(supervise(replicator::LISTING, replicate));
    for partition in 0..PARTITIONS {
        let (link, batchers, in_use) = (link.clone(), batchers.clone(), Arc::clone(&in_use));
        let consume = move || consumer::run(link.clone(), batchers.clone(), partition, in_use.clone());
        tokio::spawn(supervise(consumer::CONSUMING, consume));
    }
}

/// If only Redis is wrong, this also has it rebuilt. `None` if the ledger has no such sale.
pub async fn audit(store: &Store, ledger: &Ledger, sale: &str) -> Result<Option<Audit>> {
    let Some(link) = store.link() else { return ledger.audit(sale).await };
    let Some((audit, redis_is_wrong)) = audit::audit(link, ledger, sale, clock::wall()).await? else { return Ok(None) };
    if redis_is_wrong {
        replicator::raise_epoch(ledger, sale, audit.sale.state.epoch).await?;
    }
    Ok(Some(audit))
}
