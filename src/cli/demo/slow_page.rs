//! A page that the demo's shop makes slowly, and a rush on it, to show the waiting room.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use futures_util::future::join_all;
use tokio::sync::{Mutex, Semaphore};

use super::rounds::Demo;
use crate::tasks;

pub const RUSH: &str = "/demo/rush";
const SLOW: &str = "/demo/slow";
const WORKERS: usize = 4;
const PAGE_TIME: Duration = Duration::from_millis(250);
const VISITORS: u32 = 400;
const ARRIVING_FOR: Duration = Duration::from_secs(5);
/// Ends a rush whose visitors are never let in.
const LONGEST_RUSH: Duration = Duration::from_secs(120);

struct SlowShop {
    url: String,
    workers: Semaphore,
    /// Held while a rush lasts, so that there is one at a time.
    rush: Arc<Mutex<()>>,
}

/// The rush starts on request, so that the rest of the demo is not behind the room.
pub fn routes(demo: &Demo) -> Router<Arc<Demo>> {
    if demo.crowd == 0 {
        return Router::new();
    }
    let url = format!("http://{}{SLOW}", demo.addresses.public);
    let shop = SlowShop { url, workers: Semaphore::new(WORKERS), rush: Arc::default() };
    Router::new().route(RUSH, get(start_rush)).route(SLOW, get(slow)).with_state(Arc::new(shop))
}

async fn slow(State(shop): State<Arc<SlowShop>>) -> Response {
    let _worker = shop.workers.acquire().await;
    tokio::time::sleep(PAGE_TIME).await;
    page("You are in", "You stay in while you browse. <a href=\"/\">Go to the shop</a>")
}

async fn start_rush(State(shop): State<Arc<SlowShop>>) -> impl IntoResponse {
    if let Ok(only_rush) = shop.rush.clone().try_lock_owned() {
        tokio::spawn(async move {
            let _ = tokio::time::timeout(LONGEST_RUSH, rush(&shop.url)).await;
            drop(only_rush);
        });
    }
    let (rate, seconds) = (WORKERS as f64 / PAGE_TIME.as_secs_f64(), ARRIVING_FOR.as_secs());
    let text = format!(
        "{VISITORS} visitors are heading for a page that the shop can make {rate} times a second. You follow them in \
         {seconds} seconds. If you hold an order, or were let in lately, you skip the line: try a private window."
    );
    ([(header::REFRESH, format!("{seconds}; url={SLOW}"))], page("A crowd is on its way", &text))
}

async fn rush(url: &str) -> reqwest::Result<()> {
    let http = &tasks::http_client(LONGEST_RUSH).no_proxy().pool_max_idle_per_host(0).build()?;
    let arrive = |number| async move {
        tokio::time::sleep(ARRIVING_FOR * number / VISITORS).await;
        wait_in_line(http, url).await
    };
    join_all((0..VISITORS).map(arrive)).await;
    Ok(())
}

/// As a browser does: keeps the cookie, and comes back when it is told to.
async fn wait_in_line(http: &reqwest::Client, url: &str) -> reqwest::Result<()> {
    let mut cookie = String::new();
    loop {
        let reply = http.get(url).header(header::ACCEPT, "text/html").header(header::COOKIE, &cookie).send().await?;
        if reply.status() != StatusCode::SERVICE_UNAVAILABLE {
            return Ok(());
        }
        let field = |name| reply.headers().get(name)?.to_str().ok()?.split(';').next();
        cookie = field(header::SET_COOKIE).map_or(cookie, str::to_owned);
        let seconds = field(header::RETRY_AFTER).and_then(|text| text.parse().ok()).unwrap_or(1);
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
}

fn page(title: &str, text: &str) -> Response {
    let html = format!(
        r#"<!doctype html><html lang="en"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>{title}</title>
<main style="max-width:26rem;margin:30vh auto 0;font:1rem/1.55 system-ui,sans-serif"><h1>{title}</h1><p>{text}</p></main>"#
    );
    ([(header::CACHE_CONTROL, "no-store")], Html(html)).into_response()
}
