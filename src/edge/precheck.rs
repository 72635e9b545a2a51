//! The steps that every request takes before it may reach the origin, whichever transport it came by.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, header};
use pingora::http::ResponseHeader;

use super::cache::lookup::Lookup;
use super::cache::verdicts::Verdict as CacheVerdict;
use super::connections::Pressure;
use super::reply::encodings::Wanted;
use super::reply::exchange::Exchange;
use super::reply::prepared::{Prepared, PreparedReply};
use super::{Gateway, assets};
use crate::config::{Config, Listen};
use crate::domain::codes::{Check, Code};
use crate::gate::auth::sessions::SessionQuery;
use crate::gate::reply::{Refusal, Reply};
use crate::gate::request::facts::Facts;
use crate::gate::request::route::NOT_FOUND;
use crate::gate::site::pass::Pass;
use crate::gate::site::{Priority, Visitor, Wait};
use crate::gate::{Identity, Rules, StoreRequest, Verdict};
use crate::telemetry::counts::{CacheResult, Path, REQUESTS};

#[expect(clippy::large_enum_variant, reason = "a box would cost each purchase an allocation")]
pub enum Outcome {
    /// Already counted. Its body is in the buffer.
    Reply(Reply),
    /// Already counted.
    Prepared(PreparedReply),
    Store(StoreRequest),
    /// The shop must be asked first, and then the pre-check run again.
    UnknownSession(Box<SessionQuery>),
    /// For Pingora's cache logic and the origin.
    Proxy,
}

/// `fields` lists the request's headers. The cache cannot answer a request that `has_body`.
#[inline]
pub fn run<'h, Fields: Iterator<Item = (&'h str, &'h [u8])>>(
    gateway: &'static Gateway,
    rules: &Arc<Rules>,
    facts: &Facts<'_>,
    fields: impl Fn() -> Fields,
    has_body: bool,
    exchange: &mut Exchange,
    body: &mut Vec<u8>,
) -> Outcome {
    let config = &*rules.config;
    // An origin answers TRACE with the request that it got, and so with our secret.
    if facts.method == "TRACE" {
        return Outcome::Reply(exchange.refuse(Refusal::bad_request("the method is TRACE"), body));
    }
    if config.listen.acme.is_some()
        && let Some(answer) = gateway.certificates.http_answer(facts.target)
    {
        return at_site(
            exchange,
            own_page(config, 200, (header::CONTENT_TYPE, HeaderValue::from_static("text/plain")), answer.into()),
        );
    }
    // A balancer's health check may name no host to redirect to.
    if config.listen.redirect && !facts.https && !(facts.host.is_empty() && facts.method == "OPTIONS") {
        return match https_location(&config.listen, facts.host, facts.target) {
            Some(location) => at_site(exchange, own_page(config, 308, (header::LOCATION, location), Bytes::new())),
            None => Outcome::Reply(exchange.refuse(Refusal::bad_request("there is no Host to redirect to"), body)),
        };
    }
    exchange.note_request(config, facts);
    let (verdict, live) = gateway.service.gate.decide(rules, facts, exchange.started, body);
    let route = || config.site.routes.find(facts.target);
    match verdict {
        Verdict::Reply(reply) => {
            exchange.end_at_api(gateway, rules, reply, Path::Gate, live.map(Arc::as_ref));
            Outcome::Reply(reply)
        }
        Verdict::ReplyWithCookie(reply, cookie) => {
            exchange.cookies.extend(HeaderValue::try_from(cookie).ok());
            exchange.end(reply, Path::Gate, None);
            Outcome::Reply(reply)
        }
        Verdict::StoreRequest(request) => Outcome::Store(request),
        Verdict::UnknownSession(query) => Outcome::UnknownSession(query),
        Verdict::Asset(name) => match assets::find(name, &Wanted::of(fields())) {
            Some(asset) => {
                exchange.end(Reply::of(Code::Ok), Path::Gate, None);
                Outcome::Prepared(asset)
            }
            None => Outcome::Reply(exchange.refuse(NOT_FOUND, body)),
        },
        Verdict::Site if is_out_of_memory(gateway, rules, facts, fields(), exchange) => {
            Outcome::Reply(exchange.refuse(Refusal::unavailable(Check::InFlight), body))
        }
        Verdict::Site if config.site.maintenance => at_site(exchange, fallback_page(config)),
        Verdict::Site if config.site.folder.is_none() && route().origin.is_none() => {
            Outcome::Reply(exchange.refuse(NOT_FOUND, body))
        }
        Verdict::Site if has_body => Outcome::Proxy,
        Verdict::Site => cache_or_room(gateway, rules, facts, fields, exchange, body),
    }
}

