//! What the gate is told of a request. Every transport gathers it here, so they cannot disagree.

use std::net::IpAddr;

use super::cookies::{self, LoginCookies, SessionCookies};
use crate::config::Config;
use crate::config::cache::BUYER_COOKIE;
use crate::domain::ids::GUEST_PREFIX;

/// Always has a port, and writes IPv6 without brackets.
const CLOUDFRONT_ADDRESS: &str = "cloudfront-viewer-address";
/// Clients that have nothing to send may still send `{}` or `null`.
const LONGEST_EMPTY_BODY: u64 = 4;

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: IpAddr,
    pub tls: bool,
}

pub struct Facts<'a> {
    pub method: &'a str,
    /// The path and query, as sent.
    pub target: &'a [u8],
    pub client: IpAddr,
    pub host: &'a [u8],
    pub agent: &'a [u8],
    pub bearer: Option<&'a [u8]>,
    pub login_cookies: LoginCookies<'a>,
    pub session_cookies: SessionCookies<'a>,
    /// What is offered as a guest's id.
    pub buyer: Option<&'a [u8]>,
    pub token: Option<&'a [u8]>,
    pub receipt: Option<&'a [u8]>,
    pub solution: Option<&'a [u8]>,
    pub origin: Option<&'a [u8]>,
    pub fetch_site: Option<&'a [u8]>,
    /// The request declares a typed body with something in it.
    pub has_data: bool,
    /// The client's own connection is TLS, to us or to a trusted proxy.
    pub https: bool,
    /// A peer that is not in `trusted_proxies` has named a client.
    pub has_unlisted_proxy: bool,
}

impl<'a> Facts<'a> {
    pub fn gather(
        config: &Config,
        Peer { address: peer, tls }: Peer,
        method: &'a str,
        target: &'a [u8],
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Facts<'a> {
        let proxies = &config.policy.trusted_proxies;
        let mut facts = Facts {
            method,
            target,
            client: peer,
            host: b"",
            agent: b"",
            bearer: None,
            login_cookies: LoginCookies::default(),
            session_cookies: SessionCookies::default(),
            buyer: None,
            token: None,
            receipt: None,
            solution: None,
            origin: None,
            fetch_site: None,
            has_data: false,
            https: tls,
            has_unlisted_proxy: false,
        };
        let (trusted, mut forwarded) = (proxies.contains(peer), None);
        let (mut cookies, mut scheme, mut is_typed) = (cookies::Reader::default(), None, false);
        let mut length: &[u8] = b"";
        for (name, value) in headers {
            match name.len() {
                4 if is_named(name, "host") => facts.host = value,
                6 if is_named(name, "origin") => facts.origin = Some(value),
                6 if is_named(name, "cookie") => {
                    config.auth.cookie.iter().for_each(|name| cookies.read(value, name));
                    if config.has_guests && facts.buyer.is_none() {
                        facts.buyer = cookies::cookie(value, BUYER_COOKIE);
                    }
                    if let Some(session) = &config.auth.session {
                        for pair in cookies::pairs(value).filter(|pair| session.is_session(pair)) {
                            facts.session_cookies.push(pair);
                        }
                    }
                }
                10 if is_named(name, "user-agent") => facts.agent = value,
                12 if is_named(name, "x-drop-token") => facts.token = Some(value),
                12 if is_named(name, "x-drop-entry") => facts.receipt = Some(value),
                12 if is_named(name, "x-drop-buyer") => facts.buyer = Some(value),
                12 if is_named(name, "content-type") => is_typed = true,
                13 if is_named(name, "authorization") => match bearer(value) {
                    Some(id) if id.starts_with(GUEST_PREFIX.as_bytes()) => facts.buyer = Some(id),
                    login => facts.bearer = login,
                },
                14 if is_named(name, "sec-fetch-site") => facts.fetch_site = Some(value),
                14 if is_named(name, "content-length") => length = value,
                15 if !trusted && is_named(name, "x-forwarded-for") => facts.has_unlisted_proxy = true,
                16 if is_named(name, "x-drop-challenge") => facts.solution = Some(value),
                17 if trusted && is_named(name, "x-forwarded-proto") => {
                    // Each proxy appends the scheme that it was called with, so the client's comes first.
                    scheme = scheme.or(value.split(|byte| *byte == b',').next());
                }
                _ if trusted && is_named(name, config.policy.client_ip_header.as_str()) => {
                    // The client is the last hop that is not our own proxy. It could have forged any earlier entry.
                    for hop in value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|hop| !hop.is_empty()) {
                        forwarded = match address(hop, name) {
                            Some(proxy) if proxies.contains(proxy) => forwarded.or(Some(proxy)),
                            other => Some(other.unwrap_or(peer)),
                        };
                    }
                }
                _ => {}
            }
        }
        facts.client = forwarded.unwrap_or(peer);
        facts.https = scheme.map_or(tls, is_secure);
        facts.has_data =
            is_typed && crate::domain::ids::decimal::<u64>(length).is_some_and(|bytes| bytes > LONGEST_EMPTY_BODY);
        facts.login_cookies = cookies.finish();
        facts
    }

    /// The bearer token, or else what the cookies offer.
    pub fn logins(&self) -> impl Iterator<Item = &[u8]> {
        self.bearer.into_iter().chain(self.login_cookies.iter().take_while(|_| self.bearer.is_none()))
    }

    /// Whether a page of this very site made the request. `None` if no page did, or no browser says so.
    pub fn is_same_origin(&self) -> Option<bool> {
        let is_ours = |origin: &[u8]| origin.strip_suffix(self.host).is_some_and(|scheme| scheme.ends_with(b"://"));
        match self.fetch_site {
            Some(b"none") => None,
            Some(site) => Some(site == b"same-origin"),
            None => self.origin.map(is_ours),
        }
    }

    /// Which of `cors.origins` the request comes from.
    pub fn allowed_origin(&self, config: &Config) -> Option<usize> {
        let origin = self.origin?;
        config.policy.cors_origins.iter().position(|allowed| allowed.as_bytes() == origin)
    }
}

