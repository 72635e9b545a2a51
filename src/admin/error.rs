//! How the operator API says no.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::domain::store_error::is_transient;

const MOST_REJECTION_BYTES: usize = 4096;

pub type Answer = Result<Json<Value>, ApiError>;

pub struct ApiError {
    status: StatusCode,
    pub body: Value,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &str, message: impl Into<String>) -> ApiError {
        ApiError { status, body: json!({"code": code, "message": message.into()}) }
    }

    pub fn not_found(message: impl Into<String>) -> ApiError {
        ApiError::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn no_sale(id: &str) -> ApiError {
        ApiError::not_found(format!("there is no sale `{id}`"))
    }

    pub fn bad_request(message: impl Into<String>) -> ApiError {
        ApiError::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    /// A refusal with this cause. If the cause is a store that is down, the error says that the call may be repeated.
    pub fn refused(cause: anyhow::Error) -> ApiError {
        if is_transient(&cause) {
            return cause.into();
        }
        ApiError::new(StatusCode::CONFLICT, "refused", format!("{cause:#}"))
    }
}

/// What the API would have answered to a command that came as a signal.
pub fn status_of<T>(result: anyhow::Result<T>) -> StatusCode {
    result.map_or_else(|cause| ApiError::refused(cause).status, |_| StatusCode::OK)
}

/// Anything else is a store that failed, and the call may be repeated.
impl From<anyhow::Error> for ApiError {
    fn from(cause: anyhow::Error) -> ApiError {
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", format!("{cause:#}"))
    }
}

/// axum refuses a wrong method, path, query or body in plain text. This gives those refusals the API's form.
pub async fn in_json(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, MOST_REJECTION_BYTES).await.unwrap_or_default();
    let message = if text.is_empty() { head.status.to_string() } else { String::from_utf8_lossy(&text).into() };
    let message = message.replace("Failed to deserialize query string", "a parameter is wrong");
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head, ApiError::bad_request(message)).into_response()
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self.body)).into_response()
    }
}
