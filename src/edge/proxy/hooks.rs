//! The hooks that Pingora's proxy calls, in the order of a request.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header;
use pingora::cache::key::HashBinary;
use pingora::cache::{CacheKey, CacheMeta, ForcedFreshness, HitHandler, RespCacheable};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorSource, ErrorType, OkOrErr, Result};
use pingora_proxy::{FailToProxy, ProxyHttp, Session};

use super::cache_hooks;
use super::context::ProxyContext;
use super::scope::{self, SCOPE};
use super::upload::TOO_SLOW;
use crate::clock;
use crate::domain::admission::{Denial, Progress};
use crate::domain::ids::stable_hash;
use crate::edge::cache::lookup::Url;
use crate::edge::cache::{headers, policy};
use crate::edge::reply::exchange::{BODY_TOO_LARGE, BODY_TOO_SLOW};
use crate::edge::sharing::Omit;
use crate::edge::{Gateway, precheck, session};
use crate::gate::reply::Refusal;
use crate::telemetry::counts::{CacheResult, REQUESTS};
use crate::telemetry::misses::{MISSES, NotStored};

const IDLE_ORIGIN_CONNECTION: Duration = Duration::from_secs(30);
/// A request that cannot be repeated must not race the origin's close of an idle connection, so it has a pool of its
/// own. Servers keep a connection for a second at least.
const IDLE_BEFORE_UNREPEATABLE: Duration = Duration::from_millis(900);
/// How long a WebSocket or an event stream may be quiet.
const IDLE_STREAM: Duration = Duration::from_secs(3600);
/// Our own bounds refused the request, and the origin was not asked.
const OVER_ITS_SHARE: ErrorType = ErrorType::Custom("over its share");

