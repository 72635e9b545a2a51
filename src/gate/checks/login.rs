//! Step 5: who is calling.

use crate::config::lists::UserSet;
use crate::domain::codes::{Check, Code};
use crate::domain::ids::{UserId, stable_hash};
use crate::gate::auth::claims;
use crate::gate::auth::jwt::Jwt;
use crate::gate::decide::RequestContext;
use crate::gate::reply::Refusal;

pub struct Caller<'a> {
    pub user: UserId,
    /// The same on every gateway.
    pub hash: u64,
    pub jwt: Jwt<'a>,
    /// Skips the limits and the random drop.
    pub allowed: bool,
}

impl<'a> RequestContext<'a> {
    pub fn login(&self) -> Result<Caller<'a>, Refusal> {
        const UNAUTHENTICATED: Refusal = Refusal::new(Code::Unauthenticated, Check::Login);
        let (jwt, user, hash) = self.verified().ok_or(UNAUTHENTICATED)?;
        if self.facts.bearer.is_none() && self.facts.method == "POST" && self.is_cross_site() {
            return Err(Refusal::new(Code::Denied, Check::Login));
        }
        self.deny_user(&user)?;
        self.live.iter().for_each(|live| live.tally.saw(hash));
        Ok(Caller { allowed: self.config.policy.allowed_users.contains(&user), user, hash, jwt })
    }

    /// For steps that come before the login. Only a token that claims to be listed costs a verification.
    pub fn is_listed_in(&self, users: &UserSet) -> bool {
        !users.is_empty() && self.verified_user_if(|user| users.contains(user)).is_some()
    }

    pub fn verified_user_if(&self, wanted: impl Fn(&str) -> bool) -> Option<UserId> {
        self.claims_to_be(&wanted).then(|| self.verified())?.map(|(_, user, _)| user).filter(|user| wanted(user))
    }

    /// Takes the login at its word, without a look at the signature.
    pub fn claims_to_be(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.jwts().filter_map(|jwt| self.claimed_user(&jwt)).any(|user| wanted(&user))
    }

    pub fn jwts(&self) -> impl Iterator<Item = Jwt<'a>> + use<'a> {
        let facts = self.facts;
        facts.logins().filter_map(Jwt::split)
    }

    /// The first login that is good, with its user and their hash.
    #[inline]
    fn verified(&self) -> Option<(Jwt<'a>, UserId, u64)> {
        self.jwts().find_map(|jwt| {
            let user = self.claimed_user(&jwt)?;
            // The user's counters load while the signature is checked.
            let hash = stable_hash(&user);
            self.gate.users.expect(hash);
            self.is_genuine(&jwt).then_some((jwt, user, hash))
        })
    }

    fn is_genuine(&self, jwt: &Jwt<'_>) -> bool {
        if self.rehearsal {
            return self.rules.secrets.is_rehearsal(jwt);
        }
        self.gate.verifier.verify(jwt, &self.rules.secrets, &self.config.auth)
    }

    fn claimed_user(&self, jwt: &Jwt<'_>) -> Option<UserId> {
        let auth = if self.rehearsal { &self.rules.rehearsal_auth } else { &self.config.auth };
        jwt.with_claims(|json| claims::user(json, auth, self.now.wall as f64 / 1000.0))
    }

    /// A browser attaches cookies to requests that other sites make, but it also says who made them.
    fn is_cross_site(&self) -> bool {
        let is_ours =
            |origin: &[u8]| origin.strip_suffix(self.facts.host).is_some_and(|scheme| scheme.ends_with(b"://"));
        let foreign = match (self.facts.fetch_site, self.facts.origin) {
            (Some(site), _) => site != b"same-origin" && site != b"none",
            (None, origin) => origin.is_some_and(|origin| !is_ours(origin)),
        };
        foreign && self.facts.allowed_origin(self.config).is_none()
    }
}
