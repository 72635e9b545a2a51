//! The calls that a request makes to the store, whichever it is. `None` means that the outcome is unknown.

use std::sync::Arc;

use anyhow::Context;

use super::fleet_limits::{Spender, Throttled};
use super::redis_desk::RedisDesk;
use super::{Backend, Stall, Store};
use crate::batch::{Batcher, in_groups};
use crate::clock::Now;
use crate::config::{Config, Product};
use crate::ids::{ProductId, SaleId, UserId};
use crate::orders::order::{Brief, Outcome, Purchase};
use crate::orders::queries::Buyer;
use crate::orders::{Clerk, Entrant, Submission};

const BATCH: usize = 4096;

/// Each serving thread has its own, so a request crosses threads only as part of a batch.
pub(super) enum Desk {
    Redis(Box<RedisDesk>),
    Ledger { buy: Batcher<(SaleId, Purchase), Option<Outcome>>, enter: Batcher<Entrant, Option<u64>> },
}

impl Desk {
    fn new(backend: &Backend) -> Desk {
        let clerk = match backend {
            Backend::Redis { settings, fleet, .. } => {
                return Desk::Redis(Box::new(RedisDesk::new(settings, fleet.clone())));
            }
            Backend::Ledger(clerk) => clerk,
        };
        let submit = |clerk: Arc<Clerk>, asks: Vec<(SaleId, Purchase)>| async move {
            let (sale, purchases) = (asks[0].0.clone(), asks.into_iter().map(|ask| ask.1).collect());
            clerk.admit.ask(Submission { sale, purchases, queued: false }).await.context("no commit")
        };
        Desk::Ledger {
            buy: Batcher::on(clerk.clone(), BATCH, move |clerk, asks| {
                in_groups(asks, |ask: &(SaleId, Purchase)| ask.0.clone(), move |asks| submit(clerk.clone(), asks))
            }),
            enter: Batcher::on(clerk.clone(), BATCH, |clerk, asks| async move {
                clerk.enter.ask(asks).await.context("no commit")
            }),
        }
    }
}

impl Store {
    fn desk(&self) -> &Desk {
        self.desks.get_or(|| Desk::new(&self.backend))
    }

    /// Applies the limits across the fleet. Without Redis there is no fleet.
    pub async fn charge(&self, config: &Arc<Config>, spender: Spender) -> Result<(), Throttled> {
        match (&self.backend, self.desk()) {
            (Backend::Redis { fleet, .. }, Desk::Redis(desk))
                if fleet.applies(config, crate::clock::steady_ns())? =>
            {
                desk.limits.ask((config.clone(), spender)).await.unwrap_or(Ok(()))
            }
            _ => Ok(()),
        }
    }

    pub async fn buy(
        &self,
        config: &Config,
        stall: &Arc<Stall>,
        product: &Product,
        purchase: &Purchase,
    ) -> Option<Outcome> {
        let outcome = match self.desk() {
            Desk::Redis(desk) => desk.buy(stall, product, purchase, config.bounds.backlog).await?,
            Desk::Ledger { buy, .. } => {
                let seen = stall.view.followed(product, 0);
                let outcome = buy.ask((stall.sale.id.clone(), purchase.clone())).await??;
                if let Outcome::Ordered { left: Some(left), .. } = outcome {
                    stall.view.show(product, 0, seen, left);
                }
                outcome
            }
        };
        if matches!(outcome, Outcome::Ordered { .. }) {
            stall.view.add_buyer(&purchase.product, &purchase.user);
        }
        Some(outcome)
    }

    pub async fn orders(&self, stall: &Arc<Stall>, product: &ProductId, user: &UserId, now: Now) -> Option<Vec<Brief>> {
        if let Desk::Redis(desk) = self.desk() {
            let found = desk.orders(stall, product, user).await;
            // Only a sale that is over, and has left Redis, is read from SQL.
            if found.is_some() || now.wall < stall.sale.terms.closes {
                return found;
            }
        }
        self.clerk
            .as_ref()?
            .list
            .ask(Buyer { sale: stall.sale.id.clone(), product: product.clone(), user: user.clone() })
            .await
    }

    /// The inner `None` is for a user who has no entry and may not join.
    pub async fn enter(
        &self,
        config: &Config,
        stall: &Arc<Stall>,
        user: &UserId,
        may_join: bool,
    ) -> Option<Option<u64>> {
        match self.desk() {
            Desk::Redis(desk) => desk.enter(stall, user, may_join, config.bounds.backlog).await,
            Desk::Ledger { enter, .. } => {
                enter.ask(Entrant { sale: stall.sale.id.clone(), user: user.clone(), may_join }).await
            }
        }
    }
}
