//! Step 5: who is calling.

use std::sync::Arc;

use crate::config::lists::UserSet;
use crate::domain::codes::{Check, Code};
use crate::domain::ids::{UserId, stable_hash};
use crate::gate::auth::claims;
use crate::gate::auth::jwt::Jwt;
use crate::gate::auth::sessions::{Session, SessionQuery};
use crate::gate::decide::RequestContext;
use crate::gate::last_refusals::{LastRefusal, subject};
use crate::gate::reply::Refusal;
use crate::gate::request::route;
use crate::telemetry::counts::{LoginFailure, REQUESTS};

pub struct Caller<'a> {
    pub user: UserId,
    /// The same on every gateway.
    pub hash: u64,
    pub login: Login<'a>,
    /// Skips the limits and the random drop.
    pub allowed: bool,
}

#[derive(Clone, Copy)]
pub enum Login<'a> {
    Jwt(Jwt<'a>),
    Session(&'a Session),
    Guest,
}

impl Login<'_> {
    pub fn with_claims<T>(&self, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        match self {
            Login::Jwt(jwt) => jwt.with_claims(read),
            Login::Session(session) => read(&session.claims),
            Login::Guest => read(b"{}"),
        }
    }
}

impl<'a> RequestContext<'a> {
    pub fn login(&self) -> Result<Caller<'_>, Refusal> {
        let (login, user, hash) = self.verified().map_err(|failure| {
            REQUESTS.own().login_failures[failure as usize].add(1);
            Refusal::new(Code::Unauthenticated, Check::Login)
        })?;
        if self.facts.bearer.is_none() && self.facts.method == "POST" && self.is_cross_site() {
            return Err(Refusal::new(Code::Denied, Check::Login));
        }
        self.user.set(Some(hash));
        self.deny_user(&user, hash)?;
        self.live.iter().for_each(|live| live.tally.saw(hash));
        Ok(Caller { allowed: self.config.policy.allowed_users.contains(&user), user, hash, login })
    }

    /// Reads are left out: a widget that polls would hide why its buyer's click failed.
    pub fn note_refusal(&self, refusal: Refusal) {
        let (code, check) = (refusal.code(), refusal.check());
        let claimed = || {
            let by_jwt = self.jwts().find_map(|jwt| self.claimed_user(&jwt).ok()).map(|user| stable_hash(&user));
            let by_session = || self.session.as_ref().ok().map(|session| stable_hash(&session.user));
            by_jwt.or_else(by_session).or_else(|| self.claimed_guest().map(stable_hash))
        };
        let user = self.user.get().or_else(|| matches!(check, Check::Window | Check::IpLimit).then(claimed)?);
        if let Some(user) = user.filter(|_| self.facts.method == "POST") {
            let verified = self.user.get().is_some();
            let subject = self.live.map_or(0, |live| subject(&live.sale.id, self.product.map(|product| &product.id)));
            self.gate.last_refusals.note(user, LastRefusal { code, check, at: self.now.wall, verified, subject });
        }
    }

    /// Finds what is remembered of the request's session. Returns what to ask the shop if that is nothing, and no JWT
    /// of the request's will do instead. A read of the API also asks again ahead of time, so that a click need not.
    pub fn recall_session(&mut self) -> Option<SessionQuery> {
        let (auth, facts, sessions) = (&self.config.auth, self.facts, &self.gate.sessions);
        let settings = auth.session.as_ref()?;
        let (cookies, bearer) = self.session_credentials();
        if cookies.is_empty() && bearer.is_empty() {
            return None;
        }
        let key = sessions.key(settings, cookies, bearer);
        let is_api = route::under_prefix(facts.target, &self.config.prefix).is_some();
        let redirected = || (!is_api).then(|| sessions.redirected(key, self.now)).flatten().map(Ok);
        let is_wanted = match sessions.get(key, settings, self.now).or_else(redirected) {
            Some(login) => {
                self.session = login;
                is_api && facts.method == "GET" && self.session.as_ref().is_ok_and(|own| own.is_due(settings, self.now))
            }
            None => self.verified_login().is_err(),
        };
        is_wanted.then(|| SessionQuery { key, cookies: cookies.into(), bearer: bearer.into(), https: facts.https })
    }

    /// The cookies and the bearer token that only the shop can read.
    pub fn session_credentials(&self) -> (&'a [u8], &'a [u8]) {
        let is_for_shop = |token: &&[u8]| !(self.config.auth.checks_jwts() && Jwt::split(token).is_some());
        (self.facts.session_cookies.as_bytes(), self.facts.bearer.filter(is_for_shop).unwrap_or_default())
    }

    /// For steps that come before the login. Only a token that claims to be listed costs a verification.
    pub fn is_listed_in(&self, users: &UserSet) -> bool {
        !users.is_empty() && self.verified_user_if(|user| users.contains(user)).is_some()
    }

    pub fn verified_user_if(&self, wanted: impl Fn(&str) -> bool) -> Option<UserId> {
        let login = self.login_claims_to_be(&wanted).then(|| self.verified_login().ok()).flatten();
        let guest = || self.claimed_guest().filter(|guest| wanted(guest)).and_then(|_| self.verified_guest());
        login.map(|(_, user, _)| user).filter(|user| wanted(user)).or_else(guest)
    }

    /// Believes a JWT's claims and a guest's id without checking their signatures.
    pub fn claims_to_be(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.claimed_guest().is_some_and(&wanted) || self.login_claims_to_be(wanted)
    }

    pub(super) fn login_claims_to_be(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.jwts().filter_map(|jwt| self.claimed_user(&jwt).ok()).any(|user| wanted(&user))
            || self.session.as_ref().is_ok_and(|session| wanted(&session.user))
    }

    pub fn jwts(&self) -> impl Iterator<Item = Jwt<'a>> + use<'a> {
        let facts = self.facts;
        facts.logins().filter_map(Jwt::split)
    }

    /// Who the caller acts as, with their hash: the user of their login, or else their guest.
    #[inline]
    pub fn verified(&self) -> Result<(Login<'_>, UserId, u64), LoginFailure> {
        if self.stays_guest
            && let Some(guest) = self.as_guest()
        {
            return Ok(guest);
        }
        self.verified_login().or_else(|failure| self.as_guest().ok_or(failure))
    }

    /// The first login that is good, with its user and their hash. Otherwise, why the last one is not.
    #[inline]
    pub(super) fn verified_login(&self) -> Result<(Login<'_>, UserId, u64), LoginFailure> {
        let mut failure = None;
        for token in self.facts.logins() {
            match self.verified_jwt(token) {
                Ok(verified) => return Ok(verified),
                Err(why) => failure = Some(why),
            }
        }
        let why_not = |why: &LoginFailure| if *why == LoginFailure::Missing { failure.unwrap_or(*why) } else { *why };
        let session: &Arc<Session> = self.session.as_ref().map_err(why_not)?;
        Ok((Login::Session(session), session.user.clone(), stable_hash(&session.user)))
    }

    #[inline]
    fn verified_jwt(&self, token: &'a [u8]) -> Result<(Login<'a>, UserId, u64), LoginFailure> {
        let jwt = Jwt::split(token).ok_or(LoginFailure::Malformed)?;
        let user = self.claimed_user(&jwt)?;
        // The user's counters are fetched from memory while the signature is checked.
        let hash = stable_hash(&user);
        self.gate.users.prefetch(hash);
        self.gate.last_refusals.prefetch(hash);
        if self.rehearsal {
            self.rules.secrets.is_rehearsal(&jwt).then_some(()).ok_or(LoginFailure::Signature)?;
        } else {
            self.gate.verifier.verify(&jwt, &self.rules.secrets, &self.config.auth)?;
        }
        Ok((Login::Jwt(jwt), user, hash))
    }

    fn claimed_user(&self, jwt: &Jwt<'_>) -> Result<UserId, LoginFailure> {
        let auth = if self.rehearsal { &self.rules.rehearsal_auth } else { &self.config.auth };
        let user = jwt.with_claims(|json| Some(claims::user(json, auth, self.now.wall as f64 / 1000.0)));
        user.unwrap_or(Err(LoginFailure::Malformed))
    }

    /// A browser attaches cookies to requests that other sites make, but it also says who made them.
    pub(in crate::gate) fn is_cross_site(&self) -> bool {
        self.facts.is_same_origin() == Some(false) && self.facts.allowed_origin(self.config).is_none()
    }
}
