//! A buyer gives up a held order, or declines an offer.

use super::{LEDGER_DEADLINE, LEDGER_POLL, Service, within};
use crate::clock;
use crate::domain::codes::{Check, Code};
use crate::domain::ids::{BuyerIds, OrderId};
use crate::domain::order::Status;
use crate::gate::StoreRequest;
use crate::gate::reply::{Json, Refusal, Reply};

impl Service {
    /// Answers once the order has ended. One that is still queued is released as soon as it is held.
    pub(super) async fn release(
        &self,
        request: &StoreRequest,
        ids: &BuyerIds,
        id: OrderId,
        body: &mut Vec<u8>,
    ) -> Result<Reply, Refusal> {
        let (config, live, mut found) = (&request.rules.config, &request.live, None);
        for user in ids.iter() {
            let mut orders = self.sale_orders(live, user).await?.into_iter();
            found = found.or(orders.find(|(_, order)| order.id == id).map(|(product, order)| (user, product, order)));
        }
        let (user, product, mut order) = found.ok_or(Refusal::new(Code::NotFound, Check::Store))?;
        let releasing = async {
            let mut is_sent = false;
            while order.status.is_unsettled() {
                if order.status == Status::Held && !std::mem::replace(&mut is_sent, true) {
                    self.store.step(config, live, id, Status::Cancelled).await?;
                } else {
                    tokio::time::sleep(LEDGER_POLL).await;
                }
                let orders = self.store.orders(live, &product.id, user, clock::now()).await?;
                order = orders.into_iter().find(|order| order.id == id).unwrap_or(order);
            }
            Ok(order)
        };
        let order = within(LEDGER_DEADLINE, releasing).await?;
        let json = match order.status {
            Status::Paid => Refusal::new(Code::NotHeld, Check::Store).start(body),
            _ => Json::new(body, Code::Ok),
        };
        Ok(json.order(&order, live.sale.id.is_practice()).end())
    }
}
