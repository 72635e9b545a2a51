//! The cache's part in a proxied request.
//!
//! A page that is stored must be fetched without the visitor's tracking values, and one that is not must be fetched
//! with them. So the first request for a page goes as it came, as a probe, and the others wait to hear which it is.

use http::{HeaderMap, header};
use pingora::cache::key::{CacheHashKey, HashBinary};
use pingora::cache::{CacheKey, CacheOptionOverrides, CachePhase, HttpCache, NoCacheReason, RespCacheable};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::{Error, ErrorType, Result};

use crate::clock;
use crate::config::Config;
use crate::edge::cache::lookup::Lookup;
use crate::edge::cache::policy::{self, Audience};
use crate::edge::cache::verdicts::{Probe, Verdict};
use crate::edge::cache::{AskedAt, Cache, StoredBody, headers};
use crate::edge::session;
use crate::edge::sharing::Omit;
use crate::telemetry::counts::CacheResult;
use crate::telemetry::misses::NotStored;

/// If this many probes in a row get no verdict, the origin is failing, and each request goes as it came.
const MOST_PROBES_AWAITED: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Plan {
    /// Through Pingora's cache logic, without tracking values.
    Fetch,
    /// The same without credentials too, and under the key of visitors who have none.
    FetchAsset,
    /// To the origin as it came. The reply only tells whether the page is storable.
    Pass,
}

pub struct CachedRequest {
    pub key: CacheKey,
    /// The key that the request's own credentials give.
    own_key: HashBinary,
    plan: Plan,
    audience: Audience,
    /// The reply will serve many, so the request goes ahead of newcomers and is no one's turn.
    fills_cache: bool,
    may_wait: bool,
    asked: AskedAt,
    probe: Option<Probe>,
    /// The headers with which the origin confirmed a stored page.
    not_modified: Option<HeaderMap>,
    pub not_stored: Option<NotStored>,
}

impl CachedRequest {
    /// `None` for a request that the cache must keep out of. An urgent one waits only for a page that will be stored.
    pub async fn plan(
        cache: &'static Cache,
        config: &Config,
        lookup: Lookup<'_>,
        request: &RequestHeader,
        is_urgent: bool,
    ) -> Option<CachedRequest> {
        let has = |name| request.headers.contains_key(name);
        if has(header::IF_MATCH) || has(header::IF_UNMODIFIED_SINCE) {
            return None;
        }
        let (keys, mut probe) = (cache.keys(&lookup), None);
        let must_probe = lookup.is_tracked || lookup.has_credentials;
        for _ in 0..if must_probe && !is_urgent && !has(header::RANGE) { MOST_PROBES_AWAITED } else { 0 } {
            if probe.is_none() && cache.verdict(keys).is_none() {
                probe = tokio::time::timeout(config.timeouts.origin.0, cache.verdicts.probe_or_wait(keys.own))
                    .await
                    .ok()?;
            }
        }
        let verdict = cache.verdict(keys);
        // To fill the cache Pingora also drops the request's conditions and range, and turns HEAD into GET.
        let would_change = lookup.is_tracked
            || request.method == http::Method::HEAD
            || has(header::IF_NONE_MATCH)
            || has(header::IF_MODIFIED_SINCE);
        let (plan, hash) = match verdict {
            Some(Verdict::Asset) => (Plan::FetchAsset, keys.anonymous),
            _ if verdict == Some(Verdict::Storable) || !would_change => (Plan::Fetch, keys.own),
            _ => (Plan::Pass, keys.own),
        };
        if has(header::RANGE) && !cache.is_fresh(hash, || session::fields(request), clock::now()) {
            return None;
        }
        let mut key = CacheKey::new(&*lookup.url.target, "");
        key.set_primary_bin_override(hash);
        let fills_cache = matches!(verdict, Some(Verdict::Storable | Verdict::Asset));
        Some(CachedRequest {
            key,
            own_key: keys.own,
            plan,
            audience: lookup.sharing.audience(lookup.has_credentials && plan != Plan::FetchAsset),
            fills_cache,
            may_wait: fills_cache || (verdict.is_none() && !is_urgent),
            asked: AskedAt(0),
            probe,
            not_modified: None,
            not_stored: None,
        })
    }

