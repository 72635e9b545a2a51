//! A shop with a fixed number of workers. `/shop/N` keeps one of them for N milliseconds.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;

use crate::subjects::PAGE_MARK;

pub struct Origin {
    pub address: SocketAddr,
    workers: Semaphore,
    /// Every page takes this many times as long.
    pub slowdown: AtomicU32,
    busy_micros: AtomicU64,
}

impl Origin {
    /// It serves until the runtime ends.
    pub fn start(workers: usize) -> Result<Arc<Self>> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(4096)?;
        let (address, workers) = (listener.local_addr()?, Semaphore::new(workers));
        let origin = Arc::new(Self { address, workers, slowdown: 1.into(), busy_micros: 0.into() });
        let routes = Router::new().route("/shop/{millis}", get(page)).with_state(origin.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(origin)
    }

    /// The time that the workers have spent on pages so far.
    pub fn busy(&self) -> Duration {
        Duration::from_micros(self.busy_micros.load(Relaxed))
    }
}

async fn page(State(origin): State<Arc<Origin>>, Path(millis): Path<u64>) -> impl IntoResponse {
    // As in a real shop, the work goes on even if the client has left.
    let work = tokio::spawn(async move {
        let _worker = origin.workers.acquire().await;
        let started = Instant::now();
        tokio::time::sleep(Duration::from_millis(millis) * origin.slowdown.load(Relaxed)).await;
        origin.busy_micros.fetch_add(started.elapsed().as_micros() as u64, Relaxed);
    });
    let _ = work.await;
    ([("cache-control", "private, no-store")], Html(PAGE_MARK))
}
