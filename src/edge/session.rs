//! Asks the gate for a request that Pingora has parsed, over HTTP/1 or HTTP/2, and writes its reply.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;
use pingora::{ErrorType, OrErr, Result};

use super::Gateway;
use super::exchange::{Exchange, Next};
use super::page::Fresh;
use crate::config::Config;
use crate::gate::facts::{Facts, Peer};
use crate::gate::reply::{Kind, Reply};
use crate::gate::{Errand, Rules};
use crate::orders::order::Status;
use crate::telemetry::counts::Path;

/// Pingora's HTTP/2 write timeout spans a whole write, so a large body goes out in pieces of this size.
pub const MOST_PER_WRITE: usize = 32 << 10;
const REQUEST_ID: &str = "x-request-id";
const STREAM_LIFE: Duration = Duration::from_secs(300);
/// How often a stream looks at an order that is about to be confirmed, and at one that awaits payment.
const QUEUED_POLL: Duration = Duration::from_millis(100);
const HELD_POLL: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(15);

pub fn fields(request: &RequestHeader) -> impl Iterator<Item = (&str, &[u8])> {
    let authority = request.uri.authority().map(|authority| ("host", authority.as_str().as_bytes()));
    authority.into_iter().chain(request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())))
}

pub fn facts<'a>(config: &Config, peer: Peer, request: &'a RequestHeader) -> Facts<'a> {
    Facts::gather(config, peer, request.method.as_str(), request.raw_path(), fields(request))
}

pub fn declared_length(request: &RequestHeader) -> Option<usize> {
    crate::ids::decimal(request.headers.get(http::header::CONTENT_LENGTH)?.as_bytes())
}

/// Returns false, having written nothing, for a request that is the site's.
pub async fn respond(
    gateway: &Gateway,
    rules: &Arc<Rules>,
    exchange: &Exchange,
    next: Next,
    mut body: Vec<u8>,
    session: &mut ServerSession,
) -> Result<bool> {
    let reply = match next {
        Next::Site => return Ok(false),
        Next::Reply(reply) => reply,
        Next::Asset(asset) => return write_page(exchange, asset, session).await.map(|()| true),
        Next::Errand(errand) if errand.is_stream() => {
            return Box::pin(stream(gateway, exchange, errand, session)).await.map(|()| true);
        }
        Next::Errand(errand) => Box::pin(exchange.run(gateway, &errand, &mut body)).await,
    };
    write(exchange, reply, &rules.config, body, session).await.map(|()| true)
}

pub async fn write(
    exchange: &Exchange,
    reply: Reply,
    config: &Config,
    body: Vec<u8>,
    session: &mut ServerSession,
) -> Result<()> {
    let mut header = header(exchange, reply, config)?;
    if reply.kind != Kind::Preflight {
        header.insert_header(http::header::CONTENT_LENGTH, body.len())?;
    }
    send(header, body.into(), session).await
}

pub async fn write_page(exchange: &Exchange, fresh: Fresh, session: &mut ServerSession) -> Result<()> {
    let mut header = ResponseHeader::from(fresh.top().http2.clone());
    fresh.age_seconds.into_iter().try_for_each(|age| header.insert_header(http::header::AGE, age))?;
    header.insert_header(http::HeaderName::from_static(REQUEST_ID), header_value(REQUEST_ID, &exchange.id)?)?;
    fresh.length().into_iter().try_for_each(|length| header.insert_header(http::header::CONTENT_LENGTH, length))?;
    send(header, fresh.length().map_or_else(Bytes::new, |_| fresh.reply.body.clone()), session).await
}

pub async fn send(header: ResponseHeader, mut body: Bytes, session: &mut ServerSession) -> Result<()> {
    let has_body = !body.is_empty() && session.req_header().method != http::Method::HEAD;
    session.write_response_header(Box::new(header)).await?;
    while has_body && body.len() > MOST_PER_WRITE {
        session.write_response_body(body.split_to(MOST_PER_WRITE), false).await?;
    }
    if has_body { session.write_response_body(body, true).await } else { session.finish_body().await }
}

fn header(exchange: &Exchange, reply: Reply, config: &Config) -> Result<ResponseHeader> {
    let mut header = ResponseHeader::build_no_case(reply.status, Some(6))?;
    let mut result = Ok(());
    exchange.headers(reply, config, |name, value| {
        let value = header_value(name, value);
        if let Err(error) = value.and_then(|value| header.insert_header(http::HeaderName::from_static(name), value)) {
            result = Err(error);
        }
    });
    result.map(|()| header)
}

fn header_value(name: &str, value: &[u8]) -> Result<http::HeaderValue> {
    let mut value = http::HeaderValue::from_bytes(value).or_err(ErrorType::InternalError, "a reply's header")?;
    // A value that never repeats would only churn HTTP/2's header table.
    value.set_sensitive(name == REQUEST_ID);
    Ok(value)
}

/// Server-sent events: the caller's orders, whenever they change, until none can change by itself.
async fn stream(gateway: &Gateway, exchange: &Exchange, errand: Errand, session: &mut ServerSession) -> Result<()> {
    let (config, mut body) = (&errand.rules.config, Vec::new());
    let (reply, mut orders) = match errand.orders(&gateway.store, &mut body).await {
        Ok(found) => found,
        Err(refusal) => return write(exchange, exchange.refuse(refusal, &mut body), config, body, session).await,
    };
    exchange.end(reply, Path::Store, Some(&errand.stall));
    let mut header = header(exchange, Reply { kind: Kind::EventStream, ..reply }, config)?;
    if session.req_header().version == http::Version::HTTP_11 {
        header.insert_header(http::header::TRANSFER_ENCODING, "chunked")?;
    }
    session.write_response_header(Box::new(header)).await?;
    let (started, mut sent, mut sent_at) = (Instant::now(), Vec::new(), Instant::now());
    loop {
        if body != sent || sent_at.elapsed() > HEARTBEAT {
            let event = if body == sent { b":\n\n".to_vec() } else { [b"data: ", &body[..], b"\n\n"].concat() };
            session.write_response_body(event.into(), false).await?;
            sent.clone_from(&body);
            sent_at = Instant::now();
        }
        if !orders.iter().any(|order| order.status.is_unsettled())
            || started.elapsed() > STREAM_LIFE
            || gateway.is_draining()
        {
            return session.finish_body().await;
        }
        let is_fresh =
            started.elapsed() < 20 * QUEUED_POLL && orders.iter().any(|order| order.status == Status::Queued);
        if let Ok(read) =
            tokio::time::timeout(if is_fresh { QUEUED_POLL } else { HELD_POLL }, session.read_body_or_idle(true)).await
        {
            // The client has left.
            return read.map(drop);
        }
        if let Ok((_, now)) = errand.orders(&gateway.store, &mut body).await {
            orders = now;
        }
    }
}
