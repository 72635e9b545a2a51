//! The calls that a request makes to the store, whichever it is.

use std::sync::Arc;

use super::redis::client::RedisClient;
use super::redis::fleet_limits::Throttled;
use super::{Store, StoreBackend};
use crate::batch::{Batcher, in_groups};
use crate::clock;
use crate::config::Config;
use crate::domain::catalogue::Product;
use crate::domain::entries::{Entrant, Entry};
use crate::domain::ids::{OrderId, ProductId, SaleId, UserId};
use crate::domain::order::{Brief, Outcome, Purchase, Spender, Status};
use crate::domain::store_error::{StoreError, StoreResult};
use crate::domain::time::Now;
use crate::ledger::orders::queries::Buyer;
use crate::ledger::{Batchers, Submission};
use crate::live_sale::LiveSale;

const BATCH: usize = 4096;

/// Each serving thread has its own, so a request crosses threads only as part of a batch.
pub(super) enum StoreClient {
    Redis(Box<RedisClient>),
    Ledger { buy: Batcher<(SaleId, Purchase), StoreResult<Outcome>>, enter: Batcher<Entrant, Option<Entry>> },
}

impl StoreClient {
    fn new(backend: &StoreBackend) -> StoreClient {
        let batchers = match backend {
            StoreBackend::Redis { settings, fleet, .. } => {
                return StoreClient::Redis(Box::new(RedisClient::new(settings, fleet.clone())));
            }
            StoreBackend::Ledger(batchers) => batchers,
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
            (StoreBackend::Redis { fleet, .. }, StoreClient::Redis(client))
                if fleet.applies(config, now.steady_ns)? =>
            {
                client.limits.ask((config.clone(), spender)).await.unwrap_or(Ok(()))
            }
            _ => Ok(()),
        }
    }

    /// Lets one retry pass the fleet's limits after a 503, so that another gateway does not refuse it.
    pub fn allow_retry(&self, config: &Arc<Config>, spender: Spender, now: Now) {
        if let (StoreBackend::Redis { fleet, .. }, StoreClient::Redis(client)) = (&self.backend, self.client())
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
            StoreClient::Redis(client) => client.buy(live, product, purchase, config).await?,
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
            live.view.add_sale(&purchase.product, &purchase.user, clock::steady_ns());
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
        self.batchers()?
            .list
            .ask(Buyer { sale: live.sale.id.clone(), product: product.clone(), user: user.clone() })
            .await
    }

    /// `None` for a user who has no entry and cannot get one.
    pub async fn enter(&self, config: &Config, live: &Arc<LiveSale>, entrant: &Entrant) -> StoreResult<Option<Entry>> {
        match self.client() {
            StoreClient::Redis(client) => client.enter(live, entrant, true, config.bounds.backlog).await,
            StoreClient::Ledger { enter, .. } => enter.ask(entrant.clone()).await,
        }
    }

    pub async fn find_entry(&self, live: &Arc<LiveSale>, user: &UserId, now: Now) -> StoreResult<Option<Entry>> {
        let (sale, user) = (live.sale.id.clone(), user.clone());
        if let StoreClient::Redis(client) = self.client() {
            let found = client.enter(live, &Entrant::new(&sale, &user), false, 0).await;
            if found.is_ok() || now.wall < live.sale.terms.closes {
                return found;
            }
        }
        self.batchers()?.find_entry.ask((sale, user)).await
    }

    /// The entries with these numbers, which must all exist and be in ascending order.
    pub async fn entries(&self, live: &LiveSale, numbers: &[u64], now: Now) -> StoreResult<Vec<Entry>> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        if let StoreClient::Redis(client) = self.client() {
            let found = client.entries(&live.sale, numbers).await;
            if found.is_ok() || now.wall < live.sale.terms.closes {
                return found.map_err(|error| StoreError::of(&error));
            }
        }
        self.batchers()?.ledger.entries_numbered(&live.sale.id, numbers).await.map_err(|error| StoreError::of(&error))
    }

    /// Takes up an offer, for `Held`, or else releases an order. With Redis the ledger does so a moment later, and the
    /// buyer's orders then show it.
    pub async fn step(&self, config: &Config, live: &LiveSale, order: OrderId, wanted: Status) -> StoreResult<()> {
        match self.client() {
            StoreClient::Redis(client) => {
                let kind = if wanted == Status::Held { "confirm" } else { "release" };
                let queued = client.queue(&live.sale, kind, order.as_str(), config.bounds.backlog).await;
                queued.map_err(|error| StoreError::of(&error))
            }
            StoreClient::Ledger { .. } => self.batchers()?.settle.ask((order, wanted)).await.map(drop),
        }
    }

    fn batchers(&self) -> StoreResult<&Batchers> {
        self.batchers.as_deref().ok_or_else(|| StoreError::Failed("this process has no ledger".into()))
    }
}
