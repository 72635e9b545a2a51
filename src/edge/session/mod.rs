//! Reads and answers a request that Pingora has parsed, over HTTP/1 or HTTP/2.

mod order_stream;

use std::sync::Arc;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use pingora::Result;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;

use super::Gateway;
use super::precheck::Outcome;
use super::reply::exchange::{Exchange, FieldValue};
use super::reply::prepared::{MOST_PER_WRITE, PreparedReply};
use crate::config::Config;
use crate::gate::Rules;
use crate::gate::reply::{Kind, Reply};
use crate::gate::request::facts::{Facts, Peer};

const REQUEST_ID: &str = "x-request-id";
/// Room for the usual headers of an API reply, and the date that Pingora adds.
const USUAL_FIELDS: usize = 6;
/// An entry in a header map, beside its text.
const BYTES_PER_FIELD: usize = 128;

pub fn fields(request: &RequestHeader) -> impl Iterator<Item = (&str, &[u8])> {
    let authority = request.uri.authority().map(|authority| ("host", authority.as_str().as_bytes()));
    authority.into_iter().chain(request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())))
}

pub fn facts<'a>(config: &Config, peer: Peer, request: &'a RequestHeader) -> Facts<'a> {
    Facts::gather(config, peer, request.method.as_str(), request.raw_path(), fields(request))
}

/// The memory of a parsed header.
pub fn header_bytes(request: &RequestHeader) -> usize {
    let field_bytes = |(name, value): (&str, &[u8])| name.len() + value.len() + BYTES_PER_FIELD;
    request.raw_path().len() + fields(request).map(field_bytes).sum::<usize>()
}

pub fn declared_length(request: &RequestHeader) -> Option<usize> {
    crate::domain::ids::decimal(request.headers.get(header::CONTENT_LENGTH)?.as_bytes())
}

/// Returns false, having written nothing, for a request that is for the proxy.
pub async fn respond(
    gateway: &Gateway,
    rules: &Arc<Rules>,
    exchange: &mut Exchange,
    outcome: Outcome,
    mut body: Vec<u8>,
    session: &mut ServerSession,
) -> Result<bool> {
    let reply = match outcome {
        Outcome::Proxy | Outcome::UnknownSession(_) => return Ok(false),
        Outcome::Reply(reply) => reply,
        Outcome::Prepared(reply) => return write_prepared(exchange, reply, session).await.map(|()| true),
        Outcome::Store(request) if request.is_stream() => {
            return Box::pin(order_stream::send(gateway, exchange, request, session)).await.map(|()| true);
        }
        Outcome::Store(request) => Box::pin(exchange.run(gateway, &request, &mut body)).await,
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
    let mut head = head(exchange, reply, config);
    if reply.kind != Kind::Preflight {
        head.headers.append(header::CONTENT_LENGTH, body.len().into());
    }
    send(head.into(), body.into(), session).await
}

pub async fn write_prepared(exchange: &Exchange, reply: PreparedReply, session: &mut ServerSession) -> Result<()> {
    let mut head = reply.head().http2.clone();
    head.headers.extend(reply.age_seconds.map(|age| (header::AGE, age.into())));
    append(&mut head.headers, REQUEST_ID, FieldValue::Made(&exchange.id));
    head.headers.extend(reply.length().map(|length| (header::CONTENT_LENGTH, length.into())));
    send(head.into(), reply.length().map_or_else(Bytes::new, |_| reply.prepared.body.clone()), session).await
}

async fn send(header: ResponseHeader, mut body: Bytes, session: &mut ServerSession) -> Result<()> {
    let has_body = !body.is_empty() && session.req_header().method != http::Method::HEAD;
    session.write_response_header(Box::new(header)).await?;
    while has_body && body.len() > MOST_PER_WRITE {
        session.write_response_body(body.split_to(MOST_PER_WRITE), false).await?;
    }
    if has_body { session.write_response_body(body, true).await } else { session.finish_body().await }
}

/// Built without Pingora's `insert_header`, which parses each name again.
fn head(exchange: &Exchange, reply: Reply, config: &Config) -> Parts {
    let (mut head, ()) = http::Response::new(()).into_parts();
    head.status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    head.headers = HeaderMap::with_capacity(USUAL_FIELDS);
    exchange.headers(
        reply,
        config,
        #[inline(always)]
        |name, value| append(&mut head.headers, name, value),
    );
    if matches!(reply.kind, Kind::Html { .. }) {
        head.headers.extend(config.site.headers.clone());
    }
    head
}

#[inline(always)]
fn append(headers: &mut HeaderMap, name: &'static str, value: FieldValue<'_>) {
    let value = match value {
        FieldValue::Fixed(text) => Ok(HeaderValue::from_static(text)),
        FieldValue::Made(bytes) => HeaderValue::from_bytes(bytes),
    };
    // We make every value ourselves, of visible characters.
    let Ok(mut value) = value else { return };
    // A value that never repeats would only churn HTTP/2's header table.
    value.set_sensitive(name == REQUEST_ID);
    headers.append(HeaderName::from_static(name), value);
}
