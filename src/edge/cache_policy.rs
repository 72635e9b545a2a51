//! What may be cached, and for whom. When in doubt a reply is personal.

use std::time::SystemTime;

use http::header;
use pingora::cache::cache_control::CacheControl;
use pingora::cache::{CacheMeta, CacheMetaDefaults, NoCacheReason, RespCacheable, filters};
use pingora::http::ResponseHeader;

use crate::config::Config;
use crate::gate::facts::{Facts, is_named};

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
        for (name, value) in fields {
            let is = |wanted: &str| is_named(name, wanted);
            has_credentials |= is("authorization") || (is("cookie") && !config.cache.ignore_cookies);
            // `Connection` can name a header that the origin then never sees, though the page varies on it.
            let hides_a_header =
                is("connection") && !value.eq_ignore_ascii_case(b"keep-alive") && !value.eq_ignore_ascii_case(b"close");
            if hides_a_header || is("upgrade") || is("transfer-encoding") || is("x-http-method-override") {
                return None;
            }
        }
        let is_cacheable = config.cache.size.0 > 0 && matches!(facts.method, "GET" | "HEAD");
        is_cacheable.then_some(Lookup { https: facts.https, host: facts.host, target: facts.target, has_credentials })
    }
}

/// The lower-case names in a reply's `Vary`. An origin that compresses may not say so there, as nginx by default.
pub fn varies_on(reply: &ResponseHeader) -> Vec<String> {
    let lines = reply.headers.get_all(header::VARY).iter().map(|line| line.to_str().unwrap_or("*"));
    lines
        .flat_map(|line| line.split(','))
        .map(|name| name.trim().to_lowercase())
        .filter(|name| !name.is_empty())
        .chain(reply.headers.contains_key(header::CONTENT_ENCODING).then(|| "accept-encoding".into()))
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
            .is_some_and(|control| ["private", "no-store", "no-cache"].iter().any(|word| control.has_key(word)))
        || (control.is_none() && reply.headers.contains_key(header::CACHE_CONTROL))
        || (has_credentials && !is_shared);
    if is_personal || !STATUSES.contains(&reply.status.as_u16()) {
        return refused;
    }
    let (now, stale_seconds) = (SystemTime::now(), config.cache.stale_if_error.0.as_secs() as u32);
    let defaults = CacheMetaDefaults::new(|_| None, stale_seconds, stale_seconds);
    // Only a file is given a life that it did not ask for (RFC 9111, section 4.2.2).
    let as_file = || reply.headers.contains_key(header::LAST_MODIFIED).then(|| now + config.cache.ttl.0);
    let fresh_until = filters::calculate_fresh_until(now, control.as_ref(), reply, false, &defaults).or_else(as_file);
    // Requests for a page that is never fresh would queue to revalidate it one by one.
    let Some(fresh_until) = fresh_until.filter(|until| *until > now) else { return refused };
    let (while_updating, if_error) = filters::calculate_serve_stale_durations(control.as_ref(), &defaults);
    RespCacheable::Cacheable(CacheMeta::new(fresh_until, now, while_updating, if_error, reply.clone()))
}
