//! The state of one request in the proxy, and its first step there.

use std::sync::Arc;

use bytes::Bytes;
use http::header;
use pingora::http::RequestHeader;
use pingora::http::authority::{RawTargetAuthority, raw_target_authority};
use pingora::{Error, Result};
use pingora_proxy::Session;

use super::cache_hooks::CachedRequest;
use super::fill::Fill;
use super::forward::Forwarding;
use super::scope::SCOPE;
use super::upload::{TOO_LARGE, Upload};
use crate::clock;
use crate::config::origin::Origin;
use crate::config::routes::Route;
use crate::domain::codes::Check;
use crate::edge::cache::lookup::Lookup;
use crate::edge::origins::Backend;
use crate::edge::precheck::{self, Outcome};
use crate::edge::reply::exchange::Exchange;
use crate::edge::{Gateway, session};
use crate::gate::auth::sessions::SessionQuery;
use crate::gate::reply::Refusal;
use crate::gate::request::facts::Facts;
use crate::gate::request::route;
use crate::gate::site::{NOT_HOLDER, Priority};
use crate::gate::{Identity, Rules};
use crate::semaphore::{FairPermit, KeyedPermit};
use crate::service::origin_queue::Slot;

pub struct ProxyContext {
    pub rules: Arc<Rules>,
    pub exchange: Exchange,
    is_checked: bool,
    has_asked_shop: bool,
    /// Set once the pre-check has passed the request on to the site.
    pub forwarding: Option<Forwarding>,
    pub cached: Option<CachedRequest>,
    pub slot: Option<Slot>,
    /// If it gets no slot, it gets the waiting page.
    pub is_for_room: bool,
    /// It got no slot, and is given a stale page.
    pub is_turned_away: bool,
    pub was_at_origin: bool,
    pub backend: Option<Arc<Backend>>,
    pub origin_connection: Option<FairPermit>,
    /// Held until the origin has answered.
    pub unanswered: Option<KeyedPermit>,
    pub fill: Fill,
    /// The reply is to a HEAD, or a 304. To fill the cache a body is fetched all the same.
    pub bodiless: bool,
    pub upload: Upload,
}

impl ProxyContext {
    pub fn new(gateway: &Gateway) -> ProxyContext {
        let checked = SCOPE.with(|scope| scope.checked.take());
        ProxyContext {
            rules: gateway.rules.load_full(),
            is_checked: checked.is_some(),
            exchange: checked.unwrap_or_else(|| Exchange::start(clock::now())),
            has_asked_shop: false,
            forwarding: None,
            cached: None,
            slot: None,
            is_for_room: false,
            is_turned_away: false,
            was_at_origin: false,
            backend: None,
            origin_connection: None,
            unanswered: None,
            fill: Fill::default(),
            bodiless: false,
            upload: Upload::default(),
        }
    }

    /// `None` for the folder.
    pub fn origin(&self) -> Option<&Origin> {
        self.forwarding.as_ref()?.origin.as_deref()
    }

    pub fn count_body(&mut self, chunk: Option<&Bytes>, is_last: bool) -> Result<()> {
        self.upload.count(&self.rules.config, chunk.map_or(0, Bytes::len), is_last)
    }

    pub async fn refuse(&mut self, refusal: Refusal, session: &mut Session) -> Result<()> {
        let mut body = Vec::new();
        self.forwarding = None;
        session::write(&self.exchange, self.exchange.refuse(refusal, &mut body), &self.rules.config, body, session)
            .await
    }

    /// Returns whether the request has been answered. If not, it is for the cache or the origin.
    pub async fn start(&mut self, gateway: &'static Gateway, session: &mut Session) -> Result<bool> {
        let rules = self.rules.clone();
        let config = &*rules.config;
        let (peer, is_last) = SCOPE.with(|scope| (scope.peer, scope.is_last));
        if is_last || gateway.is_draining() {
            session.set_keepalive(None);
        }
        if session::declared_length(session.req_header()).is_some_and(|length| length > config.bounds.body.0) {
            return Err(Error::new_down(TOO_LARGE));
        }
        to_origin_form(session.req_header_mut())?;
        let has_body = !session.is_body_empty();
        if has_body && route::under_prefix(session.req_header().raw_path(), &config.prefix).is_some() {
            self.discard_body(session).await?;
        }

        let request = session.req_header();
        let facts = session::facts(config, peer, request);
        if facts.host.is_empty() && request.version == http::Version::HTTP_11 {
            return self.refuse(Refusal::bad_request("there is no Host"), session).await.map(|()| true);
        }
        while !self.is_checked {
            let (fields, mut body) = (|| session::fields(request), Vec::new());
            match precheck::run(gateway, &rules, &facts, fields, has_body, &mut self.exchange, &mut body) {
                Outcome::Proxy => self.is_checked = true,
                Outcome::UnknownSession(query) if route::under_prefix(facts.target, &config.prefix).is_some() => {
                    if let Err(refusal) = self.look_up_session(gateway, request, &facts, *query).await {
                        return self.refuse(refusal, session).await.map(|()| true);
                    }
                }
                // Outside the API, the shop is asked only about a visitor who would otherwise have to wait.
                Outcome::UnknownSession(query) => {
                    let permit = gateway.service.origin_queue.try_room_look_up();
                    if permit.is_none() || self.look_up_session(gateway, request, &facts, *query).await.is_err() {
                        drop(permit);
                        self.is_for_room = true;
                        return self.turn_away(gateway, session).await.map(|()| true);
                    }
                }
                outcome => return session::respond(gateway, &rules, &mut self.exchange, outcome, body, session).await,
            }
        }
        let route = config.site.routes.find(facts.target);
        let orders = match self.held_orders(gateway, request, &facts, route).await {
            Ok(orders) => orders,
            Err(refusal) => return self.refuse(refusal, session).await.map(|()| true),
        };
        // A body could shape the reply, and is no part of the key.
        if let Some(lookup) = Lookup::of(config, &facts, route, session::fields(request)).filter(|_| !has_body) {
            let is_urgent = gateway.service.gate.room.is_crowded(config.site.room.admit)
                && self.rank(gateway, request).priority <= Priority::Turn;
            self.cached = CachedRequest::plan(&gateway.cache, config, lookup, route, request, is_urgent).await;
        }
        let is_shared = route.is_shared && matches!(facts.method, "GET" | "HEAD");
        self.forwarding = Some(Forwarding {
            client: facts.client,
            https: facts.https,
            host: facts.host.into(),
            orders,
            is_shared,
            origin: route.origin.clone(),
        });
        Ok(false)
    }

