//! Each event sink's position in the log, and the events that it has refused so far.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::domain::ids::OrderId;
use crate::domain::time::Millis;
use crate::ledger::Ledger;
use crate::ledger::db::schema::meta;
use crate::ledger::db::{Db, Int, Text};
use crate::ledger::log::{self, LogEntry};

/// The most log entries that one round reads.
pub const PAGE: i64 = 1024;
/// The lease only saves duplicates. Two workers that overlap still send each order's events in order.
const LEASE: Millis = 5000;

/// The undelivered events of one order, or of one sale.
#[derive(Default)]
pub struct Chain {
    pub entries: Vec<LogEntry>,
    /// Failed tries so far; above zero, the chain is parked.
    pub attempts: i64,
}

/// One round of a sink's work: the log after `from` and up to `to`, and parked events that are due.
#[derive(Default)]
pub struct Pending {
    pub from: i64,
    pub to: i64,
    /// How many events the sink has yet to take.
    pub backlog: i64,
    pub chains: BTreeMap<OrderId, Chain>,
    /// The orders in `chains` that were parked, and are being retried.
    pub retried: Vec<OrderId>,
    /// New events to park unsent, with the time at which they are due.
    pub waiting: Vec<(OrderId, Chain, Millis)>,
}

impl Ledger {
    /// A sink that the ledger has not seen before starts at the end of the log.
    pub async fn add_sink(&self, name: &str) -> Result<()> {
        let mut writer = self.write().await?;
        let ending = writer.db.dialect.or_update("name", &["name"]);
        let row = [Text(name), Int(writer.seq), Int(0), Int(0)];
        writer.db.insert("sinks (name, seq, owner, lease_until)", &[row], &ending).await?;
        writer.commit().await
    }

    /// There is nothing to do while another `owner` has the sink's lease.
    pub async fn pending_events(&self, name: &str, owner: i64, most_retries: usize, now: Millis) -> Result<Pending> {
        let mut db = self.read().await?;
        let rows = db.fetch("SELECT seq, owner, lease_until FROM sinks WHERE name = ?", &[Text(name)]).await?;
        let row = rows.first().context("the sink has no row")?;
        let (from, leased_elsewhere) = (row.int(0)?, row.int(1)? != owner && row.int(2)? > now);
        let head = meta(&mut db, "seq").await?.unwrap_or(from);
        let parked = db.fetch_int("SELECT COUNT(*) FROM parked WHERE sink = ?", &[Text(name)]).await?.unwrap_or(0);
        let backlog = head - from + parked;
        if leased_elsewhere || (head == from && parked == 0) {
            return Ok(Pending { backlog, ..Pending::default() });
        }

        let to = head.min(from + PAGE);
        let mut chains = if parked > 0 { due_chains(&mut db, name, now, most_retries).await? } else { BTreeMap::new() };
        let retried: Vec<OrderId> = chains.keys().copied().collect();
        let sql = format!(
            "{} WHERE seq > ? AND seq <= ? AND reason NOT IN ('stock', 'wave', 'extended') ORDER BY seq",
            log::SELECT
        );
        for row in db.fetch(&sql, &[Int(from), Int(to)]).await? {
            let entry = LogEntry::read(&row)?;
            if let Some(key) = entry.event_key() {
                chains.entry(key).or_default().entries.push(entry);
            }
        }

        // New events of an order that is parked and not yet due are parked behind the old ones.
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

        Ok(Pending { from, to, backlog, chains, retried, waiting })
    }

    /// Records a round's result.
    pub async fn advance_sink(
        &self,
        name: &str,
        owner: i64,
        (from, to): (i64, i64),
        retried: &[OrderId],
        waiting: &[(OrderId, Chain, Millis)],
    ) -> Result<()> {
        let mut writer = self.write().await?;
        let sql = "UPDATE sinks SET seq = ?, owner = ?, lease_until = ? WHERE name = ? AND seq = ? AND (owner = ? OR lease_until <= ?)";
        let (owner, now) = (Int(owner), writer.now);
        // If another worker got here first, its record is kept, and what we sent were duplicates.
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
        if let Some(chain) = entry.event_key().and_then(|key| chains.get_mut(&key)) {
            chain.entries.push(entry);
        }
    }
    Ok(chains)
}