/// A request to the site may hold memory for long, so at the last step only holders may start one.
#[inline]
fn is_out_of_memory<'h, Fields: Iterator<Item = (&'h str, &'h [u8])>>(
    gateway: &Gateway,
    rules: &Arc<Rules>,
    facts: &Facts<'_>,
    fields: Fields,
    exchange: &Exchange,
) -> bool {
    gateway.connections.pressure() == Pressure::Critical && {
        let (route, now) = (rules.config.site.routes.find(facts.target), exchange.started);
        let visitor = Visitor::of(rules, facts.method, fields, now);
        gateway.service.gate.rank(rules, facts, &visitor, route, now).priority > Priority::Turn
    }
}

fn cache_or_room<'h, Fields: Iterator<Item = (&'h str, &'h [u8])>>(
    gateway: &'static Gateway,
    rules: &Arc<Rules>,
    facts: &Facts<'_>,
    fields: impl Fn() -> Fields,
    exchange: &mut Exchange,
    body: &mut Vec<u8>,
) -> Outcome {
    let (config, gate, now) = (&*rules.config, &gateway.service.gate, exchange.started);
    let route = config.site.routes.find(facts.target);
    let keys = Lookup::of(config, facts, route, fields()).map(|lookup| gateway.cache.keys(&lookup));
    let visitor = gate.room.is_crowded(config.site.room.admit).then(|| Visitor::of(rules, facts.method, fields(), now));
    let visitor = visitor.filter(|visitor| visitor.is_page_view);
    // Only the proxy can add a cookie to a stored page.
    let needs_new_pass =
        visitor.is_some_and(|visitor| visitor.is_let_in() && Pass::renewed(visitor.pass, rules, now).is_some());
    if let Some((page, result)) =
        keys.filter(|_| !needs_new_pass).and_then(|keys| gateway.cache.answer(keys, &fields, now))
    {
        exchange.end_at_site(page.status(), result);
        return Outcome::Prepared(page);
    }
    let is_storable = || keys.is_some_and(|keys| gateway.cache.verdict(keys) == Some(CacheVerdict::Storable));
    let may_enter =
        |visitor: &Visitor| gate.may_enter(rules, visitor, gate.rank(rules, facts, visitor, route, now), now);
    match visitor.filter(|visitor| !is_storable() && !may_enter(visitor)) {
        // It may be a winner who has followed a link in an e-mail.
        Some(_)
            if route.orders.is_some()
                && let Identity::UnknownSession(query) = gate.identify(rules, facts, now) =>
        {
            Outcome::UnknownSession(Box::new(query))
        }
        Some(visitor) => Outcome::Reply(waiting_page(gateway, rules, facts, &visitor, exchange, body)),
        None => Outcome::Proxy,
    }
}

/// Counts the reply, and writes its body.
pub fn waiting_page(
    gateway: &Gateway,
    rules: &Arc<Rules>,
    facts: &Facts<'_>,
    visitor: &Visitor,
    exchange: &mut Exchange,
    body: &mut Vec<u8>,
) -> Reply {
    let Wait { reply, pass } = gateway.service.gate.make_wait(rules, facts, visitor, exchange.started, body);
    exchange.set_pass(pass, rules);
    REQUESTS.own().waiting_pages.add(1);
    exchange.end(reply, Path::Site, None);
    reply
}

fn at_site(exchange: &Exchange, page: PreparedReply) -> Outcome {
    exchange.end_at_site(page.status(), CacheResult::Pass);
    Outcome::Prepared(page)
}

pub fn fallback_page(config: &Config) -> PreparedReply {
    let page = config.site.fallback.clone().unwrap_or(crate::web::FALLBACK.into());
    own_page(config, 503, (header::RETRY_AFTER, HeaderValue::from_static("5")), page)
}

/// A reply of our own in the site's place.
fn own_page(config: &Config, status: u16, extra: (HeaderName, HeaderValue), body: Bytes) -> PreparedReply {
    let (mut head, ()) = http::Response::new(()).into_parts();
    head.status = http::StatusCode::from_u16(status).unwrap_or_default();
    head.headers = config.site.headers.clone();
    head.headers.extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    head.headers.insert(extra.0, extra.1);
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