    /// A hash of the page, if this request fetches it for everyone.
    pub fn page_to_fill(&self) -> Option<u64> {
        self.fills_cache.then(|| u128::from_le_bytes(self.key.primary_bin()) as u64)
    }

    pub fn enable(&self, cache: &'static Cache, config: &Config, session_cache: &mut HttpCache) {
        if self.plan != Plan::Pass {
            let mut waiting = CacheOptionOverrides::default();
            waiting.wait_timeout = Some(config.timeouts.origin.0);
            session_cache.enable(cache, None, None, self.may_wait.then_some(&cache.lock as _), Some(waiting));
            session_cache.set_max_file_size_bytes(config.cache.max_object.0);
        }
    }

    /// Whether a page that Pingora has found is for this visitor. It may have changed since the plan was made.
    pub fn may_be_given(&self, stored: &ResponseHeader) -> bool {
        self.plan != Plan::FetchAsset || policy::is_public_asset(stored)
    }

    /// Prepares the request to the origin. Pingora may have given up on the cache, and then it goes as it came.
    pub fn start_fetch(&mut self, session_cache: &HttpCache, request: &mut RequestHeader) -> Result<Omit> {
        self.asked = AskedAt(clock::steady_ns());
        if !session_cache.enabled() {
            if self.plan == Plan::FetchAsset {
                self.audience = Audience::SignedIn;
            }
            self.plan = Plan::Pass;
            return Ok(Omit::Nothing);
        }
        if self.key.primary_key() != request.raw_path() {
            request.set_raw_path(self.key.primary_key())?;
        }
        Ok(if self.plan == Plan::FetchAsset { Omit::Credentials } else { Omit::Tracking })
    }

    /// Sees the origin's reply before Pingora's cache logic does. Its error has the request sent again as it came.
    pub fn observe(
        &mut self,
        cache: &Cache,
        config: &Config,
        session_cache: &mut HttpCache,
        reply: &mut ResponseHeader,
    ) -> Result<()> {
        match self.plan {
            Plan::Pass => {
                let mut as_whole = reply.clone();
                if reply.status == 304 {
                    as_whole.set_status(200)?;
                }
                self.judge_and_remember(cache, config, &as_whole);
                self.not_stored.get_or_insert(NotStored::Probe);
            }
            _ if reply.status == 304 => {
                // A cookie for a visitor without credentials would replace this one's.
                if self.plan == Plan::FetchAsset {
                    reply.remove_header(&header::SET_COOKIE);
                }
                self.not_modified = Some(reply.headers.clone());
            }
            Plan::FetchAsset
                if !policy::is_public_asset(reply) || policy::judge(config, self.audience, reply).is_err() =>
            {
                if !reply.status.is_server_error() {
                    cache.verdicts.set(self.own_key, Verdict::PersonalAsset);
                    cache.forget_if_expired(&self.key);
                }
                session_cache.disable(NoCacheReason::OriginNotCache);
                let mut error = Error::new_in(ErrorType::Custom("the file needs credentials"));
                error.set_retry(true);
                return Err(error);
            }
            _ => {}
        }
        Ok(())
    }

    /// After a 304, `reply` is the stored header.
    pub fn judge(&mut self, cache: &Cache, config: &Config, reply: &ResponseHeader) -> Result<RespCacheable> {
        if self.not_modified.is_none() {
            return Ok(self.judge_and_remember(cache, config, reply));
        }
        let mut updated = reply.clone();
        self.update(&mut updated)?;
        // The cookie is for this client alone, and the stored body was made without it.
        updated.remove_header(&header::SET_COOKIE);
        if policy::varies_on(&updated) != policy::varies_on(reply) {
            return Ok(RespCacheable::Uncacheable(NoCacheReason::OriginNotCache));
        }
        Ok(self.judge_and_remember(cache, config, &updated))
    }

    /// Adds the headers of the origin's 304, if it sent one.
    pub fn update(&self, reply: &mut ResponseHeader) -> Result<()> {
        self.not_modified.iter().try_for_each(|not_modified| headers::update(reply, not_modified))
    }

