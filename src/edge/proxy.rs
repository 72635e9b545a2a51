//! Pingora's proxy to the site, and the gate for requests that are not plain enough for the lane.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header;
use pingora::cache::key::{CacheHashKey, HashBinary};
use pingora::cache::{CacheKey, CacheMeta, CacheOptionOverrides, CachePhase, NoCacheReason, RespCacheable};
use pingora::http::authority::{RawTargetAuthority, raw_target_authority};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorSource, ErrorType, OkOrErr, Result};
use pingora_proxy::{FailToProxy, ProxyHttp, Session};

use super::Gateway;
use super::cache_policy::{self, Lookup, Url};
use super::exchange::{BODY_TOO_LARGE, BODY_TOO_SLOW, Exchange, Next};
use super::fill::Fill;
use super::forward::Forwarding;
use super::handover::LOAN;
use super::origins::Backend;
use super::upload::{TOO_LARGE, TOO_SLOW, Upload};
use super::{cache_headers, session};
use crate::clock::{self, Now};
use crate::config::{Config, Listen};
use crate::gate::facts::Facts;
use crate::gate::reply::Refusal;
use crate::gate::{Rules, route};
use crate::ids::stable_hash;
use crate::semaphore::{FairPermit, KeyedPermit};
use crate::telemetry::counts::CacheResult;

const IDLE_ORIGIN_CONNECTION: Duration = Duration::from_secs(30);
/// A request that cannot be repeated must not race the origin's close of an idle connection, so it has a pool of its
/// own. Servers keep a connection for a second at least.
const IDLE_BEFORE_UNREPEATABLE: Duration = Duration::from_millis(900);
/// How long a WebSocket or an event stream may be quiet.
const IDLE_STREAM: Duration = Duration::from_secs(3600);
/// Our own bounds refused the request, and the origin was not asked.
const OVER_ITS_SHARE: ErrorType = ErrorType::Custom("over its share");

