//! Redis in front of the ledger. `docs/storage.md` lists its keys. A shelf is the hash that holds one partition's part
//! of one sale.

pub mod buckets;
mod buy;
pub mod changes;
pub mod client;
mod connect;
pub mod fleet_limits;
pub mod follow;
pub mod link;
pub mod placement;
pub mod preflight;
pub mod queued;
pub mod scripts;
pub mod wire;

use anyhow::Result;

use self::link::Link;
use crate::ledger::Ledger;

/// Whether the sale's shelf follows another ledger. Two ledgers that took one shelf's orders would each sell the stock.
pub async fn is_foreign(link: &Link, ledger: &Ledger, sale: &str, partition: usize) -> Result<bool> {
    let (id, [shelf, ..]) = (ledger.id()?, link.keys.shelf(sale, partition));
    let owner: Option<i64> = link.query(redis::cmd("HGET").arg(shelf).arg("ledger")).await?;
    Ok(owner.is_some_and(|owner| owner != id))
}