    async fn look_up_session(
        &mut self,
        gateway: &'static Gateway,
        request: &RequestHeader,
        facts: &Facts<'_>,
        query: SessionQuery,
    ) -> Result<(), Refusal> {
        // The gate knows the session afterwards, unless it has had to forget it at once.
        if std::mem::replace(&mut self.has_asked_shop, true) {
            return Err(Refusal::unavailable(Check::Login));
        }
        // A click or a checkout goes ahead of the many pages that only load, and a pass counts as it does for a page.
        let is_buying = facts.method == "POST" || self.rules.config.site.routes.find(facts.target).orders.is_some();
        let priority = match self.rank(gateway, request).priority {
            own if own <= Priority::Admitted => own,
            _ if is_buying => Priority::Admitted,
            _ => Priority::Other,
        };
        let admit = || gateway.service.gate.may_ask_for_session(&self.rules, facts, self.exchange.started);
        let asked = Box::pin(gateway.service.look_up_session(&self.rules.config, query, priority, admit)).await;
        // The sale may have opened or closed meanwhile.
        self.exchange.started.wall = clock::wall();
        asked.map(|cookies| self.exchange.cookies.extend(cookies))
    }

    /// The value of `X-Drop-Orders`, on a route that has it.
    async fn held_orders(
        &mut self,
        gateway: &'static Gateway,
        request: &RequestHeader,
        facts: &Facts<'_>,
        route: &Route,
    ) -> Result<Option<String>, Refusal> {
        let Some(sale) = &route.orders else { return if route.holders_only { Err(NOT_HOLDER) } else { Ok(None) } };
        while let Identity::UnknownSession(query) =
            gateway.service.gate.identify(&self.rules, facts, self.exchange.started)
        {
            self.look_up_session(gateway, request, facts, query).await?;
        }
        let held = match gateway.service.gate.order_look_up(&self.rules, facts, sale, self.exchange.started)? {
            Some((live, user, _permit)) => Box::pin(gateway.service.held_orders(&live, &user)).await?,
            None => None,
        };
        if held.is_none() && route.holders_only {
            Err(NOT_HOLDER)
        } else {
            Ok(Some(held.unwrap_or_else(|| "[]".into())))
        }
    }

    /// The API ignores a body, but one left unread would cost the connection.
    async fn discard_body(&mut self, session: &mut Session) -> Result<()> {
        if session.get_header(header::EXPECT).is_some() {
            session.write_continue_response().await?;
        }
        let mut is_done = session.is_body_done();
        self.upload.start(&self.rules.config, is_done);
        while !is_done {
            let chunk = session.read_request_body().await?;
            // With HTTP/2 trailers the body ends in `None` while `is_body_done` stays false.
            is_done = chunk.is_none() || session.is_body_done();
            self.count_body(chunk.as_ref(), is_done)?;
        }
        Ok(())
    }
}

/// Rewrites `GET http://host/path` as `GET /path` with that `Host` (RFC 9112, section 3.2.2).
fn to_origin_form(request: &mut RequestHeader) -> Result<()> {
    if let RawTargetAuthority::Absolute { scheme, authority, path_and_query } = raw_target_authority(request.raw_path())
        && (scheme.eq_ignore_ascii_case(b"http") || scheme.eq_ignore_ascii_case(b"https"))
    {
        let slash: &[u8] = if path_and_query.starts_with(b"/") { b"" } else { b"/" };
        let (host, target) = (authority.to_vec(), [slash, path_and_query].concat());
        request.insert_header(header::HOST, host)?;
        request.set_raw_path(&target)?;
    }
    Ok(())
}