pub struct Hooks(pub &'static Gateway);

fn is_by_client(error: &Error) -> bool {
    *error.esource() == ErrorSource::Downstream || matches!(error.etype(), ErrorType::HTTPStatus(400..500))
}

/// Whether the reply may stay open and quiet.
fn asks_for_stream(request: &RequestHeader) -> bool {
    request.headers.contains_key(header::UPGRADE)
        || request.headers.get(header::ACCEPT).is_some_and(|accepted| accepted == "text/event-stream")
}

#[async_trait]
impl ProxyHttp for Hooks {
    type CTX = ProxyContext;

    fn new_ctx(&self) -> ProxyContext {
        ProxyContext::new(self.0)
    }

    /// Leaves out the compression module, which would sit idle in every request.
    fn init_downstream_modules(&self, _: &mut pingora::modules::http::HttpModules) {}

    async fn request_filter(&self, session: &mut Session, context: &mut ProxyContext) -> Result<bool> {
        // Only the client has been spoken to so far, so any failure is its own.
        context.start(self.0, session).await.map_err(|error| error.into_down())
    }

    async fn request_body_filter(
        &self,
        session: &mut Session,
        chunk: &mut Option<Bytes>,
        is_last: bool,
        context: &mut ProxyContext,
    ) -> Result<()> {
        if is_last && !session.is_body_empty() {
            context.slot.iter().for_each(|slot| slot.report(Progress::UploadEnded));
        }
        chunk.iter().for_each(|_| context.buffers.note_upload());
        if session.was_upgraded() { Ok(()) } else { context.count_body(chunk.as_ref(), is_last) }
    }

    fn request_cache_filter(&self, session: &mut Session, context: &mut ProxyContext) -> Result<()> {
        context
            .cached
            .iter()
            .for_each(|cached| cached.enable(&self.0.cache, &context.rules.config, &mut session.cache));
        Ok(())
    }

    fn cache_key_callback(&self, _: &Session, context: &mut ProxyContext) -> Result<CacheKey> {
        context.cached.as_ref().map(|cached| cached.key.clone()).or_err(ErrorType::InternalError, "no cache key")
    }

    fn response_cache_filter(
        &self,
        _: &Session,
        reply: &ResponseHeader,
        context: &mut ProxyContext,
    ) -> Result<RespCacheable> {
        let cached = context.cached.as_mut().or_err(ErrorType::InternalError, "no cache key")?;
        cached.judge(&self.0.cache, &context.rules.config, reply)
    }

    async fn cache_hit_filter(
        &self,
        _: &mut Session,
        meta: &CacheMeta,
        _: &mut HitHandler,
        _: bool,
        context: &mut ProxyContext,
    ) -> Result<Option<ForcedFreshness>> {
        let is_for_others = context.cached.as_ref().is_some_and(|cached| !cached.may_be_given(meta.response_header()));
        Ok(is_for_others.then_some(ForcedFreshness::ForceMiss))
    }

    fn cache_vary_filter(&self, meta: &CacheMeta, _: &mut ProxyContext, request: &RequestHeader) -> Option<HashBinary> {
        self.0.cache.variance(&policy::varies_on(meta.response_header()), || session::fields(request))
    }

    /// The request that found a page expired waits for the origin. The others get the old page meanwhile.
    fn should_serve_stale(&self, session: &mut Session, _: &mut ProxyContext, error: Option<&Error>) -> bool {
        let Some(error) = error else { return session.cache.is_cache_locked() };
        // Pingora closes the client's connection after any failure but an error status.
        if !matches!(error.etype(), ErrorType::HTTPStatus(_)) {
            session.set_keepalive(None);
        }
        *error.esource() == ErrorSource::Upstream
    }

    async fn proxy_upstream_filter(&self, session: &mut Session, context: &mut ProxyContext) -> Result<bool> {
        // Memory comes first, so that no slot stands idle while its request waits for that.
        let denial = match context.reserve_memory(self.0, session).await {
            true => context.wait_for_slot(self.0, session).await?,
            false => Some(Denial::Busy),
        };
        let Some(denial) = denial else { return Ok(true) };
        // Pingora serves a stale page only after a failure, which `upstream_peer` then reports.
        context.is_turned_away = session.cache.can_serve_stale_error();
        if !context.is_turned_away {
            context.turn_away(denial, session).await.map_err(|error| error.into_down())?;
        }
        Ok(context.is_turned_away)
    }

    async fn upstream_peer(&self, session: &mut Session, context: &mut ProxyContext) -> Result<Box<HttpPeer>> {
        if let (Some(forwarding), None, false) =
            (&context.forwarding, &context.origin_connection, context.is_turned_away)
        {
            let (connections, path) = (&self.0.connections, stable_hash(session.req_header().uri.path()));
            let client = context.rules.config.policy.address_key(forwarding.client);
            context.unanswered = connections.unanswered.try_acquire(path.into(), connections.to_origins.free());
            context.origin_connection =
                context.unanswered.as_ref().and_then(|_| connections.to_origins.try_acquire(client));
        }
        context.origin_connection.as_ref().ok_or_else(|| Error::new_up(OVER_ITS_SHARE))?;
        let Some(origin) = context.origin() else {
            let folder = context.rules.config.site.folder.as_ref().or_err(ErrorType::InternalError, "no origin")?;
            return Ok(crate::edge::folder::peer(&context.rules.config, folder));
        };
        let is_empty = session.is_body_empty();
        let is_repeatable = is_empty && session.req_header().method.is_idempotent();
        let backend = self.0.origins.pick(origin).ok_or_else(|| Error::new_up(ErrorType::ConnectNoRoute))?;
        let mut peer = HttpPeer::new(backend.address, backend.url.scheme() == "https", backend.host().into());
        let (options, timeouts) = (&mut peer.options, context.rules.config.timeouts);
        options.connection_timeout = Some(timeouts.origin_connect.0);
        options.total_connection_timeout = Some(2 * timeouts.origin_connect.0);
        (options.read_timeout, options.write_timeout) = (Some(timeouts.origin.0), Some(timeouts.origin.0));
        options.idle_timeout = Some(if is_repeatable { IDLE_ORIGIN_CONNECTION } else { IDLE_BEFORE_UNREPEATABLE });
        if is_empty && asks_for_stream(session.req_header()) {
            options.read_timeout = Some(IDLE_STREAM);
            scope::set_deadline(Some(clock::steady_ns() + timeouts.origin.nanos()));
        }
        peer.group_key = is_repeatable.into();
        context.backend = Some(backend);
        Ok(Box::new(peer))
    }

    fn fail_to_connect(
        &self,
        _: &mut Session,
        _: &HttpPeer,
        context: &mut ProxyContext,
        mut error: Box<Error>,
    ) -> Box<Error> {
        context
            .backend
            .iter()
            .for_each(|backend| backend.mark(Err(anyhow::anyhow!(error.etype().as_str().to_owned()))));
        error.set_retry(context.origin().is_some_and(|origin| self.0.origins.any_healthy(origin)));
        error
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        context: &mut ProxyContext,
    ) -> Result<()> {
        let forwarding = context.forwarding.as_ref().or_err(ErrorType::InternalError, "the pre-check did not run")?;
        context.upload.start(&context.rules.config, session.is_body_empty());
        context.slot.iter().filter(|_| !session.is_body_empty()).for_each(|slot| slot.report(Progress::UploadStarted));
        let omit = context.cached.as_mut().map(|cached| cached.start_fetch(&session.cache, request)).transpose()?;
        // HTTP/1.0 needs no `Host`, but the origin is spoken to in HTTP/1.1.
        if let Some(backend) = context.backend.as_ref().filter(|_| forwarding.host.is_empty()) {
            request.insert_header(header::HOST, backend.url.authority())?;
        }
        forwarding.apply(&context.rules.config, &context.exchange, omit.unwrap_or(Omit::Nothing), request)
    }

    async fn upstream_response_filter(
        &self,
        session: &mut Session,
        reply: &mut ResponseHeader,
        context: &mut ProxyContext,
    ) -> Result<()> {
        if reply.status.is_informational() && reply.status != 101 {
            return Ok(());
        }
        context.unanswered = None;
        context.note_reply(self.0, session.req_header(), reply);
        context.forwarding.iter().for_each(|forwarding| forwarding.sharing.filter_reply(reply));
        if session.is_body_empty() {
            scope::set_deadline(None);
            session.set_read_timeout(None);
        }
        headers::rebase_expires(reply)?;
        let (request, config, gate) = (session.req_header(), &context.rules.config, &self.0.service.gate);
        let route = config.site.routes.find(request.raw_path());
        headers::set_all(reply, &route.headers)?;
        // Not in a crowd, or any stranger could keep a page out of the cache just when it is needed there.
        if let Some(forwarding) = context.forwarding.as_ref().filter(|_| !request.method.is_safe())
            && forwarding.sharing.may_invalidate()
            && !self.0.service.room.is_crowded()
            && (reply.status.is_success() || reply.status.is_redirection())
        {
            self.0.cache.invalidate(Url::new(config, route, forwarding.https, &forwarding.host, request.raw_path()));
        }
        if reply.status.is_redirection()
            && config.auth.session.is_some()
            && reply.headers.contains_key(header::SET_COOKIE)
        {
            let lines = context.exchange.cookies.iter().chain(reply.headers.get_all(header::SET_COOKIE));
            let facts = session::facts(config, SCOPE.with(|scope| scope.peer), request);
            gate.note_redirect(&context.rules, &facts, lines.map(http::HeaderValue::as_bytes), clock::now());
        }
        if !context.buffers.reserve_for_reply(reply).await {
            return Err(Error::new_up(OVER_ITS_SHARE));
        }
        context
            .cached
            .iter_mut()
            .try_for_each(|cached| cached.observe(&self.0.cache, &context.rules.config, &mut session.cache, reply))
    }

    fn upstream_response_body_filter(
        &self,
        _: &mut Session,
        chunk: &mut Option<Bytes>,
        is_last: bool,
        context: &mut ProxyContext,
    ) -> Result<Option<Duration>> {
        context.note_body(chunk.as_ref().map_or(0, Bytes::len), is_last);
        Ok(None)
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        reply: &mut ResponseHeader,
        context: &mut ProxyContext,
    ) -> Result<()> {
        context.bodiless = session.req_header().method == http::Method::HEAD || reply.status == 304;
        context.cached.iter().try_for_each(|cached| cached.update(reply))?;
        if reply.status != 101 {
            headers::remove_hop_by_hop(reply);
        }
        if session.req_header().version == http::Version::HTTP_10 {
            reply.remove_header(&header::TRANSFER_ENCODING);
        }
        if !reply.status.is_informational() {
            let (request, phase) = (session.req_header(), session.cache.phase());
            let is_passed = cache_hooks::result(phase) == CacheResult::Pass && request.method.is_safe();
            let reason = context.cached.as_ref().and_then(|cached| cached.not_stored).unwrap_or(NotStored::Request);
            if is_passed {
                REQUESTS.own().not_stored[reason as usize].add(1);
                MISSES.record(request.uri.path(), reason);
            }
            reply.append_header("cache-status", &*cache_hooks::status(phase, is_passed.then_some(reason)))?;
            context.add_pass(self.0, reply)?;
            context.cached.iter().try_for_each(|cached| cached.restore_tracking(request, reply))?;
        }
        reply.insert_header("x-request-id", &context.exchange.id[..])
    }

    fn response_body_filter(
        &self,
        session: &mut Session,
        chunk: &mut Option<Bytes>,
        is_last: bool,
        context: &mut ProxyContext,
    ) -> Result<Option<Duration>> {
        let length = chunk.as_ref().map_or(0, Bytes::len);
        // Pingora would send it over HTTP/2.
        chunk.take_if(|_| context.bodiless);
        if !context.buffers.note_chunk(length) {
            return Err(Error::new_up(OVER_ITS_SHARE));
        }
        context.fill.pace(session, &self.0.cache.fill_room, &mut context.buffers, chunk, is_last);
        Ok(None)
    }

    async fn fail_to_proxy(&self, session: &mut Session, error: &Error, context: &mut ProxyContext) -> FailToProxy {
        let is_gone =
            matches!(error.etype(), ErrorType::ReadError | ErrorType::WriteError | ErrorType::ConnectionClosed);
        // The origin's read timeout also runs while it waits for the rest of the body.
        let is_slow = *error.etype() == TOO_SLOW
            || (*error.etype() == ErrorType::ReadTimedout && context.upload.is_stalled(&context.rules.config));
        let by_client = is_by_client(error) || is_slow;
        if *error.etype() == OVER_ITS_SHARE {
            tracing::warn!("a client or a path has used its share of the memory or of the connections to the origin");
        } else if !by_client && !session.was_upgraded() {
            // Only the kind: the error's text may quote the request.
            tracing::warn!(request_id = %context.exchange.id.escape_ascii(), "the origin failed: {}", error.etype().as_str());
        }
        let is_unanswered = session.response_written().is_none_or(|reply| reply.status.is_informational());
        if is_unanswered && !session.was_upgraded() && !(by_client && is_gone) {
            session.set_keepalive(None);
            let _ = match error.etype() {
                ErrorType::HTTPStatus(413) => context.refuse(BODY_TOO_LARGE, session).await,
                _ if is_slow => context.refuse(BODY_TOO_SLOW, session).await,
                _ if by_client => context.refuse(Refusal::bad_request("the request cannot be read"), session).await,
                _ => {
                    session::write_prepared(&context.exchange, precheck::fallback_page(&context.rules.config), session)
                        .await
                }
            };
        }
        FailToProxy {
            error_code: session.response_written().map_or(0, |reply| reply.status.as_u16()),
            can_reuse_downstream: false,
        }
    }

    fn suppress_error_log(&self, _: &Session, _: &ProxyContext, _: &Error) -> bool {
        true
    }

    async fn logging(&self, session: &mut Session, error: Option<&Error>, context: &mut ProxyContext) {
        SCOPE.with(|scope| scope.client_failed.set(error.is_some_and(is_by_client)));
        context.origin_connection = None;
        if let Some(slot) = context.slot.take() {
            // A stale page hides the origin's failure.
            let is_stale = cache_hooks::result(session.cache.phase()) == CacheResult::Stale;
            match error {
                Some(error) if is_by_client(error) || *error.etype() == OVER_ITS_SHARE => slot.end(Progress::Released),
                None if !is_stale => slot.end(Progress::Succeeded),
                _ => slot.end(Progress::Failed),
            }
        }
        context.fill.finish(context.rules.config.timeouts.write.0).await;
        if context.forwarding.is_some() {
            // 499 is the usual mark of a client that left first.
            let status = session.response_written().map_or(499, |reply| reply.status.as_u16());
            context.exchange.end_at_site(status, cache_hooks::result(session.cache.phase()));
            if cache_hooks::is_not_stored(session.cache.phase()) && status < 500 && status != 429 {
                self.0.cache.forget_if_expired(session.cache.cache_key());
            }
        }
    }
}
