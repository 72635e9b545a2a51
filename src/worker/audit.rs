//! Compares Redis with the ledger while both are changing.
//!
//! Each reading of a shelf says how much of the log it reflects. The ledger is read later, and the log
//! entries in between are added to the readings, so that both describe the same moment.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::replicator::shares;
use crate::deduct::redis::link::Link;
use crate::deduct::redis::scripts::SNAPSHOT;
use crate::deduct::redis::wire::{self, ShelfStock};
use crate::domain::order::Status;
use crate::domain::time::Millis;
use crate::ledger::Ledger;
use crate::ledger::log::LogEntry;
use crate::ledger::reports::audit::Audit;

const LOG_PAGE: i64 = 8192;

/// The shelf's epoch and last entry applied, the next cursor, and fields with their values.
type ShelfScan = (u64, i64, u64, Vec<(String, String)>);

/// The audit, and whether Redis is what disagrees.
pub async fn audit(link: &Link, ledger: &Ledger, id: &str, now: Millis) -> Result<Option<(Audit, bool)>> {
    let Some(before) = ledger.sale(id).await? else { return Ok(None) };
    if before.is_finished(now) {
        return Ok(ledger.audit(id).await?.map(|audit| (audit, false)));
    }
    let layout = &before.terms.layout;
    let mut readings: HashMap<(usize, String), (i64, ShelfStock)> = HashMap::default();
    // If a shelf's scan missed a product, the product had not reached that shelf when the scan began.
    let mut began: HashMap<usize, i64> = HashMap::default();
    for partition in layout.partitions() {
        let (keys, mut cursor) = (link.keys.shelf(id, partition), 0_u64);
        loop {
            let page: Option<ShelfScan> = link.run(&SNAPSHOT, &keys[..1], cursor).await?;
            let (_, applied, next, fields) =
                page.filter(|page| page.0 == before.state.epoch).context("Redis is being rebuilt")?;
            began.entry(partition).or_insert(applied);
            for (field, stock) in fields {
                readings.insert(
                    (partition, wire::stock_product(&field).unwrap_or_default().into()),
                    (applied, ShelfStock::parse(&stock).unwrap_or_default()),
                );
            }
            cursor = next;
            if cursor == 0 {
                break;
            }
        }
    }

    let Some(mut audit) = ledger.audit(id).await? else { return Ok(None) };
    anyhow::ensure!(audit.sale.terms.layout == *layout, "the sale was reloaded during the audit");
    let head = audit.sale.state.last_seq;
    let oldest = readings.values().map(|(applied, _)| *applied).chain(began.values().copied()).min().unwrap_or(head);
    for from in (oldest..head).step_by(LOG_PAGE as usize) {
        for entry in LogEntry::of_sale(&mut ledger.read().await?, id, from, head.min(from + LOG_PAGE)).await? {
            for (partition, units) in shares(&entry, layout) {
                let unseen = || (began.get(&partition).copied().unwrap_or(oldest), ShelfStock::default());
                let (applied, stock) = readings.entry((partition, entry.product.to_string())).or_insert_with(unseen);
                if entry.seq > *applied {
                    roll_forward(stock, &entry, units);
                }
            }
        }
    }

    let ledger_agrees = audit.ok;
    let mut products = std::mem::take(&mut audit.products);
    for balance in &mut products {
        let buckets = (0..layout.buckets(&balance.id)).map(|bucket| layout.partition(&balance.id, bucket));
        let stocks: Vec<ShelfStock> =
            buckets.filter_map(|partition| Some(readings.get(&(partition, balance.id.to_string()))?.1)).collect();
        let [net, queued, held, paid] =
            [|s: &ShelfStock| s.net, |s: &ShelfStock| s.queued, |s: &ShelfStock| s.held, |s: &ShelfStock| s.paid]
                .map(|field: fn(&ShelfStock) -> i64| stocks.iter().map(field).sum::<i64>());
        (balance.available, balance.queued) = (net + balance.unreleased, queued);
        if (held, paid) != (balance.held, balance.paid) || balance.available + queued + held + paid != balance.stock {
            audit.complain(format!(
                "{}: Redis has {} available, {queued} queued, {held} held and {paid} paid; the ledger has {} held and {} paid of {}",
                balance.id, balance.available, balance.held, balance.paid, balance.stock
            ));
        }
    }
    audit.products = products;
    let redis_is_wrong = ledger_agrees && !audit.ok;
    Ok(Some((audit, redis_is_wrong)))
}

fn roll_forward(stock: &mut ShelfStock, entry: &LogEntry, units: i64) {
    let Some(order) = &entry.order else {
        stock.net += units;
        return;
    };
    let change = entry.effect();
    // An order that was admitted after the shelf was read is not among the queued units that were counted.
    let was_queued = order.brief.status.comes_from() == Status::Queued && !entry.is_extension();
    let dequeued = if was_queued { units.min(stock.queued) } else { 0 };
    stock.net += dequeued + change.available();
    stock.queued -= dequeued;
    stock.held += change.held;
    stock.paid += change.paid;
}
