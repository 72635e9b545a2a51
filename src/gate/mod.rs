//! The decision: a request's facts, the rules and the clock go in, and a verdict comes out, with no I/O.
//! `visit.rs` lists the checks in their order.

mod captcha;
mod challenge;
pub mod claims;
mod cookies;
mod deny;
mod eligibility;
mod entry;
mod errand;
pub mod facts;
pub mod jwks;
pub mod jwt;
pub mod limiter;
mod limits;
mod login;
mod notices;
pub mod product;
mod query;
mod random_drop;
pub mod reply;
pub mod route;
mod rules;
mod signer;
mod sold_out;
mod streams;
mod token;
mod visit;

use std::sync::Arc;

pub use self::errand::Errand;
use self::facts::Facts;
pub use self::jwt::rehearsal_login;
use self::limiter::{Bucket, Limiter};
use self::reply::Reply;
pub use self::rules::Rules;
pub use self::signer::{Signer, Ticket};
use crate::clock::Now;
use crate::deduct::Stall;
use crate::ids::OrderId;
use crate::tasks::Gauge;

const MOST_UNANSWERED: usize = 100_000;

/// What the gate remembers. It outlives every reload.
pub struct Gate {
    pub users: Limiter,
    pub addresses: Limiter,
    pub verifier: jwt::Verifier,
    global: Bucket,
    flood: deny::FloodGuard,
    in_flight: Gauge,
    dropped: random_drop::Dropped,
    /// Purchases whose last try got a 503.
    unanswered: quick_cache::sync::Cache<OrderId, ()>,
    streams: streams::Streams,
    captchas: Gauge,
    captcha_client: reqwest::Client,
}

pub enum Verdict<'a> {
    /// Its body is in the buffer.
    Reply(Reply),
    Errand(Errand),
    /// A file of the widget, by name.
    Asset(&'a str),
    Site,
}

impl Gate {
    pub fn new() -> anyhow::Result<Gate> {
        Ok(Gate {
            users: Limiter::default(),
            addresses: Limiter::default(),
            verifier: jwt::Verifier::default(),
            global: Bucket::default(),
            flood: deny::FloodGuard::default(),
            in_flight: Gauge::default(),
            dropped: random_drop::Dropped::default(),
            unanswered: quick_cache::sync::Cache::new(MOST_UNANSWERED),
            streams: streams::Streams::default(),
            captchas: Gauge::default(),
            captcha_client: captcha::client()?,
        })
    }

    /// Also returns the sale that the request was for.
    pub fn decide<'a>(
        &'a self,
        rules: &'a Arc<Rules>,
        facts: &'a Facts<'a>,
        now: Now,
        body: &mut Vec<u8>,
    ) -> (Verdict<'a>, Option<&'a Arc<Stall>>) {
        body.clear();
        let mut visit = visit::Visit::new(self, rules, facts, now);
        let verdict = visit.decide(body).unwrap_or_else(|refusal| {
            if let Some(charge) = visit.charge.get().filter(|_| refusal.is_unavailable()) {
                charge.allow_retry(self, &rules.config.policy.limits, now.steady_ns);
            }
            Verdict::Reply(refusal.write(body))
        });
        (verdict, visit.stall)
    }
}
