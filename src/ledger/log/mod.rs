//! The stock log: every change of stock or of an order, numbered in commit order without gaps.
//!
//! It is also the outbox. Redis, the gateways' views and the event sinks each read it from a cursor.

pub mod outbox;

use std::collections::VecDeque;

use anyhow::Result;

use crate::domain::ids::{OrderId, ProductId, SaleId, UserId, hex_digits, stable_hash};
use crate::domain::order::{Brief, Offer, Status};
use crate::domain::stock::Change;
use crate::domain::time::Millis;
use crate::ledger::db::{Db, Int, Row, Text};

#[derive(Clone, Debug)]
pub struct LogEntry {
    pub seq: i64,
    pub at: Millis,
    pub sale: SaleId,
    pub product: ProductId,
    /// An order's status, `stock` for a changed total, `wave`, [`DRAWN`] or [`ENDED`].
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

/// The newest entries that this process committed, so that readers of the log seldom need the database.
#[derive(Default)]
pub(crate) struct Tail(VecDeque<LogEntry>);

impl Tail {
    /// This many entries take about 3 MiB.
    const MOST_ENTRIES: usize = 1 << 14;
    /// How long after the last commit the copy is used. A database that fails over may lose entries and give their numbers to others.
    const TRUSTED_FOR: Millis = 2000;

    pub fn extend(&mut self, committed: Vec<LogEntry>) {
        let Some(first) = committed.first() else { return };
        // A gap in the numbers means that another process has written entries.
        if self.0.back().is_some_and(|last| last.seq + 1 != first.seq) {
            self.0.clear();
        }
        let excess = (self.0.len() + committed.len()).saturating_sub(Tail::MOST_ENTRIES);
        let from_old = excess.min(self.0.len());
        self.0.drain(..from_old);
        self.0.extend(committed.into_iter().skip(excess - from_old));
    }

    /// The entries after `from` and up to `to`, if it has them all.
    pub fn between(&self, from: i64, to: i64, now: Millis) -> Option<impl Iterator<Item = &LogEntry>> {
        self.0.back().filter(|last| now - last.at < Tail::TRUSTED_FOR)?;
        let start = usize::try_from(from + 1 - self.0.front()?.seq).ok()?;
        let end = start + usize::try_from(to - from).ok()?;
        (end <= self.0.len()).then(|| self.0.range(start..end))
    }
}

pub(crate) const SELECT: &str = "SELECT seq, at, sale, product, reason, delta, order_id, user_id, quantity, price, pay_by, claims, offer FROM stock_log";

/// The stored reason of an entry that only moves a held order's `pay_by`.
const EXTENDED: &str = "extended";
/// The stored reason of an entry that returns some units of a paid order. Its quantity is what the order keeps.
const PARTLY_REFUNDED: &str = "partly_refunded";

/// The reasons of entries about a whole sale. They change no stock, and their `product` repeats the sale's id.
pub const DRAWN: &str = "drawn";
pub const ENDED: &str = "ended";

impl LogEntry {
    pub fn is_about_sale(&self) -> bool {
        matches!(self.reason, DRAWN | ENDED)
    }

    /// Events with one key are delivered in order: those of an order, and those of a sale. `None` for no event.
    pub fn event_key(&self) -> Option<OrderId> {
        match &self.order {
            Some(order) => (order.brief.status != Status::Rejected && !self.is_extension()).then_some(order.brief.id),
            None if self.is_about_sale() => OrderId::parse(hex_digits::<32>(stable_hash(&self.sale).into())),
            None => None,
        }
    }

    /// The order was held before and still is, with a later `pay_by`.
    pub fn is_extension(&self) -> bool {
        self.delta == 0 && self.order.as_ref().is_some_and(|order| order.brief.status == Status::Held)
    }

    /// The order was paid before and still is, with fewer units.
    pub fn is_partial_refund(&self) -> bool {
        self.delta > 0 && self.order.as_ref().is_some_and(|order| order.brief.status == Status::Paid)
    }

    /// The reason as it is stored and as events name it. It differs from `reason` where an order keeps its status.
    pub fn name(&self) -> &'static str {
        match (self.is_extension(), self.is_partial_refund()) {
            (true, _) => EXTENDED,
            (_, true) => PARTLY_REFUNDED,
            _ => self.reason,
        }
    }

