//! A hold's clock stops while nobody can pay: the ledger takes no writes, or is cut off from the buyers.
//!
//! Every commit records its time in `alive_at`, and a heartbeat commits while any order is held. The first
//! transaction after a gap adds the gap to each `pay_by`, before it can expire an order or refuse a payment.
//! A process that is cut off records nothing and expires nothing, so that time becomes such a gap too.
//! `alive_at` is stored by the database's clock, so that workers whose clocks differ see no gap between them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};

use crate::clock;
use crate::domain::book::Book;
use crate::domain::ids::{OrderId, UserId};
use crate::domain::order::{Order, Status};
use crate::domain::outage::{Deadline, Outage};
use crate::domain::time::{Millis, Stamp};
use crate::ledger::db::{Int, Row};
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::{Ledger, Writer};

pub const HEARTBEAT: Duration = Duration::from_millis(250);
/// Redis and the gateways are heard once a second, so their silence takes longer to be sure of.
const LONGEST_SILENCE: Millis = 3000;
/// `alive_at` may be this much out of date, so that most commits of a busy ledger need not update it.
const PRECISION: Millis = 100;
/// An `alive_at` further in the future than this came from a wrong clock, and is overwritten.
const MOST_AHEAD: Millis = 3_600_000;
const PAGE: usize = 2048;
/// Two outages within this time raise an alarm, since each may be too short to raise another.
const STALLS_WITHIN: Duration = Duration::from_secs(20);

/// The last two outages after which this process extended holds, the latest first: when each ended, and its length.
pub(crate) type Stalls = [Option<(Instant, Millis)>; 2];

impl Ledger {
    /// With Redis, buyers are served by way of it and the gateways. Call this often, with when they last worked.
    pub fn note_buyers_reached(&self, at: Millis) {
        self.buyers_reached_at.store(at, Relaxed);
    }

    pub fn is_cut_off(&self, now: Millis) -> bool {
        self.buyers_reached_at.load(Relaxed) < now - LONGEST_SILENCE
    }

    /// Fails also while the ledger keeps stalling. A ledger that has refused a write is tried until it takes one.
    pub(crate) async fn heartbeat(&self, now: Millis) -> Result<()> {
        if self.is_cut_off(now) {
            return Ok(());
        }
        let mut db = self.read().await?;
        let sql = format!(
            "SELECT {} - value FROM meta WHERE name = 'alive_at' \
             AND EXISTS (SELECT 1 FROM orders WHERE status = 'held')",
            db.dialect.clock()
        );
        let age = db.fetch_int(&sql, &[]).await?;
        drop(db);
        if self.is_unwritable() || age.is_some_and(|age| is_out_of_date(now - age, now)) {
            self.write().await?.commit().await?;
        }
        if let [Some((_, length)), Some((earlier, _))] = *self.stalls.lock()
            && earlier.elapsed() < STALLS_WITHIN
        {
            bail!("the ledger or this process keeps stalling, last for {length} ms, and each stall extends all holds");
        }
        Ok(())
    }

    pub(crate) fn note_extension(&self, (outage, orders): (Outage, usize)) {
        let length = outage.ended - outage.began;
        tracing::info!("nobody could pay for {length} ms, so {orders} held orders get that much longer");
        let mut stalls = self.stalls.lock();
        *stalls = [Some((Instant::now(), length)), stalls[0]];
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
        let outage = Outage::between(self.alive_at, self.now).filter(|_| self.alive_at > 0 && !self.is_cut_off);
        if let Some(outage) = outage
            && let orders @ 1.. = Box::pin(self.extend_holds(outage)).await?
        {
            (self.commit_allowance, self.extended) = (clock::wall() - self.now, Some((outage, orders)));
        }
        // Neither the wait for the lock nor this work may count as the next outage.
        self.db.take_stalled();
        Ok(())
    }

