//! The calls that a request makes to the store, whichever it is.

use std::sync::Arc;

use super::redis::client::RedisClient;
use super::redis::fleet_limits::Throttled;
use super::{Backend, Store};
use crate::batch::{Batcher, in_groups};
use crate::config::Config;
use crate::domain::catalogue::Product;
use crate::domain::ids::{ProductId, SaleId, UserId};
use crate::domain::order::{Brief, Outcome, Purchase, Spender};
use crate::domain::store_error::{StoreError, StoreResult};
use crate::domain::time::Now;
use crate::ledger::orders::queries::Buyer;
use crate::ledger::{Batchers, Entrant, Submission};
use crate::live_sale::LiveSale;

const BATCH: usize = 4096;

/// Each serving thread has its own, so a request crosses threads only as part of a batch.
pub(super) enum StoreClient {
    Redis(Box<RedisClient>),
    Ledger { buy: Batcher<(SaleId, Purchase), StoreResult<Outcome>>, enter: Batcher<Entrant, Option<u64>> },
}

impl StoreClient {
    fn new(backend: &Backend) -> StoreClient {
        let batchers = match backend {
            Backend::Redis { settings, fleet, .. } => {
                return StoreClient::Redis(Box::new(RedisClient::new(settings, fleet.clone())));
            }
            Backend::Ledger(batchers) => batchers,
        };
        let submit = |batchers: Arc<Batchers>, asks: Vec<(SaleId, Purchase)>| async move {
            let (sale, purchases) = (asks[0].0.clone(), asks.into_iter().map(|ask| ask.1).collect());
            Ok(batchers.admit.ask(Submission { sale, purchases, queued: false }).await?)
        };
        StoreClient::Ledger {
            buy: Batcher::on(batchers.clone(), BATCH, move |batchers, asks| {
                in_groups(asks, |ask: &(SaleId, Purchase)| ask.0.clone(), move |asks| submit(batchers.clone(), asks))
            }),
            enter: Batcher::on(
                batchers.clone(),
                BATCH,
                |batchers, asks| async move { Ok(batchers.enter.ask(asks).await?) },
            ),
        }
    }
}

impl Store {
    fn client(&self) -> &StoreClient {
        self.clients.get_or(|| StoreClient::new(&self.backend))
    }

    /// Applies the limits across the fleet. Without Redis there is no fleet.
    pub async fn charge(&self, config: &Arc<Config>, spender: Spender, now: Now) -> Result<(), Throttled> {
        match (&self.backend, self.client()) {
            (Backend::Redis { fleet, .. }, StoreClient::Redis(client)) if fleet.applies(config, now.steady_ns)? => {
                client.limits.ask((config.clone(), spender)).await.unwrap_or(Ok(()))
            }
            _ => Ok(()),
        }
    }

    /// After a 503, so that the retry is not refused at another gateway.
    pub fn allow_retry(&self, config: &Arc<Config>, spender: Spender, now: Now) {
        if let (Backend::Redis { fleet, .. }, StoreClient::Redis(client)) = (&self.backend, self.client())
            && fleet.applies(config, now.steady_ns).unwrap_or(true)
        {
            client.retries.tell((config.clone(), spender));
        }
    }

    pub async fn buy(
        &self,
        config: &Config,
        live: &Arc<LiveSale>,
        product: &Product,
        purchase: &Purchase,
    ) -> StoreResult<Outcome> {
        let outcome = match self.client() {
            StoreClient::Redis(client) => client.buy(live, product, purchase, config.bounds.backlog).await?,
            StoreClient::Ledger { buy, .. } => {
                let seen = live.view.followed(product, 0);
                let outcome = buy.ask((live.sale.id.clone(), purchase.clone())).await??;
                if let Outcome::Ordered { left: Some(left), .. } = outcome {
                    live.view.show(product, 0, seen, left);
                }
                outcome
            }
        };
        if matches!(outcome, Outcome::Ordered { .. }) {
            live.view.add_buyer(&purchase.product, &purchase.user);
        }
        Ok(outcome)
    }

    pub async fn orders(
        &self,
        live: &Arc<LiveSale>,
        product: &ProductId,
        user: &UserId,
        now: Now,
    ) -> StoreResult<Vec<Brief>> {
        if let StoreClient::Redis(client) = self.client() {
            let found = client.orders(live, product, user).await;
            // Only a sale that is over, and has left Redis, is read from SQL.
            if found.is_ok() || now.wall < live.sale.terms.closes {
                return found;
            }
        }
        self.batchers
            .as_ref()
            .ok_or_else(StoreError::shelf_closed)?
            .list
            .ask(Buyer { sale: live.sale.id.clone(), product: product.clone(), user: user.clone() })
            .await
    }

    /// `None` is for a user who has no entry and may not join.
    pub async fn enter(
        &self,
        config: &Config,
        live: &Arc<LiveSale>,
        user: &UserId,
        may_join: bool,
    ) -> StoreResult<Option<u64>> {
        match self.client() {
            StoreClient::Redis(client) => client.enter(live, user, may_join, config.bounds.backlog).await,
            StoreClient::Ledger { enter, .. } => {
                enter.ask(Entrant { sale: live.sale.id.clone(), user: user.clone(), may_join }).await
            }
        }
    }
}
