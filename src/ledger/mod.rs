//! The SQL ledger, which alone decides who holds an order.

pub mod backup;
pub mod checkouts;
mod db;
pub mod entries;
pub mod history;
pub mod log;
pub mod orders;
pub mod reports;
pub mod sales;
pub mod users;
mod writer;

use std::sync::Arc;

pub use self::db::schema::LedgerIdentity;
pub use self::orders::admit::Submission;
pub use self::orders::holds::HEARTBEAT;
use self::orders::queries::Buyer;
use self::orders::settler::Settler;
pub use self::writer::Ledger;
use crate::batch::Batcher;
use crate::domain::entries::{Entrant, Entry};
use crate::domain::ids::{SaleId, UserId};
use crate::domain::order::{Brief, Outcome};

/// Gathers the calls of the whole process into few transactions.
pub struct Batchers {
    pub ledger: Arc<Ledger>,
    pub admit: Batcher<Submission, Vec<Outcome>>,
    pub enter: Batcher<Vec<Entrant>, Vec<Option<Entry>>>,
    pub find_entry: Batcher<(SaleId, UserId), Option<Entry>>,
    pub settle: Settler,
    pub list: Batcher<Buyer, Vec<Brief>>,
}

impl Batchers {
    pub fn spawn(ledger: Arc<Ledger>) -> Batchers {
        Batchers {
            admit: Batcher::on(ledger.clone(), 64, |ledger, asks| async move { ledger.admit(&asks).await }),
            enter: Batcher::on(ledger.clone(), 64, |ledger, groups: Vec<Vec<Entrant>>| async move {
                let mut entries = ledger.enter(&groups.concat()).await?.into_iter();
                Ok(groups.iter().map(|group| entries.by_ref().take(group.len()).collect()).collect())
            }),
            find_entry: Batcher::on(
                ledger.clone(),
                2048,
                |ledger, users| async move { ledger.find_entries(&users).await },
            ),
            settle: Settler::spawn(ledger.clone()),
            list: Batcher::on(ledger.clone(), 2048, |ledger, buyers| async move { ledger.orders_of(&buyers).await }),
            ledger,
        }
    }
}
