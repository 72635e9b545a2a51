//! Orders: admitting, settling and reading them. This file maps an order to its row.

pub mod adjust;
pub(crate) mod admit;
pub(crate) mod bans;
pub(crate) mod guest_holds;
pub(crate) mod holds;
pub mod queries;
pub(crate) mod restocks;
pub mod settle;
pub(crate) mod settler;

use anyhow::Result;
use foldhash::HashMap;

use crate::domain::book::guest_address;
use crate::domain::ids::{OrderId, ProductId, Reference, SaleId, UserId};
use crate::domain::order::{Offer, Order, Status};
use crate::domain::time::Stamp;
use crate::ledger::db::{Db, Int, Param, Row, Text};
use crate::ledger::log::LoggedOrder;
use crate::ledger::writer::Writer;

impl Order {
    pub(crate) const COLUMNS: &str = "id, sale, product, user_id, quantity, price, status, test, place, created_at, \
                                      pay_by, updated_at, offer, bought, reference, paid_at";

    pub(crate) fn select(condition: &str) -> String {
        format!("SELECT {} FROM orders WHERE {condition}", Order::COLUMNS)
    }

    pub(crate) fn from_rows(rows: Vec<Row>) -> Result<Vec<Order>> {
        let read = |row: &Row| {
            Ok(Order {
                order: row.parsed(0, |text| OrderId::parse(text))?,
                sale: row.parsed(1, SaleId::new)?,
                product: row.parsed(2, ProductId::new)?,
                user: row.parsed(3, UserId::new)?,
                quantity: row.int(4)? as u32,
                price: row.int(5)?,
                status: row.parsed(6, Status::named)?,
                test: row.int(7)? != 0,
                place: row.int(8)? as u64,
                created_at: Stamp(row.int(9)?),
                pay_by: Stamp(row.int(10)?),
                updated_at: Stamp(row.int(11)?),
                offer: Offer::from_stored(row.int(12)?),
                bought: row.int(13)? as u32,
                reference: Reference::new(row.text(14)?),
                paid_at: match row.int(15)? {
                    // A payment that has no reference stores only its status and `updated_at`.
                    0 if row.text(6)? == Status::Paid.name() => row.int(11)?,
                    at => at,
                },
            })
        };
        rows.iter().map(read).collect()
    }

    /// For each row, the orders that its `column` lists.
    pub(crate) async fn listed_in(db: &mut Db, rows: &[Row], column: usize) -> Result<Vec<Vec<Order>>> {
        let lists = rows.iter().map(|row| Ok(row.text(column)?.split_terminator(','))).collect::<Result<Vec<_>>>()?;
        let ids = lists.iter().cloned().flatten().collect();
        let orders = Order::from_rows(db.fetch_in(&Order::select("id IN"), &[], ids).await?)?;
        let by_id: HashMap<&str, &Order> = orders.iter().map(|order| (order.order.as_str(), order)).collect();
        Ok(lists.into_iter().map(|ids| ids.filter_map(|id| by_id.get(id).copied().cloned()).collect()).collect())
    }

    pub(crate) fn params(&self) -> [Param<'_>; 16] {
        [
            Text(self.order.as_str()),
            Text(&self.sale),
            Text(&self.product),
            Text(&self.user),
            Int(self.quantity.into()),
            Int(self.price),
            Text(self.status.name()),
            Int(self.test.into()),
            Int(self.place as i64),
            Int(self.created_at.0),
            Int(self.pay_by.0),
            Int(self.updated_at.0),
            Int(self.offer as i64),
            Int(self.bought.into()),
            Text(self.reference.as_deref().unwrap_or("")),
            Int(self.paid_at),
        ]
    }

    pub(crate) fn logged(&self, claims: &str) -> LoggedOrder {
        // The log is never deleted and has no use for a guest's address, so that is left out.
        let claims = if guest_address(claims).is_some() { "" } else { claims };
        LoggedOrder { brief: self.brief(), user: self.user.clone(), price: self.price, claims: claims.into() }
    }
}

/// Joins ids in the form that [`Order::listed_in`] reads.
pub(crate) fn join_ids(ids: impl Iterator<Item = OrderId>) -> String {
    ids.map(|id| id.to_string()).collect::<Vec<_>>().join(",")
}

impl Writer<'_> {
    /// Stores changes to orders that exist, except to their status.
    pub(crate) async fn store_orders(&mut self, orders: &[Order]) -> Result<()> {
        let rows: Vec<_> = orders.iter().map(Order::params).collect();
        let columns = ["user_id", "quantity", "pay_by", "updated_at", "offer", "bought", "reference", "paid_at"];
        let ending = self.db.dialect.or_update("id", &columns);
        self.db.insert(&format!("orders ({})", Order::COLUMNS), &rows, &ending).await
    }
}
