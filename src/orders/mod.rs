//! The ledger, which alone decides who holds an order, and all that flows from it.

mod admit;
pub mod audit;
pub mod backup;
mod db;
mod entries;
mod holds;
#[cfg(feature = "kafka")]
mod kafka;
mod ledger;
pub mod log;
pub mod order;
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

use std::sync::Arc;

pub use self::admit::Submission;
pub use self::db::error::Outage;
pub use self::entries::Entrant;
pub use self::ledger::Ledger;
use self::order::{Brief, Outcome};
use self::queries::Buyer;
pub use self::restocks::RESTOCK_DELAY;
use self::settler::Settler;
use crate::batch::Batcher;

/// Gathers the calls of the whole process into few transactions.
pub struct Clerk {
    pub ledger: Arc<Ledger>,
    pub admit: Batcher<Submission, Vec<Outcome>>,
    pub enter: Batcher<Vec<Entrant>, Vec<Option<u64>>>,
    pub settle: Settler,
    pub list: Batcher<Buyer, Vec<Brief>>,
}

impl Clerk {
    pub fn spawn(ledger: Arc<Ledger>) -> Clerk {
        Clerk {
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
