//! A shop with a fixed number of workers. `/shop/N` and `/checkout/N` keep one of them for N milliseconds.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use crate::subjects::PAGE_MARK;

/// The shop's own cache always has this page.
pub const STORED_PATH: &str = "/stored";
/// It takes `LONG_POLL`, and needs no worker.
pub const POLL_PATH: &str = "/poll";
/// The sign-in page, which knows no session.
pub const WHOAMI_PATH: &str = "/whoami";
const LONG_POLL: Duration = Duration::from_secs(25);
const WHOAMI_MS: u64 = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Even,
    /// Its pages' times are log-normal, with the mean that the path names.
    Uneven,
    /// It sends the header at once, and then makes the page.
    Streaming,
    /// Its own cache answers this share of the requests for any page but the checkout.
    Caching(f64),
    /// It answers 502 at once when its workers are busy.
    Shedding,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Well,
    /// Every page takes this many times as long.
    Slower(u32),
    Hanging,
    Failing,
}

pub struct Origin {
    pub address: SocketAddr,
    kind: Kind,
    workers: Arc<Semaphore>,
    pub health: watch::Sender<Health>,
    random: Mutex<fastrand::Rng>,
    busy_micros: AtomicU64,
}

impl Origin {
    /// It serves until the runtime ends.
    pub fn start(kind: Kind, workers: usize) -> Result<Arc<Self>> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(4096)?;
        let origin = Arc::new(Self {
            address: listener.local_addr()?,
            kind,
            workers: Semaphore::new(workers).into(),
            health: watch::Sender::new(Health::Well),
            random: fastrand::Rng::with_seed(1).into(),
            busy_micros: 0.into(),
        });
        let routes = Router::new()
            .route("/shop/{millis}", get(page))
            .route("/{other}/{millis}", get(uncached_page))
            .route(STORED_PATH, get(async || html(PAGE_MARK.into())))
            .route(POLL_PATH, get(long_poll))
            .route(WHOAMI_PATH, get(whoami));
        tokio::spawn(axum::serve(listener, routes.with_state(origin.clone())).into_future());
        Ok(origin)
    }

    /// The time that the workers have spent on pages so far.
    pub fn busy(&self) -> Duration {
        Duration::from_micros(self.busy_micros.load(Relaxed))
    }

    pub fn slowdown(&self) -> u32 {
        if let Health::Slower(times) = *self.health.borrow() { times } else { 1 }
    }

    fn page_time(&self, mean_ms: u64) -> Duration {
        const SPREAD: f64 = 0.5;
        let mut random = self.random.lock();
        let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        let factor = if self.kind == Kind::Uneven { (SPREAD * normal - SPREAD * SPREAD / 2.0).exp() } else { 1.0 };
        Duration::from_millis(mean_ms).mul_f64(factor)
    }

    async fn make_page(self: Arc<Self>, mean_ms: u64) -> Response {
        let (kind, time, worker) = (self.kind, self.page_time(mean_ms), self.workers.clone().try_acquire_owned().ok());
        if *self.health.borrow() == Health::Failing {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        if kind == Kind::Shedding && worker.is_none() {
            return StatusCode::BAD_GATEWAY.into_response();
        }
        // As in a real shop, the work goes on even if the client has left.
        let work = tokio::spawn(async move {
            let _worker = if worker.is_some() { worker } else { self.workers.clone().acquire_owned().await.ok() };
            let _ = self.health.subscribe().wait_for(|health| *health != Health::Hanging).await;
            let started = Instant::now();
            sleep(time * self.slowdown()).await;
            self.busy_micros.fetch_add(started.elapsed().as_micros() as u64, Relaxed);
        });
        let made = async {
            let _ = work.await;
            PAGE_MARK
        };
        if kind == Kind::Streaming {
            return html(Body::from_stream(futures_util::stream::once(async { Ok::<_, Infallible>(made.await) })));
        }
        html(made.await.into())
    }
}

fn html(page: Body) -> Response {
    let headers = [("cache-control", "private, no-store"), ("content-type", "text/html")];
    (headers, [("content-length", PAGE_MARK.len())], page).into_response()
}

async fn page(State(origin): State<Arc<Origin>>, Path(millis): Path<u64>) -> Response {
    let is_stored = matches!(origin.kind, Kind::Caching(share) if origin.random.lock().f64() < share);
    if is_stored { html(PAGE_MARK.into()) } else { origin.make_page(millis).await }
}

async fn uncached_page(State(origin): State<Arc<Origin>>, Path((_, millis)): Path<(String, u64)>) -> Response {
    origin.make_page(millis).await
}

async fn long_poll() -> Response {
    sleep(LONG_POLL).await;
    html(PAGE_MARK.into())
}

async fn whoami(State(origin): State<Arc<Origin>>) -> StatusCode {
    origin.make_page(WHOAMI_MS).await;
    StatusCode::UNAUTHORIZED
}
