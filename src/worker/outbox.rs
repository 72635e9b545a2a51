//! Delivers events from the log to one sink: at least once, and in order for each order.
//!
//! An event that fails is parked, with all that follows for its order, and the cursor moves on. So one
//! event that the shop cannot take holds up no other order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use serde_json::json;

use super::sinks::{Event, Sink};
use crate::clock;
use crate::domain::ids::{self, OrderId};
use crate::domain::order::{Offer, Status};
use crate::domain::time::{Millis, Stamp};
use crate::ledger::log::outbox::{Chain, PAGE, Pending};
use crate::ledger::log::{LogEntry, LoggedOrder};
use crate::ledger::{Ledger, LedgerIdentity};
use crate::tasks::{AFTER_FAILURE, Running, catch_panic, report};
use crate::telemetry::metrics::METRICS;

const IDLE_POLL: Duration = Duration::from_millis(100);
const FIRST_RETRY: Millis = 250;
const LONGEST_RETRY: Millis = 30_000;
const SLOW_ROUND: Millis = 2000;
const LONGEST_REST: Millis = 5000;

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
        ledger.add_sink(sink.name()).await?;
        // The counters start at 0, so that an alert on their rate sees the first failure.
        ["ok", "failed"].iter().for_each(|result| METRICS.events.with_label_values(&[sink.name(), result]).inc_by(0));
        let (owner, most_retries) = (i64::from_le_bytes(ids::random()), sink.concurrency().min(PAGE as usize));
        Ok(Outbox { ledger, sink, owner, failed_rounds: 0, most_retries })
    }

    pub async fn run(mut self) {
        let doing =
            if self.sink.name() == "kafka" { "sending events to Kafka" } else { "sending events to the webhook" };
        let _running = Running(doing);
        loop {
            let rest = catch_panic(doing, self.round()).await.and_then(|round| report(doing, round));
            tokio::time::sleep(rest.unwrap_or(AFTER_FAILURE)).await;
        }
    }

    /// Delivers one round of events. Returns how long to wait before the next.
    async fn round(&mut self) -> Result<Duration> {
        let (name, now) = (self.sink.name(), clock::wall());
        let Pending { from, to, backlog, chains, retried, mut waiting } =
            self.ledger.pending_events(name, self.owner, self.most_retries, now).await?;
        METRICS.events_backlog.with_label_values(&[name]).set(backlog);
        if chains.is_empty() && to == from {
            return Ok(IDLE_POLL);
        }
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
        self.ledger.advance_sink(name, self.owner, (from, to), &retried, &waiting).await?;
        self.failed_rounds = if is_down { self.failed_rounds + 1 } else { 0 };
        Ok(Duration::from_millis(if is_down { backoff(self.failed_rounds).min(LONGEST_REST) as u64 } else { 0 }))
    }

    /// On a failure, returns what is left of the chain, when to try it again, and the cause.
    async fn send(
        &self,
        identity: &LedgerIdentity,
        id: OrderId,
        mut chain: Chain,
    ) -> Option<((OrderId, Chain, Millis), anyhow::Error)> {
        loop {
            let event = event(identity, chain.entries.first()?);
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
}

fn backoff(attempts: i64) -> Millis {
    (FIRST_RETRY << (attempts - 1).clamp(0, 16)).min(LONGEST_RETRY)
}

fn event(ledger: &LedgerIdentity, entry: &LogEntry) -> Event {
    let mut data = json!({"sale": entry.sale, "test": entry.sale.is_practice()});
    let (subject, key) = match &entry.order {
        None => ("sale", entry.sale.to_string()),
        Some(LoggedOrder { brief, user, price, .. }) => {
            data = json!({
                "order": brief.id,
                "sale": entry.sale,
                "product": entry.product,
                "user": user,
                "quantity": brief.quantity,
                "price": price,
                "status": brief.status,
                "pay_by": Stamp(brief.pay_by),
                "test": entry.sale.is_practice(),
            });
            // A checkout's replacement for an offer is due as it is made. Shops mail the winner of each new offer.
            let is_replacement = brief.status == Status::Held && brief.pay_by <= entry.at;
            if brief.offer != Offer::None && !is_replacement {
                data["offer"] = true.into();
            }
            if brief.status == Status::Refunded || entry.is_partial_refund() {
                data["refunded"] = entry.delta.into();
            }
            ("order", user.to_string())
        }
    };
    let id = ledger.event_id(entry.seq);
    let body =
        json!({"id": id, "type": format!("{subject}.{}", entry.name()), "timestamp": Stamp(entry.at), "data": data});
    Event { id, key, body: body.to_string() }
}
