//! The operators' port: metrics, the operator API and the dashboard.

mod auth;
mod calls;
mod error;
mod fleet;
mod guard;
mod input;
mod probes;
mod relay;
mod routes;
mod scrape;
mod server;
mod tls;

use std::sync::Arc;

use anyhow::{Context, anyhow};
use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderName, header};
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use self::error::ApiError;
pub use self::error::status_of;
pub use self::fleet::Fleet;
use self::guard::guard;
use self::routes::Route;
pub use self::server::Server;
use crate::edge::Gateway;
use crate::ledger::Batchers;
use crate::web::{self, Asset};

const OPENAPI: &str = include_str!("../../conf/openapi.json");
const POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'";
/// Replies hold what buyers chose, such as their names: nothing may keep them or take them for a page.
const REPLY_HEADERS: [(HeaderName, &str); 2] =
    [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];

/// What only the process's main loop can do. A signal has nobody to tell when it is `done`.
pub enum Command {
    Reload { options: Options, done: Done<Applied> },
    Rollback { to: Option<u64>, options: Options, done: Done<Applied> },
    Apply { body: Arc<str>, options: Options, done: Done<Applied> },
    Upgrade { done: Done<u32> },
}

type Done<T> = Option<oneshot::Sender<anyhow::Result<T>>>;

pub struct Options {
    pub who: String,
    pub force: bool,
    pub dry_run: bool,
}

/// What a reload, an `apply` or a rollback did or, in a dry run, would do.
#[derive(Serialize)]
pub struct Applied {
    pub changes: Vec<String>,
    pub revision: Option<u64>,
    /// The revision is a new one.
    pub published: bool,
    pub notices: Vec<String>,
}

#[derive(Clone)]
struct Admin {
    gateway: &'static Gateway,
    fleet: Arc<Fleet>,
    commands: mpsc::Sender<Command>,
}

impl Admin {
    fn batchers(&self) -> anyhow::Result<&'static Batchers> {
        let batchers = self.gateway.service.store.batchers.as_deref();
        batchers.context("this process is a gateway and has no ledger; ask a worker")
    }

    async fn command<T>(&self, command: impl FnOnce(Done<T>) -> Command) -> Result<T, ApiError> {
        let (done, result) = oneshot::channel();
        self.commands.try_send(command(Some(done))).map_err(|_| anyhow!("the process is busy or stopping"))?;
        result.await.context("the process is stopping")?.map_err(ApiError::refused)
    }
}

/// Everything that the admin port serves.
#[derive(Clone)]
pub struct Api(Router);

impl Api {
    pub fn new(gateway: &'static Gateway, fleet: Arc<Fleet>, commands: mpsc::Sender<Command>) -> Api {
        let router = router(Admin { gateway, fleet, commands });
        calls::export::answer_with(gateway);
        relay::answer_with(&gateway.service.channel, router.clone());
        Api(router)
    }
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
