//! What may be cached, and for whom. When in doubt a reply is personal.

use std::time::{Duration, SystemTime};

use http::header;
use pingora::cache::cache_control::CacheControl;
use pingora::cache::{CacheMeta, CacheMetaDefaults, NoCacheReason, RespCacheable, filters};
use pingora::http::ResponseHeader;

use super::headers;
use crate::config::Config;
use crate::gate::facts::{Facts, is_named};
use crate::ids::decimal;

/// A reply that varies on one of these is different for each person.
const PERSONAL: [&str; 6] = ["*", "cookie", "authorization", "x-forwarded-for", "x-real-ip", "x-request-id"];
const TARGETED: [&str; 2] = ["surrogate-control", "edge-control"];
const STATUSES: [u16; 6] = [200, 203, 301, 308, 404, 410];

#[derive(Clone, Copy, Hash)]
pub struct Url<'a> {
    pub https: bool,
    pub host: &'a [u8],
    pub target: &'a [u8],
}

/// What a page is stored under.
pub struct Lookup<'a> {
    pub url: Url<'a>,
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
        let url = Url { https: facts.https, host: facts.host, target: facts.target };
        is_cacheable.then_some(Lookup { url, has_credentials })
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

/// What the origin tells shared caches in headers other than `Cache-Control`, such as `CDN-Cache-Control` (RFC 9213).
fn targeted_controls(reply: &ResponseHeader) -> impl Iterator<Item = Option<CacheControl>> {
    let names = reply.headers.keys().map(http::HeaderName::as_str);
    let targeted = names.filter(|name| name.ends_with("-cache-control") || TARGETED.contains(name));
    targeted.map(|name| CacheControl::from_resp_headers_named(name, reply))
}

fn forbids_sharing(control: &CacheControl) -> bool {
    ["private", "no-store", "no-cache", "no-store-remote"].iter().any(|word| control.has_key(word))
}

fn number(reply: &ResponseHeader, name: &str) -> Option<u64> {
    decimal(reply.headers.get(name)?.as_bytes())
}

pub fn judge(config: &Config, has_credentials: bool, reply: &ResponseHeader) -> RespCacheable {
    let refused = RespCacheable::Uncacheable(NoCacheReason::OriginNotCache);
    let control = CacheControl::from_resp_headers(reply);
    let is_shared =
        control.as_ref().is_some_and(|control| control.public() || matches!(control.s_maxage(), Ok(Some(_))));
    let is_personal = reply.headers.contains_key(header::SET_COOKIE)
        || varies_on(reply).iter().any(|name| PERSONAL.contains(&name.as_str()))
        || control.as_ref().is_some_and(forbids_sharing)
        || (control.is_none()
            && [header::CACHE_CONTROL, header::PRAGMA].iter().any(|name| reply.headers.contains_key(name)))
        || targeted_controls(reply).any(|control| control.as_ref().is_none_or(forbids_sharing))
        || (has_credentials && !is_shared);
    let is_too_large = number(reply, "content-length").is_some_and(|length| length > config.cache.max_object.0 as u64);
    if is_personal || is_too_large || !STATUSES.contains(&reply.status.as_u16()) {
        return refused;
    }
    let (now, stale_seconds) = (SystemTime::now(), config.cache.stale_if_error.0.as_secs() as u32);
    // A cache between us and the origin has used up part of the reply's life (RFC 9111, section 4.2.3).
    let made = now - Duration::from_secs(number(reply, "age").unwrap_or(0).min(1 << 30));
    let defaults = CacheMetaDefaults::new(|_| None, stale_seconds, stale_seconds);
    // Only a file is given a life that it did not ask for (RFC 9111, section 4.2.2).
    let as_file = || reply.headers.contains_key(header::LAST_MODIFIED).then(|| now + config.cache.ttl.0);
    let fresh_until = filters::calculate_fresh_until(made, control.as_ref(), reply, false, &defaults).or_else(as_file);
    // Those headers may be meant for another cache, so they shorten a life and never lengthen it.
    let caps = targeted_controls(reply).flatten().filter_map(|control| control.max_age().ok()?.map(u64::from));
    let caps = caps.chain(number(reply, "x-accel-expires")).map(|life| made + Duration::from_secs(life.min(1 << 30)));
    let fresh_until = fresh_until.map(|until| caps.fold(until, SystemTime::min));
    // Requests for a page that is never fresh would queue to revalidate it one by one.
    let Some(fresh_until) = fresh_until.filter(|until| *until > now) else { return refused };
    let (while_updating, if_error) = filters::calculate_serve_stale_durations(control.as_ref(), &defaults);
    let mut stored = reply.clone();
    headers::remove_hop_by_hop(&mut stored);
    RespCacheable::Cacheable(CacheMeta::new(fresh_until, made, while_updating, if_error, stored))
}
