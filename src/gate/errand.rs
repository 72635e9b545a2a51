//! A request that passed the checks and needs the store or a captcha's provider for its answer.

use std::sync::Arc;
use std::time::Duration;

use super::captcha::{self, Attempt};
use super::challenge::Scope;
use super::limits::Charge;
use super::reply::{Json, Refusal, Reply};
use super::streams::UserPermit;
use super::{Gate, Rules, token};
use crate::clock::Now;
use crate::codes::{Check, Code};
use crate::config::sale::Proof;
use crate::deduct::fleet_limits::Spender;
use crate::deduct::{Stall, Store};
use crate::ids::{OrderId, ProductId, UserId};
use crate::orders::order::{Brief, Outcome, Purchase};
use crate::tasks::Permit;

/// A buyer has an answer within a second, even if it is "unknown".
const DEADLINE: Duration = Duration::from_millis(900);
/// An entry also waits for the ledger.
const ENTRY_DEADLINE: Duration = Duration::from_secs(3);
const UNKNOWN: Refusal = Refusal::unavailable(Check::Store);

pub struct Errand {
    pub rules: Arc<Rules>,
    pub stall: Arc<Stall>,
    pub(super) job: Job,
    /// A response to verify first.
    pub(super) captcha: Option<Attempt>,
    pub(super) charge: Option<Charge>,
    pub(super) _permit: Permit,
}

pub(super) enum Job {
    Buy { purchase: Purchase, spender: Option<Spender> },
    Recall { product: ProductId, user: UserId, order: OrderId, otherwise: Refusal },
    Orders { product: ProductId, user: UserId, stream: Option<UserPermit> },
    Enter { user: UserId, may_join: bool },
    Token { product: ProductId, user: UserId, place: u64 },
}

impl Errand {
    pub fn is_stream(&self) -> bool {
        matches!(self.job, Job::Orders { stream: Some(_), .. })
    }

    pub async fn run(&self, gate: &Gate, store: &Store, body: &mut Vec<u8>) -> Reply {
        self.attempt(gate, store, body).await.unwrap_or_else(|refusal| {
            if let Some(charge) = self.charge.filter(|_| refusal.is_unavailable()) {
                charge.allow_retry(gate, &self.rules.config.policy.limits, Now::read().steady_ns);
                if let Job::Buy { purchase, .. } = &self.job {
                    gate.unanswered.insert(purchase.id, ());
                }
            }
            refusal.write(body)
        })
    }

    async fn attempt(&self, gate: &Gate, store: &Store, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
        let sale = &self.stall.sale;
        if let (Some(attempt), Some(Proof::Captcha(settings))) =
            (&self.captcha, sale.challenge.as_ref().map(|asked| &asked.proof))
        {
            Box::pin(captcha::check(&gate.captcha_client, settings, attempt)).await?;
        }
        match &self.job {
            Job::Buy { purchase, spender } => {
                // The try that got a 503 has already paid the fleet's limits.
                let spender = spender.filter(|_| gate.unanswered.remove(&purchase.id).is_none());
                let outcome =
                    tokio::time::timeout(DEADLINE, self.buy(store, purchase, spender)).await.map_err(|_| UNKNOWN)??;
                self.write_outcome(outcome, body)
            }
            Job::Recall { product, user, order, otherwise } => {
                let orders = self.look_up(store, product, user).await?;
                let order = orders.into_iter().find(|found| found.id == *order).ok_or(*otherwise)?;
                self.write_outcome(Outcome::Ordered { order, left: None }, body)
            }
            Job::Orders { .. } => self.orders(store, body).await.map(|(reply, _)| reply),
            Job::Enter { user, may_join } => {
                let entered =
                    tokio::time::timeout(ENTRY_DEADLINE, store.enter(&self.rules.config, &self.stall, user, *may_join))
                        .await;
                let number = entered.ok().flatten().ok_or(UNKNOWN)?.ok_or(Refusal::new(Code::Closed, Check::Store))?;
                let mut buffer = [0; _];
                let receipt = self.rules.signer.write_receipt(&sale.id, user, number, &mut buffer);
                Ok(Json::new(body, Code::Ok).plain("receipt", receipt).number("number", Some(number)).end())
            }
            Job::Token { product, user, place } => {
                let now = Now::read();
                Ok(token::write(
                    &self.rules,
                    Scope { sale: &sale.id, product, user },
                    OrderId::generate(now.wall),
                    *place,
                    now,
                    body,
                ))
            }
        }
    }

    async fn buy(&self, store: &Store, purchase: &Purchase, spender: Option<Spender>) -> Result<Outcome, Refusal> {
        let config = &self.rules.config;
        if let Some(spender) = spender {
            let own_wait_ns = self.charge.map_or(0, |charge| charge.next_wait_ns);
            let charged = store.charge(config, spender).await;
            charged.map_err(|throttled| Refusal::wait(throttled.check, throttled.wait_ns.max(own_wait_ns)))?;
        }
        let product = self.stall.sale.catalogue.find(&purchase.product).ok_or(UNKNOWN)?;
        store.buy(config, &self.stall, product, purchase).await.ok_or(UNKNOWN)
    }

    fn write_outcome(&self, outcome: Outcome, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
        let (sale, test) = (&self.stall.sale, self.stall.sale.id.is_practice());
        match outcome {
            Outcome::Ordered { order, .. } => Ok(Json::new(body, Code::Ordered).order(&order, test).end()),
            Outcome::LimitReached { orders } => {
                Ok(Refusal::new(Code::LimitReached, Check::Store).start(body).orders(&orders, test).end())
            }
            Outcome::SoldOut { left, may_return, orders } => {
                let refusal = Refusal::sold_out(Check::Store, may_return, sale.terms.next_wave(Now::read().wall));
                Ok(refusal.start(body).number("left", Some(left)).orders(&orders, test).end())
            }
            Outcome::Paused => Err(Refusal::new(Code::Paused, Check::Store)),
            Outcome::Unavailable => Err(UNKNOWN),
        }
    }

    /// Writes the caller's orders. An event stream calls this again and again.
    pub async fn orders(&self, store: &Store, body: &mut Vec<u8>) -> Result<(Reply, Vec<Brief>), Refusal> {
        let Job::Orders { product, user, .. } = &self.job else { return Err(UNKNOWN) };
        let orders = self.look_up(store, product, user).await?;
        Ok((Json::order_list(body, &orders, self.stall.sale.id.is_practice()), orders))
    }

    async fn look_up(&self, store: &Store, product: &ProductId, user: &UserId) -> Result<Vec<Brief>, Refusal> {
        let (sale, now) = (&self.stall.sale, Now::read());
        let found = tokio::time::timeout(DEADLINE, store.orders(&self.stall, product, user, now)).await.ok().flatten();
        // A finished sale has left Redis, and a gateway alone cannot read the ledger.
        let is_gone = now.wall >= sale.terms.closes && store.ledger().is_none();
        found.ok_or(if is_gone { Refusal::new(Code::Closed, Check::Store) } else { UNKNOWN })
    }
}