    /// Extends the holds page by page, so that no statement outlasts its timeout. Returns the number of orders.
    async fn extend_holds(&mut self, outage: Outage) -> Result<usize> {
        let sql = "SELECT id, had_allowance FROM orders WHERE status = 'held' AND pay_by > ?";
        let read = |row: Row| Ok((row.parsed(0, |text| OrderId::parse(text))?, row.int(1)? != 0));
        let ids = self.db.fetch_as(sql, &[Int(self.alive_at)], read).await?;
        let mut sales = HashMap::default();
        for page in ids.chunks(PAGE) {
            let (had_allowance, mut allowed): (HashMap<_, _>, _) = (page.iter().copied().collect(), Vec::new());
            let keys = had_allowance.keys().map(OrderId::as_str).collect();
            let mut orders = Order::from_rows(self.db.fetch_in(&Order::select("id IN"), &[], keys).await?)?;
            for order in &mut orders {
                if !sales.contains_key(&order.sale) {
                    sales.insert(order.sale.clone(), SaleRow::find(&mut self.db, &order.sale).await?);
                }
                let sale = sales.get_mut(&order.sale).and_then(Option::as_mut).context("an order has no sale")?;
                let before = Deadline { pay_by: order.pay_by.0, had_allowance: had_allowance[&order.order] };
                let after = outage.extend(before, order.updated_at.0, sale.terms.pay_within);
                allowed.extend((after.had_allowance != before.had_allowance).then_some(order.order));
                (order.pay_by, order.updated_at) = (Stamp(after.pay_by), Stamp(self.now));
                self.append(sale, &order.product, order.status.name(), 0, Some(order.logged("")));
            }
            self.store_orders(&orders).await?;
            let allowed = allowed.iter().map(OrderId::as_str).collect();
            self.db.execute_in("UPDATE orders SET had_allowance = 1 WHERE id IN", &[], allowed).await?;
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
            let due = self.now + sale.terms.pay_within;
            own.iter_mut().for_each(|order| self.move_deadline(&mut sale, order, due));
            self.store_orders(own).await?;
            let buyers: Vec<_> = own.iter().map(|order| (&order.user, "")).collect();
            let book = Book::load(&mut self.db, &sale.id, &buyers).await?;
            self.share_deadlines(&mut sale, &book, own.iter().map(|order| &order.user).collect()).await?;
            self.save(sale).await?;
        }
        Ok(())
    }

    /// Gives the earlier holds of these buyers the deadline of the one that they have just got.
    pub(super) async fn share_deadlines(
        &mut self,
        sale: &mut SaleRow,
        book: &Book,
        users: HashSet<&UserId>,
    ) -> Result<()> {
        let mut moved = Vec::new();
        for user in users {
            let due = book.deadline(&sale.terms, user, self.now);
            for mut order in book.sharing_deadline(user, self.now).filter(|order| order.pay_by.0 < due).cloned() {
                self.move_deadline(sale, &mut order, due);
                moved.push(order);
            }
        }
        self.store_orders(&moved).await
    }

    /// Moves the deadline later, never earlier. The caller stores the order.
    fn move_deadline(&mut self, sale: &mut SaleRow, order: &mut Order, due: Millis) {
        self.credit_stopped_time(order);
        (order.pay_by, order.updated_at) = (Stamp(order.pay_by.0.max(due)), Stamp(self.now));
        self.append(sale, &order.product, order.status.name(), 0, Some(order.logged("")));
    }

    /// Records that the ledger is working. A long transaction is not an outage, but any time that it was stalled is.
    pub(crate) async fn record_alive(&mut self) -> Result<()> {
        let at = self.now.max(clock::wall() - self.db.take_stalled()) + self.commit_allowance;
        if is_out_of_date(self.alive_at, at) && !self.is_cut_off {
            self.db
                .execute("UPDATE meta SET value = ? WHERE name = 'alive_at'", &[Int(at + self.clock_offset)])
                .await?;
        }
        Ok(())
    }
}
