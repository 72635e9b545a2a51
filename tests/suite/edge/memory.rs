//! `bounds.memory` holds whatever clients do, and holders are served throughout.

use std::time::Duration;

use axum::{body::Body, routing::get};
use futures_util::{StreamExt, stream};
use tokio::io::AsyncWriteExt;

use super::{clients::*, *};

/// In MiB, without the pages of the program's own file.
pub fn heap(node: &Node) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.pid())).expect("the gateway has ended");
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).expect("the gateway has ended");
    kib.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

fn crowd_settings(origin: &Origin, bounds: Value) -> Value {
    let timeouts = json!({"write": "1h", "origin": "1h", "header": "1h", "idle": "1h"});
    json!({"origin": origin.url(), "threads": 2, "bounds": bounds, "timeouts": timeouts, "trusted_proxies": ["127.0.0.1"]})
}

#[tokio::test]
async fn browsers_that_only_poll_move_to_http1_and_lose_no_poll() {
    let _turn = heavy_turn().await;
    let origin = static_site();
    let secure = Secure::start(crowd_settings(&origin, json!({"memory": "64MiB"}))).await;
    let poll = "GET /drop/sales/launch";
    let (mut on_http2, mut on_http1) = (Vec::new(), Vec::new());
    // Over HTTP/2 alone, these would take more than the whole budget.
    for _ in 0..1500 {
        let connector = secure.connector("h2,http/1.1", rustls::ALL_VERSIONS);
        let stream = secure.handshake(&connector, "shop.test").await;
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            let http2 = Http2::over(stream).await;
            http2.ask(poll, &[]).await.ok();
            on_http2.push((connector, http2));
        } else {
            on_http1.push(Wire::over(stream));
            on_http1.last_mut().unwrap().ask(head(poll, &[])).await.ok();
        }
    }
    assert!(on_http2.len() > 100);
    for (connector, http2) in &on_http2 {
        eventually("the idle HTTP/2 connection is ended", async || !http2.is_open().await).await;
        let stream = secure.handshake(connector, "shop.test").await;
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"http/1.1"[..]));
        on_http1.push(Wire::over(stream));
    }
    for wire in &mut on_http1 {
        wire.ask(head(poll, &[])).await.ok();
    }
    assert!(heap(&secure.node) < 64.0, "{} MiB", heap(&secure.node));
    assert_eq!(secure.node.metric("connections_evicted_total", &[]).await, 0.0);
}

/// Opens connections that idle, send half a head, stall streams, or hold a download. Returns the highest heap seen.
async fn crowd_out(secure: &Secure, clients: usize) -> f64 {
    let (buyer, mut held, mut highest) = (secure.node.buyer("ann"), Vec::new(), 0.0_f64);
    buyer.purchase().await.expect(202, "ordered");
    let ask_for_order = head("GET /drop/sales/launch/orders", &[&bearer("ann")]);
    let mut holder = secure.http1().await;
    holder.ask(&ask_for_order).await.ok();
    let stalled = |path| {
        let streams: Vec<u8> = (0..40).flat_map(|n| get_frame(2 * n + 1, path, &[])).collect();
        [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &initial_window(0), &streams].concat()
    };
    let kinds = [
        ("http/1.1", head("GET /drop/sales/launch", &[]).into_bytes()),
        ("http/1.1", format!("GET / HTTP/1.1\r\nx-padding: {}", "x".repeat(15_000)).into_bytes()),
        ("http/1.1", head("GET /download", &[]).into_bytes()),
        ("h2", stalled("/drop/dropgate.js")),
        ("h2", stalled("/download")),
    ]
    .map(|(alpn, bytes)| (secure.connector(alpn, rustls::ALL_VERSIONS), bytes));
    for (n, (connector, bytes)) in kinds.iter().cycle().take(clients).enumerate() {
        // A newcomer may be refused.
        if let Ok(mut stream) = secure.try_handshake(connector, "shop.test").await {
            let _ = stream.write_all(bytes).await;
            held.push(stream);
        }
        if n % 20 == 0 {
            holder.ask(&ask_for_order).await.ok();
            highest = highest.max(heap(&secure.node));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    assert!(secure.node.metric("connections_evicted_total", &[]).await > 0.0);
    let connector = secure.connector("http/1.1", rustls::ALL_VERSIONS);
    let returns = async || secure.try_handshake(&connector, "shop.test").await.ok();
    Wire::over(eventually("the holder can connect again", returns).await).ask(&ask_for_order).await.ok();
    highest
}

fn endless_downloads() -> Origin {
    let endless = || stream::once(async { Ok::<_, std::io::Error>("start") }).chain(stream::pending());
    let download = async move || ([("cache-control", "private")], Body::from_stream(endless()));
    Origin::serve(Router::new().route("/download", get(download)))
}

#[tokio::test]
async fn idle_slow_and_streaming_clients_stay_within_the_budget_and_a_holder_is_served() {
    let _turn = heavy_turn().await;
    let origin = endless_downloads();
    let secure = Secure::start(crowd_settings(&origin, json!({"memory": "96MiB"}))).await;
    let highest = crowd_out(&secure, 2000).await;
    assert!(highest < 96.0 * 1.1, "{highest} MiB");
}

#[tokio::test]
async fn cap_on_address_space_sets_the_budget_and_is_never_reached() {
    let _turn = heavy_turn().await;
    let origin = endless_downloads();
    let start = async |config| under_ulimit("-v 524288", config).await;
    let secure = Secure::start_by(start, crowd_settings(&origin, json!({}))).await;
    assert_eq!(secure.node.metric("memory_budget_bytes", &[]).await, f64::from((512 << 20) / 3));
    assert_eq!(secure.node.metric("memory_pressure", &[]).await, 0.0);
    crowd_out(&secure, 3000).await;
}

#[tokio::test]
async fn cache_of_small_pages_takes_about_its_size() {
    let origin = origin_with(|head| ([HOUR, ("content-type", "text/html")], head.uri.to_string().repeat(60)));
    let node = before(&origin, json!({"threads": 2, "cache": {"size": "12MiB"}})).await;
    let mut wire = Wire::to(&node).await;
    let mut fetch = async |pages: std::ops::Range<u32>| {
        for n in pages {
            wire.ask(head(&format!("GET /products/{n}"), &[])).await.ok();
        }
    };
    fetch(0..1).await;
    let before = heap(&node);
    fetch(1..3000).await;
    let grown = heap(&node) - before;
    assert!((6.0..12.0 * 1.4).contains(&grown), "{grown} MiB");
}
