//! Calls that need the ledger, made on a gateway. A worker runs them as its own.

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Serialize};

use super::auth::Caller;
use super::guard::ArrivedAt;
use crate::domain::time::Millis;
use crate::fleet::{Channel, Question};

/// Large enough for the audit of the largest catalogue.
const MOST_REPLY_BYTES: usize = 128 << 20;
const JSON: &str = "application/json";

#[derive(Serialize, Deserialize)]
struct RelayedCall {
    caller: Caller,
    method: String,
    uri: String,
    body: String,
}

impl Question for RelayedCall {
    const TOPIC: &str = "operator call";
    /// The status and the body.
    type Reply = (u16, String);
}

pub(super) async fn forward(
    channel: &Channel,
    caller: Caller,
    ArrivedAt(arrived_at): ArrivedAt,
    head: &Parts,
    body: &[u8],
) -> Result<Response> {
    let (method, uri, body) = (head.method.to_string(), head.uri.to_string(), String::from_utf8_lossy(body).into());
    let (status, body) = channel.ask_worker(&RelayedCall { caller, method, uri, body }, arrived_at).await?;
    Ok((StatusCode::from_u16(status)?, [(header::CONTENT_TYPE, JSON)], body).into_response())
}

/// Makes this worker answer the calls that gateways relay to it.
pub(super) fn answer_with(channel: &Channel, router: Router) {
    channel.on(move |call, arrived_at| answer(router.clone(), call, arrived_at));
}

async fn answer(
    router: Router,
    RelayedCall { caller, method, uri, body }: RelayedCall,
    at: Millis,
) -> Result<(u16, String)> {
    let request = Request::builder().method(method.as_str()).uri(uri).header(header::CONTENT_TYPE, JSON);
    let request = request.extension(caller).extension(ArrivedAt(at)).body(Body::from(body))?;
    let response = TowerToHyperService::new(router).call(request).await?;
    let status = response.status().as_u16();
    let body = axum::body::to_bytes(response.into_body(), MOST_REPLY_BYTES).await?;
    Ok((status, String::from_utf8(body.into())?))
}
