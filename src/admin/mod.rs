//! The operators' port: metrics, the operator API and the dashboard.

mod error;
mod export;
mod input;
mod operations;
mod probes;
mod scrape;
mod server;
mod status;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tokio::sync::{mpsc, oneshot};

use self::error::ApiError;
use self::input::{plain, takes};
pub use self::server::Server;
use crate::edge::Gateway;
use crate::web::{self, Asset};

const POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'";
/// Replies hold what buyers chose, such as their names: nothing may keep them or take them for a page.
const REPLY_HEADERS: [(HeaderName, &str); 2] =
    [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];

/// What only the process's main loop can do. A signal has nobody to tell when it is `done`.
pub enum Command {
    Reload { force: bool, done: Option<oneshot::Sender<anyhow::Result<Vec<String>>>> },
    Upgrade { done: Option<oneshot::Sender<anyhow::Result<u32>>> },
}

#[derive(Clone)]
struct Admin {
    gateway: &'static Gateway,
    role: &'static str,
    commands: mpsc::Sender<Command>,
}

fn router(admin: Admin) -> Router {
    let openapi = Asset { content_type: "application/json", text: include_str!("../../conf/openapi.json") };
    Router::new()
        .route("/status", plain(get(status::status)))
        .route("/orders/{order}/{step}", plain(post(operations::settle)))
        .route("/sales/{sale}/pause", plain(post(operations::set_paused::<true>)))
        .route("/sales/{sale}/resume", plain(post(operations::set_paused::<false>)))
        .route("/sales/{sale}/audit", plain(get(operations::audit)))
        .route("/sales/{sale}/orders", takes(&["format"], &[], get(export::orders)))
        .route("/sales/{sale}/report", plain(get(operations::report)))
        .route("/sales/{sale}/draw", takes(&[], &["public_value"], post(operations::mix)))
        .route("/sales/{sale}/practice/reset", plain(post(operations::reset_practice)))
        .route("/users/{user}", plain(get(operations::user)))
        .route("/reload", takes(&["force"], &[], post(operations::reload)))
        .route("/upgrade", plain(post(operations::upgrade)))
        .route("/cache/purge", takes(&["prefix"], &[], post(operations::purge)))
        .route_layer(middleware::from_fn_with_state(admin.clone(), authorise))
        .route("/metrics", get(scrape::scrape))
        .route("/healthz", get(probes::live))
        .route("/readyz", get(probes::ready))
        .route("/", get(async || page(web::dashboard(""))))
        .route("/assets/{name}", get(async |Path(name): Path<String>| page(web::dashboard(&name))))
        .route("/openapi.json", get(async move || page(Some(openapi))))
        .fallback(async || ApiError::not_found("there is no such path"))
        .layer(middleware::map_response(async |response| (REPLY_HEADERS, error::in_json(response).await)))
        .with_state(admin)
}

pub fn page(asset: Option<Asset>) -> Response {
    let Some(asset) = asset else { return ApiError::not_found("there is no such file").into_response() };
    let headers = [
        (header::CONTENT_TYPE, asset.content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, asset.text).into_response()
}

async fn authorise(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| crate::gate::request::facts::bearer(value.as_bytes()));
    let token = admin.gateway.rules.load().config.admin.token.clone();
    if given.is_none_or(|given| aws_lc_rs::constant_time::verify_slices_are_equal(given, token.as_ref()).is_err()) {
        let refusal = ApiError::new(
            StatusCode::UNAUTHORIZED,
            "unauthenticated",
            "send `Authorization: Bearer` and the admin token",
        );
        return ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
    }
    next.run(request).await
}
