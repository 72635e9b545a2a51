//! A request's turn at the origin, and the pass of a visitor who is let in.

use pingora::http::{RequestHeader, ResponseHeader};
use pingora::{Error, ErrorType, Result};
use pingora_proxy::Session;

use super::context::ProxyContext;
use super::scope::SCOPE;
use crate::clock;
use crate::config::values::{Admit, Concurrency};
use crate::domain::codes::Check;
use crate::domain::ids::stable_hash;
use crate::edge::cache::policy;
use crate::edge::{Gateway, precheck, session};
use crate::gate::reply::Refusal;
use crate::gate::site::pass::Pass;
use crate::gate::site::{Priority, Rank, Visitor};
use crate::telemetry::counts::REQUESTS;

const FILE_ENDINGS: [&str; 14] =
    ["js", "mjs", "css", "png", "jpg", "jpeg", "gif", "webp", "avif", "svg", "ico", "woff", "woff2", "ttf"];

impl ProxyContext {
    fn visitor(&self, request: &RequestHeader) -> Visitor {
        Visitor::of(&self.rules, request.method.as_str(), session::fields(request), self.exchange.started)
    }

    pub fn rank(&self, gateway: &Gateway, request: &RequestHeader) -> Rank {
        let config = &self.rules.config;
        let facts = session::facts(config, SCOPE.with(|scope| scope.peer), request);
        let route = config.site.routes.find(facts.target);
        gateway.service.gate.rank(&self.rules, &facts, &self.visitor(request), route, self.exchange.started)
    }

    /// Waits for a slot at the origin. Returns false if the request must do without.
    pub async fn wait_for_slot(&mut self, gateway: &'static Gateway, session: &mut Session) -> Result<bool> {
        let (queue, site) = (&gateway.service.origin_queue, &self.rules.config.site);
        // A page's files come in a burst that no origin minds, and are mostly served apart from its pages.
        let is_file =
            session.req_header().uri.path().rsplit_once('.').is_some_and(|(_, end)| FILE_ENDINGS.contains(&end));
        if site.concurrency == Concurrency::Off
            || (is_file && site.concurrency == Concurrency::Auto && !queue.status().is_saturated)
        {
            return Ok(true);
        }
        self.slot = queue.try_acquire(site.concurrency);
        if self.slot.is_none() {
            let mut rank = self.rank(gateway, session.req_header());
            if self.fills_cache() {
                rank.priority = rank.priority.min(Priority::Admitted);
            }
            let has_room = rank.priority == Priority::Entering && site.room.admit != Admit::Off;
            let is_empty = session.is_body_empty();
            self.slot = tokio::select! {
                slot = queue.acquire(rank, has_room) => slot,
                // A visitor who has left must not cost the origin a page.
                _ = session.read_body_or_idle(true), if is_empty => return Err(Error::new_down(ErrorType::ConnectionClosed)),
            };
            self.is_for_room = has_room;
        }
        Ok(self.slot.is_some())
    }

    /// Answers a request that got no slot.
    pub async fn turn_away(&mut self, gateway: &Gateway, session: &mut Session) -> Result<()> {
        let (visitor, rules) = (self.visitor(session.req_header()), self.rules.clone());
        if self.is_for_room {
            let facts = session::facts(&rules.config, SCOPE.with(|scope| scope.peer), session.req_header());
            let mut body = Vec::new();
            let reply = precheck::waiting_page(gateway, &rules, &facts, &visitor, &mut self.exchange, &mut body);
            self.forwarding = None;
            return session::write(&self.exchange, reply, &rules.config, body, session).await;
        }
        if visitor.is_page_view {
            REQUESTS.own().checks[Check::Origin as usize].add(1);
            return session::write_prepared(&self.exchange, precheck::fallback_page(&rules.config), session).await;
        }
        self.refuse(Refusal::unavailable(Check::Origin), session).await
    }

    /// Frees the slot. Errors, files and 304s are often answered without one of the origin's workers, so their time
    /// says nothing of its queue.
    pub fn note_answer(&mut self, request: &RequestHeader, reply: &ResponseHeader) {
        self.was_at_origin = true;
        let Some(slot) = self.slot.take() else { return };
        if reply.status.as_u16() < 400 && reply.status != 304 && !policy::has_asset_type(reply) {
            let folder = request.uri.path().split('/').nth(1).unwrap_or_default();
            slot.answered(stable_hash(folder) ^ u64::from(request.method.is_safe()));
        }
    }

    /// During a crowd, lets in a visitor whose page the origin has made, and keeps in one who is active.
    pub fn set_pass(&mut self, gateway: &Gateway, request: &RequestHeader) {
        let site = &self.rules.config.site;
        if self.forwarding.is_none() || !gateway.service.gate.room.is_crowded(site.room.admit) {
            return;
        }
        let visitor = self.visitor(request);
        let had_turn = self.was_at_origin && !self.fills_cache() && !site.routes.find(request.raw_path()).skips_room;
        let is_due =
            if visitor.is_let_in() { visitor.is_page_view || had_turn } else { visitor.is_page_view && had_turn };
        let pass = Pass::renewed(visitor.pass, &self.rules, clock::now()).filter(|_| is_due);
        REQUESTS.own().visitors_let_in.add(u64::from(pass.is_some() && !visitor.is_let_in()));
        self.exchange.set_pass(pass, &self.rules);
    }

    fn fills_cache(&self) -> bool {
        self.cached.as_ref().is_some_and(|cached| cached.fills_cache)
    }
}
