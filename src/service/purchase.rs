//! A purchase that has passed the gate: the fleet's limits, then the store.

use super::{DEADLINE, Service};
use crate::deduct::Stall;
use crate::gate::Errand;
use crate::gate::reply::Refusal;
use crate::gate::store_request::UNKNOWN;
use crate::ids::{OrderId, ProductId, UserId};
use crate::orders::order::{Outcome, Purchase};

impl Service {
    pub(super) async fn buy(&self, errand: &Errand, purchase: &Purchase) -> Result<Outcome, Refusal> {
        let config = &errand.rules.config;
        let buying = async {
            if let Some(spender) = errand.spender(&self.gate) {
                let charged = self.store.charge(config, spender).await;
                charged
                    .map_err(|throttled| Refusal::wait(throttled.check, throttled.wait_ns.max(errand.own_wait_ns())))?;
            }
            let product = errand.stall.sale.catalogue.find(&purchase.product).ok_or(UNKNOWN)?;
            self.store.buy(config, &errand.stall, product, purchase).await.ok_or(UNKNOWN)
        };
        tokio::time::timeout(DEADLINE, buying).await.map_err(|_| UNKNOWN)?
    }

    /// `None` if the user has no such order.
    pub(super) async fn recall(
        &self,
        stall: &std::sync::Arc<Stall>,
        product: &ProductId,
        user: &UserId,
        order: OrderId,
    ) -> Result<Option<Outcome>, Refusal> {
        let orders = self.orders(stall, product, user).await?;
        Ok(orders.into_iter().find(|found| found.id == order).map(|order| Outcome::Ordered { order, left: None }))
    }
}
