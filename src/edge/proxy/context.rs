//! The state of one request in the proxy, and its first step there.

use std::sync::Arc;

use bytes::Bytes;
use http::header;
use pingora::http::RequestHeader;
use pingora::http::authority::{RawTargetAuthority, raw_target_authority};
use pingora::{Error, Result};
use pingora_proxy::Session;

use super::buffers::ProxyBuffers;
use super::cache_hooks::CachedRequest;
use super::fill::Fill;
use super::forward::Forwarding;
use super::scope::SCOPE;
use super::upload::{TOO_LARGE, Upload};
use crate::clock;
use crate::config::origin::Origin;
use crate::config::routes::Route;
use crate::domain::admission::{Class, Denial, Request, Sender};
use crate::domain::codes::Check;
use crate::edge::cache::lookup::Lookup;
use crate::edge::memory_budget::ClientKey;
use crate::edge::origins::Backend;
use crate::edge::precheck::{self, Outcome};
use crate::edge::reply::exchange::Exchange;
use crate::edge::sharing::Sharing;
use crate::edge::{Gateway, session};
use crate::gate::auth::sessions::SessionQuery;
use crate::gate::reply::Refusal;
use crate::gate::request::facts::Facts;
use crate::gate::request::route;
use crate::gate::site::NOT_HOLDER;
use crate::gate::{Identity, Rules};
use crate::semaphore::{FairPermit, KeyedPermit};
use crate::service::room::Slot;

const MOST_NEWCOMER_LOOK_UPS: usize = 8;

