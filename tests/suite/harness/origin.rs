//! A stand-in for the shop's site, or for any other HTTP service that Dropgate calls.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::Request,
    http::HeaderMap,
    middleware::{self, Next},
};
use parking_lot::Mutex;

use super::{Background, free_address};

/// A request that reached the origin.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Origin {
    pub address: SocketAddr,
    router: Router,
    seen: Arc<Mutex<Vec<Seen>>>,
    server: Option<Background>,
}

impl Origin {
    /// Answers every request with 200 `origin {path and query}`.
    pub fn start() -> Self {
        Self::serve(Router::new().fallback(|request: Request| async move { format!("origin {}", request.uri()) }))
    }

    /// Answers with `router`, once each request's body has been read and recorded.
    pub fn serve(router: Router) -> Self {
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let record = seen.clone();
        let router = router.layer(middleware::from_fn(move |request: Request, next: Next| {
            let record = record.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
                let (target, headers) = (head.uri.to_string(), head.headers.clone());
                record.lock().push(Seen { target, headers, body: body.clone() });
                next.run(Request::from_parts(head, Body::from(body))).await
            }
        }));
        let mut origin = Self { address: free_address(), router, seen, server: None };
        origin.restart();
        origin
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    /// How many requests asked for this path and query.
    pub fn hits(&self, target: &str) -> usize {
        self.seen.lock().iter().filter(|seen| seen.target == target).count()
    }

    /// Closes the port and every connection.
    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        let router = self.router.clone();
        self.server = Some(Background::serve(self.address, async |listener| {
            axum::serve(listener, router).await.unwrap();
        }));
    }
}
