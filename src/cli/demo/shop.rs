//! The demo's origin: its pages, a sign-in that takes any name, and a checkout that takes no money.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::rounds::Demo;
use crate::cli::client::Operator;
use crate::domain::ids::UserId;
use crate::domain::terms::Mode;
use crate::gate::auth::jwt::Jwt;

type Shared = State<Arc<Demo>>;
type ErrorReply = (StatusCode, Json<Value>);

pub async fn serve(socket: std::net::TcpListener, demo: Arc<Demo>) -> anyhow::Result<()> {
    demo.begin().await;
    let router = Router::new()
        .route("/demo/state", get(state))
        .route("/demo/login", post(login))
        .route("/demo/logout", post(async || session("; Max-Age=0")))
        .route("/demo/orders/{order}/{step}", post(settle))
        .route("/demo/round/{mode}", post(round))
        .merge(super::slow_page::routes(&demo))
        .fallback(async |uri: Uri| crate::admin::page(crate::web::shop(uri.path())))
        .with_state(demo);
    socket.set_nonblocking(true)?;
    Ok(axum::serve(tokio::net::TcpListener::from_std(socket)?, router).await?)
}

fn failure(error: anyhow::Error) -> ErrorReply {
    (StatusCode::BAD_REQUEST, Json(json!({"code": "bad_request", "message": format!("{error:#}")})))
}

fn session(value: &str) -> Response {
    ([(header::SET_COOKIE, format!("session={value}; Path=/; HttpOnly; SameSite=Lax"))], Json(json!({})))
        .into_response()
}

async fn state(State(demo): Shared, headers: HeaderMap) -> Json<Value> {
    // A cookie from an earlier demo has another secret, so ask the signer whether this one is ours.
    let cookie =
        headers.get(header::COOKIE).and_then(|line| crate::gate::request::cookies::cookie(line.as_bytes(), "session"));
    let user = cookie.and_then(Jwt::split).filter(|jwt| demo.has_signed(jwt));
    let user =
        user.and_then(|jwt| jwt.with_claims(|json| Some(serde_json::from_slice::<Value>(json).ok()?["sub"].take())));
    Json(json!({"user": user, "crowd": demo.crowd > 0, "sales": demo.rounds()}))
}

async fn login(State(demo): Shared, Json(body): Json<Value>) -> Result<Response, ErrorReply> {
    let user = body["user"].as_str().and_then(|name| UserId::new(name.trim()));
    let user = user.ok_or_else(|| failure(anyhow::anyhow!("a name is 1 to 255 bytes of plain text")))?;
    Ok(session(&demo.login(&user)))
}

async fn settle(
    State(demo): Shared,
    Path((order, step)): Path<(String, String)>,
) -> Result<(StatusCode, Json<Value>), ErrorReply> {
    let relay = async {
        anyhow::ensure!(step == "pay" || step == "cancel", "the checkout can only pay or cancel");
        let operator = Operator::new(&demo.config)?;
        let reply = operator.send(operator.request(reqwest::Method::POST, &["orders", &order, &step])).await?;
        anyhow::Ok((reply.status(), Json(reply.json().await?)))
    };
    relay.await.map_err(failure)
}

async fn round(demo: Shared, Path(mode): Path<Mode>, headers: HeaderMap) -> Result<Json<Value>, ErrorReply> {
    // This runs in a task of its own, so that a visitor who leaves cannot stop it half-way.
    let shared = demo.0.clone();
    let started = tokio::spawn(async move { shared.next_round(mode).await }).await;
    started.unwrap_or_else(|error| Err(error.into())).map_err(failure)?;
    Ok(state(demo, headers).await)
}
