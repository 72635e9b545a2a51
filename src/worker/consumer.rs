//! The queue consumer: takes each partition's messages to the ledger, and removes them only afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::deduct::redis::is_foreign;
use crate::deduct::redis::link::Link;
use crate::deduct::redis::scripts::{ACKNOWLEDGE, APPEND, PULL};
use crate::deduct::redis::wire::QueueMessage;
use crate::domain::ids::SaleId;
use crate::domain::order::Purchase;
use crate::ledger::{Batchers, Submission};
use crate::tasks::{AFTER_FAILURE, report};
use crate::telemetry::metrics::METRICS;

pub const CONSUMING: &str = "taking orders to the ledger";
/// A message that a worker has had this long is given to another.
const TAKE_OVER_MS: u64 = 2000;
/// The size of one batch, which is about 4,000 orders.
const MOST_BYTES: usize = 256 << 10;
const MOST_SET_ASIDE: usize = 10_000;
/// The most names and values that are kept of one message. Lua's `unpack` fails at 8,000.
const MOST_FIELDS_SET_ASIDE: usize = 2000;
/// The wait between polls while messages keep coming.
const BUSY_REST: Duration = Duration::from_millis(10);
/// The wait between polls of a queue that is empty, and of one that has been so for `IDLE_AFTER`.
const EMPTY_REST: Duration = Duration::from_millis(100);
const IDLE_REST: Duration = Duration::from_millis(300);
const IDLE_AFTER: Duration = Duration::from_secs(10);
/// A partition that no sale uses is polled once in this many rounds.
const UNUSED_ROUNDS: u32 = 20;

/// `in_use` has a bit for each partition that an active sale uses.
pub async fn run(link: Arc<Link>, batchers: Arc<Batchers>, partition: usize, in_use: Arc<AtomicU16>) {
    let mut last_message = Instant::now();
    for round in (0..UNUSED_ROUNDS).cycle() {
        let rest = if round > 0 && in_use.load(Relaxed) >> partition & 1 == 0 {
            EMPTY_REST
        } else {
            match report(CONSUMING, drain(&link, &batchers, partition).await) {
                Some(0) if last_message.elapsed() < EMPTY_REST => BUSY_REST,
                Some(0) if last_message.elapsed() < IDLE_AFTER => EMPTY_REST,
                Some(0) => IDLE_REST,
                Some(bytes) => {
                    last_message = Instant::now();
                    if bytes >= MOST_BYTES { Duration::ZERO } else { BUSY_REST }
                }
                None => AFTER_FAILURE,
            }
        };
        tokio::time::sleep(rest).await;
    }
}

/// Handles one batch, and returns its size in bytes.
async fn drain(link: &Link, batchers: &Batchers, partition: usize) -> Result<usize> {
    let queue = [link.keys.queue(partition)];
    // Most polls find nothing. XLEN tells that in one command, where the script would run two.
    if link.query::<usize>(redis::cmd("XLEN").arg(&queue)).await? == 0 {
        return Ok(0);
    }
    let pulled: Vec<redis::Value> = link.run(&PULL, &queue, (TAKE_OVER_MS, MOST_BYTES)).await?;
    let pulled = pulled.into_iter().map(redis::from_redis_value).collect::<Result<Vec<(String, Vec<Vec<u8>>)>, _>>()?;
    if pulled.is_empty() {
        return Ok(0);
    }
    let mut orders: foldhash::HashMap<SaleId, Vec<Purchase>> = Default::default();
    let (mut entrants, mut steps) = (Vec::new(), Vec::new());
    // Only the latest of each gateway counts. With a transaction for each, a slow ledger would never catch up.
    let mut tallies: foldhash::HashMap<(SaleId, String), String> = Default::default();
    let (mut unreadable, mut done, mut bytes) = (Vec::new(), Vec::new(), 0);
    let mut foreign: foldhash::HashMap<SaleId, bool> = Default::default();
    for (id, fields) in &pulled {
        let message = QueueMessage::parse(fields);
        if let Some((sale, _)) = &message {
            if !foreign.contains_key(sale) {
                let is_foreign = is_foreign(link, &batchers.ledger, sale, partition).await?;
                if is_foreign {
                    tracing::warn!(
                        "messages of `{sale}` are left for another ledger, which shares this `redis_prefix`"
                    );
                }
                foreign.insert(sale.clone(), is_foreign);
            }
            if foreign[sale] {
                continue;
            }
        }
        done.push(id);
        bytes += fields.iter().map(Vec::len).sum::<usize>().max(1);
        match message {
            Some((sale, QueueMessage::Orders(purchases))) => orders.entry(sale).or_default().extend(purchases),
            Some((_, QueueMessage::Entries(some))) => entrants.extend(some),
            Some((_, QueueMessage::Step(order, wanted))) => steps.push((order, wanted)),
            Some((sale, QueueMessage::Pause(pause))) => _ = batchers.ledger.set_pause(&sale, pause).await?,
            Some((sale, QueueMessage::Tally { source, sheet })) => _ = tallies.insert((sale, source), sheet),
            None => unreadable.push((id, fields)),
        }
    }
    let submit = async |(sale, purchases)| batchers.admit.ask(Submission { sale, purchases, queued: true }).await;
    try_join_all(orders.into_iter().map(submit)).await?;
    try_join_all(steps.into_iter().map(|step| batchers.settle.ask(step))).await?;
    if !entrants.is_empty() {
        batchers.enter.ask(entrants).await?;
    }
    if !tallies.is_empty() {
        let rows: Vec<_> = tallies.iter().map(|((sale, source), sheet)| [sale.as_str(), source, sheet]).collect();
        batchers.ledger.store_tallies(&rows).await?;
    }
    for (id, fields) in unreadable {
        let aside = link.keys.aside(partition);
        let fields = &fields[..fields.len().min(MOST_FIELDS_SET_ASIDE)];
        link.run::<()>(&APPEND, std::slice::from_ref(&aside), ("MAXLEN", "~", MOST_SET_ASIDE, "*", fields)).await?;
        METRICS.set_aside.inc();
        tracing::warn!("message {id} cannot be read and is set aside in {aside}");
    }
    if !done.is_empty() {
        link.run::<()>(&ACKNOWLEDGE, &queue, done).await?;
    }
    Ok(bytes)
}
