//! A request's turn at the origin, what the admission hears of its reply, and the pass of a visitor who is let in.

use http::header;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::{Error, ErrorType, Result};
use pingora_proxy::Session;

use super::context::ProxyContext;
use super::scope::SCOPE;
use crate::clock;
use crate::domain::admission::{Class, Denial, Progress, Request, Sender};
use crate::domain::codes::Check;
use crate::edge::cache::headers;
use crate::edge::{Gateway, precheck, session};
use crate::gate::reply::Refusal;
use crate::gate::request::facts::Facts;
use crate::gate::site::waiting_page::Retry;
use crate::gate::site::{PASS_HEADER, Visitor, pass};
use crate::telemetry::counts::REQUESTS;

/// The waiting page carries a form's data up to this size.
const MOST_FORM_BYTES: usize = 256 << 10;
/// What frameworks send while they are still making it. Anything else is a download or a stream.
const STREAMED_PAGES: [&str; 4] = ["text/html", "application/json", "text/x-", "multipart/mixed"];
/// A streamed reply that has grown past this is a download.
const MOST_PAGE_BYTES: usize = 512 << 10;

impl ProxyContext {
    fn facts<'a>(&self, head: &'a RequestHeader) -> Facts<'a> {
        session::facts(&self.rules.config, SCOPE.with(|scope| scope.peer), head)
    }

    fn visitor(&self, facts: &Facts<'_>, head: &RequestHeader) -> Visitor {
        Visitor::of(&self.rules, facts, session::fields(head), self.exchange.started)
    }

    /// The request as the admission sees it. The store is asked about a possible holder only if that could matter.
    pub async fn describe(&self, gateway: &Gateway, head: &RequestHeader, facts: &Facts<'_>) -> Request {
        let (rules, service, now) = (&self.rules, &gateway.service, self.exchange.started);
        let (visitor, route) = (self.visitor(facts, head), rules.config.site.routes.find(facts.target));
        let request = precheck::site_request(gateway, rules, facts, &visitor, route, session::fields(head), now);
        if service.room.with(|admission| admission.is_free(request.origin)) {
            return request;
        }
        let possible = service.gate.possible_holds(rules, facts, &visitor, now);
        let holder =
            if possible.is_empty() { None } else { Box::pin(service.find_holder(&rules.config, &possible)).await };
        Request { sender: holder.map_or(request.sender, Sender::Holder), ..request }
    }

    /// Every request for an origin comes through here.
    pub async fn wait_for_slot(&mut self, gateway: &'static Gateway, session: &mut Session) -> Result<Option<Denial>> {
        let Some(mut request) = self.request.filter(|_| self.origin().is_some()) else { return Ok(None) };
        if let Some(page) =
            self.cached.as_ref().and_then(|cached| cached.page_to_fill()).filter(|_| request.class() != Class::Holder)
        {
            request.sender = Sender::Cache(page);
        }
        let (service, rules, is_empty) = (&gateway.service, &*self.rules, session.is_body_empty());
        let entered = tokio::select! {
            biased;
            entered = service.room.enter(request, || service.gate.may_take_place(rules, &request, clock::now())) => entered,
            // A visitor who has left must not cost the origin a page.
            _ = session.read_body_or_idle(true), if is_empty => return Err(Error::new_down(ErrorType::ConnectionClosed)),
        };
        self.had_turn = entered.is_ok() && Some(request.sender) == self.request.map(|own| own.sender);
        Ok(entered.map(|slot| self.slot = Some(slot)).err())
    }

    /// Answers a request that got no slot.
    pub async fn turn_away(&mut self, denial: Denial, session: &mut Session) -> Result<()> {
        let (rules, has_body) = (self.rules.clone(), !session.is_body_empty());
        let data = if has_body { self.read_body(session, MOST_FORM_BYTES).await? } else { Some(Vec::new()) };
        let (head, mut body) = (session.req_header(), Vec::new());
        let facts = self.facts(head);
        let visitor = self.visitor(&facts, head);
        let reply = match denial {
            Denial::Wait(wait) => {
                let retry = retry(&facts, head, data.as_deref());
                precheck::make_wait(&rules, &facts, (&visitor, &wait, retry), &mut self.exchange, &mut body)
            }
            Denial::Busy if visitor.accepts_html => {
                REQUESTS.own().checks[Check::Origin as usize].add(1);
                drop(facts);
                return session::write_prepared(&self.exchange, precheck::fallback_page(&rules.config), session).await;
            }
            Denial::Busy => self.exchange.refuse(Refusal::unavailable(Check::Origin), &mut body),
        };
        drop(facts);
        self.forwarding = None;
        session::write(&self.exchange, reply, &rules.config, body, session).await
    }

    /// A page keeps its slot until its last byte.
    pub fn note_reply(&mut self, gateway: &Gateway, head: &RequestHeader, reply: &ResponseHeader) {
        let (Some(slot), Some(request)) = (self.slot.take(), self.request) else { return };
        if !gateway.service.room.is_crowded() {
            let set = reply.headers.get_all(header::SET_COOKIE).iter().map(|line| ("set-cookie", line.as_bytes()));
            gateway.service.gate.shoppers.note(
                &self.rules.config,
                session::fields(head).chain(set),
                request.address,
                self.exchange.started.wall,
            );
        }
        let kind = reply.headers.get(header::CONTENT_TYPE).map_or(&[][..], http::HeaderValue::as_bytes);
        let has_no_body = matches!(reply.status.as_u16(), 204 | 304) || head.method == http::Method::HEAD;
        match reply.status.as_u16() {
            429 | 500.. => slot.end(Progress::Failed),
            101 => slot.end(Progress::Released),
            _ if has_no_body => slot.end(Progress::Succeeded),
            _ if STREAMED_PAGES.iter().any(|start| kind.starts_with(start.as_bytes())) => {
                slot.report(Progress::Streaming);
                self.slot = Some(slot);
            }
            _ if kind.starts_with(b"text/event-stream") => slot.end(Progress::Released),
            _ => slot.end(Progress::Succeeded),
        }
    }

    pub fn note_body(&mut self, length: usize, is_last: bool) {
        self.reply_bytes += length;
        let is_over = is_last || self.reply_bytes > MOST_PAGE_BYTES;
        self.slot.take_if(|_| is_over).into_iter().for_each(|slot| slot.end(Progress::Succeeded));
    }

    /// During a crowd, lets in a visitor who has had their turn, and keeps in one who is active.
    pub fn add_pass(&mut self, gateway: &Gateway, reply: &mut ResponseHeader) -> Result<()> {
        let room = &gateway.service.room;
        if let (Some(request), Some(forwarding), true) = (self.request, &self.forwarding, room.is_crowded())
            && let Some(new) = room.with(|admission| admission.pass_for(&request, self.had_turn, clock::now()))
        {
            REQUESTS.own().visitors_let_in.add(u64::from(request.class() == Class::Entering));
            self.exchange.set_pass(pass::text(&self.rules, new), &forwarding.host);
        }
        if let Some(pass) = &self.exchange.pass {
            reply.insert_header(PASS_HEADER, pass)?;
            reply.append_header(header::ACCESS_CONTROL_EXPOSE_HEADERS, "X-Drop-Pass")?;
        }
        headers::add_cookies(reply, &self.exchange.cookies)
    }
}

/// Our page would make another site's form look like the shop's own, so it carries only those that are.
fn retry<'a>(facts: &Facts<'_>, head: &'a RequestHeader, data: Option<&'a [u8]>) -> Retry<'a> {
    let content_type = head.headers.get(header::CONTENT_TYPE).map_or(&[][..], http::HeaderValue::as_bytes);
    // A script can send text only as UTF-8.
    let is_readable = |data: &&[u8]| {
        content_type.starts_with(b"multipart/form-data")
            || (content_type.starts_with(b"application/x-www-form-urlencoded")
                && percent_encoding::percent_decode(data).decode_utf8().is_ok())
    };
    match (facts.method, data.filter(is_readable)) {
        ("GET" | "HEAD", _) => Retry::Get,
        ("POST", Some(body)) if facts.is_same_origin() == Some(true) => {
            Retry::Form { target: head.raw_path(), content_type, body }
        }
        _ => Retry::Reload,
    }
}
