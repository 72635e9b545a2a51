//! Delivers order events from the log to one sink: at least once, and in order for each order.
//!
//! An event that fails is parked, with all that follows for its order, and the cursor moves on. So one
//! event that the shop cannot take holds up no other order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use serde_json::json;

use super::db::{Db, Int, Text};
use super::log::{self, LogEntry};
use super::schema::{Identity, meta};
use super::sinks::{Event, Sink};
use super::writer::Ledger;
use crate::clock;
use crate::domain::ids::{self, OrderId};
use crate::domain::order::Status;
use crate::domain::time::{Millis, Stamp};
use crate::tasks::{AFTER_FAILURE, catch_panic};
use crate::telemetry::metrics::METRICS;

const PAGE: i64 = 1024;
const IDLE_POLL: Duration = Duration::from_millis(100);
/// The lease only saves duplicates. Two workers that overlap still send each order's events in order.
const LEASE: Millis = 5000;
const FIRST_RETRY: Millis = 250;
const LONGEST_RETRY: Millis = 30_000;
const SLOW_ROUND: Millis = 2000;
const LONGEST_REST: Millis = 5000;

/// One order's undelivered events.
#[derive(Default)]
struct Chain {
    entries: Vec<LogEntry>,
    /// Failed tries so far; above zero, the chain is parked.
    attempts: i64,
}

pub struct Outbox {
    ledger: Arc<Ledger>,
    sink: Sink,
    owner: i64,
    failed_rounds: i64,
    /// Parked orders to try in one round. New events wait for the round, so it shrinks when tries time out.
    most_retries: usize,
}

impl Outbox {
    /// A sink that the ledger has not seen before gets the events from now on.
    pub async fn open(ledger: Arc<Ledger>, sink: Sink) -> Result<Outbox> {
        let mut writer = ledger.write().await?;
        let ending = writer.db.dialect.or_update("name", &["name"]);
        let row = [Text(sink.name()), Int(writer.seq), Int(0), Int(0)];
        writer.db.insert("sinks (name, seq, owner, lease_until)", &[row], &ending).await?;
        writer.commit().await?;
        // So that an alert on a rate sees the first failure.
        ["ok", "failed"].iter().for_each(|result| METRICS.events.with_label_values(&[sink.name(), result]).inc_by(0));
        let (owner, most_retries) = (i64::from_le_bytes(ids::random()), sink.concurrency().min(PAGE as usize));
        Ok(Outbox { ledger, sink, owner, failed_rounds: 0, most_retries })
    }

    pub async fn run(mut self) {
        loop {
            let name = self.sink.name();
            let round = catch_panic("sending events", self.round()).await;
            let rest = round.and_then(|round| {
                round.inspect_err(|error| tracing::warn!("sending events to the {name}: {error:#}")).ok()
            });
            tokio::time::sleep(rest.unwrap_or(AFTER_FAILURE)).await;
        }
    }

    /// Returns how long to rest.
    async fn round(&mut self) -> Result<Duration> {
        let (name, now) = (self.sink.name(), clock::wall());
        let mut db = self.ledger.read().await?;
        let rows = db.fetch("SELECT seq, owner, lease_until FROM sinks WHERE name = ?", &[Text(name)]).await?;
        let row = rows.first().context("the sink has no row")?;
        let (from, leased_elsewhere) = (row.int(0)?, row.int(1)? != self.owner && row.int(2)? > now);
        let head = meta(&mut db, "seq").await?.unwrap_or(from);
        let parked = db.fetch_int("SELECT COUNT(*) FROM parked WHERE sink = ?", &[Text(name)]).await?.unwrap_or(0);
        METRICS.events_backlog.with_label_values(&[name]).set(head - from + parked);
        if leased_elsewhere || (head == from && parked == 0) {
            return Ok(IDLE_POLL);
        }

        let to = head.min(from + PAGE);
        let mut chains =
            if parked > 0 { due_chains(&mut db, name, now, self.most_retries).await? } else { BTreeMap::new() };
        let retried: Vec<OrderId> = chains.keys().copied().collect();
        let sql = format!(
            "{} WHERE seq > ? AND seq <= ? AND order_id <> '' AND reason <> 'extended' ORDER BY seq",
            log::SELECT
        );
        for row in db.fetch(&sql, &[Int(from), Int(to)]).await? {
            let entry = LogEntry::read(&row)?;
            if let Some(order) = entry.order.as_ref().filter(|order| order.brief.status != Status::Rejected) {
                chains.entry(order.brief.id).or_default().entries.push(entry);
            }
        }
        if chains.is_empty() && to == from {
            return Ok(IDLE_POLL);
        }
        // An order that is parked and not yet due takes its new events with it.
        let mut waiting = Vec::new();
        let fresh =
            chains.iter().filter(|(_, chain)| parked > 0 && chain.attempts == 0).map(|(id, _)| id.as_str()).collect();
        for row in db
            .fetch_in("SELECT order_id, attempts, due FROM parked WHERE sink = ? AND order_id IN", &[Text(name)], fresh)
            .await?
        {
            let (id, attempts, due) = (row.parsed(0, |text| OrderId::parse(text))?, row.int(1)?, row.int(2)?);
            waiting.extend(chains.remove(&id).map(|chain| (id, Chain { attempts, ..chain }, due)));
        }
        drop(db);

        let (tried, tried_fresh) = (chains.len(), chains.len() > retried.len());
        let identity = self.ledger.identity()?;
        let sent = futures_util::stream::iter(chains).map(|(id, chain)| self.send(identity, id, chain));
        let failed: Vec<_> =
            sent.buffer_unordered(self.sink.concurrency()).filter_map(std::future::ready).collect().await;
        if let Some((_, error)) = failed.first() {
            tracing::warn!("the {name} refused the events of {} of {tried} orders, among them {error:#}", failed.len());
        }
        if clock::wall() - now > SLOW_ROUND {
            self.most_retries = self.sink.concurrency().min(PAGE as usize);
        } else if retried.len() >= self.most_retries / 2 {
            self.most_retries = (2 * self.most_retries).min(PAGE as usize);
        }
        // A few old events that fail again say nothing of the sink, and must not delay the new ones.
        let is_down = failed.len() == tried && (tried_fresh || tried >= PAGE as usize);
        waiting.extend(failed.into_iter().map(|(rest, _)| rest));
        self.advance(from, to, &retried, &waiting).await?;
        self.failed_rounds = if is_down { self.failed_rounds + 1 } else { 0 };
        Ok(Duration::from_millis(if is_down { backoff(self.failed_rounds).min(LONGEST_REST) as u64 } else { 0 }))
    }

