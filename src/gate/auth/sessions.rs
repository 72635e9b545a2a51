//! What the shop has said of each session. `service::sessions` asks it. Only digests of the credentials are kept.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use quick_cache::sync::Cache;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::config::auth::SessionSettings;
use crate::domain::ids::{self, UserId};
use crate::domain::time::Now;
use crate::gate::request::cookies;
use crate::telemetry::counts::LoginFailure;

/// About a million sessions with small claims.
const MOST_BYTES: u64 = 384 << 20;
const BYTES_PER_ENTRY: usize = 256;
/// Signed-out cookies have a table of their own, so that made-up ones cannot push real sessions out.
const MOST_SIGNED_OUT: usize = 100_000;
/// Short, because some frameworks keep the cookie when its visitor signs in.
const SIGNED_OUT_FOR_NS: u64 = 10_000_000_000;
const MOST_REDIRECTED: usize = 10_000;
const REDIRECTED_FOR_NS: u64 = 10_000_000_000;

/// A keyed hash of the credentials.
pub type SessionKey = u128;

/// The credentials that a request has just brought, with which to ask the shop.
#[derive(Clone)]
pub struct SessionQuery {
    pub key: SessionKey,
    /// `name=value`, joined by semicolons.
    pub cookies: Box<[u8]>,
    pub bearer: Box<[u8]>,
    pub https: bool,
}

pub struct Session {
    pub user: UserId,
    /// A JSON object.
    pub claims: Box<[u8]>,
    answered_ns: u64,
    is_refreshed: AtomicBool,
}

/// Who the shop says that some credentials belong to.
pub type SessionLogin = Result<Arc<Session>, LoginFailure>;

impl Session {
    pub fn new(user: UserId, claims: Box<[u8]>, answered_ns: u64) -> Arc<Session> {
        Arc::new(Session { user, claims, answered_ns, is_refreshed: false.into() })
    }

    /// Whether the session should be refreshed: half of its life is over, and the shop has not been asked again.
    pub fn is_due(&self, settings: &SessionSettings, now: Now) -> bool {
        now.steady_ns > self.answered_ns + settings.ttl.nanos() / 2 && !self.is_refreshed.load(Relaxed)
    }

    pub fn set_refreshed(&self) {
        self.is_refreshed.store(true, Relaxed);
    }
}

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<SessionKey, Arc<Session>> for BySize {
    fn weight(&self, _: &SessionKey, session: &Arc<Session>) -> u64 {
        (BYTES_PER_ENTRY + session.claims.len()) as u64
    }
}

pub struct Sessions {
    signed_in: Cache<SessionKey, Arc<Session>, BySize>,
    signed_out: Cache<SessionKey, (LoginFailure, u64)>,
    /// Cookies that a redirect of the origin's has just set, with the user whose request it answered, and the time.
    redirected: Cache<SessionKey, (UserId, u64)>,
    hasher: SipHasher13,
}

impl Sessions {
    pub fn within(bytes: usize) -> Sessions {
        Sessions {
            signed_in: Cache::with_weighter(4096, MOST_BYTES.min(bytes as u64), BySize),
            signed_out: Cache::new(MOST_SIGNED_OUT),
            redirected: Cache::new(MOST_REDIRECTED),
            hasher: SipHasher13::new_with_key(&ids::random()),
        }
    }

    pub fn key(&self, settings: &SessionSettings, cookies: &[u8], bearer: &[u8]) -> SessionKey {
        let mut hasher = self.hasher;
        (settings.page_hash, cookies, bearer).hash(&mut hasher);
        hasher.finish128().as_u128()
    }

    /// The key that the browser's next request has, once it has been given these `Set-Cookie` lines.
    pub fn renewed_key<'a>(
        &self,
        settings: &SessionSettings,
        (sent, bearer): (&'a [u8], &[u8]),
        lines: impl Iterator<Item = &'a [u8]>,
    ) -> SessionKey {
        let mut pairs = cookies::renewed(cookies::pairs(sent), lines);
        pairs.retain(|pair| settings.is_session(pair));
        self.key(settings, &pairs.join(&b';'), bearer)
    }

    /// `None` if the shop has to be asked.
    pub fn get(&self, key: SessionKey, settings: &SessionSettings, now: Now) -> Option<SessionLogin> {
        let ttl_ns = settings.ttl.nanos();
        if let Some(session) = self.signed_in.get(&key).filter(|session| now.steady_ns < session.answered_ns + ttl_ns) {
            return Some(Ok(session));
        }
        let (failure, answered_ns) = self.signed_out.get(&key)?;
        (now.steady_ns < answered_ns + SIGNED_OUT_FOR_NS.min(ttl_ns)).then_some(Err(failure))
    }

    pub fn set(&self, key: SessionKey, login: SessionLogin, now_ns: u64) {
        match login {
            Ok(session) => self.signed_in.insert(key, session),
            Err(failure) => {
                self.signed_in.remove(&key);
                self.signed_out.insert(key, (failure, now_ns));
            }
        }
    }

    /// A call to the shop between a redirect and its page would use up the session's flash message.
    pub fn set_redirected(&self, key: SessionKey, user: UserId, now: Now) {
        self.redirected.insert(key, (user, now.steady_ns));
    }

    /// Good only for the site's pages, and not for buying: the redirect may have been a sign-out.
    pub fn redirected(&self, key: SessionKey, now: Now) -> Option<Arc<Session>> {
        let (user, at_ns) = self.redirected.get(&key).filter(|(_, at_ns)| now.steady_ns < at_ns + REDIRECTED_FOR_NS)?;
        Some(Session::new(user, (*b"{}").into(), at_ns))
    }

    pub fn count(&self) -> usize {
        self.signed_in.len()
    }
}
