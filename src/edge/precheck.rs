//! The steps that every request takes before it may reach the origin, whichever transport it came by.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, header};
use pingora::http::ResponseHeader;

use super::exchange::Exchange;
use super::prepared::{Prepared, PreparedReply};
use super::{Gateway, assets};
use crate::codes::Code;
use crate::config::{Config, Listen};
use crate::gate::facts::Facts;
use crate::gate::reply::{Refusal, Reply};
use crate::gate::route::NOT_FOUND;
use crate::gate::{Errand, Rules, Verdict};
use crate::telemetry::counts::{CacheResult, Path};

pub enum Outcome {
    /// Already counted. Its body is in the buffer.
    Reply(Reply),
    /// Already counted.
    Prepared(PreparedReply),
    Store(Errand),
    /// For Pingora's cache logic and the origin.
    Proxy,
}

/// `fields` lists the request's headers. It is `None` for a request with a body, which the cache cannot answer.
#[inline]
pub fn run<'h, Fields: Iterator<Item = (&'h str, &'h [u8])>>(
    gateway: &Gateway,
    rules: &Arc<Rules>,
    facts: &Facts<'_>,
    fields: Option<impl Fn() -> Fields>,
    exchange: &mut Exchange,
    body: &mut Vec<u8>,
) -> Outcome {
    let config = &*rules.config;
    // An origin answers TRACE with the request that it got, and so with our secret.
    if facts.method == "TRACE" {
        return Outcome::Reply(exchange.refuse(Refusal::bad_request("the method is TRACE"), body));
    }
    // A balancer's health check may name no host to redirect to.
    if config.listen.redirect && !facts.https && !(facts.host.is_empty() && facts.method == "OPTIONS") {
        return match https_location(&config.listen, facts.host, facts.target) {
            Some(location) => at_site(exchange, own_page(308, (header::LOCATION, location), Bytes::new())),
            None => Outcome::Reply(exchange.refuse(Refusal::bad_request("there is no Host to redirect to"), body)),
        };
    }
    exchange.note_request(config, facts);
    let (verdict, stall) = gateway.gate.decide(rules, facts, exchange.started, body);
    match verdict {
        Verdict::Reply(reply) => {
            exchange.end(reply, Path::Gate, stall.map(Arc::as_ref));
            Outcome::Reply(reply)
        }
        Verdict::Errand(request) => Outcome::Store(request),
        Verdict::Asset(name) => match assets::find(name) {
            Some(asset) => {
                exchange.end(Reply::of(Code::Ok), Path::Gate, None);
                Outcome::Prepared(asset)
            }
            None => Outcome::Reply(exchange.refuse(NOT_FOUND, body)),
        },
        Verdict::Site if config.site.maintenance => at_site(exchange, fallback_page(config)),
        Verdict::Site if config.site.origins.is_empty() => Outcome::Reply(exchange.refuse(NOT_FOUND, body)),
        Verdict::Site => {
            match fields.and_then(|fields| gateway.cache.answer(config, facts, fields, exchange.started)) {
                Some(page) => {
                    exchange.end_at_site(page.status(), CacheResult::Hit);
                    Outcome::Prepared(page)
                }
                None => Outcome::Proxy,
            }
        }
    }
}

fn at_site(exchange: &Exchange, page: PreparedReply) -> Outcome {
    exchange.end_at_site(page.status(), CacheResult::Pass);
    Outcome::Prepared(page)
}

pub fn fallback_page(config: &Config) -> PreparedReply {
    let page = config.site.fallback.clone().unwrap_or(crate::web::FALLBACK.into());
    own_page(503, (header::RETRY_AFTER, HeaderValue::from_static("5")), page)
}

/// A reply of our own in the site's place.
fn own_page(status: u16, extra: (HeaderName, HeaderValue), body: Bytes) -> PreparedReply {
    let (mut head, ()) = http::Response::new(()).into_parts();
    head.status = http::StatusCode::from_u16(status).unwrap_or_default();
    head.headers.extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        extra,
    ]);
    PreparedReply::whole(Prepared::for_one_client(&ResponseHeader::from(head), body))
}

/// A `Host` without a port came to port 80, however that is mapped to ours. Its HTTPS port is then 443.
fn https_location(listen: &Listen, host: &[u8], target: &[u8]) -> Option<HeaderValue> {
    let authority = http::uri::Authority::try_from(host).ok().filter(|_| target.starts_with(b"/"))?;
    let own = listen.https.filter(|_| authority.port_u16().is_some_and(|port| port != 80)).map(|https| https.port());
    let port = listen.https_public_port.or(own).filter(|port| *port != 443).map(|port| format!(":{port}"));
    let origin = format!("https://{}{}", authority.host(), port.unwrap_or_default());
    HeaderValue::from_bytes(&[origin.as_bytes(), target].concat()).ok()
}
