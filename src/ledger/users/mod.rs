//! What the ledger holds about one user, and how their id is replaced by an alias.
//!
//! Rows are never removed, so every count stays as it was.

pub mod erase;
mod retention;

use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::domain::adjustment::Adjustment;
use crate::domain::ids::{OrderId, SaleId, UserId};
use crate::domain::order::Order;
use crate::domain::time::Millis;
use crate::ledger::db::{Int, Row, Text};
use crate::ledger::log::LogEntry;
use crate::ledger::orders::adjust;
use crate::ledger::writer::{Ledger, Writer};

const MOST_ORDERS_SHOWN: usize = 2048;
/// Picks the actions whose target is a user.
const ACTION_ON_USER: &str = "operation LIKE '% /users/%'";

/// The part of a sale's state that is about erased users.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Erasures {
    /// The sale's epoch after the last erasure of one user, or 0.
    pub epoch: u64,
    /// `retention` has been applied up to this log entry, and up to the entry with this number.
    seq: i64,
    entries: u64,
    /// Gives a user the same alias in each batch. It is dropped after the last, so that nobody can test a guess.
    key: Option<String>,
}

#[derive(Serialize)]
pub struct UserEntry {
    pub sale: SaleId,
    pub number: u64,
    pub place: Option<u64>,
    #[serde(skip)]
    pub entered_at: Millis,
}

pub struct UserRecords {
    /// The user's entries. Their places are not filled in.
    pub entries: Vec<UserEntry>,
    /// The user's latest orders, newest first.
    pub orders: Vec<Order>,
    pub adjustments: HashMap<OrderId, Vec<Adjustment>>,
}

impl Ledger {
    /// The user's records in all sales.
    pub async fn user(&self, user: &str) -> Result<UserRecords> {
        let mut db = self.snapshot().await?;
        let entry = |row: Row| {
            let (sale, number) = (row.parsed(0, SaleId::new)?, row.int(1)? as u64);
            Ok(UserEntry { sale, number, place: None, entered_at: row.int(2)? })
        };
        let sql = "SELECT sale, number, entered_at FROM entries WHERE user_id = ?";
        let entries = db.fetch_as(sql, &[Text(user)], entry).await?;
        let sql = Order::select(&format!("user_id = ? ORDER BY created_at DESC LIMIT {MOST_ORDERS_SHOWN}"));
        let orders = Order::from_rows(db.fetch(&sql, &[Text(user)]).await?)?;
        let adjustments = adjust::of_orders(&mut db, orders.iter().map(|order| order.order.as_str()).collect()).await?;
        db.commit().await?;
        Ok(UserRecords { entries, orders, adjustments })
    }
}

impl Writer<'_> {
    /// Stores the log entries, and their orders, with the users that they now name and with no claims.
    async fn store_aliases_in_log(&mut self, entries: &[LogEntry]) -> Result<()> {
        let (mut rows, mut users) = (Vec::new(), HashMap::default());
        for LogEntry { seq, order, .. } in entries {
            let Some(order) = order else { continue };
            // Each row exists, so the columns that are not updated need no real value.
            rows.push([Int(*seq), Text(&order.user), Text(""), Int(0), Text(""), Text(""), Text(""), Int(0)]);
            users.insert(order.brief.id, &order.user);
        }
        let ending = self.db.dialect.or_update("seq", &["user_id", "claims"]);
        self.db.insert("stock_log (seq, user_id, claims, at, sale, product, reason, delta)", &rows, &ending).await?;

        let ids = users.keys().map(OrderId::as_str).collect();
        let mut orders = Order::from_rows(self.db.fetch_in(&Order::select("id IN"), &[], ids).await?)?;
        orders.iter_mut().for_each(|order| order.user = users[&order.order].clone());
        self.store_orders(&orders).await
    }

    /// Replaces the user of each numbered entry with the alias given, and clears its claims.
    async fn store_aliases_in_entries(&mut self, sale: &str, entries: &[(i64, UserId)]) -> Result<()> {
        let rows: Vec<_> =
            entries.iter().map(|(number, alias)| [Text(sale), Int(*number), Text(alias), Text("")]).collect();
        let ending = self.db.dialect.or_update("sale, number", &["user_id", "claims"]);
        self.db.insert("entries (sale, number, user_id, claims)", &rows, &ending).await
    }
}
