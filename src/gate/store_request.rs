//! What the gate asks `service` to do for a request that has passed its checks, and the replies to each result.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::checks::captcha::Attempt;
use super::checks::challenge::Scope;
use super::checks::limits::Charge;
use super::checks::token;
use super::last_refusals::{LastRefusal, subject};
use super::reply::{Json, Refusal, Reply};
use super::{Gate, Rules};
use crate::domain::codes::{Check, Code};
use crate::domain::entries::Entrant;
use crate::domain::ids::{BuyerIds, OrderId, ProductId, UserId, stable_hash};
use crate::domain::order::{Outcome, Purchase, Spender};
use crate::domain::time::Now;
use crate::live_sale::LiveSale;
use crate::semaphore::{KeyedPermit, Permit};

/// The store did not answer, so the request may or may not have taken effect.
pub const UNKNOWN: Refusal = Refusal::unavailable(Check::Store);

pub struct StoreRequest {
    pub rules: Arc<Rules>,
    pub live: Arc<LiveSale>,
    pub job: Job,
    /// A response to verify first.
    pub captcha: Option<Attempt>,
    pub(super) charge: Option<Charge>,
    pub(super) _permit: Permit,
}

pub enum Job {
    Buy {
        purchase: Purchase,
        spender: Option<Spender>,
    },
    /// Returns the order that a token has already made, or else refuses.
    Recall {
        product: ProductId,
        user: UserId,
        order: OrderId,
        otherwise: Refusal,
    },
    Orders {
        product: ProductId,
        user: UserId,
        stream: Option<KeyedPermit>,
    },
    /// For every product of the sale.
    SaleOrders {
        ids: BuyerIds,
    },
    Release {
        ids: BuyerIds,
        order: OrderId,
    },
    /// Changes the entry of the first of `ids` that has one, or else makes the entrant's.
    Enter {
        entrant: Entrant,
        ids: BuyerIds,
        /// False once entries have closed: an earlier entry is then only looked up.
        may_join: bool,
    },
    FindEntry {
        ids: BuyerIds,
        /// Whose receipt was sent.
        shown: Option<UserId>,
    },
    Withdraw {
        ids: BuyerIds,
    },
    /// A page of a lottery's published choices.
    DrawEntries {
        numbers: RangeInclusive<u64>,
        next: Option<u64>,
    },
    /// A token that waits for a captcha, or for a look at the caller's orders. If one of them is an offer, the token
    /// names that order. Otherwise it names `order`, or is refused as `place` says.
    Token {
        product: ProductId,
        user: UserId,
        order: OrderId,
        place: Result<u64, Refusal>,
        may_have_offer: bool,
    },
}

impl StoreRequest {
    pub fn is_stream(&self) -> bool {
        matches!(self.job, Job::Orders { stream: Some(_), .. })
    }

    /// How long the caller's own limit will keep out their next request.
    pub fn own_wait_ns(&self) -> u64 {
        self.charge.map_or(0, |charge| charge.next_wait_ns)
    }

    /// Whom to charge on the fleet's limits. A purchase that got a 503 has already paid them.
    pub fn spender(&self, gate: &Gate) -> Option<Spender> {
        let Job::Buy { purchase, spender } = &self.job else { return None };
        spender.filter(|_| gate.unanswered.remove(&purchase.id).is_none())
    }

    pub fn note_refusal(&self, gate: &Gate, reply: Reply, now: Now) {
        let (user, product) = match &self.job {
            Job::Buy { purchase: Purchase { user, product, .. }, .. }
            | Job::Recall { user, product, .. }
            | Job::Token { user, product, .. } => (user, Some(product)),
            Job::Enter { entrant, .. } => (&entrant.user, None),
            _ => return,
        };
        if let Some(check) = reply.check {
            let subject = subject(&self.live.sale.id, product);
            let refusal = LastRefusal { code: reply.code, check, at: now.wall, verified: true, subject };
            gate.last_refusals.note(stable_hash(user), refusal);
        }
    }

    /// After a 503, also lets in the retry that it asks for.
    pub fn write_refusal(&self, gate: &Gate, refusal: Refusal, now: Now, body: &mut Vec<u8>) -> Reply {
        if let Some(charge) = self.charge.filter(|_| refusal.is_unavailable()) {
            charge.allow_retry(gate, &self.rules.config.policy.limits, now.steady_ns);
            if let Job::Buy { purchase, .. } = &self.job {
                gate.unanswered.insert(purchase.id, ());
            }
        }
        refusal.write(body)
    }

    pub fn write_outcome(&self, outcome: Outcome, now: Now, body: &mut Vec<u8>) -> Result<Reply, Refusal> {
        let (sale, test) = (&self.live.sale, self.live.sale.id.is_practice());
        match outcome {
            Outcome::Ordered { order, .. } => Ok(Json::new(body, Code::Ordered).order(&order, test).end()),
            Outcome::LimitReached { orders } => {
                Ok(Refusal::new(Code::LimitReached, Check::Store).start(body).orders(&orders, test).end())
            }
            Outcome::SoldOut { left, may_return, orders } => {
                let refusal = Refusal::sold_out(Check::Store, may_return, sale.terms.next_wave(now.wall));
                Ok(refusal.start(body).number("left", Some(left)).orders(&orders, test).end())
            }
            Outcome::GuestLimit => Err(Refusal::new(Code::GuestLimit, Check::Store)),
            Outcome::Paused => Err(Refusal::new(Code::Paused, Check::Store)),
            Outcome::Unavailable => Err(UNKNOWN),
        }
    }

    pub fn write_receipt(&self, user: &UserId, number: u64, body: &mut Vec<u8>) -> Reply {
        let mut buffer = [0; _];
        let receipt = self.rules.signer.write_receipt(&self.live.sale.id, user, number, &mut buffer);
        Json::new(body, Code::Ok).plain("receipt", receipt).number("number", Some(number)).end()
    }

    pub fn write_token(
        &self,
        product: &ProductId,
        user: &UserId,
        order: OrderId,
        place: u64,
        now: Now,
        body: &mut Vec<u8>,
    ) -> Reply {
        let scope = Scope { sale: &self.live.sale.id, product, user };
        token::write(&self.rules, scope, order, place, now, body)
    }
}

impl Job {
    /// Whose orders the reply may show.
    pub fn buyer(&self) -> BuyerIds {
        let only = |user: &UserId| BuyerIds { guest: None, login: Some(user.clone()) };
        match self {
            Job::Buy { purchase, .. } => only(&purchase.user),
            Job::Recall { user, .. } | Job::Orders { user, .. } | Job::Token { user, .. } => only(user),
            Job::SaleOrders { ids }
            | Job::Release { ids, .. }
            | Job::Enter { ids, .. }
            | Job::FindEntry { ids, .. }
            | Job::Withdraw { ids } => ids.clone(),
            Job::DrawEntries { .. } => BuyerIds::default(),
        }
    }
}
