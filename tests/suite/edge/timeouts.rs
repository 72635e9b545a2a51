//! Each timeout ends what it should. The others are set to an hour, so only the one under test can.

use std::time::{Duration, Instant};

use axum::routing::get;

use super::{clients::*, *};

const LIMIT: Duration = Duration::from_secs(1);

fn only(timeout: &str, origin: &Origin) -> Value {
    let hour = json!({"header": "1h", "body": "1h", "idle": "1h", "write": "1h", "origin": "1h"});
    json!({"origin": origin.url(), "timeouts": merged(hour, json!({timeout: "1s"}))})
}

/// Sends `drip` ten times a second until the gateway closes, which must not be before the limit.
async fn drip_until_closed(wire: &mut Wire, start: Instant, drip: &[u8]) {
    while tokio::time::timeout(LIMIT / 10, wire.closed()).await.is_err() {
        assert!(start.elapsed() < TIMEOUT, "the connection stays open");
        wire.send(drip).await;
    }
    assert!(start.elapsed() > LIMIT * 3 / 4, "closed after only {:?}", start.elapsed());
}

async fn assert_closes(connection: impl Future<Output = Wire>, first: impl AsRef<[u8]>, drip: impl AsRef<[u8]>) {
    let start = Instant::now();
    let mut wire = connection.await;
    wire.send(first).await;
    drip_until_closed(&mut wire, start, drip.as_ref()).await;
}

async fn await_connections(node: &Node, count: f64) {
    eventually_eq("the number of connections", count, async || node.metric("connections", &[]).await).await;
}

#[tokio::test]
async fn admin_port_closes_idle_and_slow_connections() {
    let node = Node::start(config(only("idle", &Origin::start()))).await;
    let admin = async || Wire::over(connect(node.admin_address).await);
    tokio::join!(
        assert_closes(admin(), "", ""),
        assert_closes(admin(), "GET / HTTP/1.1\r\nX: ", "a"),
        assert_closes(admin(), head("GET /healthz", &[]), ""),
    );
}

#[tokio::test]
async fn header_has_a_total_deadline() {
    let origin = Origin::start();
    let secure = Secure::start(only("header", &origin)).await;
    let (node, unfinished) = (&secure.node, "GET / HTTP/1.1\r\nX: ");
    let tls_port = async || Wire::over(connect(secure.address).await);
    tokio::join!(
        assert_closes(Wire::to(node), "", ""),
        assert_closes(Wire::to(node), unfinished, "a"),
        assert_closes(Wire::to(node), "", "\r\n"),
        assert_closes(Wire::to(node), head("POST /form", &[]) + unfinished, "a"),
        assert_closes(Wire::to(node), head(&format!("GET {PHONE}"), &[]), "G"),
        assert_closes(secure.http1(), unfinished, "a"),
        assert_closes(tls_port(), "", ""),
        assert_closes(tls_port(), b"\x16\x03\x01\x10\x00", "a"),
        assert_closes(async { Wire::over(secure.stream("h2").await) }, "PRI * ", ""),
        assert_closes(secure.frames(), frame(HEADERS, 0, 1, &[]), ""),
    );
}

#[tokio::test]
async fn proxy_header_has_a_deadline() {
    let origin = Origin::start();
    let balancer = json!({"listen": {"proxy_protocol": true}, "trusted_proxies": ["127.0.0.1/32"]});
    let node = Node::start(config(merged(only("header", &origin), balancer))).await;
    assert_closes(Wire::to(&node), "PROXY TCP4 192.", "").await;
}

#[tokio::test]
async fn body_that_trickles_or_stops_is_cut_off() {
    let origin = Origin::start();
    let secure = Secure::start(only("body", &origin)).await;
    let (node, long) = (&secure.node, ["Content-Length: 100000"]);
    let over_http2 = async {
        let (response, _body) = secure.http2().await.open("POST /form", &[], false).await;
        assert!(matches!(Http2::reply(response).await.status, 0 | 408));
    };
    tokio::join!(
        assert_closes(Wire::to(node), head("POST /form", &long), "a"),
        assert_closes(Wire::to(node), head("POST /form", &long), ""),
        assert_closes(Wire::to(node), head("POST /form", &["Transfer-Encoding: chunked"]) + "1;", "a"),
        async {
            let mut wire = Wire::to(node).await;
            wire.send(head(&format!("POST {PHONE}/token"), &long)).await;
            wire.closed().await
        },
        over_http2,
    );
}

#[tokio::test]
async fn body_deadline_does_not_limit_the_reply() {
    let origin = Origin::serve(Router::new().fallback(async || tokio::time::sleep(LIMIT * 2).await));
    let node = Node::start(config(only("body", &origin))).await;
    Wire::once(&node, head("POST /form", &["Content-Length: 2"]) + "hi").await.ok();
}

