//! What a request is stored under, and what is left out of that.

use std::borrow::Cow;

use crate::config::Config;
use crate::config::routes::Route;
use crate::edge::sharing::Sharing;
use crate::gate::request::cookies;
use crate::gate::request::facts::{Facts, folded, is_named};

#[derive(Hash)]
pub struct Url<'a> {
    route_version: u64,
    https: bool,
    host: &'a [u8],
    /// Without tracking parameters.
    pub target: Cow<'a, [u8]>,
}

impl<'a> Url<'a> {
    pub fn new(config: &Config, route: &Route, https: bool, host: &'a [u8], target: &'a [u8]) -> Url<'a> {
        let with = |target| Url { route_version: route.version, https, host, target };
        let Some(mark) = memchr::memchr(b'?', target) else { return with(target.into()) };
        let pairs = || target[mark + 1..].split(|byte| *byte == b'&');
        let is_tracking = |pair: &[u8]| config.cache.ignored_parameters.contains_name_of(pair);
        if !pairs().any(is_tracking) {
            return with(target.into());
        }
        let mut kept = target[..mark].to_vec();
        for pair in pairs().filter(|pair| !pair.is_empty() && !is_tracking(pair)) {
            kept.push(if kept.len() == mark { b'?' } else { b'&' });
            kept.extend_from_slice(pair);
        }
        with(kept.into())
    }
}

pub struct Lookup<'a> {
    pub url: Url<'a>,
    /// Such requests have pages of their own, and only those that the origin marks as shared.
    pub has_credentials: bool,
    /// It has tracking parameters or analytics cookies, which no stored page may have been made with.
    pub is_tracked: bool,
    pub sharing: Sharing,
}

impl<'a> Lookup<'a> {
    /// `None` for a request that the cache has no part in.
    pub fn of<'h>(
        config: &Config,
        facts: &Facts<'a>,
        route: &Route,
        fields: impl Iterator<Item = (&'h str, &'h [u8])>,
    ) -> Option<Lookup<'a>> {
        if config.cache.size.0 == 0 || !matches!(facts.method, "GET" | "HEAD") || route.orders.is_some() {
            return None;
        }
        let url = Url::new(config, route, facts.https, facts.host, facts.target);
        let (mut has_credentials, mut is_tracked) = (false, url.target.len() < facts.target.len());
        for (name, value) in fields {
            let is = |wanted: &str| is_named(name, wanted);
            has_credentials |= is("authorization");
            for pair in
                is("cookie").then(|| cookies::pairs(value)).into_iter().flatten().filter(|pair| !pair.is_empty())
            {
                let is_ignored = config.cache.ignored_cookies.contains_name_of(pair);
                (has_credentials, is_tracked) = (has_credentials | !is_ignored, is_tracked | is_ignored);
            }
            // `Connection` can name a header that the origin then never sees, though the page varies on it.
            let hides_a_header =
                is("connection") && !value.eq_ignore_ascii_case(b"keep-alive") && !value.eq_ignore_ascii_case(b"close");
            let overrides_method = name.len() >= 19 && folded(name).eq(folded("x-http-method-override"));
            if hides_a_header || overrides_method || is("upgrade") || is("transfer-encoding") {
                return None;
            }
        }
        let sharing = Sharing::of(route, facts.method);
        let is_shown = sharing.shows_visitor();
        Some(Lookup { url, has_credentials: has_credentials && is_shown, is_tracked: is_tracked && is_shown, sharing })
    }
}
