//! Pingora's proxy to the site, and the gate for requests that are not plain enough for the lane.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header;
use pingora::cache::key::{CacheHashKey, HashBinary};
use pingora::cache::{CacheKey, CacheMeta, CacheOptionOverrides, CachePhase, NoCacheReason, RespCacheable};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorSource, ErrorType, OkOrErr, Result};
use pingora_proxy::{FailToProxy, ProxyHttp, Session};

use super::Gateway;
use super::cache_policy::{self, Lookup};
use super::exchange::{BODY_TOO_LARGE, Exchange, Next};
use super::fill::Fill;
use super::forward::Forwarding;
use super::handover::LOAN;
use super::origins::Backend;
use super::session;
use crate::clock::Now;
use crate::config::Config;
use crate::gate::facts::Facts;
use crate::gate::reply::Refusal;
use crate::gate::{Rules, route};
use crate::tasks::Permit;
use crate::telemetry::counts::CacheResult;

const IDLE_ORIGIN_CONNECTION: Duration = Duration::from_secs(30);
const TOO_LARGE: ErrorType = ErrorType::HTTPStatus(413);

pub struct SiteProxy(pub &'static Gateway);

pub struct Visit {
    rules: Arc<Rules>,
    exchange: Exchange,
    /// Set for a request that the gate has passed on to the site.
    forwarding: Option<Forwarding>,
    /// The page's key, and whether the request has credentials.
    cached_as: Option<(CacheKey, bool)>,
    backend: Option<Arc<Backend>>,
    at_origin: Option<Permit>,
    fill: Fill,
    /// The reply is to a HEAD, or a 304. To fill the cache a body is fetched all the same.
    bodiless: bool,
    body_bytes: usize,
}

impl Visit {
    fn count_body(&mut self, chunk: Option<&Bytes>, is_last: bool) -> Result<()> {
        self.body_bytes += chunk.map_or(0, Bytes::len);
        if is_last {
            LOAN.with(|loan| loan.body_is_read.set(true));
        }
        if self.body_bytes > self.rules.config.bounds.body.0 { Err(Error::new_down(TOO_LARGE)) } else { Ok(()) }
    }

    async fn refuse(&mut self, refusal: Refusal, session: &mut Session) -> Result<()> {
        let mut body = Vec::new();
        self.forwarding = None;
        session::write(&self.exchange, self.exchange.refuse(refusal, &mut body), &self.rules.config, body, session)
            .await
    }

    /// A reply of our own in the site's place.
    async fn stand_in(
        &self,
        status: u16,
        extra: (header::HeaderName, &[u8]),
        body: Bytes,
        session: &mut Session,
    ) -> Result<()> {
        let mut reply = ResponseHeader::build(status, Some(5))?;
        reply.insert_header(header::CONTENT_TYPE, "text/html; charset=utf-8")?;
        reply.insert_header(header::CACHE_CONTROL, "no-store")?;
        reply.insert_header(header::CONTENT_LENGTH, body.len())?;
        reply.insert_header("x-request-id", &self.exchange.id[..])?;
        reply.insert_header(extra.0, extra.1)?;
        session::send(reply, body, session).await
    }

    async fn fall_back(&self, session: &mut Session) -> Result<()> {
        let page =
            self.rules.config.site.fallback.clone().unwrap_or(Bytes::from_static(crate::web::FALLBACK.as_bytes()));
        self.stand_in(503, (header::RETRY_AFTER, b"5"), page, session).await
    }
}

fn is_by_client(error: &Error) -> bool {
    *error.esource() == ErrorSource::Downstream || matches!(error.etype(), ErrorType::HTTPStatus(400..500))
}

/// The origin answered a cacheable request, and the cache did not take the reply.
fn is_not_stored(phase: CachePhase) -> bool {
    use NoCacheReason::{OriginNotCache, ResponseTooLarge, StorageError};
    matches!(
        phase,
        CachePhase::Disabled(OriginNotCache | ResponseTooLarge | StorageError) | CachePhase::RevalidatedNoCache(_)
    )
}

/// `None` for a request that must go to the origin as it is.
fn cached_as(
    gateway: &Gateway,
    config: &Config,
    facts: &Facts<'_>,
    request: &RequestHeader,
) -> Option<(CacheKey, bool)> {
    let lookup = Lookup::of(config, facts, session::fields(request))?;
    let hash = gateway.cache.key(&lookup);
    // To fill the cache Pingora would ask for the whole file, which may be far too large for it.
    if request.headers.contains_key(header::RANGE) {
        gateway.cache.fresh(hash, || session::fields(request), Now::read())?;
    }
    let mut key = CacheKey::new(lookup.target, "");
    key.set_primary_bin_override(hash);
    Some((key, lookup.has_credentials))
}

fn https_location(host: &[u8], port: u16, target: &[u8]) -> Option<Vec<u8>> {
    let authority = http::uri::Authority::try_from(host).ok().filter(|_| target.starts_with(b"/"))?;
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    Some([format!("https://{}{port}", authority.host()).as_bytes(), target].concat())
}

/// Returns whether the request has been answered. If not, it is for the cache or the origin.
async fn admit(gateway: &Gateway, session: &mut Session, visit: &mut Visit) -> Result<bool> {
    let rules = visit.rules.clone();
    let config = &*rules.config;
    let (peer, is_last) = LOAN.with(|loan| (loan.peer, loan.is_last));
    if is_last || gateway.is_draining() {
        session.set_keepalive(None);
    }
    let declared =
        session.get_header(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if declared.is_some_and(|length| length > config.bounds.body.0) {
        return Err(Error::new_down(TOO_LARGE));
    }
    visit.count_body(None, session.is_body_empty())?;
    if route::under_prefix(session.req_header().raw_path(), &config.prefix).is_some() {
        // The API ignores a body, but one left unread would cost the connection.
        if session.get_header(header::EXPECT).is_some() && !session.is_body_empty() {
            session.write_continue_response().await?;
        }
        let mut is_done = session.is_body_done() || session.is_body_empty();
        while !is_done {
            let chunk = session.read_request_body().await?;
            // With HTTP/2 trailers the body ends in `None` while `is_body_done` stays false.
            is_done = chunk.is_none() || session.is_body_done();
            visit.count_body(chunk.as_ref(), is_done)?;
        }
    }

    let facts = session::facts(config, peer, session.req_header());
    // An origin answers TRACE with the request that it got, and so with our secret.
    if facts.method == "TRACE" || (facts.host.is_empty() && session.req_header().version == http::Version::HTTP_11) {
        return visit
            .refuse(Refusal::bad_request("the method is TRACE, or there is no Host"), session)
            .await
            .map(|()| true);
    }
    if let Some(https) = config.listen.https.filter(|_| config.listen.redirect && !facts.https) {
        let location =
            https_location(facts.host, https.port(), facts.target).or_err(ErrorType::HTTPStatus(400), "no host")?;
        visit.exchange.end_at_site(308, CacheResult::Pass);
        return visit.stand_in(308, (header::LOCATION, &location), Bytes::new(), session).await.map(|()| true);
    }
    let mut body = Vec::new();
    let next = visit.exchange.ask_gate(gateway, &rules, &facts, &mut body);
    if !matches!(next, Next::Site) {
        return session::respond(gateway, &rules, &visit.exchange, next, body, session).await;
    }
    if config.site.origins.is_empty() && !config.site.maintenance {
        return visit.refuse(route::NOT_FOUND, session).await.map(|()| true);
    }
    visit.cached_as = cached_as(gateway, config, &facts, session.req_header());
    let (client, https, host) = (facts.client, facts.https, facts.host.into());
    // A body could shape the reply, and is no part of the key.
    visit.cached_as.take_if(|_| !session.is_body_empty());
    let without_cookies = config.cache.ignore_cookies && visit.cached_as.is_some();
    visit.forwarding = Some(Forwarding { client, https, host, without_cookies });
    if config.site.maintenance { visit.fall_back(session).await.map(|()| true) } else { Ok(false) }
}

#[async_trait]
impl ProxyHttp for SiteProxy {
    type CTX = Visit;

    fn new_ctx(&self) -> Visit {
        let (rules, exchange) = (self.0.rules.load_full(), Exchange::start(Now::read()));
        Visit {
            rules,
            exchange,
            forwarding: None,
            cached_as: None,
            backend: None,
            at_origin: None,
            fill: Fill::default(),
            bodiless: false,
            body_bytes: 0,
        }
    }

    /// Leaves out the compression module, which would sit idle in every request.
    fn init_downstream_modules(&self, _: &mut pingora::modules::http::HttpModules) {}

    async fn request_filter(&self, session: &mut Session, visit: &mut Visit) -> Result<bool> {
        // Only the client has been spoken to so far, so any failure is its own.
        admit(self.0, session, visit).await.map_err(|error| error.into_down())
    }

    async fn request_body_filter(
        &self,
        session: &mut Session,
        chunk: &mut Option<Bytes>,
        is_last: bool,
        visit: &mut Visit,
    ) -> Result<()> {
        if session.was_upgraded() { Ok(()) } else { visit.count_body(chunk.as_ref(), is_last) }
    }

    fn request_cache_filter(&self, session: &mut Session, visit: &mut Visit) -> Result<()> {
        if let Some((key, _)) = &visit.cached_as {
            let (cache, mut waiting) = (&self.0.cache, CacheOptionOverrides::default());
            waiting.wait_timeout = Some(visit.rules.config.timeouts.origin.0);
            let lock = cache.unshared.get(&key.primary_bin()).is_none().then_some(&cache.lock as _);
            session.cache.enable(cache, None, None, lock, Some(waiting));
            session.cache.set_max_file_size_bytes(visit.rules.config.cache.max_object.0);
        }
        Ok(())
    }

    fn cache_key_callback(&self, _: &Session, visit: &mut Visit) -> Result<CacheKey> {
        visit.cached_as.as_ref().map(|(key, _)| key.clone()).or_err(ErrorType::InternalError, "no cache key")
    }

    fn response_cache_filter(&self, _: &Session, reply: &ResponseHeader, visit: &mut Visit) -> Result<RespCacheable> {
        let (key, has_credentials) = visit.cached_as.as_ref().or_err(ErrorType::InternalError, "no cache key")?;
        let verdict = cache_policy::judge(&visit.rules.config, *has_credentials, reply);
        // An error says nothing of the page, and a struggling origin needs requests to wait their turn.
        if verdict.is_cacheable() {
            self.0.cache.unshared.remove(&key.primary_bin());
        } else if reply.status.is_success() || reply.status.is_redirection() {
            self.0.cache.unshared.insert(key.primary_bin(), ());
        }
        Ok(verdict)
    }

    fn cache_vary_filter(&self, meta: &CacheMeta, _: &mut Visit, request: &RequestHeader) -> Option<HashBinary> {
        self.0.cache.variance(&cache_policy::varies_on(meta.response_header()), || session::fields(request))
    }

    /// The request that found a page expired waits for the origin, and the others need not.
    fn should_serve_stale(&self, session: &mut Session, _: &mut Visit, error: Option<&Error>) -> bool {
        error.map_or_else(|| session.cache.is_cache_locked(), |error| *error.esource() == ErrorSource::Upstream)
    }

    async fn upstream_peer(&self, _: &mut Session, visit: &mut Visit) -> Result<Box<HttpPeer>> {
        let permit = visit.at_origin.take().or_else(|| self.0.connections.to_origin());
        visit.at_origin =
            Some(permit.ok_or_else(|| Error::new_up(ErrorType::Custom("too many requests are waiting for it")))?);
        let backend = self.0.origins.pick().ok_or_else(|| Error::new_up(ErrorType::ConnectNoRoute))?;
        let mut peer = HttpPeer::new(backend.address, backend.url.scheme() == "https", backend.host().into());
        let (options, timeouts) = (&mut peer.options, visit.rules.config.timeouts);
        options.connection_timeout = Some(timeouts.origin_connect.0);
        options.total_connection_timeout = Some(2 * timeouts.origin_connect.0);
        (options.read_timeout, options.write_timeout) = (Some(timeouts.origin.0), Some(timeouts.origin.0));
        options.idle_timeout = Some(IDLE_ORIGIN_CONNECTION);
        visit.backend = Some(backend);
        Ok(Box::new(peer))
    }

    fn fail_to_connect(&self, _: &mut Session, _: &HttpPeer, visit: &mut Visit, mut error: Box<Error>) -> Box<Error> {
        visit.backend.iter().for_each(|backend| backend.mark(Err(anyhow::anyhow!(error.etype().as_str().to_owned()))));
        error.set_retry(self.0.origins.any_healthy());
        error
    }

    async fn upstream_request_filter(
        &self,
        _: &mut Session,
        request: &mut RequestHeader,
        visit: &mut Visit,
    ) -> Result<()> {
        let forwarding = visit.forwarding.as_ref().or_err(ErrorType::InternalError, "the gate was not asked")?;
        forwarding.apply(&visit.rules.config, &visit.exchange.id, request)
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        reply: &mut ResponseHeader,
        visit: &mut Visit,
    ) -> Result<()> {
        visit.bodiless = session.req_header().method == http::Method::HEAD || reply.status == 304;
        reply.insert_header("x-request-id", &visit.exchange.id[..])
    }

    fn response_body_filter(
        &self,
        session: &mut Session,
        chunk: &mut Option<Bytes>,
        is_last: bool,
        visit: &mut Visit,
    ) -> Result<Option<Duration>> {
        visit.fill.pace(&mut session.cache, &self.0.cache.fill_room, chunk, is_last);
        // Pingora would send it over HTTP/2.
        chunk.take_if(|_| visit.bodiless);
        Ok(None)
    }

    async fn fail_to_proxy(&self, session: &mut Session, error: &Error, visit: &mut Visit) -> FailToProxy {
        let is_gone =
            matches!(error.etype(), ErrorType::ReadError | ErrorType::WriteError | ErrorType::ConnectionClosed);
        let by_client = is_by_client(error);
        if !by_client {
            // Only the kind: the error's text may quote the request.
            tracing::warn!(request_id = %visit.exchange.id.escape_ascii(), "the origin failed: {}", error.etype().as_str());
        }
        if session.response_written().is_none_or(|reply| reply.status.is_informational()) && !(by_client && is_gone) {
            session.set_keepalive(None);
            let _ = match error.etype() {
                ErrorType::HTTPStatus(413) => visit.refuse(BODY_TOO_LARGE, session).await,
                _ if by_client => visit.refuse(Refusal::bad_request("the request cannot be read"), session).await,
                _ => visit.fall_back(session).await,
            };
        }
        FailToProxy {
            error_code: session.response_written().map_or(0, |reply| reply.status.as_u16()),
            can_reuse_downstream: false,
        }
    }

    fn suppress_error_log(&self, _: &Session, _: &Visit, _: &Error) -> bool {
        true
    }

    async fn logging(&self, session: &mut Session, error: Option<&Error>, visit: &mut Visit) {
        LOAN.with(|loan| loan.client_failed.set(error.is_some_and(is_by_client)));
        if visit.forwarding.is_some() {
            let cache = match session.cache.phase() {
                CachePhase::Hit | CachePhase::Revalidated => CacheResult::Hit,
                CachePhase::Stale | CachePhase::StaleUpdating => CacheResult::Stale,
                CachePhase::Miss | CachePhase::Expired => CacheResult::Miss,
                _ => CacheResult::Pass,
            };
            // 499 is the usual mark of a client that left first.
            let status = session.response_written().map_or(499, |reply| reply.status.as_u16());
            visit.exchange.end_at_site(status, cache);
            if is_not_stored(session.cache.phase()) && status < 500 && status != 429 {
                self.0.cache.forget_if_expired(session.cache.cache_key());
            }
        }
    }
}
