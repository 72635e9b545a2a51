//! Asks the shop whose a session is, once however many requests race.
//!
//! It asks only with credentials that a request has just brought, and that request carries the shop's `Set-Cookie`
//! back. A replayed or lost cookie can make a shop revoke the login.

use std::sync::Arc;

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Service, whoami};
use crate::config::Config;
use crate::domain::admission::{Progress, Request};
use crate::domain::codes::Check;
use crate::gate::auth::sessions::{Session, SessionKey, SessionQuery};
use crate::gate::reply::Refusal;
use crate::telemetry::metrics::METRICS;
use crate::{clock, tasks};

const UNAVAILABLE: Refusal = Refusal::unavailable(Check::Login);
const MOST_CALLS: usize = 16_384;

type SetCookies = Vec<HeaderValue>;

/// The calls in progress. Each sends its cookies if the shop answers.
#[derive(Default)]
pub struct Calls(Mutex<foldhash::HashMap<SessionKey, watch::Receiver<Option<SetCookies>>>>);

impl Service {
    /// Afterwards the gate knows the session. `admit` is asked only if a new call is needed.
    pub async fn look_up_session(
        &'static self,
        config: &Arc<Config>,
        query: SessionQuery,
        request: Request,
        admit: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<SetCookies, Refusal> {
        let (settings, key, now) = (config.auth.session.as_ref().ok_or(UNAVAILABLE)?, query.key, clock::now());
        let (known, answered) = {
            let mut calls = self.session_calls.0.lock();
            let known = self.gate.sessions.get(key, settings, now);
            let is_current =
                |login: &Result<Arc<Session>, _>| !login.as_ref().is_ok_and(|own| own.is_due(settings, now));
            let answered = match calls.get(&key) {
                Some(running) => Ok(running.clone()),
                // A call may have ended since the gate looked.
                None if known.as_ref().is_some_and(is_current) => return Ok(Vec::new()),
                None if calls.len() >= MOST_CALLS => Err(UNAVAILABLE),
                None => admit().map(|()| calls.entry(key).or_insert(self.start_call(config, query, request)).clone()),
            };
            (known, answered)
        };
        let asked =
            async { answered?.wait_for(Option::is_some).await.ok().and_then(|set| set.clone()).ok_or(UNAVAILABLE) };
        match (asked.await, known) {
            // The earlier answer is still good.
            (Err(_), Some(Ok(session))) => {
                session.set_refreshed();
                Ok(Vec::new())
            }
            (asked, _) => asked,
        }
    }

    /// In a task of its own, so that the others get the answer if the first request is given up.
    fn start_call(
        &'static self,
        config: &Arc<Config>,
        query: SessionQuery,
        request: Request,
    ) -> watch::Receiver<Option<SetCookies>> {
        let ((done, answered), config) = (watch::channel(None), config.clone());
        tokio::spawn(async move {
            let asking = self.ask_shop(&config, &query, request);
            done.send_replace(tasks::catch_panic("asking for a session", asking).await.flatten());
            self.session_calls.0.lock().remove(&query.key);
        });
        answered
    }

    /// `None` if the shop did not answer.
    async fn ask_shop(&'static self, config: &Config, query: &SessionQuery, request: Request) -> Option<SetCookies> {
        let url = &config.auth.session.as_ref()?.url;
        // A sign-in page at another address is mostly the same shop.
        let origin = config.site.origin_at(url).map_or(0, |origin| origin.id);
        let slot = self.room.enter(Request { origin, path: 0, ..request }, || false).await.ok()?;
        let page = whoami::ask(&self.shop_client, config, query).await;
        slot.end(if page.is_ok() { Progress::Succeeded } else { Progress::Failed });
        METRICS.session_calls.with_label_values(&[if page.is_ok() { "ok" } else { "failed" }]).inc();
        let warn =
            |error: &_| tracing::warn!("auth.session: buyers get 503, as the shop cannot say who they are: {error:#}");
        let (page, sessions) = (page.inspect_err(warn).ok()?, &self.gate.sessions);
        if !page.set_cookies.is_empty() && page.login.is_ok() {
            let lines = page.set_cookies.iter().map(HeaderValue::as_bytes);
            let renewed = sessions.renewed_key(config.auth.session.as_ref()?, (&query.cookies, &query.bearer), lines);
            sessions.set(renewed, page.login.clone(), clock::steady_ns());
        }
        sessions.set(query.key, page.login, clock::steady_ns());
        Some(page.set_cookies)
    }
}
