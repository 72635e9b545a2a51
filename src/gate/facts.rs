//! What the gate is told of a request. Every transport gathers it here, so they cannot disagree.

use std::net::{IpAddr, SocketAddr};

use crate::config::Config;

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
    pub login_cookie: Option<&'a [u8]>,
    pub token: Option<&'a [u8]>,
    pub receipt: Option<&'a [u8]>,
    pub solution: Option<&'a [u8]>,
    pub origin: Option<&'a [u8]>,
    pub fetch_site: Option<&'a [u8]>,
    /// The client's own connection is TLS, to us or to a trusted proxy.
    pub https: bool,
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
            login_cookie: None,
            token: None,
            receipt: None,
            solution: None,
            origin: None,
            fetch_site: None,
            https: tls,
        };
        let (trusted, mut forwarded) = (proxies.contains(peer), None);
        for (name, value) in headers {
            match name.len() {
                4 if is_named(name, "host") => facts.host = value,
                6 if is_named(name, "origin") => facts.origin = Some(value),
                6 if is_named(name, "cookie") => {
                    facts.login_cookie = facts.login_cookie.or_else(|| cookie(value, config.auth.cookie.as_ref()?));
                }
                10 if is_named(name, "user-agent") => facts.agent = value,
                12 if is_named(name, "x-drop-token") => facts.token = Some(value),
                12 if is_named(name, "x-drop-entry") => facts.receipt = Some(value),
                13 if is_named(name, "authorization") => facts.bearer = bearer(value),
                14 if is_named(name, "sec-fetch-site") => facts.fetch_site = Some(value),
                16 if is_named(name, "x-drop-challenge") => facts.solution = Some(value),
                17 if trusted && is_named(name, "x-forwarded-proto") => {
                    facts.https = value.eq_ignore_ascii_case(b"https")
                }
                _ if trusted && is_named(name, config.policy.client_ip_header.as_str()) => {
                    // The client is the last hop that is not our own proxy: what stands before it, it wrote.
                    for hop in value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|hop| !hop.is_empty()) {
                        forwarded = match address(hop) {
                            Some(proxy) if proxies.contains(proxy) => forwarded.or(Some(proxy)),
                            other => Some(other.unwrap_or(peer)),
                        };
                    }
                }
                _ => {}
            }
        }
        facts.client = forwarded.unwrap_or(peer);
        facts
    }

    pub fn jwt(&self) -> Option<&'a [u8]> {
        self.bearer.or(self.login_cookie)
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

pub fn bearer(value: &[u8]) -> Option<&[u8]> {
    let (scheme, jwt) = value.split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| jwt.trim_ascii())
}

pub fn cookie<'a>(header: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut start = 0;
    let mut pairs = memchr::memchr_iter(b';', header)
        .chain([header.len()])
        .map(|end| &header[std::mem::replace(&mut start, end + 1)..end]);
    let value = pairs.find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(value.strip_prefix(b"\"").and_then(|quoted| quoted.strip_suffix(b"\"")).unwrap_or(value))
}

/// With or without a port or brackets.
fn address(hop: &[u8]) -> Option<IpAddr> {
    let text = std::str::from_utf8(hop).ok()?;
    if let Ok(usual) = text.parse() {
        return Some(IpAddr::V4(usual));
    }
    let bare = text.trim_start_matches('[').trim_end_matches(']').parse().ok();
    bare.or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip())).map(|address: IpAddr| address.to_canonical())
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
