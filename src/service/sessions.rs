//! Asks the shop who a session cookie belongs to: once however many requests race, and again before the answer expires.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Service;
use super::whoami::{self, Answer};
use crate::config::Config;
use crate::config::values::Concurrency;
use crate::domain::codes::Check;
use crate::domain::ids::stable_hash;
use crate::gate::Rules;
use crate::gate::auth::sessions::{Session, SessionKey, SessionQuery};
use crate::gate::reply::Refusal;
use crate::gate::site::{Priority, Rank};
use crate::telemetry::metrics::METRICS;
use crate::{clock, tasks};

const UNAVAILABLE: Refusal = Refusal::unavailable(Check::Login);
const MOST_CALLS: usize = 16_384;
const RENEWALS_AT_ONCE: usize = 32;
/// A page that was opened this long before a sale still has its session known at the opening.
const IDLE_BEFORE_OPENING_NS: u64 = 12 * 3600 * 1_000_000_000;

/// The calls in progress. Each sends whether the shop answered.
#[derive(Default)]
pub struct Calls(Mutex<foldhash::HashMap<SessionKey, watch::Receiver<bool>>>);

impl Service {
    /// Afterwards the gate knows the session. `admit` is asked only if a new call is needed.
    pub async fn look_up_session(
        &'static self,
        config: &Arc<Config>,
        query: SessionQuery,
        priority: Priority,
        admit: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut answered = {
            let (mut calls, key) = (self.session_calls.0.lock(), query.key);
            let ttl_ns = config.auth.session.as_ref().map_or(0, |settings| settings.ttl.nanos());
            match calls.get(&key) {
                // A call may have ended since the gate looked.
                _ if self.gate.sessions.get(key, ttl_ns, clock::now()).is_some() => return Ok(()),
                Some(running) => running.clone(),
                None if calls.len() >= MOST_CALLS => return Err(UNAVAILABLE),
                None => {
                    admit()?;
                    let ((done, answered), config) = (watch::channel(false), config.clone());
                    calls.insert(key, answered.clone());
                    // A task of its own, so that the answer is kept even if this buyer has left.
                    tokio::spawn(async move {
                        let asking = self.ask_shop(&config, query, priority, clock::steady_ns());
                        done.send_replace(tasks::catch_panic("asking for a session", asking).await == Some(true));
                        self.session_calls.0.lock().remove(&key);
                    });
                    answered
                }
            }
        };
        answered.wait_for(|answered| *answered).await.map(drop).map_err(|_| UNAVAILABLE)
    }

    /// Returns whether the shop answered.
    async fn ask_shop(&'static self, config: &Config, query: SessionQuery, priority: Priority, used_ns: u64) -> bool {
        let mut slot = None;
        if config.site.concurrency != Concurrency::Off {
            let rank = Rank { priority, position_us: clock::wall().unsigned_abs() * 1000, owner: query.key as u64 };
            slot = match self.origin_queue.try_acquire(config.site.concurrency) {
                None => self.origin_queue.acquire(rank, false).await,
                free => free,
            };
            if slot.is_none() {
                return false;
            }
        }
        let asked_ns = clock::steady_ns();
        let answer = whoami::ask(&self.shop_client, config, &query).await;
        METRICS.session_calls.with_label_values(&[if answer.is_ok() { "ok" } else { "failed" }]).inc();
        match answer {
            Ok(Answer::SignedIn { user, claims }) => {
                self.gate.sessions.sign_in(Session { query, user, claims, asked_ns, used_ns: used_ns.into() });
            }
            Ok(Answer::SignedOut(failure)) => self.gate.sessions.sign_out(query.key, failure, asked_ns),
            Err(error) => {
                tracing::warn!("auth.session: buyers get 503, as the shop cannot say who they are: {error:#}");
                return false;
            }
        }
        slot.into_iter().for_each(|slot| slot.answered(stable_hash("session")));
        true
    }

    /// Renews sessions that are in use. Before a sale opens it also renews idle ones, since an open page is silent.
    pub async fn renew_sessions(&'static self, rules: &ArcSwap<Rules>) {
        loop {
            let (config, now) = (rules.load().config.clone(), clock::now());
            let ttl = config.auth.session.as_ref().map_or(Duration::ZERO, |settings| settings.ttl.0);
            let ttl_ns = ttl.as_nanos() as u64;
            let next_opening = config.sales.iter().map(|sale| sale.terms.opens).filter(|opens| *opens > now.wall).min();
            let opening_ns = next_opening.map(|opens| now.steady_ns + (opens - now.wall) as u64 * 1_000_000);
            let is_due = move |session: &Session| {
                // From half of its life to three quarters, so that sessions that came together are renewed apart.
                let due_ns = session.asked_ns + ttl_ns / 2 + session.query.key as u64 % (ttl_ns / 4).max(1);
                let used_ns = session.used_ns.load(Relaxed);
                let awaits_opening = opening_ns.is_some_and(|opening_ns| opening_ns < used_ns + IDLE_BEFORE_OPENING_NS);
                now.steady_ns >= due_ns && (awaits_opening || used_ns > session.asked_ns + ttl_ns / 4)
            };
            let due = tokio::task::spawn_blocking(move || self.gate.sessions.sweep(ttl_ns, now, is_due)).await;
            let renew = async |session: Arc<Session>| {
                self.ask_shop(&config, session.query.clone(), Priority::Other, session.used_ns.load(Relaxed)).await;
            };
            futures_util::stream::iter(due.unwrap_or_default()).for_each_concurrent(RENEWALS_AT_ONCE, renew).await;
            let rest = if ttl.is_zero() { Duration::from_secs(1) } else { (ttl / 20).min(Duration::from_secs(10)) };
            tokio::time::sleep(rest).await;
        }
    }
}
