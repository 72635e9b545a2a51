//! Does what the gate asks for, and what it needs from outside: the store, the captcha's provider, login keys, and
//! a turn at the origin.

mod captcha;
pub mod key_set;
mod orders;
pub mod origin_queue;
mod purchase;
pub mod room;

use std::time::Duration;

use self::origin_queue::OriginQueue;
use crate::clock::Now;
use crate::codes::{Check, Code};
use crate::config::sale::Proof;
use crate::deduct::Store;
use crate::gate::reply::{Refusal, Reply};
use crate::gate::store_request::{Job, UNKNOWN};
use crate::gate::{Errand, Gate};
use crate::ids::UserId;

/// A buyer has an answer within a second, even if it is "unknown".
const DEADLINE: Duration = Duration::from_millis(900);
/// An entry also waits for the ledger.
const ENTRY_DEADLINE: Duration = Duration::from_secs(3);

pub struct Service {
    pub gate: Gate,
    pub store: Store,
    pub origin_queue: OriginQueue,
    captcha_client: reqwest::Client,
}

impl Service {
    pub fn new(store: Store) -> anyhow::Result<Service> {
        Ok(Service {
            gate: Gate::default(),
            store,
            origin_queue: OriginQueue::default(),
            captcha_client: captcha::client()?,
        })
    }

    /// Writes the reply's body to `body`.
    pub async fn run(&self, errand: &Errand, body: &mut Vec<u8>) -> Reply {
        let result = self.try_run(errand, body).await;
        result.unwrap_or_else(|refusal| errand.write_refusal(&self.gate, refusal, Now::read(), body))
    }

    async fn try_run(&self, errand: &Errand, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
        let proof = errand.stall.sale.challenge.as_ref().map(|challenge| &challenge.proof);
        if let (Some(attempt), Some(Proof::Captcha(settings))) = (&errand.captcha, proof) {
            Box::pin(captcha::check(&self.captcha_client, settings, attempt)).await?;
        }
        match &errand.job {
            Job::Buy { purchase, .. } => errand.write_outcome(self.buy(errand, purchase).await?, Now::read(), body),
            Job::Recall { product, user, order, otherwise } => {
                let outcome = self.recall(&errand.stall, product, user, *order).await?.ok_or(*otherwise)?;
                errand.write_outcome(outcome, Now::read(), body)
            }
            Job::Orders { .. } => self.write_orders(errand, body).await.map(|(reply, _)| reply),
            Job::SaleOrders { user } => Box::pin(self.write_sale_orders(&errand.stall, user, body)).await,
            Job::Enter { user, may_join } => {
                Ok(errand.write_receipt(user, self.enter(errand, user, *may_join).await?, body))
            }
            Job::Token { product, user, place } => Ok(errand.write_token(product, user, *place, Now::read(), body)),
        }
    }

    /// Returns the entry's number.
    async fn enter(&self, errand: &Errand, user: &UserId, may_join: bool) -> Result<u64, Refusal> {
        let entering = self.store.enter(&errand.rules.config, &errand.stall, user, may_join);
        let entered = tokio::time::timeout(ENTRY_DEADLINE, entering).await;
        entered.ok().flatten().ok_or(UNKNOWN)?.ok_or(Refusal::new(Code::Closed, Check::Store))
    }
}
