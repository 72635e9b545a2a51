//! The gateway and the origin always agree on where a request ends.

use super::{clients::*, *};

fn hidden() -> String {
    head("GET /hidden", &[])
}

/// Sends `request`, then one that closes the connection.
async fn replies_to(node: &Node, request: &str) -> Vec<u16> {
    let mut wire = Wire::to(node).await;
    wire.send(format!("{request}{}", head("POST /last", &["Connection: close"]))).await;
    wire.replies().await.iter().map(|reply| reply.status).collect()
}

#[tokio::test]
async fn body_that_looks_like_a_request_stays_a_body() {
    let origin = static_site();
    let node = before(&origin, json!({})).await;
    Wire::once(&node, head("GET /cached", &[])).await.ok();
    let (hidden, length) = (hidden(), hidden().len());
    for line in [&format!("POST {PHONE}/token"), &format!("GET {PHONE}"), "POST /form", "GET /cached", "GET /cold"] {
        let chunked = format!("{length:x};note=1\r\n{hidden}\r\n0\r\n\r\n");
        let framings = [
            (format!("Content-Length: {length}"), &hidden),
            (format!("content-length:\t00{length} "), &hidden),
            (format!("Content-Length: {length}\r\nConnection: content-length"), &hidden),
            ("Transfer-Encoding: chunked".into(), &chunked),
            ("TRANSFER-ENCODING: Chunked".into(), &chunked),
            ("Transfer-Encoding: chunked\r\nConnection: transfer-encoding".into(), &chunked),
        ];
        for (framing, body) in framings {
            let statuses = replies_to(&node, &(head(line, &[&framing]) + body)).await;
            assert!(matches!(statuses.len(), 1 | 2), "{line} {framing}: {statuses:?}");
            assert_eq!(origin.hits("/hidden"), 0, "{line} {framing}");
        }
    }
    assert!(origin.seen().iter().any(|seen| seen.target == "/form" && seen.body == hidden));
}

#[tokio::test]
async fn doubtful_framing_ends_the_connection() {
    let origin = static_site();
    let node = before(&origin, json!({})).await;
    Wire::once(&node, head("GET /cached", &[])).await.ok();
    let framings = [
        "Content-Length: 0\r\nContent-Length: 5",
        "Content-Length: 5\r\nContent-Length: 0",
        "Content-Length: 0, 5",
        "Content-Length: +5",
        "Content-Length: -0",
        "Content-Length: 0x5",
        "Content-Length:",
        "Content-Length: 18446744073709551621",
        "Content-Length : 5",
        "Content-Length: 0\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 50",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: identity",
        "Transfer-Encoding: xchunked",
        "Transfer-Encoding : chunked",
        "Transfer-Encoding:\r\n chunked",
        "Transfer-Encoding:\x0bchunked",
        "X: y\rTransfer-Encoding: chunked",
        " Transfer-Encoding: chunked",
        "X: \0",
        "Host: other.test",
    ];
    for line in [&format!("POST {PHONE}/token"), "POST /form", "GET /cached"] {
        for framing in framings {
            let statuses = replies_to(&node, &format!("{}0\r\n\r\n{}", head(line, &[framing]), hidden())).await;
            assert_eq!(statuses.len(), 1, "{line} {framing:?}: {statuses:?}");
        }
    }
    assert_eq!((origin.hits("/hidden"), origin.hits("/last")), (0, 0));
    let both =
        |seen: &Seen| seen.headers.contains_key("content-length") && seen.headers.contains_key("transfer-encoding");
    assert!(!origin.seen().iter().any(both));
}

#[tokio::test]
async fn broken_chunks_end_the_connection() {
    let origin = static_site();
    let node = before(&origin, json!({})).await;
    for line in [&format!("POST {PHONE}/token"), "POST /form"] {
        for chunks in ["zz\r\n", "-1\r\n", "1\r\nabc\r\n", "1\na\n", "10000000000000001\r\na\r\n", "1;a\nb\r\nc\r\n0x"]
        {
            let request = format!("{}{chunks}0\r\n\r\n{}", head(line, &["Transfer-Encoding: chunked"]), hidden());
            assert!(replies_to(&node, &request).await.len() <= 1, "{line} {chunks:?}");
        }
    }
    assert_eq!((origin.hits("/hidden"), origin.hits("/last")), (0, 0));
}

#[tokio::test]
async fn upgrade_that_the_origin_declines_opens_no_tunnel() {
    let origin = static_site();
    let node = before(&origin, json!({})).await;
    for protocol in ["websocket", "h2c"] {
        let upgrade = head("GET /socket", &["Connection: upgrade", &format!("Upgrade: {protocol}")]);
        assert_eq!(replies_to(&node, &(upgrade + &head(&format!("POST {PHONE}/buy"), &[]))).await[0], 200);
    }
    assert!(origin.seen().iter().all(|seen| !seen.target.starts_with("/drop")));
}

#[tokio::test]
async fn request_that_is_not_http_gets_400() {
    let node = Node::start(config(json!({}))).await;
    let no_host = format!("GET {PHONE} HTTP/1.1\r\n\r\n");
    for request in ["\x16\x03\x01\x02\0\x01", "GET /\r\n\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &no_host] {
        assert_eq!(Wire::once(&node, request).await.status, 400, "{request:?}");
    }
}

#[tokio::test]
async fn connection_closes_when_the_client_asks() {
    let origin = static_site();
    let node = before(&origin, json!({"timeouts": {"idle": "1h"}})).await;
    for target in [PHONE, "/page", "/page"] {
        let line = format!("GET {target}");
        let old = head(&line, &[]).replace("HTTP/1.1", "HTTP/1.0");
        for request in [head(&line, &["Connection: close"]), head(&line, &["connection: TE, Close"]), old] {
            assert_eq!(replies_to(&node, &request).await, [200], "{request}");
        }
    }
}

#[tokio::test]
async fn client_that_expects_100_continue_gets_it() {
    let origin = static_site();
    let node = before(&origin, json!({})).await;
    let mut wire = Wire::to(&node).await;
    assert_eq!(wire.ask(head("POST /form", &["Expect: 100-continue", "Content-Length: 2"])).await.status, 100);
    wire.ask("hi").await.ok();
    assert_eq!(origin.seen()[0].body, "hi");
}
