//! Batches payments, checkouts, cancellations, extensions and refunds, and remembers when each arrived.
//!
//! A payment that came in time must not lose its order while it waits behind the crowd for the write lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::batch::Batcher;
use crate::clock;
use crate::domain::adjustment::Request;
use crate::domain::checkout::Basket;
use crate::domain::ids::{OrderId, Reference};
use crate::domain::order::{Order, Status};
use crate::domain::store_error::StoreResult;
use crate::domain::time::Millis;
use crate::ledger::checkouts::CheckoutResult;
use crate::ledger::checkouts::refund::{Refund, RefundResult};
use crate::ledger::orders::adjust::{Adjusted, AdjustmentAsk};
use crate::ledger::orders::settle::StatusChange;
use crate::ledger::writer::Ledger;

/// How many of this process's unanswered calls arrived at each time.
#[derive(Default)]
pub(crate) struct PendingCalls(Mutex<BTreeMap<Millis, usize>>);

/// An unanswered call and its time of arrival. Until it is dropped, no order with a later deadline expires.
pub struct PendingCall<'a>(&'a PendingCalls, Millis);

impl PendingCalls {
    /// No call that arrived before this time is still waiting.
    pub fn answered_until(&self, now: Millis) -> Millis {
        self.0.lock().first_key_value().map_or(now, |(at, _)| now.min(*at))
    }

    pub fn add(&self, at: Millis) -> PendingCall<'_> {
        *self.0.lock().entry(at).or_default() += 1;
        PendingCall(self, at)
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        let mut waiting = self.0.0.lock();
        if let Some(others @ 1..) = waiting.remove(&self.1).map(|count| count - 1) {
            waiting.insert(self.1, others);
        }
    }
}

pub struct Settler {
    ledger: Arc<Ledger>,
    batcher: Batcher<StatusChange, Option<Order>>,
    adjuster: Batcher<AdjustmentAsk, Option<Adjusted>>,
    checkouts: Batcher<Basket, CheckoutResult>,
    refunds: Batcher<Refund, RefundResult>,
}

impl Settler {
    pub(crate) fn spawn(ledger: Arc<Ledger>) -> Settler {
        let batcher = Batcher::on(ledger.clone(), 2048, |ledger, steps| async move { ledger.settle(&steps).await });
        // An adjustment takes several statements, so its batches are smaller.
        let adjuster = Batcher::on(ledger.clone(), 64, |ledger, asks| async move { ledger.adjust(&asks).await });
        let refunds =
            Batcher::on(ledger.clone(), 64, |ledger, asks| async move { ledger.refund_checkouts(&asks).await });
        let checkouts = Batcher::on(ledger.clone(), 1024, |ledger, asks| async move { ledger.check_out(&asks).await });
        Settler { ledger, batcher, adjuster, checkouts, refunds }
    }

    /// The order's status afterwards, or `None` if it is not in the ledger.
    pub async fn ask(&self, (order, wanted): (OrderId, Status)) -> StoreResult<Option<Status>> {
        Ok(self.step(order, wanted, None, clock::wall()).await?.map(|order| order.status))
    }

    /// The result is as for [`Ledger::settle`]. `asked_at` is when the call reached the fleet.
    pub async fn step(
        &self,
        order: OrderId,
        wanted: Status,
        reference: Option<Reference>,
        asked_at: Millis,
    ) -> StoreResult<Option<Order>> {
        let _arrival = self.ledger.arrivals.add(asked_at);
        self.batcher.ask(StatusChange { order, wanted, reference, asked_at }).await
    }

    pub async fn check_out(&self, basket: Basket, asked_at: Millis) -> StoreResult<CheckoutResult> {
        let _arrival = self.ledger.arrivals.add(asked_at);
        self.checkouts.ask(basket).await
    }

    pub async fn refund_checkout(&self, refund: Refund) -> StoreResult<RefundResult> {
        self.refunds.ask(refund).await
    }

    pub async fn adjust(&self, order: OrderId, request: Request, asked_at: Millis) -> StoreResult<Option<Adjusted>> {
        let _arrival = self.ledger.arrivals.add(asked_at);
        self.adjuster.ask(AdjustmentAsk { order, request, asked_at }).await
    }
}
