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
use crate::config::routes::Route;
use crate::config::{Config, Listen};
use crate::domain::admission::{Class, Pass, Request, Sender, Wait};
use crate::domain::codes::{Check, Code};
use crate::domain::time::Now;
use crate::gate::auth::sessions::SessionQuery;
use crate::gate::reply::{Refusal, Reply};
use crate::gate::request::facts::{Facts, is_named};
use crate::gate::request::route::NOT_FOUND;
use crate::gate::site::waiting_page::{self, Retry};
use crate::gate::site::{PASS_HEADER, Visitor, pass};
use crate::gate::{Rules, StoreRequest, Verdict};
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
            own_page(config, 200, [(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"))], answer.into()),
        );
    }
    // A balancer's health check may name no host to redirect to.
    if config.listen.redirect && !facts.https && !(facts.host.is_empty() && facts.method == "OPTIONS") {
        return match https_location(&config.listen, facts.host, facts.target) {
            Some(location) => at_site(exchange, own_page(config, 308, [(header::LOCATION, location)], Bytes::new())),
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
        Verdict::Site
            if facts.method == "OPTIONS"
                && let Some(reply) = preflight(gateway, config, facts, &fields) =>
        {
            at_site(exchange, reply)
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
    gateway.connections.pressure() == Pressure::Critical
        && !rules.config.site.routes.find(facts.target).skips_room
        && !may_be_holder(gateway, rules, facts, fields, exchange.started)
}

/// Whether the caller may hold an order. The store is not asked.
pub fn may_be_holder<'h>(
    gateway: &Gateway,
    rules: &Arc<Rules>,
    facts: &Facts<'_>,
    fields: impl Iterator<Item = (&'h str, &'h [u8])>,
    now: Now,
) -> bool {
    !gateway.service.gate.possible_holds(rules, facts, &Visitor::of(rules, facts, fields, now), now).is_empty()
}

/// A preflight can show no pass, so in a crowd we answer it for the sites that may use a buyer's login anyway. So too
/// if it asks for our header, which the origin does not know.
fn preflight<'h, Fields: Iterator<Item = (&'h str, &'h [u8])>>(
    gateway: &Gateway,
    config: &Config,
    facts: &Facts<'_>,
    fields: impl Fn() -> Fields,
) -> Option<PreparedReply> {
    let site = &config.policy.cors_origins[facts.allowed_origin(config)?];
    let asked = |wanted| {
        fields().find(|(name, _)| is_named(name, wanted)).and_then(|(_, value)| HeaderValue::from_bytes(value).ok())
    };
    let (method, names) = (asked("access-control-request-method")?, asked("access-control-request-headers"));
    let asks_for_pass = names
        .as_ref()
        .and_then(|names| names.to_str().ok())
        .is_some_and(|names| names.to_lowercase().contains(PASS_HEADER));
    let allowed = [
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_str(site).ok()?),
        (header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true")),
        (header::ACCESS_CONTROL_ALLOW_METHODS, method),
        (header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600")),
    ];
    let allowed = allowed.into_iter().chain(names.map(|names| (header::ACCESS_CONTROL_ALLOW_HEADERS, names)));
    (asks_for_pass || gateway.service.room.is_crowded()).then(|| own_page(config, 200, allowed, Bytes::new()))
}

/// A short cut for the two answers that most of a crowd gets. The proxy would give the same.
fn cache_or_room<'h, Fields: Iterator<Item = (&'h str, &'h [u8])>>(
    gateway: &'static Gateway,
    rules: &Arc<Rules>,
    facts: &Facts<'_>,
    fields: impl Fn() -> Fields,
    exchange: &mut Exchange,
    body: &mut Vec<u8>,
) -> Outcome {
    let (config, gate, room, now) = (&*rules.config, &gateway.service.gate, &gateway.service.room, exchange.started);
    let route = config.site.routes.find(facts.target);
    let keys = Lookup::of(config, facts, route, fields()).map(|lookup| gateway.cache.keys(&lookup));
    let visitor = room.is_crowded().then(|| Visitor::of(rules, facts, fields(), now));
    // Only the proxy can add a cookie to a stored page.
    let pass = visitor.as_ref().filter(|visitor| visitor.accepts_html).and_then(|visitor| visitor.passes.room);
    let needs_new_pass = pass.and_then(|pass| pass.renewed(config.site.admission.session, now.wall)).is_some();
    if let Some((page, result)) =
        keys.filter(|_| !needs_new_pass).and_then(|keys| gateway.cache.answer(keys, &fields, now))
    {
        exchange.end_at_site(page.status(), result);
        return Outcome::Prepared(page);
    }
    let Some(visitor) = visitor.filter(|_| route.origin.is_some()) else { return Outcome::Proxy };
    let request = site_request(gateway, rules, facts, &visitor, route, fields(), now);
    // A caller on an `orders` route may be a winner who has followed a link in an e-mail.
    let is_plain_newcomer = request.class() == Class::Entering
        && !keys.is_some_and(|keys| {
            matches!(gateway.cache.verdict(keys), Some(CacheVerdict::Storable | CacheVerdict::Asset))
        })
        && route.orders.is_none()
        && gate.possible_holds(rules, facts, &visitor, now).is_empty();
    let may_take_place = || gate.may_take_place(rules, &request, now);
    match is_plain_newcomer.then(|| room.with(|admission| admission.must_wait(&request, may_take_place, now))).flatten()
    {
        Some(wait) => {
            let retry = if matches!(facts.method, "GET" | "HEAD") { Retry::Get } else { Retry::Reload };
            Outcome::Reply(make_wait(rules, facts, (&visitor, &wait, retry), exchange, body))
        }
        None => Outcome::Proxy,
    }
}

/// Someone who was already shopping is in. That holds before a crowd is noticed too, or they could be given a place.
pub fn site_request<'h>(
    gateway: &Gateway,
    rules: &Arc<Rules>,
    facts: &Facts<'_>,
    visitor: &Visitor,
    route: &Route,
    fields: impl Iterator<Item = (&'h str, &'h [u8])>,
    now: Now,
) -> Request {
    let (gate, config) = (&gateway.service.gate, &rules.config);
    let request = gate.site_request(rules, facts, visitor, route, now);
    let is_unknown = request.sender == Sender::Browser(None);
    match is_unknown.then(|| gate.shoppers.find(config, fields, now.wall)).flatten() {
        Some(id) => Request {
            sender: Sender::Browser(Some(Pass::of_shopper(id, config.site.admission.session, now.wall))),
            ..request
        },
        None => request,
    }
}

/// Counts the reply, and writes its body.
pub fn make_wait(
    rules: &Rules,
    facts: &Facts<'_>,
    (visitor, wait, retry): (&Visitor, &Wait, Retry<'_>),
    exchange: &mut Exchange,
    body: &mut Vec<u8>,
) -> Reply {
    let reply = waiting_page::write(&rules.config, visitor, wait, retry, body);
    wait.pass.into_iter().for_each(|new| exchange.set_pass(pass::text(rules, new), facts.host));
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
    own_page(config, 503, [(header::RETRY_AFTER, HeaderValue::from_static("5"))], page)
}

/// A reply of our own in the site's place.
fn own_page(
    config: &Config,
    status: u16,
    extra: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
    body: Bytes,
) -> PreparedReply {
    let (mut head, ()) = http::Response::new(()).into_parts();
    head.status = http::StatusCode::from_u16(status).unwrap_or_default();
    head.headers = config.site.headers.clone();
    head.headers.extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    extra.into_iter().for_each(|(name, value)| _ = head.headers.insert(name, value));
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