pub struct ProxyContext {
    pub rules: Arc<Rules>,
    pub exchange: Exchange,
    is_checked: bool,
    has_asked_shop: bool,
    /// Set once the pre-check has passed the request on to the site.
    pub forwarding: Option<Forwarding>,
    pub cached: Option<CachedRequest>,
    /// Set with `forwarding`.
    pub request: Option<Request>,
    pub slot: Option<Slot>,
    /// It got a slot as its visitor's own, and not to fill the cache.
    pub had_turn: bool,
    /// It got no slot, and is given a stale page.
    pub is_turned_away: bool,
    pub reply_bytes: usize,
    pub backend: Option<Arc<Backend>>,
    pub origin_connection: Option<FairPermit>,
    /// Held until the origin has answered.
    pub unanswered: Option<KeyedPermit>,
    pub buffers: ProxyBuffers,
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
            request: None,
            slot: None,
            had_turn: false,
            is_turned_away: false,
            reply_bytes: 0,
            backend: None,
            origin_connection: None,
            unanswered: None,
            buffers: ProxyBuffers::default(),
            fill: Fill::default(),
            bodiless: false,
            upload: Upload::default(),
        }
    }

    /// `None` for the folder.
    pub fn origin(&self) -> Option<&Origin> {
        self.forwarding.as_ref()?.origin.as_deref()
    }

    /// Returns false if there is no memory for a request to the origin.
    pub async fn reserve_memory(&mut self, gateway: &'static Gateway, session: &mut Session) -> bool {
        let head = session.req_header();
        let facts = session::facts(&self.rules.config, SCOPE.with(|scope| scope.peer), head);
        let is_holder =
            precheck::may_be_holder(gateway, &self.rules, &facts, session::fields(head), self.exchange.started);
        let client = ClientKey::new(&self.rules.config, facts.client, is_holder);
        drop(facts);
        self.buffers.reserve(&gateway.connections.proxy_memory, client, session).await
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
            self.read_body(session, 0).await?;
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
                Outcome::UnknownSession(query) => {
                    if let Err(refusal) = self.look_up_session(gateway, request, &facts, *query).await {
                        return self.refuse(refusal, session).await.map(|()| true);
                    }
                }
                outcome => return session::respond(gateway, &rules, &mut self.exchange, outcome, body, session).await,
            }
        }
        let route = config.site.routes.find(facts.target);
        let identified = self.identify(gateway, request, &facts, route).await;
        let described = self.describe(gateway, request, &facts).await;
        self.request = Some(described);
        // A newcomer who must wait costs the store nothing, and is not refused for the shop's being busy.
        if route.orders.is_some() && route.origin.is_some() {
            let (service, now) = (&gateway.service, clock::now());
            let may_take_place = || service.gate.may_take_place(&rules, &described, now);
            if let Some(wait) = service.room.with(|admission| admission.must_wait(&described, may_take_place, now)) {
                drop(facts);
                return self.turn_away(Denial::Wait(wait), session).await.map(|()| true);
            }
        }
        let orders = match async { self.held_orders(gateway, &facts, identified.map(|()| route)?).await }.await {
            Ok(orders) => orders,
            Err(refusal) => return self.refuse(refusal, session).await.map(|()| true),
        };
        // A body could shape the reply, and is no part of the key.
        if let Some(lookup) = Lookup::of(config, &facts, route, session::fields(request)).filter(|_| !has_body) {
            let is_urgent = described.class() == Class::Holder;
            self.cached = CachedRequest::plan(&gateway.cache, config, lookup, request, is_urgent).await;
        }
        self.forwarding = Some(Forwarding {
            client: facts.client,
            https: facts.https,
            host: facts.host.into(),
            orders,
            sharing: Sharing::of(route, facts.method),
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
        // Anyone can make up a session, so only a pass ranks its look-up with visitors. A click goes ahead of a page's load.
        let own = self.describe(gateway, request, facts).await;
        let sender = match own.class() {
            Class::Holder | Class::Admitted => own.sender,
            _ if facts.method == "POST" || self.rules.config.site.routes.find(facts.target).orders.is_some() => {
                Sender::Exempt
            }
            _ => Sender::Other,
        };
        let admit = || gateway.service.gate.may_ask_for_session(&self.rules, facts, self.exchange.started);
        let asked =
            Box::pin(gateway.service.look_up_session(&self.rules.config, query, Request { sender, ..own }, admit))
                .await;
        // The sale may have opened or closed meanwhile.
        self.exchange.started.wall = clock::wall();
        asked.map(|cookies| self.exchange.cookies.extend(cookies))
    }

    /// On a route with `orders`, asks the shop about a session that is not known.
    async fn identify(
        &mut self,
        gateway: &'static Gateway,
        request: &RequestHeader,
        facts: &Facts<'_>,
        route: &Route,
    ) -> Result<(), Refusal> {
        while route.orders.is_some()
            && let Identity::UnknownSession(query) =
                gateway.service.gate.identify(&self.rules, facts, self.exchange.started)
        {
            // A visitor who would otherwise wait is asked about only if few others are. Their page reloads anyway.
            let is_newcomer = gateway.service.room.is_crowded()
                && self.describe(gateway, request, facts).await.class() == Class::Entering;
            let permit = gateway.service.room.newcomer_look_ups.try_acquire(if is_newcomer {
                MOST_NEWCOMER_LOOK_UPS
            } else {
                usize::MAX
            });
            let _permit = permit.ok_or(Refusal::unavailable(Check::Login))?;
            self.look_up_session(gateway, request, facts, query).await?;
        }
        Ok(())
    }

    /// The value of `X-Drop-Orders`, on a route that has it.
    async fn held_orders(
        &self,
        gateway: &'static Gateway,
        facts: &Facts<'_>,
        route: &Route,
    ) -> Result<Option<String>, Refusal> {
        let Some(sale) = &route.orders else { return if route.holders_only { Err(NOT_HOLDER) } else { Ok(None) } };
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

    /// Returns the body, unless it is longer than `most`. One left unread would cost the connection.
    pub async fn read_body(&mut self, session: &mut Session, most: usize) -> Result<Option<Vec<u8>>> {
        let mut kept = Some(Vec::new());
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
            let chunk = chunk.unwrap_or_default();
            kept.take_if(|kept| kept.len() + chunk.len() > most);
            kept.iter_mut().for_each(|kept| kept.extend_from_slice(&chunk));
        }
        Ok(kept)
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