#[tokio::test]
async fn idle_connection_is_closed() {
    let origin = Origin::start();
    let secure = Secure::start(only("idle", &origin)).await;
    let api = head(&format!("GET {PHONE}"), &[]);
    tokio::join!(
        assert_closes(Wire::to(&secure.node), &api, ""),
        assert_closes(Wire::to(&secure.node), head("POST /form", &[]), ""),
        assert_closes(secure.http1(), &api, ""),
        assert_closes(secure.frames(), get_frame(1, PHONE, &[]), ""),
        assert_closes(secure.frames(), get_frame(1, "/page", &[]), frame(PING, 0, 0, &[0; 8])),
        assert_closes(secure.frames(), [get_frame(1, PHONE, &[]), frame(HEADERS, 0, 3, &[])].concat(), ""),
    );
}

#[tokio::test]
async fn waiting_for_the_origin_is_not_idling() {
    let origin = Origin::serve(Router::new().fallback(async || tokio::time::sleep(LIMIT * 3).await));
    let secure = Secure::start(only("idle", &origin)).await;
    let http2 = secure.http2().await;
    let replies = tokio::join!(secure.node.get("/a"), http2.ask("GET /b", &[]));
    assert_eq!((replies.0.status, replies.1.status), (200, 200));
}

#[tokio::test]
async fn client_that_takes_no_bytes_is_closed() {
    let origin = origin_with(|head| ([HOUR], vec![b'x'; if head.uri.path() == "/huge" { 40 << 20 } else { 1 << 20 }]));
    let secure = Secure::start(only("write", &origin)).await;
    let node = &secure.node;
    let mut stuck = Vec::new();
    for requests in [head("GET /huge", &[]), head("GET /cached", &[]).repeat(40)] {
        let mut wire = Wire::to(node).await;
        wire.send(requests).await;
        wire.reply_head().await.unwrap();
        stuck.push(wire);
    }
    await_connections(node, 0.0).await;

    // An HTTP/2 client stalls a reply by granting no window.
    for path in ["/huge", "/cached"] {
        let mut wire = secure.frames().await;
        wire.send(get_frame(1, path, &[])).await;
        wire.frame(|frame| matches!(frame.kind, RST_STREAM | GOAWAY)).await;
    }
}

#[tokio::test]
async fn silent_origin_gets_the_fallback_page() {
    let origin = Origin::serve(Router::new().route("/", get(std::future::pending::<()>)));
    let node = Node::start(config(only("origin", &origin))).await;
    let reply = node.get("/").await;
    assert_eq!(reply.status, 503);
    assert!(reply.header("content-type").unwrap().starts_with("text/html"));
}

#[tokio::test]
async fn origin_that_does_not_accept_is_passed_over() {
    // Once a listener's backlog is full, Linux leaves further connections unanswered.
    let (socket, address) = (tokio::net::TcpSocket::new_v4().unwrap(), free_address());
    socket.bind(address).unwrap();
    let _listener = socket.listen(0).unwrap();
    let _filler = connect(address).await;
    let origin = Origin::start();
    let origins = json!({"origin": [format!("http://{address}"), origin.url()]});
    let node = Node::start(config(merged(only("origin_connect", &origin), origins))).await;
    for _ in 0..4 {
        send(node.http.post(node.url("/form"))).await.ok();
    }
}

#[tokio::test]
async fn buyers_are_served_beside_5000_slow_connections_which_close_at_the_deadline() {
    let _turn = heavy_turn().await;
    let mut node = Node::start(config(json!({"timeouts": {"header": "1h", "idle": "1h"}}))).await;
    let open_slow = async |node: &Node| {
        let mut slow = Vec::new();
        for _ in 0..5000 {
            let mut wire = Wire::to(node).await;
            wire.send("GET / HTTP/1.1\r\nHost: shop.test\r\nX: ").await;
            slow.push(wire);
        }
        slow
    };
    // Two rounds, so that neither half depends on how fast this machine opens connections.
    let memory_before = memory(&node).await;
    let slow = open_slow(&node).await;
    await_connections(&node, 5000.0).await;
    assert_eq!(count(&crowd(&node.buyers("user", 10)).await, "ordered"), 10);
    assert!(node.metric("connections", &[]).await >= 5000.0);
    let growth = memory(&node).await - memory_before;
    assert!(growth < 100.0, "{growth} MiB");
    drop(slow);

    node.patch(json!({"timeouts": {"header": "2s"}}));
    node.reload().await.ok();
    let start = Instant::now();
    for mut wire in open_slow(&node).await {
        drip_until_closed(&mut wire, start, b"a").await;
    }
}
