//! The operators' port: metrics, the operator API and the dashboard.

mod auth;
mod error;
mod export;
mod input;
mod operations;
mod probes;
mod routes;
mod scrape;
mod server;
mod status;
mod tls;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderName, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::{mpsc, oneshot};

use self::auth::Caller;
use self::error::ApiError;
use self::routes::{Route, Spec};
pub use self::server::Server;
use crate::edge::Gateway;
use crate::web::{self, Asset};

const OPENAPI: &str = include_str!("../../conf/openapi.json");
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
    let openapi = Asset { content_type: "application/json", text: OPENAPI };
    let add = |router: Router<Admin>, Route { spec, handler }| {
        router.route(spec.path, handler.route_layer(middleware::from_fn_with_state((admin.clone(), spec), guard)))
    };
    (routes::table().into_iter().fold(Router::new(), add))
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

/// What every call goes through before its handler.
async fn guard(State((admin, spec)): State<(Admin, Spec)>, request: Request, next: Next) -> Result<Response, ApiError> {
    let caller = Caller::identify(&admin.gateway.rules.load().config.admin, request.headers())?;
    caller.require_one_of(spec.scopes)?;
    let (mut head, body) = request.into_parts();
    let body = input::check(&spec, &head.uri, body).await?;
    head.extensions.insert(caller);
    Ok(next.run(Request::from_parts(head, body.into())).await)
}
