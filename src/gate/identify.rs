//! Who a request is from, outside the buyer API's checks.

use std::sync::Arc;

use super::auth::sessions::SessionQuery;
use super::checks::eligibility;
use super::decide::RequestContext;
use super::limiter::Meter;
use super::reply::Refusal;
use super::request::facts::Facts;
use super::{Gate, Rules};
use crate::domain::codes::{Check, Code};
use crate::domain::ids::{SaleId, UserId};
use crate::domain::time::Now;
use crate::telemetry::counts::LoginFailure;

pub enum Identity {
    User { user: UserId, claims: String },
    Failed(LoginFailure),
    UnknownSession(SessionQuery),
}

impl Gate {
    pub fn identify(&self, rules: &Arc<Rules>, facts: &Facts<'_>, now: Now) -> Identity {
        let mut context = RequestContext::new(self, rules, facts, now);
        if let Some(query) = context.recall_session() {
            return Identity::UnknownSession(query);
        }
        context.verified().map_or_else(Identity::Failed, |(login, user, _)| {
            let claims = login.with_claims(|json| Some(String::from_utf8_lossy(json).into())).unwrap_or_default();
            Identity::User { user, claims }
        })
    }

    /// The sales whose deny list or eligibility rules refuse a caller who is signed in.
    pub fn sales_refusing(&self, rules: &Arc<Rules>, facts: &Facts<'_>, now: Now) -> Vec<(SaleId, Code)> {
        let mut context = RequestContext::new(self, rules, facts, now);
        context.recall_session();
        let refusal = |sale| context.login().and_then(|caller| eligibility::check(sale, &caller, now)).err();
        rules.real_sales().filter_map(|live| Some((live.sale.id.clone(), refusal(&live.sale)?.code()))).collect()
    }

    /// For a redirect of the origin's. The cookies that it sets stand for the same user on the page that follows.
    pub fn note_redirect<'a>(
        &self,
        rules: &Arc<Rules>,
        facts: &Facts<'_>,
        set_cookies: impl Iterator<Item = &'a [u8]>,
        now: Now,
    ) {
        let mut context = RequestContext::new(self, rules, facts, now);
        context.recall_session();
        let (Some(settings), Ok(session)) = (&rules.config.auth.session, &context.session) else { return };
        let lines = set_cookies.map(|line| -> &[u8] { line });
        let key = self.sessions.renewed_key(settings, context.session_credentials(), lines);
        self.sessions.set_redirected(key, session.user.clone(), now);
    }

    /// An address may have the shop asked about unknown cookies only as fast as it may buy.
    pub fn may_ask_for_session(&self, rules: &Arc<Rules>, facts: &Facts<'_>, now: Now) -> Result<(), Refusal> {
        let Some(rate) = rules.config.policy.limits.ip else { return Ok(()) };
        let address = RequestContext::new(self, rules, facts, now).address;
        let charged = self.session_calls.charge(address, Meter::Other, rate, now.steady_ns);
        charged.map_err(|wait_ns| Refusal::wait(Check::IpLimit, wait_ns))
    }
}
