//! A purchase that has passed the gate: the fleet's limits, then the store.

use super::{DEADLINE, Service, within};
use crate::clock;
use crate::domain::ids::{OrderId, ProductId, UserId};
use crate::domain::order::{Outcome, Purchase};
use crate::gate::StoreRequest;
use crate::gate::reply::Refusal;
use crate::gate::store_request::{Job, UNKNOWN};
use crate::live_sale::LiveSale;

impl Service {
    pub(super) async fn buy(&self, request: &StoreRequest, purchase: &Purchase) -> Result<Outcome, Refusal> {
        let config = &request.rules.config;
        let product = request.live.sale.catalogue.find(&purchase.product).ok_or(UNKNOWN)?;
        let buying = async {
            if let Some(spender) = request.spender(&self.gate)
                && let Err(throttled) = self.store.charge(config, spender, clock::now()).await
            {
                return Ok(Err(Refusal::wait(throttled.check, throttled.wait_ns.max(request.own_wait_ns()))));
            }
            self.store.buy(config, &request.live, product, purchase).await.map(Ok)
        };
        let outcome = within(DEADLINE, buying).await.flatten();
        if let (Err(UNKNOWN) | Ok(Outcome::Unavailable), Job::Buy { spender: Some(spender), .. }) =
            (&outcome, &request.job)
        {
            self.store.allow_retry(config, *spender, clock::now());
        }
        outcome
    }

    /// `None` if the user has no such order.
    pub(super) async fn recall(
        &self,
        live: &std::sync::Arc<LiveSale>,
        product: &ProductId,
        user: &UserId,
        order: OrderId,
    ) -> Result<Option<Outcome>, Refusal> {
        let orders = self.orders(live, product, user).await?;
        Ok(orders.into_iter().find(|found| found.id == order).map(|order| Outcome::Ordered { order, left: None }))
    }
}
