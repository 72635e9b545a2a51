//! Reads and answers a request that Pingora has parsed, over HTTP/1 or HTTP/2.

mod order_stream;

use std::sync::Arc;

use bytes::Bytes;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;
use pingora::{ErrorType, OrErr, Result};

use super::Gateway;
use super::precheck::Outcome;
use super::reply::exchange::Exchange;
use super::reply::prepared::{MOST_PER_WRITE, PreparedReply};
use crate::config::Config;
use crate::gate::Rules;
use crate::gate::reply::{Kind, Reply};
use crate::gate::request::facts::{Facts, Peer};

const REQUEST_ID: &str = "x-request-id";

pub fn fields(request: &RequestHeader) -> impl Iterator<Item = (&str, &[u8])> {
    let authority = request.uri.authority().map(|authority| ("host", authority.as_str().as_bytes()));
    authority.into_iter().chain(request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())))
}

pub fn facts<'a>(config: &Config, peer: Peer, request: &'a RequestHeader) -> Facts<'a> {
    Facts::gather(config, peer, request.method.as_str(), request.raw_path(), fields(request))
}

pub fn declared_length(request: &RequestHeader) -> Option<usize> {
    crate::domain::ids::decimal(request.headers.get(http::header::CONTENT_LENGTH)?.as_bytes())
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
    let mut header = header(exchange, reply, config)?;
    if reply.kind != Kind::Preflight {
        header.insert_header(http::header::CONTENT_LENGTH, body.len())?;
    }
    send(header, body.into(), session).await
}

pub async fn write_prepared(exchange: &Exchange, reply: PreparedReply, session: &mut ServerSession) -> Result<()> {
    let mut header = ResponseHeader::from(reply.head().http2.clone());
    reply.age_seconds.into_iter().try_for_each(|age| header.insert_header(http::header::AGE, age))?;
    header.insert_header(http::HeaderName::from_static(REQUEST_ID), header_value(REQUEST_ID, &exchange.id)?)?;
    reply.length().into_iter().try_for_each(|length| header.insert_header(http::header::CONTENT_LENGTH, length))?;
    send(header, reply.length().map_or_else(Bytes::new, |_| reply.prepared.body.clone()), session).await
}

async fn send(header: ResponseHeader, mut body: Bytes, session: &mut ServerSession) -> Result<()> {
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
