//! What every call goes through: its token and scope, its input, its way to a worker, and its record in the history.

use std::time::Duration;

use axum::extract::{RawPathParams, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use super::auth::Caller;
use super::error::ApiError;
use super::routes::{NeedsLedger, Spec};
use super::{Admin, input, relay};
use crate::clock;
use crate::config::file::Scope;
use crate::domain::time::Millis;

/// How long an operator's call waits for its record to be stored. It is stored later in any case.
const STORE_TIMEOUT: Duration = Duration::from_millis(500);

/// When the call reached the fleet, at whichever process. A handler gets this as an `Extension`.
#[derive(Clone, Copy)]
pub struct ArrivedAt(pub Millis);

pub async fn guard(
    State((admin, spec)): State<(Admin, Spec)>,
    path: RawPathParams,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    let arrived_at = *head.extensions.get_or_insert_with(|| ArrivedAt(clock::wall()));
    // A gateway has identified the caller of a relayed call already.
    let caller = match head.extensions.get::<Caller>() {
        Some(caller) => caller.clone(),
        None => Caller::identify(&admin.gateway.rules.load().config.admin, &head.headers)?,
    };
    caller.require_one_of(spec.scopes)?;
    let body = input::check(&spec, &head.uri, body).await?;
    let needs_ledger = || match spec.needs_ledger {
        NeedsLedger::Never => false,
        NeedsLedger::WithParameters => head.uri.query().is_some_and(|query| !query.is_empty()),
        NeedsLedger::If(is_needed) => is_needed(&admin.gateway.rules.load(), &body),
        NeedsLedger::Always => true,
    };
    if admin.gateway.service.store.ledger().is_none() && needs_ledger() {
        return Ok(relay::forward(&admin.gateway.service.channel, caller, arrived_at, &head, &body).await?);
    }

    let (who, query) = (caller.name.clone(), head.uri.query().unwrap_or_default().to_owned());
    head.extensions.insert(caller);
    let running = next.run(Request::from_parts(head, body.clone().into()));
    if !spec.is_recorded || query.split('&').any(|pair| pair == "dry_run=true") {
        return Ok(running.await);
    }
    // The record of an erasure must not keep the id.
    let target = path.iter().next().filter(|_| spec.method != Method::DELETE).map_or("", |(_, value)| value).to_owned();
    // A task of its own, so that the call is recorded even if its client hangs up.
    let recording = tokio::spawn(async move {
        let response = running.await;
        if !matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) {
            let body = if spec.takes_rules { "".into() } else { String::from_utf8_lossy(&body) };
            let (call, detail) = (format!("{} {}", spec.method, spec.path), format!("{query} {body}"));
            admin.fleet.record(&who, &call, &target, detail.trim(), response.status());
            if spec.scopes.contains(&Scope::Operate) {
                let storing =
                    tokio::spawn(async move { admin.fleet.store_actions(&admin.gateway.service.store).await });
                let _ = tokio::time::timeout(STORE_TIMEOUT, storing).await;
            }
        }
        response
    });
    Ok(recording.await.map_err(anyhow::Error::from)?)
}
