//! The decision: a request's facts, the rules and the time go in, and a verdict comes out. It does no I/O, starts no
//! task and reads no clock. `decide` lists the checks in their order.

pub mod auth;
pub mod checks;
mod decide;
mod entries;
pub mod entry_reply;
mod identify;
pub mod last_refusals;
pub mod limiter;
pub mod reply;
pub mod request;
mod rules;
mod sale_info;
pub mod site;
pub mod store_request;

use std::sync::Arc;

use self::auth::jwt::Verifier;
pub use self::auth::jwt::rehearsal_login;
use self::auth::sessions::{SessionQuery, Sessions};
pub use self::auth::signer::{Signer, Ticket};
use self::checks::{deny, random_drop};
use self::decide::RequestContext;
pub use self::identify::Identity;
use self::last_refusals::LastRefusals;
use self::limiter::{Bucket, Limiter};
use self::reply::Reply;
use self::request::facts::Facts;
pub use self::rules::Rules;
use self::site::shoppers::Shoppers;
pub use self::store_request::StoreRequest;
use crate::domain::bans::Bans;
use crate::domain::ids::OrderId;
use crate::domain::time::Now;
use crate::live_sale::LiveSale;
use crate::semaphore::{KeyedSemaphore, Semaphore};

const MOST_UNANSWERED: usize = 100_000;

/// What the gate remembers. It outlives every reload.
pub struct Gate {
    pub users: Limiter,
    pub addresses: Limiter,
    pub verifier: Verifier,
    pub sessions: Sessions,
    /// By address, the calls to the shop about cookies that are not known.
    session_calls: Limiter,
    pub shoppers: Shoppers,
    /// By address, the places taken in the waiting room.
    places: Limiter,
    pub last_refusals: LastRefusals,
    pub bans: Bans,
    global: Bucket,
    flood: deny::FloodGuard,
    in_flight: Semaphore,
    dropped: random_drop::Dropped,
    /// Purchases whose last try got a 503.
    unanswered: quick_cache::sync::Cache<OrderId, ()>,
    streams: Semaphore,
    streams_by_user: KeyedSemaphore,
    captchas: Semaphore,
    entry_pages: Semaphore,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each purchase an allocation")]
pub enum Verdict<'a> {
    /// Its body is in the buffer.
    Reply(Reply),
    /// The same, with a value for `Set-Cookie`.
    ReplyWithCookie(Reply, Vec<u8>),
    StoreRequest(StoreRequest),
    /// A file of the widget, by name.
    Asset(&'a str),
    /// Ask the shop about the session, and then decide again.
    UnknownSession(Box<SessionQuery>),
    Site,
}

impl Gate {
    /// When full, its tables together take at most about a third of `memory`.
    pub fn new(memory: usize) -> Gate {
        Gate {
            users: Limiter::within(memory / 16),
            addresses: Limiter::within(memory / 16),
            verifier: Verifier::within(memory / 16),
            sessions: Sessions::within(memory / 8),
            session_calls: Limiter::within(memory / 64),
            shoppers: Shoppers::within(memory / 128),
            places: Limiter::within(memory / 128),
            last_refusals: LastRefusals::within(memory / 64),
            bans: Bans::default(),
            global: Bucket::default(),
            flood: deny::FloodGuard::within(memory / 64),
            in_flight: Semaphore::default(),
            dropped: random_drop::Dropped::within(memory / 32),
            unanswered: quick_cache::sync::Cache::new(MOST_UNANSWERED),
            streams: Semaphore::default(),
            streams_by_user: KeyedSemaphore::default(),
            captchas: Semaphore::default(),
            entry_pages: Semaphore::default(),
        }
    }

    /// Also returns the sale that the request was for.
    pub fn decide<'a>(
        &'a self,
        rules: &'a Arc<Rules>,
        facts: &'a Facts<'a>,
        now: Now,
        body: &mut Vec<u8>,
    ) -> (Verdict<'a>, Option<&'a Arc<LiveSale>>) {
        body.clear();
        let mut context = RequestContext::new(self, rules, facts, now);
        let verdict = context.decide(body).unwrap_or_else(|refusal| {
            if let Some(charge) = context.charge.get().filter(|_| refusal.is_unavailable()) {
                charge.allow_retry(self, &rules.config.policy.limits, now.steady_ns);
            }
            context.note_refusal(refusal);
            Verdict::Reply(refusal.write(body))
        });
        (verdict, context.live)
    }
}