/// `eq_ignore_ascii_case` for a `wanted` in lower case, eight bytes at a time.
#[inline(always)]
pub fn is_named(name: &str, wanted: &str) -> bool {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let (name, wanted) = (name.as_bytes(), wanted.as_bytes());
    let same_from = |at: usize| {
        let [name, wanted] =
            [name, wanted].map(|text| text[at..].first_chunk().map_or(0, |word| u64::from_ne_bytes(*word)));
        // Only a capital passes 0x80 with the first sum and not with the second.
        let capitals =
            name.wrapping_add(EACH * (0x80 - u64::from(b'A'))) & !name.wrapping_add(EACH * (0x7f - u64::from(b'Z')));
        name | (capitals & (EACH * 0x80)) >> 2 == wanted
    };
    match wanted.len() {
        length if length != name.len() => false,
        length @ 8..=16 => same_from(0) && same_from(length - 8),
        _ => name.eq_ignore_ascii_case(wanted),
    }
}

/// The letters and digits of a header's name, in lower case. CGI, PHP and others fold punctuation into `_`, so an
/// origin may take two names for one if this is the same.
pub fn folded(name: &str) -> impl Iterator<Item = u8> + Clone {
    name.bytes().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
}

pub fn bearer(value: &[u8]) -> Option<&[u8]> {
    let (scheme, jwt) = value.split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| jwt.trim_ascii())
}

fn is_secure(scheme: &[u8]) -> bool {
    let scheme = scheme.trim_ascii();
    scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"wss")
}

/// One hop of the header `name`, with or without a port or brackets.
fn address(hop: &[u8], name: &str) -> Option<IpAddr> {
    let mut text = std::str::from_utf8(hop).ok()?;
    if let Ok(usual) = text.parse() {
        return Some(IpAddr::V4(usual));
    }
    if is_named(name, "forwarded") {
        // RFC 7239, section 4: `for="[2001:db8::1]:443";proto=https`.
        let mut pairs = text.split(';').filter_map(|pair| pair.trim().split_once('='));
        text = pairs.find(|(key, _)| key.eq_ignore_ascii_case("for"))?.1.trim_matches('"');
    }
    let bare = |text: &str| text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>().ok();
    let before_port =
        || text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).and_then(|(ip, _)| bare(ip));
    // `2001:db8::1:443` reads both ways, so the header's name decides.
    let found = if is_named(name, CLOUDFRONT_ADDRESS) { before_port() } else { bare(text).or_else(before_port) };
    found.map(|address| address.to_canonical())
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_match_as_they_do_byte_by_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let length = random.usize(1..20);
            let mut name: Vec<char> = (0..length).map(|_| random.char(' '..='~')).collect();
            let wanted = name.iter().collect::<String>().to_ascii_lowercase();
            let at = random.usize(..length);
            name[at] = [name[at], char::from(name[at] as u8 ^ 0x20), random.char(..='\u{ff}')][random.usize(..3)];
            let name = String::from_iter(name);
            assert_eq!(super::is_named(&name, &wanted), name.eq_ignore_ascii_case(&wanted), "{name} and {wanted}");
        }
    }
}
