//! The stock log: every change of stock or of an order, numbered in commit order without gaps.
//!
//! It is also the outbox. Redis, the gateways' views and the event sinks each read it from a cursor.

use anyhow::Result;

use super::db::{Db, Int, Row, Text};
use super::order::{Brief, Status};
use crate::clock::Millis;
use crate::ids::{OrderId, ProductId, SaleId, UserId};

#[derive(Clone, Debug)]
pub struct LogEntry {
    pub seq: i64,
    pub at: Millis,
    pub sale: SaleId,
    pub product: ProductId,
    /// An order's new status, `stock` for a changed total, or `wave`.
    pub reason: &'static str,
    /// The change in units on sale.
    pub delta: i64,
    pub order: Option<LoggedOrder>,
}

#[derive(Clone, Debug)]
pub struct LoggedOrder {
    pub brief: Brief,
    pub user: UserId,
    pub price: i64,
    pub claims: String,
}

pub(super) const SELECT: &str =
    "SELECT seq, at, sale, product, reason, delta, order_id, user_id, quantity, price, pay_by, claims FROM stock_log";

impl LogEntry {
    /// What the entry adds to the product's held and paid units.
    pub fn effect(&self) -> (i64, i64) {
        self.order.as_ref().map_or((0, 0), |order| {
            let (held, paid) = order.brief.status.effect();
            (held * i64::from(order.brief.quantity), paid * i64::from(order.brief.quantity))
        })
    }

    /// One sale's entries after `from` and up to `to`.
    pub async fn of_sale(db: &mut Db, sale: &str, from: i64, to: i64) -> Result<Vec<LogEntry>> {
        let sql = format!("{SELECT} WHERE seq > ? AND seq <= ? AND sale = ? ORDER BY seq");
        db.fetch(&sql, &[Int(from), Int(to), Text(sale)]).await?.iter().map(LogEntry::read).collect()
    }

    pub(super) fn read(row: &Row) -> Result<LogEntry> {
        let reason = row.text(4)?;
        let order = Status::named(reason).map(|status| {
            let id = row.parsed(6, |text| OrderId::parse(text))?;
            anyhow::Ok(LoggedOrder {
                brief: Brief { id, status, quantity: row.int(8)? as u32, pay_by: row.int(10)? },
                user: row.parsed(7, UserId::new)?,
                price: row.int(9)?,
                claims: row.text(11)?.into(),
            })
        });
        Ok(LogEntry {
            seq: row.int(0)?,
            at: row.int(1)?,
            sale: row.parsed(2, SaleId::new)?,
            product: row.parsed(3, ProductId::new)?,
            reason: Status::named(reason).map_or(if reason == "wave" { "wave" } else { "stock" }, Status::name),
            delta: row.int(5)?,
            order: order.transpose()?,
        })
    }

    pub(super) async fn append(db: &mut Db, entries: &[LogEntry]) -> Result<()> {
        let (mut of_stock, mut of_orders) = (Vec::new(), Vec::new());
        for entry in entries {
            let common @ [seq, at, sale, product, reason, delta] = [
                Int(entry.seq),
                Int(entry.at),
                Text(&entry.sale),
                Text(&entry.product),
                Text(entry.reason),
                Int(entry.delta),
            ];
            let Some(LoggedOrder { brief, user, price, claims }) = &entry.order else {
                of_stock.push(common);
                continue;
            };
            let (id, quantity, pay_by) = (Text(brief.id.as_str()), Int(brief.quantity.into()), Int(brief.pay_by));
            of_orders.push([
                seq,
                at,
                sale,
                product,
                reason,
                delta,
                id,
                Text(user),
                quantity,
                Int(*price),
                pay_by,
                Text(claims),
            ]);
        }
        db.insert("stock_log (seq, at, sale, product, reason, delta)", &of_stock, "").await?;
        let into =
            "stock_log (seq, at, sale, product, reason, delta, order_id, user_id, quantity, price, pay_by, claims)";
        db.insert(into, &of_orders, "").await
    }
}
