//! The public port and the process around it: protocols, bounds, the site, the cache, signals and telemetry.

mod acme;
mod addresses;
mod bounds;
mod browsers;
mod cache;
mod cache_rules;
mod clients;
mod compression;
mod folder;
mod framing;
mod fuzz;
mod http2;
mod http2_frames;
mod lifecycle;
mod logs;
mod memory;
mod metrics;
mod origins;
mod parity;
mod paths;
mod site;
mod slow_clients;
mod stuck_thread;
mod timeouts;
mod tls;
mod unread;

use axum::{Router, http::request::Parts, response::IntoResponse};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Mutex, MutexGuard};

use crate::harness::*;

const HOUR: (&str, &str) = ("cache-control", "max-age=3600");
const PHONE: &str = "/drop/sales/launch/products/phone";

/// Tests that open thousands of sockets take turns, because they share this process's descriptors.
async fn heavy_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let maximum = getrlimit(Resource::Nofile).maximum;
    assert!(maximum.is_none_or(|limit| limit >= 16_000), "this test needs `ulimit -Hn` of 16000 or more");
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    TURN.lock().await
}

/// An origin that answers every request with `answer`.
fn origin_with<R: IntoResponse>(answer: impl Fn(&Parts) -> R + Clone + Send + Sync + 'static) -> Origin {
    Origin::serve(Router::new().fallback(move |head: Parts| std::future::ready(answer(&head).into_response())))
}

/// As `Origin::start`, with replies that may be cached.
fn static_site() -> Origin {
    origin_with(|head| ([HOUR], format!("origin {}", head.uri)))
}

/// A gateway in front of `origin`.
async fn before(origin: &Origin, patch: Value) -> Node {
    Node::start(merged(config(json!({"origin": origin.url()})), patch)).await
}

/// The value of a request's header, or nothing.
fn header<'a>(headers: &'a http::HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |value| value.to_str().unwrap())
}

async fn get_with(node: &Node, path: &str, headers: &[(&str, &str)]) -> Reply {
    send(headers.iter().fold(node.http.get(node.url(path)), |request, (name, value)| request.header(*name, *value)))
        .await
}

/// A gateway that starts under the shell's `ulimit` with these options.
async fn under_ulimit(options: &str, config: Value) -> Node {
    let mut node = Node::new(config);
    node.binary =
        node.write("limited", format!("#!/bin/sh\nulimit {options}\nexec {} \"$@\"\n", node.binary.display()));
    std::fs::set_permissions(&node.binary, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    node.restart().await;
    node
}

/// Resident memory of the process, in MiB.
async fn memory(node: &Node) -> f64 {
    let bytes = node.metric("process_resident_memory_bytes", &[]).await;
    assert!(bytes > 0.0);
    bytes / f64::from(1 << 20)
}
