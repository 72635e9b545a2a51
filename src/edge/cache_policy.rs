//! What may be cached, and for whom. When in doubt a reply is personal.

use std::time::{Duration, SystemTime};

use http::header;
use pingora::cache::cache_control::{CacheControl, Cacheable, InterpretCacheControl};
use pingora::cache::{CacheMeta, CacheMetaDefaults, NoCacheReason, RespCacheable, filters};
use pingora::http::ResponseHeader;

use crate::config::Config;
use crate::gate::facts::Facts;

/// A reply that varies on one of these is different for each person.
const PERSONAL: [&str; 6] = ["*", "cookie", "authorization", "x-forwarded-for", "x-real-ip", "x-request-id"];
const STATUSES: [u16; 6] = [200, 203, 301, 308, 404, 410];

/// What a page is stored under.
#[derive(Hash)]
pub struct Lookup<'a> {
    https: bool,
    host: &'a [u8],
    pub target: &'a [u8],
    /// Such requests have pages of their own, and only those that the origin marks as shared.
    pub has_credentials: bool,
}

impl<'a> Lookup<'a> {
    pub fn of<'h>(
        config: &Config,
        facts: &Facts<'a>,
        fields: impl Iterator<Item = (&'h str, &'h [u8])>,
    ) -> Option<Lookup<'a>> {
        let mut has_credentials = false;
        for (name, _) in fields {
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
            has_credentials |= is("authorization") || (is("cookie") && !config.cache.ignore_cookies);
            if is("upgrade") || is("transfer-encoding") {
                return None;
            }
        }
        let is_cacheable = config.cache.size.0 > 0 && matches!(facts.method, "GET" | "HEAD");
        is_cacheable.then_some(Lookup { https: facts.https, host: facts.host, target: facts.target, has_credentials })
    }
}

/// The lower-case names in a reply's `Vary`.
pub fn varies_on(reply: &ResponseHeader) -> Vec<String> {
    let lines = reply.headers.get_all(header::VARY).iter().map(|line| line.to_str().unwrap_or("*"));
    lines
        .flat_map(|line| line.split(','))
        .map(|name| name.trim().to_lowercase())
        .filter(|name| !name.is_empty())
        .collect()
}

pub fn judge(config: &Config, has_credentials: bool, reply: &ResponseHeader) -> RespCacheable {
    let refused = RespCacheable::Uncacheable(NoCacheReason::OriginNotCache);
    let control = CacheControl::from_resp_headers(reply);
    let is_shared =
        control.as_ref().is_some_and(|control| control.public() || matches!(control.s_maxage(), Ok(Some(_))));
    let is_personal = reply.headers.contains_key(header::SET_COOKIE)
        || varies_on(reply).iter().any(|name| PERSONAL.contains(&name.as_str()))
        || control
            .as_ref()
            .is_some_and(|control| control.is_cacheable() == Cacheable::No || control.has_key("private"))
        || (control.is_none() && reply.headers.contains_key(header::CACHE_CONTROL))
        || (has_credentials && !is_shared);
    if is_personal || !STATUSES.contains(&reply.status.as_u16()) {
        return refused;
    }
    let stale_seconds = config.cache.stale_if_error.0.as_secs() as u32;
    let stated = filters::resp_cacheable(
        control.as_ref(),
        reply.clone(),
        false,
        &CacheMetaDefaults::new(|_| None, 0, stale_seconds),
    );
    // Only a file is given a life that it did not ask for (RFC 9111, section 4.2.2).
    let is_file = reply.headers.contains_key(header::LAST_MODIFIED) && config.cache.ttl.0 > Duration::ZERO;
    if stated.is_cacheable() || !is_file {
        return stated;
    }
    let now = SystemTime::now();
    RespCacheable::Cacheable(CacheMeta::new(now + config.cache.ttl.0, now, 0, stale_seconds, reply.clone()))
}
