//! Calls that need the ledger, made on a gateway. They go through Redis to a worker, which runs them as its own.

use anyhow::{Context, Result};
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Serialize};

use super::auth::Caller;
use super::{Admin, Api};
use crate::deduct::redis::fleet::relay::Topic;

/// The audit of the largest catalogue fits.
const MOST_REPLY_BYTES: usize = 128 << 20;
const JSON: &str = "application/json";

#[derive(Serialize, Deserialize)]
struct Call {
    caller: Caller,
    method: String,
    uri: String,
    body: String,
}

#[derive(Serialize, Deserialize)]
struct Reply {
    status: u16,
    body: String,
}

pub(super) async fn forward(admin: &Admin, caller: Caller, head: &Parts, body: &[u8]) -> Result<Response> {
    let link = admin.gateway.service.store.link().context("this process has neither a ledger nor Redis")?;
    let (method, uri, body) = (head.method.to_string(), head.uri.to_string(), String::from_utf8_lossy(body).into());
    let (call, config) =
        (serde_json::to_string(&Call { caller, method, uri, body })?, admin.gateway.rules.load().config.clone());
    let Reply { status, body } = serde_json::from_str(&link.ask_worker(Topic::Call, &call, &config.secrets).await?)?;
    Ok((StatusCode::from_u16(status)?, [(header::CONTENT_TYPE, JSON)], body).into_response())
}

impl Api {
    /// The worker's side of a relayed call.
    pub async fn answer(self, call: String) -> Result<String> {
        let Call { caller, method, uri, body } = serde_json::from_str(&call)?;
        let request = Request::builder().method(method.as_str()).uri(uri).header(header::CONTENT_TYPE, JSON);
        let response = TowerToHyperService::new(self.0).call(request.extension(caller).body(Body::from(body))?).await?;
        let status = response.status().as_u16();
        let body = axum::body::to_bytes(response.into_body(), MOST_REPLY_BYTES).await?;
        Ok(serde_json::to_string(&Reply { status, body: String::from_utf8(body.into())? })?)
    }
}
