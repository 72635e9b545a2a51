//! What a cache in the middle does to a reply's headers.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, header};
use pingora::Result;
use pingora::http::ResponseHeader;

use super::policy;
use crate::domain::ids::decimal;

pub const HIT: &str = "Dropgate; hit";
/// These describe the stored bytes, so neither `Connection` nor a 304 may change them.
const OF_THE_BODY: [HeaderName; 4] =
    [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONTENT_ENCODING, header::CONTENT_RANGE];

/// Removes the headers that were meant only for the hop from the origin (RFC 9110, section 7.6.1).
pub fn remove_hop_by_hop(reply: &mut ResponseHeader) {
    let lines = reply.headers.get_all(header::CONNECTION).iter();
    let named = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    let named: Vec<HeaderName> = named.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    for name in named.iter().filter(|name| !OF_THE_BODY.contains(name) && **name != header::VARY) {
        reply.remove_header(name);
    }
    reply.remove_header(&header::CONNECTION);
    reply.remove_header("keep-alive");
}

/// Takes over the headers of a 304 (RFC 9111, section 3.2). Pingora itself takes only five.
pub fn update(reply: &mut ResponseHeader, not_modified: &HeaderMap) -> Result<()> {
    reply.remove_header(&header::AGE);
    for name in not_modified.keys().filter(|name| !OF_THE_BODY.contains(name) && **name != header::CONTENT_TYPE) {
        reply.remove_header(name);
        for value in not_modified.get_all(name) {
            reply.append_header(name, value)?;
        }
    }
    Ok(())
}

/// A copy that does not keep the buffer in which the reply was read.
pub fn detached(reply: &ResponseHeader) -> Result<ResponseHeader> {
    let mut copy = ResponseHeader::build_no_case(reply.status, Some(reply.headers.len()))?;
    reply.headers.iter().try_for_each(|(name, value)| copy.append_header(name, value.as_bytes()).map(drop))?;
    Ok(copy)
}

/// Adds cookies of ours ahead of the origin's own, which are newer. A CDN in front must not hand them to others.
pub fn add_cookies(reply: &mut ResponseHeader, cookies: &[HeaderValue]) -> Result<()> {
    if cookies.is_empty() {
        return Ok(());
    }
    let names = reply.headers.keys().filter(|name| policy::is_for_shared_caches(name.as_str()));
    names.cloned().collect::<Vec<_>>().iter().for_each(|name| _ = reply.remove_header(name));
    let is_private =
        |line: &HeaderValue| line.to_str().is_ok_and(|line| line.contains("private") || line.contains("no-store"));
    if !reply.headers.get_all(header::CACHE_CONTROL).iter().any(is_private) {
        reply.insert_header(header::CACHE_CONTROL, "private, no-cache")?;
    }
    let all: Vec<_> = cookies.iter().chain(reply.headers.get_all(header::SET_COOKIE)).cloned().collect();
    reply.remove_header(&header::SET_COOKIE);
    all.into_iter().try_for_each(|cookie| reply.append_header(header::SET_COOKIE, cookie).map(drop))
}

/// Of a list, the first member counts (RFC 9111, section 5.1).
pub fn age(reply: &ResponseHeader) -> Duration {
    let first = reply.headers.get(header::AGE).and_then(|age| age.as_bytes().split(|byte| *byte == b',').next());
    let digits = first.map(<[u8]>::trim_ascii).filter(|age| !age.is_empty() && age.iter().all(u8::is_ascii_digit));
    Duration::from_secs(digits.map_or(0, |digits| decimal(digits).unwrap_or(u64::MAX).min(1 << 30)))
}

/// Moves `Expires` to our clock, since Pingora gives every reply our own `Date`. What is left of its life is
/// `Expires − Date − Age` (RFC 9111, section 4.2).
pub fn rebase_expires(reply: &mut ResponseHeader) -> Result<()> {
    let time = |name| httpdate::parse_http_date(reply.headers.get(name)?.to_str().ok()?).ok();
    let is_single = reply.headers.get_all(header::EXPIRES).iter().count() == 1;
    let Some(expires) = time(header::EXPIRES).filter(|_| is_single) else { return Ok(()) };
    let now = SystemTime::now();
    let life = expires.duration_since(time(header::DATE).unwrap_or(now)).unwrap_or_default();
    let rebased = now + life.saturating_sub(age(reply)).min(Duration::from_secs(1 << 30));
    let is_in_step =
        expires <= rebased && (expires <= now) == (rebased <= now) && rebased < expires + Duration::from_secs(2);
    if is_in_step || (life.is_zero() && expires <= now) {
        return Ok(());
    }
    reply.insert_header(header::EXPIRES, httpdate::fmt_http_date(rebased))
}

/// A route's headers replace the origin's. An error must not get a long life from them.
pub fn set_all(reply: &mut ResponseHeader, headers: &HeaderMap) -> Result<()> {
    let is_error = reply.status.as_u16() >= 400;
    let is_of_life = |name: &HeaderName| name == header::CACHE_CONTROL || policy::is_for_shared_caches(name.as_str());
    let mut applying = headers.iter().filter(|(name, _)| !(is_error && is_of_life(name)));
    applying.try_for_each(|(name, value)| reply.insert_header(name, value))
}
