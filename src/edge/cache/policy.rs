//! What may be cached, and for whom. When in doubt a reply is personal.

use std::time::{Duration, SystemTime};

use http::header;
use pingora::cache::cache_control::CacheControl;
use pingora::cache::{CacheMeta, CacheMetaDefaults, filters};
use pingora::http::ResponseHeader;

use super::headers;
use crate::config::Config;
use crate::domain::ids::decimal;
use crate::telemetry::misses::NotStored;

/// A reply that varies on one of these is different for each person.
const PERSONAL: [&str; 4] = ["*", "x-forwarded-for", "x-real-ip", "x-request-id"];
/// The cache key already separates requests with credentials from those without, so `Vary` on these is ignored.
const CREDENTIALS: [&str; 2] = ["cookie", "authorization"];
const ASSET_TYPES: [&str; 8] = [
    "image/",
    "font/",
    "text/css",
    "text/javascript",
    "application/javascript",
    "application/x-javascript",
    "application/font",
    "application/wasm",
];
const TARGETED: [&str; 2] = ["surrogate-control", "edge-control"];
const STATUSES: [u16; 6] = [200, 203, 301, 308, 404, 410];

/// Who would be given the stored reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Anonymous,
    SignedIn,
    /// A route says that the page is the same for everyone, whatever the origin's headers say.
    Everyone,
}

fn vary_names(reply: &ResponseHeader) -> impl Iterator<Item = String> {
    let lines = reply.headers.get_all(header::VARY).iter().map(|line| line.to_str().unwrap_or("*"));
    lines.flat_map(|line| line.split(',')).map(|name| name.trim().to_lowercase()).filter(|name| !name.is_empty())
}

fn varies_on_credentials(reply: &ResponseHeader) -> bool {
    vary_names(reply).any(|name| CREDENTIALS.contains(&name.as_str()))
}

/// The headers that choose among a page's variants. An origin that compresses may not say so, as nginx by default.
pub fn varies_on(reply: &ResponseHeader) -> Vec<String> {
    let encoding = reply.headers.contains_key(header::CONTENT_ENCODING).then(|| "accept-encoding".into());
    vary_names(reply).filter(|name| !CREDENTIALS.contains(&name.as_str())).chain(encoding).collect()
}

pub fn has_asset_type(reply: &ResponseHeader) -> bool {
    let kind = reply.headers.get(header::CONTENT_TYPE).map_or(&[][..], http::HeaderValue::as_bytes);
    ASSET_TYPES.iter().any(|start| kind.starts_with(start.as_bytes()))
}

/// Whether signed-in visitors may be given this reply to a request without credentials.
pub fn is_public_asset(reply: &ResponseHeader) -> bool {
    reply.status == 200 && has_asset_type(reply) && !varies_on_credentials(reply)
}

pub fn is_for_shared_caches(name: &str) -> bool {
    name.ends_with("-cache-control") || TARGETED.contains(&name)
}

/// What the origin tells shared caches in headers other than `Cache-Control`, such as `CDN-Cache-Control` (RFC 9213).
fn targeted_controls(reply: &ResponseHeader) -> impl Iterator<Item = Option<CacheControl>> {
    let names = reply.headers.keys().map(http::HeaderName::as_str);
    let targeted = names.filter(|name| is_for_shared_caches(name));
    targeted.map(|name| CacheControl::from_resp_headers_named(name, reply))
}

fn forbids_sharing(control: &CacheControl) -> bool {
    ["private", "no-store", "no-cache", "no-store-remote"].iter().any(|word| control.has_key(word))
}

fn number(reply: &ResponseHeader, name: &str) -> Option<u64> {
    decimal(reply.headers.get(name)?.as_bytes())
}

fn is_marked_private(control: Option<&CacheControl>, reply: &ResponseHeader) -> bool {
    let is_unreadable = || [header::CACHE_CONTROL, header::PRAGMA].iter().any(|name| reply.headers.contains_key(name));
    control.map_or_else(is_unreadable, forbids_sharing)
        || targeted_controls(reply).any(|control| control.as_ref().is_none_or(forbids_sharing))
}

pub fn judge(config: &Config, audience: Audience, reply: &ResponseHeader) -> Result<CacheMeta, NotStored> {
    let unless = |is_so: bool, reason| if is_so { Err(reason) } else { Ok(()) };
    let (control, is_signed_in) = (CacheControl::from_resp_headers(reply), audience == Audience::SignedIn);
    let is_public = |control: &CacheControl| control.public() || matches!(control.s_maxage(), Ok(Some(_)));
    let is_too_large = number(reply, "content-length").is_some_and(|length| length > config.cache.max_object.0 as u64);
    unless(!STATUSES.contains(&reply.status.as_u16()), NotStored::Status)?;
    unless(audience != Audience::Everyone && is_marked_private(control.as_ref(), reply), NotStored::Private)?;
    unless(reply.headers.contains_key(header::SET_COOKIE), NotStored::SetCookie)?;
    unless(vary_names(reply).any(|name| PERSONAL.contains(&name.as_str())), NotStored::Vary)?;
    unless(is_signed_in && varies_on_credentials(reply), NotStored::Vary)?;
    unless(is_too_large, NotStored::TooLarge)?;

    let (now, stale_seconds) = (SystemTime::now(), config.cache.stale_if_error.0.as_secs() as u32);
    // A cache between us and the origin has used up part of the reply's life (RFC 9111, section 4.2.3).
    let made = now - headers::age(reply);
    let defaults = CacheMetaDefaults::new(|_| None, stale_seconds, stale_seconds);
    // Only a file is given a life that it did not ask for (RFC 9111, section 4.2.2).
    let as_file = || reply.headers.contains_key(header::LAST_MODIFIED).then(|| now + config.cache.ttl.0);
    let fresh_until = filters::calculate_fresh_until(made, control.as_ref(), reply, false, &defaults).or_else(as_file);
    // Those headers may be meant for another cache, so they shorten a life and never lengthen it.
    let caps = targeted_controls(reply).flatten().filter_map(|control| control.max_age().ok()?.map(u64::from));
    let caps = caps.chain(number(reply, "x-accel-expires")).map(|life| made + Duration::from_secs(life.min(1 << 30)));
    // Requests for a page that is never fresh would queue to revalidate it one by one.
    let fresh_until = fresh_until.map(|until| caps.fold(until, SystemTime::min)).filter(|until| *until > now);
    let (fresh_until, control) = match fresh_until {
        Some(until) => (until, control),
        None if audience == Audience::Everyone && config.cache.ttl.millis() > 0 => (now + config.cache.ttl.0, None),
        None => return Err(NotStored::NoLifetime),
    };
    unless(is_signed_in && !control.as_ref().is_some_and(is_public), NotStored::Credentials)?;
    let (while_updating, if_error) = filters::calculate_serve_stale_durations(control.as_ref(), &defaults);
    let mut stored = headers::detached(reply).map_err(|_| NotStored::Status)?;
    headers::remove_hop_by_hop(&mut stored);
    Ok(CacheMeta::new(fresh_until, made, while_updating, if_error, stored))
}
