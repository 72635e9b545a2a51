//! Does what the gate asks for, and what it needs from outside: the store, the captcha's provider, login keys and
//! sessions, and a turn at the origin.

pub mod acme;
mod captcha;
mod entries;
pub mod key_set;
mod orders;
mod purchase;
mod release;
pub mod room;
mod sessions;
pub mod whoami;

use std::time::Duration;

use self::room::Room;
use crate::clock;
use crate::config::Config;
use crate::config::sale::Proof;
use crate::deduct::Store;
use crate::domain::order::Outcome;
use crate::domain::store_error::{StoreError, StoreResult};
use crate::fleet::Channel;
use crate::gate::reply::{Refusal, Reply};
use crate::gate::store_request::{Job, UNKNOWN};
use crate::gate::{Gate, Rules, StoreRequest};
use crate::telemetry::metrics::METRICS;

/// A buyer has an answer within a second, even if it is "unknown".
const DEADLINE: Duration = Duration::from_millis(900);
/// For a request that also waits for the ledger behind Redis.
const LEDGER_DEADLINE: Duration = Duration::from_secs(3);
/// How often such a request looks whether the ledger has done its part.
const LEDGER_POLL: Duration = Duration::from_millis(25);

/// Makes a configuration ready to serve, and starts to follow the stock of its new sales.
pub fn rules(config: std::sync::Arc<Config>, store: &Store, before: Option<&Rules>) -> Rules {
    store.ledger().iter().for_each(|ledger| ledger.config.store(Some(config.clone())));
    Rules::new(config, before, crate::clock::wall(), |sale, earlier| store.follow(sale, earlier))
}

/// A call to the store. Whatever its failure, the buyer is told that the outcome is unknown.
async fn within<T>(deadline: Duration, call: impl Future<Output = StoreResult<T>>) -> Result<T, Refusal> {
    tokio::time::timeout(deadline, call).await.unwrap_or(Err(StoreError::Timeout)).map_err(|error| {
        METRICS.store_failures.with_label_values(&[error.cause()]).inc();
        UNKNOWN
    })
}

pub struct Service {
    pub gate: Gate,
    pub store: Store,
    pub channel: std::sync::Arc<Channel>,
    pub room: Room,
    captcha_client: reqwest::Client,
    shop_client: reqwest::Client,
    session_calls: sessions::Calls,
}

impl Service {
    pub fn new(store: Store, channel: std::sync::Arc<Channel>, config: &Config) -> anyhow::Result<Service> {
        // So that an alert on a rate sees the first failure.
        StoreError::CAUSES.iter().for_each(|cause| METRICS.store_failures.with_label_values(&[cause]).inc_by(0));
        Ok(Service {
            gate: Gate::new(config.memory),
            store,
            channel,
            room: Room::new(config),
            captcha_client: captcha::client()?,
            shop_client: whoami::client(config)?,
            session_calls: sessions::Calls::default(),
        })
    }

    /// Writes the reply's body to `body`.
    pub async fn run(&self, request: &StoreRequest, body: &mut Vec<u8>) -> Reply {
        let result = self.try_run(request, body).await;
        let reply = result.unwrap_or_else(|refusal| request.write_refusal(&self.gate, refusal, clock::now(), body));
        if reply.check.is_some() {
            request.note_refusal(&self.gate, reply, clock::now());
        }
        reply
    }

    async fn try_run(&self, request: &StoreRequest, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
        let proof = request.live.sale.challenge.as_ref().map(|challenge| &challenge.proof);
        if let (Some(attempt), Some(Proof::Captcha(settings))) = (&request.captcha, proof) {
            Box::pin(captcha::check(&self.captcha_client, settings, attempt)).await?;
        }
        match &request.job {
            Job::Buy { purchase, .. } => {
                let outcome = self.buy(request, purchase).await?;
                let outcome = self.confirm_if_offer(request, &purchase.product, &purchase.user, outcome).await?;
                if matches!(outcome, Outcome::LimitReached { .. }) && request.live.sale.terms.per_user.is_some() {
                    return Box::pin(self.write_sale_limit(request, &purchase.user, body)).await;
                }
                request.write_outcome(outcome, clock::now(), body)
            }
            Job::Recall { product, user, order, otherwise } => {
                let outcome = self.recall(&request.live, product, user, *order).await?.ok_or(*otherwise)?;
                request.write_outcome(self.confirm_if_offer(request, product, user, outcome).await?, clock::now(), body)
            }
            Job::Orders { .. } => self.write_orders(request, body).await.map(|(reply, _)| reply),
            Job::SaleOrders { ids } => Box::pin(self.write_sale_orders(request, ids, body)).await,
            Job::Release { ids, order } => Box::pin(self.release(request, ids, *order, body)).await,
            Job::Enter { entrant, ids, may_join } => Box::pin(self.enter(request, entrant, ids, *may_join, body)).await,
            Job::FindEntry { ids, shown } => Box::pin(self.write_entry(request, ids, shown.as_ref(), body)).await,
            Job::Withdraw { ids } => Box::pin(self.withdraw(request, ids, body)).await,
            Job::DrawEntries { numbers, next } => {
                Box::pin(self.write_draw_entries(request, numbers, *next, body)).await
            }
            Job::Token { product, user, order, place, may_have_offer } => {
                let offer = if *may_have_offer { self.held_offer(&request.live, product, user).await? } else { None };
                let (order, place) = offer.map_or(place.map(|place| (*order, place)), |offer| Ok((offer, 0)))?;
                Ok(request.write_token(product, user, order, place, clock::now(), body))
            }
        }
    }
}
