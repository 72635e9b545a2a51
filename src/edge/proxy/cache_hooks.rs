//! The cache's part in a proxied request.

use http::{HeaderMap, header};
use pingora::Result;
use pingora::cache::key::CacheHashKey;
use pingora::cache::{CacheKey, CacheOptionOverrides, CachePhase, HttpCache, NoCacheReason, RespCacheable};
use pingora::http::{RequestHeader, ResponseHeader};

use crate::clock::Now;
use crate::config::Config;
use crate::edge::cache::policy::{self, Lookup};
use crate::edge::cache::{Cache, headers};
use crate::edge::session;
use crate::gate::facts::Facts;
use crate::telemetry::counts::CacheResult;

pub struct CachedRequest {
    pub key: CacheKey,
    has_credentials: bool,
    /// If not, the request goes to the origin as it is, and the reply only tells whether the page is storable.
    uses_cache: bool,
    /// The headers with which the origin confirmed a stored page.
    not_modified: Option<HeaderMap>,
}

impl CachedRequest {
    /// `None` for a request that has nothing to do with the cache.
    pub fn of(cache: &Cache, config: &Config, facts: &Facts<'_>, request: &RequestHeader) -> Option<CachedRequest> {
        let lookup = Lookup::of(config, facts, session::fields(request))?;
        let hash = cache.key(&lookup);
        let has = |name| request.headers.contains_key(name);
        // To fill the cache Pingora drops the request's conditions and range, and turns HEAD into GET.
        let uses_cache = if has(header::IF_MATCH) || has(header::IF_UNMODIFIED_SINCE) {
            return None;
        } else if has(header::RANGE) {
            cache.is_fresh(hash, || session::fields(request), Now::read()).then_some(true)?
        } else if request.method == http::Method::HEAD || has(header::IF_NONE_MATCH) || has(header::IF_MODIFIED_SINCE) {
            cache.is_storable(hash)
        } else {
            true
        };
        let mut key = CacheKey::new(lookup.url.target, "");
        key.set_primary_bin_override(hash);
        Some(CachedRequest { key, has_credentials: lookup.has_credentials, uses_cache, not_modified: None })
    }

    pub fn enable(&self, cache: &'static Cache, config: &Config, session_cache: &mut HttpCache) {
        if self.uses_cache {
            let mut waiting = CacheOptionOverrides::default();
            waiting.wait_timeout = Some(config.timeouts.origin.0);
            let lock = (cache.storable.get(&self.key.primary_bin()) != Some(false)).then_some(&cache.lock as _);
            session_cache.enable(cache, None, None, lock, Some(waiting));
            session_cache.set_max_file_size_bytes(config.cache.max_object.0);
        }
    }

    /// Sees the origin's reply before Pingora's cache logic does.
    pub fn observe(&mut self, cache: &Cache, config: &Config, reply: &ResponseHeader) -> Result<()> {
        if !self.uses_cache {
            let mut as_whole = reply.clone();
            if reply.status == 304 {
                as_whole.set_status(200)?;
            }
            self.judge_and_remember(cache, config, &as_whole);
        } else if reply.status == 304 {
            self.not_modified = Some(reply.headers.clone());
        }
        Ok(())
    }

    /// After a 304, `reply` is the stored header.
    pub fn judge(&self, cache: &Cache, config: &Config, reply: &ResponseHeader) -> Result<RespCacheable> {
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

    fn judge_and_remember(&self, cache: &Cache, config: &Config, reply: &ResponseHeader) -> RespCacheable {
        let verdict = policy::judge(config, self.has_credentials, reply);
        // An error says nothing of the page, and a struggling origin needs requests to wait their turn.
        if verdict.is_cacheable() || reply.status.is_success() || reply.status.is_redirection() {
            cache.storable.insert(self.key.primary_bin(), verdict.is_cacheable());
        }
        verdict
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

/// The origin answered a cacheable request, and the cache did not take the reply.
pub fn is_not_stored(phase: CachePhase) -> bool {
    use NoCacheReason::{OriginNotCache, ResponseTooLarge, StorageError};
    matches!(
        phase,
        CachePhase::Disabled(OriginNotCache | ResponseTooLarge | StorageError) | CachePhase::RevalidatedNoCache(_)
    )
}
