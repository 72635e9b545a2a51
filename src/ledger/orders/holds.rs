//! A hold's clock stops while nobody can pay: the ledger takes no writes, or is cut off from the buyers.
//!
//! Every commit records its time in `alive_at`, and a heartbeat commits while any order is held. The first
//! transaction after a gap adds the gap to each `pay_by`, before it can expire an order or refuse a payment.
//! A process that is cut off records nothing and expires nothing, so that time becomes such a gap too.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashMap;

use crate::clock;
use crate::domain::ids::OrderId;
use crate::domain::order::{Order, Status};
use crate::domain::time::{Millis, Stamp};
use crate::ledger::db::{Int, Row};
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::{Ledger, Writer};

pub const HEARTBEAT: Duration = Duration::from_millis(250);
/// A longer time without a write is an outage.
pub const LONGEST_GAP: Millis = 1000;
/// Redis and the gateways are heard once a second, so their silence takes longer to be sure of.
const LONGEST_SILENCE: Millis = 3000;
/// Time to repeat a payment that got 503, however near its deadline the order was.
const LEAST_LEFT: Millis = 5000;
/// `alive_at` may be this much out of date, so that most commits of a busy ledger need not update it.
const PRECISION: Millis = 100;
/// An `alive_at` further in the future than this came from a wrong clock, and is overwritten.
const MOST_AHEAD: Millis = 3_600_000;
const PAGE: usize = 2048;

impl Ledger {
    /// With Redis, buyers are served by way of it and the gateways. Call this often, with when they last worked.
    pub fn note_buyers_reached(&self, at: Millis) {
        self.buyers_reached_at.store(at, Relaxed);
    }

    pub fn is_cut_off(&self, now: Millis) -> bool {
        self.buyers_reached_at.load(Relaxed) < now - LONGEST_SILENCE
    }

    pub(crate) async fn heartbeat(&self, now: Millis) -> Result<()> {
        if self.is_cut_off(now) {
            return Ok(());
        }
        let sql = "SELECT value FROM meta WHERE name = 'alive_at' \
                   AND EXISTS (SELECT 1 FROM orders WHERE status = 'held')";
        let alive_at = self.read().await?.fetch_int(sql, &[]).await?;
        if alive_at.is_some_and(|at| is_out_of_date(at, now)) {
            self.write().await?.commit().await?;
        }
        Ok(())
    }
}

fn is_out_of_date(alive_at: Millis, now: Millis) -> bool {
    !(now - PRECISION..now + MOST_AHEAD).contains(&alive_at)
}

impl Writer<'_> {
    /// The time by which to judge whether an order was overdue when a call arrived.
    pub(super) fn hold_time(&self, asked_at: Millis) -> Millis {
        if self.is_cut_off { asked_at.min(self.alive_at) } else { asked_at }
    }

    /// Call it before a held order gets a new `updated_at`, since the time before that is not given back later.
    pub(super) fn credit_stopped_time(&self, order: &mut Order) {
        if self.is_cut_off && self.alive_at > 0 && order.status == Status::Held {
            order.pay_by.0 += (self.now - self.alive_at.max(order.updated_at.0)).max(0);
        }
    }

    pub(crate) async fn extend_holds_after_outage(&mut self) -> Result<()> {
        let gap = self.now - self.alive_at;
        // In a ledger that has just been migrated `alive_at` is 0, which is no sign of an outage.
        if gap > LONGEST_GAP && self.alive_at > 0 && !self.is_cut_off {
            let extended = Box::pin(self.extend_holds()).await?;
            if extended > 0 {
                self.commit_allowance = clock::wall() - self.now;
                tracing::info!("nobody could pay for {gap} ms, so {extended} held orders get that much longer");
            }
        }
        // Neither the wait for the lock nor this work may count as the next outage.
        self.db.take_stalled();
        Ok(())
    }

    /// In pages, so that no statement outlasts its timeout. Returns the number of orders.
    async fn extend_holds(&mut self) -> Result<usize> {
        let sql = "SELECT id FROM orders WHERE status = 'held' AND pay_by > ?";
        let id = |row: Row| row.parsed(0, |text| OrderId::parse(text));
        let ids = self.db.fetch_as(sql, &[Int(self.alive_at)], id).await?;
        let mut sales = HashMap::default();
        for page in ids.chunks(PAGE) {
            let keys = page.iter().map(OrderId::as_str).collect();
            let mut orders = Order::from_rows(self.db.fetch_in(&Order::select("id IN"), &[], keys).await?)?;
            for order in &mut orders {
                if !sales.contains_key(&order.sale) {
                    sales.insert(order.sale.clone(), SaleRow::find(&mut self.db, &order.sale).await?);
                }
                let sale = sales.get_mut(&order.sale).and_then(Option::as_mut).context("an order has no sale")?;
                let left = order.pay_by.0 - self.alive_at.max(order.updated_at.0);
                order.pay_by = Stamp(order.pay_by.0.max(self.now + left.max(LEAST_LEFT.min(sale.terms.pay_within))));
                order.updated_at = Stamp(self.now);
                self.append(sale, &order.product, order.status.name(), 0, Some(order.logged("")));
            }
            self.store_orders(&orders).await?;
            self.flush_log().await?;
        }
        for sale in sales.into_values().flatten() {
            self.save(sale).await?;
        }
        Ok(ids.len())
    }

    /// Gives each offer's holder `pay_within` from now to pay, unless they had longer already.
    pub(super) async fn confirm_offers(&mut self, mut orders: Vec<Order>) -> Result<()> {
        orders.sort_by(|a, b| a.sale.cmp(&b.sale));
        for own in orders.chunk_by_mut(|a, b| a.sale == b.sale) {
            let mut sale = SaleRow::find(&mut self.db, &own[0].sale).await?.context("an order has no sale")?;
            for order in own {
                self.credit_stopped_time(order);
                order.pay_by = Stamp(order.pay_by.0.max(self.now + sale.terms.pay_within));
                order.updated_at = Stamp(self.now);
                self.append(&mut sale, &order.product, order.status.name(), 0, Some(order.logged("")));
            }
            self.save(sale).await?;
        }
        self.store_orders(&orders).await
    }

    /// A long transaction is no outage, but the time that it stood still is.
    pub(crate) async fn record_alive(&mut self) -> Result<()> {
        let at = self.now.max(clock::wall() - self.db.take_stalled()) + self.commit_allowance;
        if is_out_of_date(self.alive_at, at) && !self.is_cut_off {
            self.db.execute("UPDATE meta SET value = ? WHERE name = 'alive_at'", &[Int(at)]).await?;
        }
        Ok(())
    }
}
