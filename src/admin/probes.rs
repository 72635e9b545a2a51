//! `/healthz` and `/readyz`, for a supervisor and a load balancer.

use axum::http::StatusCode;

use crate::health;

pub async fn live() -> (StatusCode, String) {
    verdict("ok", health::problems().into_iter().filter(|line| line.starts_with(health::SERVING_THREADS)).collect())
}

pub async fn ready() -> (StatusCode, String) {
    verdict("ready", health::problems())
}

fn verdict(fine: &str, problems: Vec<String>) -> (StatusCode, String) {
    if problems.is_empty() {
        return (StatusCode::OK, format!("{fine}\n"));
    }
    (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n")
}
