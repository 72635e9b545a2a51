//! The ledger, which alone decides who holds an order, and all that flows from it.

mod admit;
pub mod audit;
pub mod backup;
mod db;
mod entries;
mod holds;
#[cfg(feature = "kafka")]
mod kafka;
pub mod log;
mod order_rows;
pub mod outbox;
pub mod queries;
pub mod report;
mod restocks;
pub mod sales;
mod schema;
mod settle;
mod settler;
pub mod sinks;
mod sqlite;
mod stock;
pub mod timers;
mod writer;

use std::sync::Arc;

pub use self::admit::Submission;
pub use self::db::error::Outage;
pub use self::entries::Entrant;
use self::queries::Buyer;
pub use self::restocks::RESTOCK_DELAY;
use self::settler::Settler;
pub use self::writer::Ledger;
use crate::batch::Batcher;
use crate::domain::order::{Brief, Outcome};

/// Gathers the calls of the whole process into few transactions.
pub struct Batchers {
    pub ledger: Arc<Ledger>,
    pub admit: Batcher<Submission, Vec<Outcome>>,
    pub enter: Batcher<Vec<Entrant>, Vec<Option<u64>>>,
    pub settle: Settler,
    pub list: Batcher<Buyer, Vec<Brief>>,
}

impl Batchers {
    pub fn spawn(ledger: Arc<Ledger>) -> Batchers {
        Batchers {
            admit: Batcher::on(ledger.clone(), 64, |ledger, asks| async move { ledger.admit(&asks).await }),
            enter: Batcher::on(ledger.clone(), 64, |ledger, groups: Vec<Vec<Entrant>>| async move {
                let mut numbers = ledger.enter(&groups.concat()).await?.into_iter();
                Ok(groups.iter().map(|group| numbers.by_ref().take(group.len()).collect()).collect())
            }),
            settle: Settler::spawn(ledger.clone()),
            list: Batcher::on(ledger.clone(), 2048, |ledger, buyers| async move { ledger.orders_of(&buyers).await }),
            ledger,
        }
    }
}