    /// A redirect that was made without the visitor's tracking parameters hands them on to its target.
    pub fn restore_tracking(&self, request: &RequestHeader, reply: &mut ResponseHeader) -> Result<()> {
        let is_stripped = self.plan != Plan::Pass && self.key.primary_key() != request.raw_path();
        let location = reply.headers.get(header::LOCATION).filter(|_| is_stripped && reply.status.is_redirection());
        let Some(location) = location.map(http::HeaderValue::as_bytes) else { return Ok(()) };
        fn parameters(target: &[u8]) -> impl Iterator<Item = &[u8]> {
            target.splitn(2, |byte| *byte == b'?').skip(1).flat_map(|query| query.split(|byte| *byte == b'&'))
        }
        let (address, fragment) = location.split_at(memchr::memchr(b'#', location).unwrap_or(location.len()));
        let kept: foldhash::HashSet<_> = parameters(self.key.primary_key()).collect();
        let tracking: Vec<_> =
            parameters(request.raw_path()).filter(|pair| !pair.is_empty() && !kept.contains(pair)).collect();
        let separator = if address.contains(&b'?') { b"&" } else { b"?" };
        reply.insert_header(header::LOCATION, [address, separator, &tracking.join(&b'&'), fragment].concat())
    }

    fn judge_and_remember(&mut self, cache: &Cache, config: &Config, reply: &ResponseHeader) -> RespCacheable {
        let judged = policy::judge(config, self.audience, reply);
        let is_asset = || policy::is_public_asset(reply) && policy::judge(config, Audience::Anonymous, reply).is_ok();
        let verdict = match judged {
            Ok(_) => Verdict::Storable,
            Err(NotStored::Credentials) if is_asset() => Verdict::Asset,
            Err(_) => Verdict::NotStorable,
        };
        // An overloaded origin says nothing of the page, and needs requests to go on waiting for each other.
        if !reply.status.is_server_error() && reply.status != 429 {
            let key = if self.plan == Plan::FetchAsset { self.key.primary_bin() } else { self.own_key };
            cache.verdicts.set(key, verdict);
        }
        (self.probe, self.not_stored) = (None, judged.as_ref().err().copied());
        let Ok(mut meta) = judged else { return RespCacheable::Uncacheable(NoCacheReason::OriginNotCache) };
        meta.extensions_mut().insert(self.asked);
        meta.extensions_mut().insert(StoredBody::default());
        RespCacheable::Cacheable(meta)
    }
}

pub fn result(phase: CachePhase) -> CacheResult {
    match phase {
        CachePhase::Hit | CachePhase::Revalidated => CacheResult::Hit,
        CachePhase::Stale | CachePhase::StaleUpdating => CacheResult::Stale,
        CachePhase::Miss | CachePhase::Expired => CacheResult::Miss,
        _ => CacheResult::Pass,
    }
}

/// Our member of `Cache-Status` (RFC 9211).
pub fn status(phase: CachePhase, not_stored: Option<NotStored>) -> std::borrow::Cow<'static, str> {
    match (phase, not_stored) {
        (CachePhase::Hit, _) => headers::HIT.into(),
        (CachePhase::Stale | CachePhase::StaleUpdating, _) => "Dropgate; hit; detail=stale".into(),
        (CachePhase::Revalidated, _) => "Dropgate; fwd=stale; fwd-status=304; stored".into(),
        (CachePhase::Expired, _) => "Dropgate; fwd=stale; stored".into(),
        (CachePhase::Miss, _) => "Dropgate; fwd=miss; stored".into(),
        (_, None) => "Dropgate; fwd=method".into(),
        (_, Some(NotStored::Request)) => "Dropgate; fwd=bypass; detail=request".into(),
        (_, Some(reason)) => format!("Dropgate; fwd=miss; detail={}", reason.name()).into(),
    }
}

/// The origin answered a cacheable request, and the cache did not take the reply.
pub fn is_not_stored(phase: CachePhase) -> bool {
    use NoCacheReason::{OriginNotCache, ResponseTooLarge, StorageError};
    matches!(
        phase,
        CachePhase::Disabled(OriginNotCache | ResponseTooLarge | StorageError) | CachePhase::RevalidatedNoCache(_)
    )
}
