//! What the origin is told of a request. A client's own copies of these headers never reach it.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{AUTHORIZATION, COOKIE, HOST};
use pingora::Result;
use pingora::http::RequestHeader;

use crate::config::Config;
use crate::config::origin::Origin;
use crate::config::site::SECRET_HEADER;
use crate::edge::reply::exchange::Exchange;
use crate::edge::sharing::{Omit, Sharing};
use crate::gate::request::cookies;
use crate::gate::request::facts::folded;
use crate::gate::site::{PASS_HEADER, pass_of};

/// Removed from every request, as is each `x-forwarded-*`, whatever their punctuation.
const OURS: [&str; 12] = [
    // A CGI origin would read it as `HTTP_PROXY`.
    "proxy",
    "forwarded",
    "x-real-ip",
    "x-client-ip",
    "cf-connecting-ip",
    "true-client-ip",
    "x-original-url",
    "x-rewrite-url",
    "x-request-id",
    "x-drop-orders",
    PASS_HEADER,
    SECRET_HEADER,
];

pub struct Forwarding {
    pub client: IpAddr,
    pub https: bool,
    pub host: Vec<u8>,
    /// On a route with `orders`.
    pub orders: Option<String>,
    pub sharing: Sharing,
    pub origin: Option<Arc<Origin>>,
}

impl Forwarding {
    pub fn apply(&self, config: &Config, exchange: &Exchange, omit: Omit, request: &mut RequestHeader) -> Result<()> {
        let is_ours = |name: &&http::HeaderName| is_ours(name.as_str(), config);
        for name in request.headers.keys().filter(is_ours).cloned().collect::<Vec<_>>() {
            request.remove_header(&name);
        }
        omit_from(request, config, self.sharing.omit(omit), &exchange.cookies)?;
        self.orders.iter().try_for_each(|orders| request.insert_header("X-Drop-Orders", orders))?;
        let client = self.client.to_string();
        request.insert_header("X-Forwarded-For", &client)?;
        request.insert_header("X-Real-IP", &client)?;
        request.insert_header("X-Forwarded-Proto", if self.https { "https" } else { "http" })?;
        request.insert_header("X-Forwarded-Host", &self.host[..])?;
        request.insert_header("X-Request-Id", &exchange.id[..])?;
        if let Some(host) = self.origin.as_ref().and_then(|origin| origin.host.as_ref()) {
            request.insert_header(HOST, host)?;
        }
        config.site.secret.iter().try_for_each(|secret| request.insert_header(SECRET_HEADER, secret))
    }
}

fn is_ours(name: &str, config: &Config) -> bool {
    // Ours all start with a letter, so that alone rules out most names.
    let first = folded(name).next();
    let mut ours = OURS.into_iter().filter(|own| own.bytes().next() == first);
    ours.any(|own| folded(own).eq(folded(name)))
        || folded(config.policy.client_ip_header.as_str()).eq(folded(name))
        || folded(name).take(10).eq(folded("x-forwarded"))
}

/// Also joins the cookies, which HTTP/2 may split over several fields (RFC 9113, section 8.2.3), removes ours, and
/// puts in those that the sign-in page has just renewed.
fn omit_from(request: &mut RequestHeader, config: &Config, omit: Omit, renewed: &[http::HeaderValue]) -> Result<()> {
    if omit == Omit::Credentials {
        request.remove_header(&AUTHORIZATION);
    }
    let is_kept = |pair: &&[u8]| match omit {
        Omit::Nothing => pass_of(pair).is_none(),
        Omit::Tracking => !config.cache.ignored_cookies.contains_name_of(pair),
        Omit::Credentials => false,
    };
    let fields = request.headers.get_all(COOKIE);
    let pairs = || fields.iter().flat_map(|field| cookies::pairs(field.as_bytes()));
    // A value may hold a semicolon, so a header that needs no change is left as it is.
    if fields.iter().count() <= 1 && renewed.is_empty() && pairs().all(|pair| is_kept(&pair)) {
        return Ok(());
    }
    let current = cookies::renewed(pairs(), renewed.iter().map(http::HeaderValue::as_bytes));
    let kept = current.into_iter().filter(is_kept).collect::<Vec<_>>().join(&b"; "[..]);
    request.remove_header(&COOKIE);
    if kept.is_empty() { Ok(()) } else { request.insert_header(COOKIE, kept) }
}
