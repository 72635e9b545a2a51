//! Refuses what a call would otherwise ignore: `refund?quantity=1` must not refund the whole order.

use axum::extract::{Query, Request};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::MethodRouter;
use serde_json::Value;

use super::Admin;
use super::error::ApiError;

const MOST_BODY_BYTES: usize = 64 << 10;

/// A call that takes these query parameters and these fields of a JSON body, and nothing else.
pub fn takes(
    parameters: &'static [&'static str],
    fields: &'static [&'static str],
    call: MethodRouter<Admin>,
) -> MethodRouter<Admin> {
    call.route_layer(middleware::from_fn(move |request: Request, next: Next| check(parameters, fields, request, next)))
}

/// A call that takes nothing but its path.
pub fn plain(call: MethodRouter<Admin>) -> MethodRouter<Admin> {
    takes(&[], &[], call)
}

async fn check(parameters: &[&str], fields: &[&str], request: Request, next: Next) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let query = Query::<Vec<(String, String)>>::try_from_uri(&head.uri);
    let Query(query) = query.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?;
    only("parameter", parameters, query.iter().map(|(name, _)| name))?;

    let body = axum::body::to_bytes(body, MOST_BODY_BYTES).await;
    let body =
        body.map_err(|_| ApiError::bad_request(format!("the body is cut short, or over {MOST_BODY_BYTES} bytes")))?;
    match serde_json::from_slice(&body) {
        Ok(Value::Object(given)) => only("body field", fields, given.keys())?,
        Ok(Value::Null) => {}
        _ if body.trim_ascii().is_empty() => {}
        _ if fields.is_empty() => return Err(ApiError::bad_request("this call takes no body")),
        _ => return Err(ApiError::bad_request("the body must be a JSON object")),
    }
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

fn only<'a>(kind: &str, known: &[&str], mut given: impl Iterator<Item = &'a String>) -> Result<(), ApiError> {
    let Some(name) = given.find(|name| !known.contains(&name.as_str())) else { return Ok(()) };
    let known = if known.is_empty() { "none".into() } else { format!("`{}`", known.join("`, `")) };
    Err(ApiError::bad_request(format!("the {kind} `{name}` is unknown; this call takes {known}")))
}