    /// What the entry adds to the product's held and paid units.
    pub fn effect(&self) -> Change {
        if self.is_partial_refund() {
            return Change::of(Status::Refunded, self.delta as u32);
        }
        let step = self.order.as_ref().filter(|_| !self.is_extension());
        step.map(|order| Change::of(order.brief.status, order.brief.quantity)).unwrap_or_default()
    }

    /// One sale's entries after `from` and up to `to`.
    pub async fn of_sale(db: &mut Db, sale: &str, from: i64, to: i64) -> Result<Vec<LogEntry>> {
        let sql = format!("{SELECT} WHERE seq > ? AND seq <= ? AND sale = ? ORDER BY seq");
        db.fetch(&sql, &[Int(from), Int(to), Text(sale)]).await?.iter().map(LogEntry::read).collect()
    }

    pub(crate) fn read(row: &Row) -> Result<LogEntry> {
        let reason = match row.text(4)? {
            EXTENDED => Status::Held.name(),
            PARTLY_REFUNDED => Status::Paid.name(),
            reason => reason,
        };
        let order = Status::named(reason).map(|status| {
            let id = row.parsed(6, |text| OrderId::parse(text))?;
            anyhow::Ok(LoggedOrder {
                brief: Brief {
                    id,
                    status,
                    quantity: row.int(8)? as u32,
                    pay_by: row.int(10)?,
                    offer: Offer::from_stored(row.int(12)?),
                    price: Some(row.int(9)?),
                    created_at: None,
                },
                user: row.parsed(7, UserId::new)?,
                price: row.int(9)?,
                claims: row.text(11)?.into(),
            })
        });
        let other = ["wave", DRAWN, ENDED].into_iter().find(|known| *known == reason);
        Ok(LogEntry {
            seq: row.int(0)?,
            at: row.int(1)?,
            sale: row.parsed(2, SaleId::new)?,
            product: row.parsed(3, ProductId::new)?,
            reason: Status::named(reason).map(Status::name).or(other).unwrap_or("stock"),
            delta: row.int(5)?,
            order: order.transpose()?,
        })
    }

    pub(crate) async fn append(db: &mut Db, entries: &[LogEntry]) -> Result<()> {
        let (mut of_stock, mut of_orders) = (Vec::new(), Vec::new());
        for entry in entries {
            let common @ [seq, at, sale, product, reason, delta] = [
                Int(entry.seq),
                Int(entry.at),
                Text(&entry.sale),
                Text(&entry.product),
                Text(entry.name()),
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
                Int(brief.offer as i64),
            ]);
        }
        db.insert("stock_log (seq, at, sale, product, reason, delta)", &of_stock, "").await?;
        let into = "stock_log (seq, at, sale, product, reason, delta, order_id, user_id, quantity, price, pay_by, claims, offer)";
        db.insert(into, &of_orders, "").await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tail_gives_a_stretch_whole_or_not_at_all() {
        let (mut random, mut tail, mut last) = (fastrand::Rng::with_seed(1), Tail::default(), 0);
        let (sale, product) = (SaleId::new("launch").unwrap(), ProductId::new("phone").unwrap());
        let first = LogEntry { seq: 0, at: 0, sale, product, reason: "stock", delta: 1, order: None };
        for _ in 0..60 {
            let (start, count) = (last + i64::from(random.u8(..5) == 0), 1 << random.u32(..16));
            last = start + count;
            tail.extend((start + 1..=last).map(|seq| LogEntry { seq, ..first.clone() }).collect());
            assert!(tail.0.len() <= Tail::MOST_ENTRIES && tail.between(last, last + 1, 0).is_none());
            assert!(tail.between(last - count.min(Tail::MOST_ENTRIES as i64), last, 0).is_some());
            assert!(tail.between(last - 1, last, Tail::TRUSTED_FOR).is_none());
            let from = last - random.i64(0..40_000);
            let to = random.i64(from..=last);
            assert!(tail.between(from, to, 0).is_none_or(|found| found.map(|entry| entry.seq).eq(from + 1..=to)));
        }
    }
}
