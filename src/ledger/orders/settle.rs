//! Payment, cancellation, refund and expiry.

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};

use crate::clock;
use crate::domain::ids::{OrderId, Reference, SaleId};
use crate::domain::order::{Offer, Order, Status};
use crate::domain::stock::Stock;
use crate::domain::time::{Millis, Stamp};
use crate::ledger::db::{Int, Text};
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::{Ledger, Writer};

/// Purchases get the write lock between batches of this size.
const BATCH: usize = 2048;
/// Expiry is delayed this long, as a payment that came in time may be waiting for the write lock in another process.
const OTHERS_PAYMENTS_WAIT: Millis = 250;
const DUE: &str = "status = 'held' AND pay_by <= ? ORDER BY pay_by";

pub struct StatusChange {
    pub order: OrderId,
    /// The status to move the order to. `Held` confirms an offer.
    pub wanted: Status,
    /// The payment's reference.
    pub reference: Option<Reference>,
    pub asked_at: Millis,
}

impl Ledger {
    /// Moves each order to the status asked for, if it can go there. Returns each as it is
    /// afterwards, or `None` for an order that is not in the ledger.
    pub async fn settle(&self, asks: &[StatusChange]) -> Result<Vec<Option<Order>>> {
        let mut writer = self.write().await?;
        let ids = asks.iter().map(|step| step.order.as_str()).collect();
        let found = Order::from_rows(writer.db.fetch_in(&Order::select("id IN"), &[], ids).await?)?;
        let mut orders: HashMap<OrderId, Order> = found.into_iter().map(|order| (order.order, order)).collect();
        let (mut moved, mut confirmed) = (Vec::new(), Vec::new());
        let mut results = Vec::with_capacity(asks.len());
        for StatusChange { order: id, wanted, reference, asked_at } in asks {
            results.push(orders.get_mut(id).map(|order| {
                let next = if order.is_overdue(writer.hold_time(*asked_at)) { Status::Expired } else { *wanted };
                if order.status == next.comes_from() {
                    (order.status, order.updated_at) = (next, Stamp(writer.now));
                    if next == Status::Paid {
                        (order.reference, order.paid_at) = (reference.clone(), writer.now);
                    }
                    moved.push(order.clone());
                } else if next == Status::Held && order.brief().is_open_offer() {
                    order.offer = Offer::Confirmed;
                    confirmed.push(order.clone());
                }
                order.clone()
            }));
        }
        writer.confirm_offers(confirmed).await?;
        apply(&mut writer, moved).await?;
        writer.commit().await?;
        Ok(results)
    }

    pub async fn has_orders_due(&self, by: Millis) -> Result<bool> {
        let probe = format!("SELECT pay_by FROM orders WHERE {DUE} LIMIT 1");
        Ok(self.read().await?.fetch_int(&probe, &[Int(by)]).await?.is_some())
    }

    /// Expires one batch. Returns whether more may be due.
    pub async fn expire_due(&self, now: Millis) -> Result<bool> {
        let grace = if self.may_be_shared() { OTHERS_PAYMENTS_WAIT } else { 0 };
        let until = |now| self.arrivals.answered_until(now - grace);
        if self.is_cut_off(now) || !self.has_orders_due(until(now)).await? {
            return Ok(false);
        }
        let mut writer = self.write().await?;
        let rows = writer
            .db
            .fetch(&Order::select(&format!("{DUE} LIMIT {BATCH}")), &[Int(until(writer.hold_time(writer.now)))])
            .await?;
        let due: Vec<_> =
            Order::from_rows(rows)?.into_iter().map(|order| Order { status: Status::Expired, ..order }).collect();
        let more = due.len() == BATCH;
        apply(&mut writer, due).await?;
        writer.commit().await?;
        Ok(more)
    }

    /// Cancels or refunds every live order of a practice sale. Returns the units.
    pub async fn reset_practice(&self, sale: &SaleId) -> Result<i64> {
        ensure!(sale.is_practice(), "`{sale}` is not practice stock");
        let mut returned = 0;
        let mut after = None;
        loop {
            let page = self.orders_after(sale, after).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.order);
            let live = || page.iter().filter(|order| order.status.is_live());
            let step = |order: &Order, wanted| StatusChange {
                order: order.order,
                wanted,
                reference: None,
                asked_at: clock::wall(),
            };
            let asks: Vec<_> =
                live().flat_map(|order| [step(order, Status::Cancelled), step(order, Status::Refunded)]).collect();
            self.settle(&asks).await?;
            returned += live().map(|order| i64::from(order.quantity)).sum::<i64>();
        }
        self.update_sale(sale, |sale, _| (sale.state.first_order_at, sale.state.sold_out_at) = (None, None)).await?;
        Ok(returned)
    }
}

/// Stores orders whose status has just changed, in the order given.
pub(super) async fn apply(writer: &mut Writer<'_>, mut moved: Vec<Order>) -> Result<()> {
    moved.iter_mut().for_each(|order| order.updated_at = Stamp(writer.now));
    for status in [Status::Paid, Status::Expired, Status::Cancelled, Status::Refunded] {
        let ids: Vec<&str> =
            moved.iter().filter(|order| order.status == status).map(|order| order.order.as_str()).collect();
        let expected = ids.len() as u64;
        // The cast keeps planners on the primary key: the index on `status` would mean every held order.
        let unindexed = writer.db.dialect.pick("+status", "status || ''", "CONCAT(status)");
        let sql = format!("UPDATE orders SET status = ?, updated_at = ? WHERE {unindexed} = ? AND id IN");
        let params = [Text(status.name()), Int(writer.now), Text(status.comes_from().name())];
        ensure!(writer.db.execute_in(&sql, &params, ids).await? == expected, "an order changed under the write lock");
    }
    // A refund overwrites `updated_at`, which until then gave the time of the payment.
    let has_more = |order: &&Order| match order.status {
        Status::Paid => order.reference.is_some(),
        status => status == Status::Refunded,
    };
    writer.store_orders(&moved.iter().filter(has_more).cloned().collect::<Vec<_>>()).await?;
    for id in moved.iter().map(|order| &order.sale).collect::<HashSet<_>>() {
        let mut sale = SaleRow::find(&mut writer.db, id).await?.with_context(|| format!("no row for sale `{id}`"))?;
        let own: Vec<&Order> = moved.iter().filter(|order| order.sale == *id).collect();
        let mut products =
            Stock::some(&mut writer.db, id, own.iter().map(|order| order.product.as_str()).collect()).await?;
        for order in own {
            let product =
                products.get_mut(&order.product).with_context(|| format!("no row for product `{}`", order.product))?;
            writer.record(&mut sale, product, order, "");
            // The product is no longer for sale, so its returned units are withdrawn too.
            if product.is_withdrawn() {
                crate::ledger::sales::sync::withdraw(writer, &mut sale, product);
            }
        }
        Stock::store(&mut writer.db, id, products.values().collect()).await?;
        writer.save(sale).await?;
    }
    Ok(())
}