    /// On a failure, returns what is left of the chain, when to try it again, and the cause.
    async fn send(
        &self,
        identity: &Identity,
        id: OrderId,
        mut chain: Chain,
    ) -> Option<((OrderId, Chain, Millis), anyhow::Error)> {
        loop {
            let event = event(identity, chain.entries.first()?)?;
            let result = self.sink.deliver(&event).await;
            METRICS.events.with_label_values(&[self.sink.name(), if result.is_ok() { "ok" } else { "failed" }]).inc();
            if let Err(error) = result {
                chain.attempts += 1;
                let due = clock::wall() + backoff(chain.attempts);
                return Some(((id, chain, due), error.context(event.id)));
            }
            chain.entries.remove(0);
        }
    }

    async fn advance(
        &self,
        from: i64,
        to: i64,
        retried: &[OrderId],
        waiting: &[(OrderId, Chain, Millis)],
    ) -> Result<()> {
        let name = self.sink.name();
        let mut writer = self.ledger.write().await?;
        let sql = "UPDATE sinks SET seq = ?, owner = ?, lease_until = ? WHERE name = ? AND seq = ? AND (owner = ? OR lease_until <= ?)";
        let (owner, now) = (Int(self.owner), writer.now);
        // If another worker got here first, its account stands and ours was a duplicate.
        if writer.db.execute(sql, &[Int(to), owner, Int(now + LEASE), Text(name), Int(from), owner, Int(now)]).await?
            == 1
        {
            let ids = retried.iter().map(OrderId::as_str).collect();
            writer.db.execute_in("DELETE FROM parked WHERE sink = ? AND order_id IN", &[Text(name)], ids).await?;
            let mut rows = Vec::new();
            for (id, Chain { entries, attempts }, due) in waiting {
                rows.extend(
                    entries
                        .iter()
                        .map(|entry| [Text(name), Text(id.as_str()), Int(entry.seq), Int(*attempts), Int(*due)]),
                );
            }
            writer.db.insert("parked (sink, order_id, seq, attempts, due)", &rows, "").await?;
        }
        writer.commit().await
    }
}

fn backoff(attempts: i64) -> Millis {
    (FIRST_RETRY << (attempts - 1).clamp(0, 16)).min(LONGEST_RETRY)
}

async fn due_chains(db: &mut Db, sink: &str, now: Millis, most: usize) -> Result<BTreeMap<OrderId, Chain>> {
    let sql = format!("SELECT order_id, attempts FROM parked WHERE sink = ? AND due <= ? ORDER BY due LIMIT {most}");
    let mut chains = BTreeMap::new();
    for row in db.fetch(&sql, &[Text(sink), Int(now)]).await? {
        chains
            .insert(row.parsed(0, |text| OrderId::parse(text))?, Chain { entries: Vec::new(), attempts: row.int(1)? });
    }
    let parked = "JOIN (SELECT seq AS parked_seq, order_id AS parked_order FROM parked WHERE sink = ?) AS own ON parked_seq = seq";
    let sql = format!("{} {parked} WHERE parked_order IN", log::SELECT);
    let rows = db.fetch_in(&sql, &[Text(sink)], chains.keys().map(OrderId::as_str).collect()).await?;
    let mut entries = rows.iter().map(LogEntry::read).collect::<Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.seq);
    for entry in entries {
        if let Some(chain) = entry.order.as_ref().and_then(|order| chains.get_mut(&order.brief.id)) {
            chain.entries.push(entry);
        }
    }
    Ok(chains)
}

fn event(ledger: &Identity, entry: &LogEntry) -> Option<Event> {
    let order = entry.order.as_ref()?;
    let id = ledger.event_id(entry.seq);
    let body = json!({
        "id": id,
        "type": format!("order.{}", entry.reason),
        "timestamp": Stamp(entry.at),
        "data": {
            "order": order.brief.id,
            "sale": entry.sale,
            "product": entry.product,
            "user": order.user,
            "quantity": order.brief.quantity,
            "price": order.price,
            "status": order.brief.status,
            "pay_by": Stamp(order.brief.pay_by),
            "test": entry.sale.is_practice(),
        },
    });
    Some(Event { id, user: order.user.clone(), body: body.to_string() })
}
