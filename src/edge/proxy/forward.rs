//! What the origin is told of a request. A client's own copies of these headers never reach it.

use std::borrow::Cow;
use std::net::IpAddr;

use http::header::{COOKIE, HOST};
use pingora::Result;
use pingora::http::RequestHeader;

use crate::config::Config;
use crate::edge::origins::SECRET_HEADER;

/// Removed from every request, as is each `x-forwarded-*`.
const OURS: [&str; 10] = [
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
    SECRET_HEADER,
];

pub struct Forwarding {
    pub client: IpAddr,
    pub https: bool,
    pub host: Vec<u8>,
    pub without_cookies: bool,
}

impl Forwarding {
    pub fn apply(&self, config: &Config, request_id: &[u8], request: &mut RequestHeader) -> Result<()> {
        let is_ours = |name: &&http::HeaderName| {
            // Some origins read `X_Real_IP` as `X-Real-IP`.
            let dashed: Cow<'_, str> = match name.as_str() {
                name if name.contains('_') => name.replace('_', "-").into(),
                name => name.into(),
            };
            dashed.starts_with("x-forwarded-") || OURS.contains(&&*dashed) || config.policy.client_ip_header == *dashed
        };
        for name in request.headers.keys().filter(is_ours).cloned().collect::<Vec<_>>() {
            request.remove_header(&name);
        }
        // HTTP/2 may split cookies over several fields; HTTP/1.1 may not (RFC 9113, section 8.2.3).
        let cookies: Vec<&[u8]> = request.headers.get_all(COOKIE).iter().map(|value| value.as_bytes()).collect();
        if self.without_cookies {
            request.remove_header(&COOKIE);
        } else if cookies.len() > 1 {
            request.insert_header(COOKIE, cookies.join(&b"; "[..]))?;
        }
        let client = self.client.to_string();
        request.insert_header("X-Forwarded-For", &client)?;
        request.insert_header("X-Real-IP", &client)?;
        request.insert_header("X-Forwarded-Proto", if self.https { "https" } else { "http" })?;
        request.insert_header("X-Forwarded-Host", &self.host[..])?;
        request.insert_header("X-Request-Id", request_id)?;
        if let Some(host) = &config.site.host {
            request.insert_header(HOST, host)?;
        }
        config.site.secret.iter().try_for_each(|secret| request.insert_header(SECRET_HEADER, secret))
    }
}
