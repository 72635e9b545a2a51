//! Refuses what a call would otherwise ignore: `refund?quantity=1` must not refund the whole order.

use std::collections::BTreeMap;

use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::Uri;
use serde::de::IgnoredAny;

use super::error::ApiError;
use super::routes::Spec;
use crate::config::shared;

const MOST_BODY_BYTES: usize = 64 << 10;

/// Returns the body, which it has read.
pub async fn check(spec: &Spec, uri: &Uri, body: Body) -> Result<Bytes, ApiError> {
    let Spec { parameters, fields, .. } = spec;
    let query = Query::<Vec<(String, String)>>::try_from_uri(uri);
    let Query(query) = query.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
    only("parameter", parameters, query.iter().map(|(name, _)| name))?;

    let most_bytes = if spec.takes_rules { shared::MOST_BYTES } else { MOST_BODY_BYTES };
    let body = axum::body::to_bytes(body, most_bytes).await;
    let body = body.map_err(|_| ApiError::bad_request(format!("the body is cut short, or over {most_bytes} bytes")))?;
    match serde_json::from_slice::<Option<BTreeMap<String, IgnoredAny>>>(&body) {
        Ok(given) => only("body field", fields, given.unwrap_or_default().keys())?,
        _ if body.trim_ascii().is_empty() => {}
        _ if fields.is_empty() => return Err(ApiError::bad_request("this call takes no body")),
        _ => return Err(ApiError::bad_request("the body must be a JSON object")),
    }
    Ok(body)
}

fn only<'a>(kind: &str, known: &[&str], mut given: impl Iterator<Item = &'a String>) -> Result<(), ApiError> {
    let Some(name) = given.find(|name| !known.contains(&name.as_str())) else { return Ok(()) };
    let known = if known.is_empty() { "none".into() } else { format!("`{}`", known.join("`, `")) };
    Err(ApiError::bad_request(format!("the {kind} `{name}` is unknown; this call takes {known}")))
}