pub struct SiteProxy(pub &'static Gateway);

pub struct Visit {
    rules: Arc<Rules>,
    exchange: Exchange,
    /// Set for a request that the gate has passed on to the site.
    forwarding: Option<Forwarding>,
    cached_as: Option<CachedAs>,
    backend: Option<Arc<Backend>>,
    origin_connection: Option<FairPermit>,
    /// Held until the origin has answered.
    unanswered: Option<KeyedPermit>,
    /// The headers with which the origin confirmed a stored page.
    not_modified: Option<http::HeaderMap>,
    fill: Fill,
    /// The reply is to a HEAD, or a 304. To fill the cache a body is fetched all the same.
    bodiless: bool,
    upload: Upload,
}

struct CachedAs {
    key: CacheKey,
    has_credentials: bool,
    /// If not, the request goes to the origin as it is, and the reply only tells whether the page is storable.
    uses_cache: bool,
}

impl Visit {
    fn count_body(&mut self, chunk: Option<&Bytes>, is_last: bool) -> Result<()> {
        self.upload.count(&self.rules.config, chunk.map_or(0, Bytes::len), is_last)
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

/// `None` for a request that has nothing to do with the cache.
fn cached_as(gateway: &Gateway, config: &Config, facts: &Facts<'_>, request: &RequestHeader) -> Option<CachedAs> {
    let lookup = Lookup::of(config, facts, session::fields(request))?;
    let (cache, hash) = (&gateway.cache, gateway.cache.key(&lookup));
    let has = |name| request.headers.contains_key(name);
    // To fill the cache Pingora drops the request's conditions and range, and turns HEAD into GET.
    let uses_cache = if has(header::IF_MATCH) || has(header::IF_UNMODIFIED_SINCE) {
        return None;
    } else if has(header::RANGE) {
        cache.fresh(hash, || session::fields(request), Now::read()).map(|_| true)?
    } else if request.method == http::Method::HEAD || has(header::IF_NONE_MATCH) || has(header::IF_MODIFIED_SINCE) {
        cache.is_storable(hash)
    } else {
        true
    };
    let mut key = CacheKey::new(lookup.url.target, "");
    key.set_primary_bin_override(hash);
    Some(CachedAs { key, has_credentials: lookup.has_credentials, uses_cache })
}

/// Also remembers the verdict, for the next request for that page.
fn judge(gateway: &Gateway, config: &Config, cached_as: &CachedAs, reply: &ResponseHeader) -> RespCacheable {
    let verdict = cache_policy::judge(config, cached_as.has_credentials, reply);
    // An error says nothing of the page, and a struggling origin needs requests to wait their turn.
    if verdict.is_cacheable() || reply.status.is_success() || reply.status.is_redirection() {
        gateway.cache.storable.insert(cached_as.key.primary_bin(), verdict.is_cacheable());
    }
    verdict
}

/// A `Host` without a port came to port 80, however that is mapped to ours. Its HTTPS port is then 443.
fn https_location(listen: &Listen, host: &[u8], target: &[u8]) -> Option<Vec<u8>> {
    let authority = http::uri::Authority::try_from(host).ok().filter(|_| target.starts_with(b"/"))?;
    let own = listen.https.filter(|_| authority.port_u16().is_some_and(|port| port != 80)).map(|https| https.port());
    let port = own.filter(|port| *port != 443).map(|port| format!(":{port}"));
    Some([format!("https://{}{}", authority.host(), port.unwrap_or_default()).as_bytes(), target].concat())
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

/// Whether the reply may stay open and quiet.
fn asks_for_stream(request: &RequestHeader) -> bool {
    request.headers.contains_key(header::UPGRADE)
        || request.headers.get(header::ACCEPT).is_some_and(|accepted| accepted == "text/event-stream")
}

/// Returns whether the request has been answered. If not, it is for the cache or the origin.
async fn admit(gateway: &Gateway, session: &mut Session, visit: &mut Visit) -> Result<bool> {
    let rules = visit.rules.clone();
    let config = &*rules.config;
    let (peer, is_last) = LOAN.with(|loan| (loan.peer, loan.is_last));
    if is_last || gateway.is_draining() {
        session.set_keepalive(None);
    }
    if session::declared_length(session.req_header()).is_some_and(|length| length > config.bounds.body.0) {
        return Err(Error::new_down(TOO_LARGE));
    }
    to_origin_form(session.req_header_mut())?;
    if route::under_prefix(session.req_header().raw_path(), &config.prefix).is_some() {
        // The API ignores a body, but one left unread would cost the connection.
        if session.get_header(header::EXPECT).is_some() && !session.is_body_empty() {
            session.write_continue_response().await?;
        }
        let mut is_done = session.is_body_done() || session.is_body_empty();
        visit.upload.start(config, is_done);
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
    // A balancer's health check may name no host to redirect to.
    if config.listen.redirect && !facts.https && !(facts.host.is_empty() && facts.method == "OPTIONS") {
        let location =
            https_location(&config.listen, facts.host, facts.target).or_err(ErrorType::HTTPStatus(400), "no host")?;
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
            origin_connection: None,
            unanswered: None,
            not_modified: None,
            fill: Fill::default(),
            bodiless: false,
            upload: Upload::default(),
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
        if let Some(CachedAs { key, uses_cache: true, .. }) = &visit.cached_as {
            let (cache, mut waiting) = (&self.0.cache, CacheOptionOverrides::default());
            waiting.wait_timeout = Some(visit.rules.config.timeouts.origin.0);
            let lock = (cache.storable.get(&key.primary_bin()) != Some(false)).then_some(&cache.lock as _);
            session.cache.enable(cache, None, None, lock, Some(waiting));
            session.cache.set_max_file_size_bytes(visit.rules.config.cache.max_object.0);
        }
        Ok(())
    }

    fn cache_key_callback(&self, _: &Session, visit: &mut Visit) -> Result<CacheKey> {
        visit.cached_as.as_ref().map(|cached_as| cached_as.key.clone()).or_err(ErrorType::InternalError, "no cache key")
    }

    fn response_cache_filter(&self, _: &Session, reply: &ResponseHeader, visit: &mut Visit) -> Result<RespCacheable> {
        let cached_as = visit.cached_as.as_ref().or_err(ErrorType::InternalError, "no cache key")?;
        let Some(not_modified) = &visit.not_modified else {
            return Ok(judge(self.0, &visit.rules.config, cached_as, reply));
        };
        let mut updated = reply.clone();
        cache_headers::update(&mut updated, not_modified)?;
        // The cookie is for this client alone, and the stored body was made without it.
        updated.remove_header(&header::SET_COOKIE);
        if cache_policy::varies_on(&updated) != cache_policy::varies_on(reply) {
            return Ok(RespCacheable::Uncacheable(NoCacheReason::OriginNotCache));
        }
        Ok(judge(self.0, &visit.rules.config, cached_as, &updated))
    }

    fn cache_vary_filter(&self, meta: &CacheMeta, _: &mut Visit, request: &RequestHeader) -> Option<HashBinary> {
        self.0.cache.variance(&cache_policy::varies_on(meta.response_header()), || session::fields(request))
    }

    /// The request that found a page expired waits for the origin, and the others need not.
    fn should_serve_stale(&self, session: &mut Session, _: &mut Visit, error: Option<&Error>) -> bool {
        let Some(error) = error else { return session.cache.is_cache_locked() };
        // Pingora closes the client's connection after any failure but an error status.
        if !matches!(error.etype(), ErrorType::HTTPStatus(_)) {
            session.set_keepalive(None);
        }
        *error.esource() == ErrorSource::Upstream
    }

    async fn upstream_peer(&self, session: &mut Session, visit: &mut Visit) -> Result<Box<HttpPeer>> {
        if let (Some(forwarding), None) = (&visit.forwarding, &visit.origin_connection) {
            let (connections, path) = (&self.0.connections, stable_hash(session.req_header().uri.path()));
            let client = visit.rules.config.policy.address_key(forwarding.client);
            visit.unanswered = connections.unanswered.try_acquire(path.into(), connections.to_origins.free());
            visit.origin_connection =
                visit.unanswered.as_ref().and_then(|_| connections.to_origins.try_acquire(client));
        }
        visit.origin_connection.as_ref().ok_or_else(|| Error::new_up(OVER_ITS_SHARE))?;
        let is_empty = session.is_body_empty();
        let is_repeatable = is_empty && session.req_header().method.is_idempotent();
        let backend = self.0.origins.pick().ok_or_else(|| Error::new_up(ErrorType::ConnectNoRoute))?;
        let mut peer = HttpPeer::new(backend.address, backend.url.scheme() == "https", backend.host().into());
        let (options, timeouts) = (&mut peer.options, visit.rules.config.timeouts);
        options.connection_timeout = Some(timeouts.origin_connect.0);
        options.total_connection_timeout = Some(2 * timeouts.origin_connect.0);
        (options.read_timeout, options.write_timeout) = (Some(timeouts.origin.0), Some(timeouts.origin.0));
        options.idle_timeout = Some(if is_repeatable { IDLE_ORIGIN_CONNECTION } else { IDLE_BEFORE_UNREPEATABLE });
        if is_empty && asks_for_stream(session.req_header()) {
            options.read_timeout = Some(IDLE_STREAM);
            LOAN.with(|loan| loan.deadline_ns.set(Some(clock::steady_ns() + timeouts.origin.nanos())));
        }
        peer.group_key = is_repeatable.into();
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
        session: &mut Session,
        request: &mut RequestHeader,
        visit: &mut Visit,
    ) -> Result<()> {
        let forwarding = visit.forwarding.as_ref().or_err(ErrorType::InternalError, "the gate was not asked")?;
        visit.upload.start(&visit.rules.config, session.is_body_empty());
        // HTTP/1.0 needs no `Host`, but the origin is spoken to in HTTP/1.1.
        if let Some(backend) = visit.backend.as_ref().filter(|_| forwarding.host.is_empty()) {
            request.insert_header(header::HOST, backend.url.authority())?;
        }
        forwarding.apply(&visit.rules.config, &visit.exchange.id, request)
    }

    async fn upstream_response_filter(
        &self,
        session: &mut Session,
        reply: &mut ResponseHeader,
        visit: &mut Visit,
    ) -> Result<()> {
        if reply.status.is_informational() && reply.status != 101 {
            return Ok(());
        }
        visit.unanswered = None;
        if session.is_body_empty() {
            LOAN.with(|loan| loan.deadline_ns.set(None));
            session.set_read_timeout(None);
        }
        let request = session.req_header();
        if let Some(forwarding) = visit.forwarding.as_ref().filter(|_| !request.method.is_safe())
            && (reply.status.is_success() || reply.status.is_redirection())
        {
            self.0.cache.invalidate(Url {
                https: forwarding.https,
                host: &forwarding.host,
                target: request.raw_path(),
            });
        }
        match &visit.cached_as {
            Some(cached_as) if !cached_as.uses_cache => {
                let mut as_whole = reply.clone();
                if reply.status == 304 {
                    as_whole.set_status(200)?;
                }
                judge(self.0, &visit.rules.config, cached_as, &as_whole);
            }
            Some(_) if reply.status == 304 => visit.not_modified = Some(reply.headers.clone()),
            _ => {}
        }
        Ok(())
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        reply: &mut ResponseHeader,
        visit: &mut Visit,
    ) -> Result<()> {
        visit.bodiless = session.req_header().method == http::Method::HEAD || reply.status == 304;
        visit.not_modified.iter().try_for_each(|headers| cache_headers::update(reply, headers))?;
        if reply.status != 101 {
            cache_headers::remove_hop_by_hop(reply);
        }
        if session.req_header().version == http::Version::HTTP_10 {
            reply.remove_header(&header::TRANSFER_ENCODING);
        }
        reply.insert_header("x-request-id", &visit.exchange.id[..])
    }

    fn response_body_filter(
        &self,
        session: &mut Session,
        chunk: &mut Option<Bytes>,
        is_last: bool,
        visit: &mut Visit,
    ) -> Result<Option<Duration>> {
        // Pingora would send it over HTTP/2.
        chunk.take_if(|_| visit.bodiless);
        visit.fill.pace(session, &self.0.cache.fill_room, chunk, is_last);
        Ok(None)
    }

    async fn fail_to_proxy(&self, session: &mut Session, error: &Error, visit: &mut Visit) -> FailToProxy {
        let is_gone =
            matches!(error.etype(), ErrorType::ReadError | ErrorType::WriteError | ErrorType::ConnectionClosed);
        // The origin's read timeout also runs while it waits for the rest of the body.
        let is_slow = *error.etype() == TOO_SLOW
            || (*error.etype() == ErrorType::ReadTimedout && visit.upload.is_stalled(&visit.rules.config));
        let by_client = is_by_client(error) || is_slow;
        if *error.etype() == OVER_ITS_SHARE {
            tracing::warn!("a client or a path has used its share of the connections to the origin, and gets 503");
        } else if !by_client && !session.was_upgraded() {
            // Only the kind: the error's text may quote the request.
            tracing::warn!(request_id = %visit.exchange.id.escape_ascii(), "the origin failed: {}", error.etype().as_str());
        }
        let is_unanswered = session.response_written().is_none_or(|reply| reply.status.is_informational());
        if is_unanswered && !session.was_upgraded() && !(by_client && is_gone) {
            session.set_keepalive(None);
            let _ = match error.etype() {
                ErrorType::HTTPStatus(413) => visit.refuse(BODY_TOO_LARGE, session).await,
                _ if is_slow => visit.refuse(BODY_TOO_SLOW, session).await,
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
        visit.origin_connection = None;
        visit.fill.finish(visit.rules.config.timeouts.write.0).await;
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
