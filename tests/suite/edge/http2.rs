//! HTTP/2 with independent clients, and with misbehaving ones.

use std::process::Command;

use super::{clients::*, *};

async fn curl(secure: &Secure, path: &str, args: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.args(["-q", "-sS", "--noproxy", "*", "--http2", "-w", "\n%{http_version} %{http_code}", "--cacert"]);
    curl.arg(&secure.authority.ca).args(args).arg(secure.url(path));
    run(curl).await.ok().stdout
}

#[tokio::test]
async fn curl_buys_a_unit_and_loads_the_site() {
    let origin = static_site();
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let token = format!("X-Drop-Token: {}", secure.node.buyer("ann").token().await);
    let bought = eventually("the outcome is known", async || {
        let args = ["-X", "POST", "-H", &bearer("ann"), "-H", &token];
        Some(curl(&secure, &format!("{PHONE}/buy"), &args).await).filter(|output| !output.ends_with("503"))
    })
    .await;
    assert!(bought.contains("\"ordered\"") && bought.ends_with("\n2 202"), "{bought}");
    for args in [&[][..], &[], &["-d", "a=1"]] {
        assert_eq!(curl(&secure, "/page", args).await, "origin /page\n2 200");
    }
    assert_eq!(curl(&secure, "/page", &["--http1.1"]).await, "origin /page\n1.1 200");
}

#[tokio::test]
async fn nghttp_multiplexes_the_api_the_widget_and_the_site() {
    let origin = static_site();
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let mut nghttp = Command::new("nghttp");
    nghttp.args(["--verbose", "--null-out", "--multiply=100", "--timeout=60"]);
    nghttp.args([PHONE, "/page", "/drop/dropgate.js"].map(|path| secure.url(path)));
    let trace = run(nghttp).await.ok().stdout;
    assert_eq!(trace.matches(":status: 200").count(), 300);
    assert!(!trace.contains("RST_STREAM") && trace.contains("SETTINGS_MAX_CONCURRENT_STREAMS(0x03):100]"));
}

#[tokio::test]
async fn order_events_stream_over_http2() {
    let secure = Secure::start(json!({})).await;
    let order = secure.node.buyer("ann").hold().await;
    let (response, _) = secure.http2().await.open(&format!("GET {PHONE}/events"), &[&bearer("ann")], true).await;
    let mut events = response.await.unwrap().into_body();
    let mut next = async || String::from_utf8(events.data().await.unwrap().unwrap().into()).unwrap();
    while !next().await.contains("\"held\"") {}
    secure.node.settle(&order, "pay").await.ok();
    while !next().await.contains("\"paid\"") {}
}

#[tokio::test]
async fn request_with_trailers_is_answered() {
    let origin = Origin::start();
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let client = secure.http2().await;
    for (path, status) in [(format!("{PHONE}/token"), 401), ("/drop/none".into(), 404), ("/form".into(), 200)] {
        let (response, mut body) = client.open(&format!("POST {path}"), &[], false).await;
        body.send_data("a=1".into(), false).unwrap();
        body.send_trailers([(http::header::ETAG, "1".parse().unwrap())].into_iter().collect()).unwrap();
        assert_eq!(Http2::reply(response).await.status, status, "{path}");
    }
    assert_eq!(origin.seen()[0].body, "a=1");
}

/// Sends `abuse` for one stream after another, which must end that connection and no other.
async fn assert_only_its_connection_ends(abuse: impl Fn(u32) -> Vec<u8>) -> Vec<Seen> {
    let origin = Origin::serve(Router::new().fallback(std::future::pending::<()>));
    let secure = Secure::start(json!({"origin": origin.url(), "timeouts": {"idle": "1h", "origin": "1h"}})).await;
    let bystander = secure.http2().await;
    let mut wire = secure.frames().await;
    for batch in 0..300 {
        let frames: Vec<u8> = (batch * 10..batch * 10 + 10).flat_map(|n| abuse(2 * n + 1)).collect();
        if !wire.send(frames).await {
            break;
        }
        bystander.ask(&format!("GET {PHONE}"), &[]).await.ok();
    }
    wire.closed().await;
    bystander.ask(&format!("GET {PHONE}"), &[]).await.ok();
    origin.seen()
}

#[tokio::test]
async fn flood_of_resets_ends_only_its_connection() {
    let seen = assert_only_its_connection_ends(|stream| {
        [get_frame(stream, &format!("/{stream}"), &[]), frame(RST_STREAM, 0, stream, &[0, 0, 0, 8])].concat()
    })
    .await;
    assert!(seen.len() <= 300, "{} requests reached the origin", seen.len());
}

#[tokio::test]
async fn flood_of_late_resets_ends_only_its_connection() {
    // Each stream is reset only once the gateway has begun to work on it.
    let seen = assert_only_its_connection_ends(|stream| {
        let reset = stream.checked_sub(40).map(|earlier| frame(RST_STREAM, 0, earlier, &[0, 0, 0, 8]));
        [get_frame(stream, &format!("/{stream}"), &[]), reset.unwrap_or_default()].concat()
    })
    .await;
    assert!(seen.len() <= 1500, "{} requests reached the origin", seen.len());
}

#[tokio::test]
async fn flood_of_malformed_streams_ends_only_its_connection() {
    let flood = async |path, more| assert_only_its_connection_ends(|stream| get_frame(stream, path, more)).await;
    let seen = futures_util::future::join_all([
        flood("/", &[("host", "other.test")][..]),
        flood(PHONE, &[("host", "other.test")]),
        flood("/", &[("content-length", "0"), ("content-length", "5")]),
        flood("/", &[("transfer-encoding", "chunked")]),
        flood("/", &[("x", "y\r\n\r\nGET /hidden HTTP/1.1")]),
        flood("/a HTTP/1.1\r\nx: y", &[]),
    ]);
    assert!(seen.await.iter().all(Vec::is_empty));
}

#[tokio::test]
async fn endless_header_block_ends_only_its_connection() {
    let block = fields(&[("x-padding", "p"); 50]);
    assert_only_its_connection_ends(|stream| frame(if stream == 1 { HEADERS } else { CONTINUATION }, 0, 1, &block))
        .await;
}

#[tokio::test]
async fn one_malformed_stream_spares_the_others_on_its_connection() {
    let secure = Secure::start(json!({})).await;
    let mut wire = secure.frames().await;
    wire.send([get_frame(1, PHONE, &[("host", "other.test")]), get_frame(3, PHONE, &[])].concat()).await;
    let first_body = wire.frame(|frame| frame.kind == DATA && frame.payload.starts_with(b"{\"code\":\"ok\"")).await;
    assert_eq!(first_body.unwrap().stream, 3);
}

#[tokio::test]
async fn streams_past_the_bound_are_refused() {
    let origin = Origin::serve(Router::new().fallback(std::future::pending::<()>));
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let mut wire = secure.frames().await;
    wire.send((0..101).flat_map(|n| get_frame(2 * n + 1, &format!("/{n}"), &[])).collect::<Vec<_>>()).await;
    let reset = wire.frame(|frame| frame.kind == RST_STREAM).await.unwrap();
    assert_eq!((reset.stream, reset.payload), (201, vec![0, 0, 0, 7]));
}
