//! What the shop has said of each session cookie. `service::sessions` asks it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use quick_cache::sync::Cache;
use siphasher::sip128::SipHasher13;

use crate::domain::ids::{self, UserId};
use crate::domain::time::Now;
use crate::telemetry::counts::LoginFailure;

/// About a million sessions with small claims.
const MOST_BYTES: u64 = 384 << 20;
const BYTES_PER_ENTRY: usize = 256;
/// Kept apart, so that made-up cookies cannot push real sessions out.
const MOST_SIGNED_OUT: usize = 100_000;
/// Short, because some frameworks keep the cookie when its visitor signs in.
const SIGNED_OUT_FOR_NS: u64 = 10_000_000_000;

/// A keyed hash of the cookie.
pub type SessionKey = u128;

/// What it takes to ask the shop.
#[derive(Clone)]
pub struct SessionQuery {
    pub key: SessionKey,
    /// `name=value`.
    pub cookie: Box<[u8]>,
    pub host: Box<[u8]>,
    pub https: bool,
}

pub struct Session {
    pub query: SessionQuery,
    pub user: UserId,
    /// A JSON object.
    pub claims: Box<[u8]>,
    /// When the shop was asked.
    pub asked_ns: u64,
    pub used_ns: AtomicU64,
}

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<SessionKey, Arc<Session>> for BySize {
    fn weight(&self, _: &SessionKey, session: &Arc<Session>) -> u64 {
        (BYTES_PER_ENTRY + session.query.cookie.len() + session.query.host.len() + session.claims.len()) as u64
    }
}

pub struct Sessions {
    signed_in: Cache<SessionKey, Arc<Session>, BySize>,
    signed_out: Cache<SessionKey, (LoginFailure, u64)>,
    hasher: SipHasher13,
}

impl Sessions {
    pub fn within(bytes: usize) -> Sessions {
        Sessions {
            signed_in: Cache::with_weighter(4096, MOST_BYTES.min(bytes as u64), BySize),
            signed_out: Cache::new(MOST_SIGNED_OUT),
            hasher: SipHasher13::new_with_key(&ids::random()),
        }
    }

    /// The URL is part of it, so that a reload to another one forgets the old answers.
    pub fn key(&self, url: &str, cookie: &[u8]) -> SessionKey {
        self.hasher.hash(cookie).as_u128() ^ u128::from(ids::stable_hash(url))
    }

    /// `None` if the shop has to be asked.
    pub fn get(&self, key: SessionKey, ttl_ns: u64, now: Now) -> Option<Result<Arc<Session>, LoginFailure>> {
        if let Some(session) = self.signed_in.get(&key).filter(|session| now.steady_ns < session.asked_ns + ttl_ns) {
            session.used_ns.store(now.steady_ns, Relaxed);
            return Some(Ok(session));
        }
        let (failure, asked_ns) = self.signed_out.get(&key)?;
        (now.steady_ns < asked_ns + SIGNED_OUT_FOR_NS.min(ttl_ns)).then_some(Err(failure))
    }

    pub fn sign_in(&self, session: Session) {
        self.signed_in.insert(session.query.key, Arc::new(session));
    }

    pub fn sign_out(&self, key: SessionKey, failure: LoginFailure, asked_ns: u64) {
        self.signed_in.remove(&key);
        self.signed_out.insert(key, (failure, asked_ns));
    }

    /// Forgets the sessions that are older than `ttl_ns`, and returns those others that `is_wanted` picks.
    pub fn sweep(&self, ttl_ns: u64, now: Now, is_wanted: impl Fn(&Session) -> bool) -> Vec<Arc<Session>> {
        self.signed_in.retain(|_, session| now.steady_ns < session.asked_ns + ttl_ns);
        self.signed_in.iter().map(|(_, session)| session).filter(|session| is_wanted(session)).collect()
    }

    pub fn count(&self) -> usize {
        self.signed_in.len()
    }
}
