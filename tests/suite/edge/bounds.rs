//! Each bound refuses what is past it, and the gateway recovers.

use super::{clients::*, *};

fn padding(length: usize) -> String {
    format!("X-Padding: {}", "p".repeat(length))
}

async fn state(wire: &mut Wire) -> Reply {
    wire.ask(head(&format!("GET {PHONE}"), &[])).await
}

#[tokio::test]
async fn oversized_header_gets_431() {
    let origin = Origin::start();
    let secure = Secure::start(json!({"origin": origin.url(), "bounds": {"header": "8KiB"}})).await;
    for line in [&format!("GET {PHONE}"), "POST /form"] {
        Wire::once(&secure.node, head(line, &[&padding(8000)])).await.ok();
        secure.http2().await.ask(line, &[&padding(7000)]).await.ok();
        Wire::once(&secure.node, head(line, &[&padding(8200)])).await.expect(431, "bad_request");
        Wire::once(&secure.node, head(line, &["A: b"; 300])).await.expect(431, "bad_request");
        secure.http1().await.ask(head(line, &[&padding(50_000)])).await.expect(431, "bad_request");
        assert_eq!(secure.http2().await.ask(line, &[&padding(8200)]).await.status, 431);
    }
    assert_eq!(origin.seen().len(), 2);
}

#[tokio::test]
async fn admin_port_refuses_connections_past_its_bound_and_recovers() {
    let _turn = heavy_turn().await;
    let node = Node::start(config(json!({}))).await;
    let mut held = Vec::new();
    for _ in 0..1024 {
        held.push(connect(node.admin_address).await);
    }
    assert_eq!(Wire::over(connect(node.admin_address).await).closed().await, b"");
    drop(held);
    eventually("it answers again", async || send(client().get(node.admin_url("/healthz"))).await.status == 200).await;
}

#[tokio::test]
async fn oversized_body_gets_413() {
    let origin = Origin::start();
    let secure = Secure::start(json!({"origin": origin.url(), "bounds": {"body": 1000}})).await;
    let node = &secure.node;
    Wire::once(node, head("POST /fits", &["Content-Length: 1000"]) + &"b".repeat(1000)).await.ok();
    for line in ["POST /declared", &format!("POST {PHONE}/token")] {
        Wire::once(node, head(line, &["Content-Length: 1001"])).await.expect(413, "bad_request");
    }
    let chunks = format!("{}0\r\n\r\n", format!("64\r\n{}\r\n", "b".repeat(100)).repeat(11));
    Wire::once(node, head("POST /chunked", &["Transfer-Encoding: chunked"]) + &chunks).await.expect(413, "bad_request");
    let (response, mut body) = secure.http2().await.open("POST /streamed", &[], false).await;
    body.send_data(vec![b'b'; 1001].into(), true).unwrap();
    Http2::reply(response).await.expect(413, "bad_request");
    assert_eq!(origin.hits("/declared"), 0);
    assert!(origin.seen().iter().all(|seen| seen.body.len() <= 1000));
}

#[tokio::test]
async fn endless_input_is_cut_off_without_filling_memory() {
    let origin = Origin::start();
    let node = before(&origin, json!({"bounds": {"body": "64KiB"}})).await;
    let memory_before = memory(&node).await;
    let filler = vec![b'a'; 1 << 20];
    let chunked = head("POST /form", &["Transfer-Encoding: chunked"]);
    let starts = ["GET /", "GET / HTTP/1.1\r\nX: ", &format!("{chunked}fffffff\r\n"), &format!("{chunked}1;")];
    let flood = async |start: &str| {
        let mut wire = Wire::to(&node).await;
        wire.send(start).await;
        let mut mebibytes = 0;
        while wire.send(&filler).await {
            mebibytes += 1;
            assert!(mebibytes < 100, "{start:?} is still being read");
        }
    };
    futures_util::future::join_all(starts.into_iter().cycle().take(40).map(flood)).await;
    let growth = memory(&node).await - memory_before;
    assert!(growth < 64.0, "{growth} MiB");
    node.get(PHONE).await.ok();
}

#[tokio::test]
async fn connection_past_the_bound_gets_503_until_another_closes() {
    let node = Node::start(config(json!({"threads": 2, "bounds": {"connections": 5}}))).await;
    let mut open = Vec::new();
    for _ in 0..5 {
        let mut wire = Wire::to(&node).await;
        state(&mut wire).await.ok();
        open.push(wire);
    }
    let mut extra = Wire::to(&node).await;
    assert!(state(&mut extra).await.expect(503, "unavailable").header("retry-after").is_some());
    extra.closed().await;
    assert_eq!(node.metric("connections_refused_total", &[]).await, 1.0);
    state(&mut open[0]).await.ok();
    open.pop();
    eventually_eq("a new connection's status", 200, async || state(&mut Wire::to(&node).await).await.status).await;
}

#[tokio::test]
async fn connections_are_bounded_per_address_except_for_trusted_proxies() {
    let patch = json!({"threads": 2, "bounds": {"connections_per_address": 3}, "trusted_proxies": ["127.0.0.3/32"]});
    let node = Node::start(config(patch)).await;
    let mut open = Vec::new();
    for (source, accepted) in [("127.0.0.1", 3), ("127.0.0.2", 3), ("127.0.0.3", 5)] {
        for n in 0..5 {
            let mut wire = Wire::from(source, &node).await;
            assert_eq!(state(&mut wire).await.status, if n < accepted { 200 } else { 503 }, "{source}, number {n}");
            open.push(wire);
        }
    }
    open.clear();
    eventually_eq("a new connection's status", 200, async || state(&mut Wire::to(&node).await).await.status).await;
}

#[tokio::test]
async fn purchases_past_the_in_flight_bound_get_503_and_succeed_later() {
    let store = Store::redis();
    let relay = Relay::to(store.redis.as_ref().unwrap().address);
    let patch = json!({"redis": format!("redis://{}", relay.address), "bounds": {"in_flight": 2}, "sales": [sale(50)]});
    let node = Node::start(store.config(patch)).await;
    node.buyer("first").hold().await;
    let buyers = node.buyers("user", 20);
    let tokens = futures_util::future::join_all(buyers.iter().map(Buyer::token)).await;
    relay.set(Link::Stalled);
    let attempts = buyers.iter().zip(&tokens).map(|(buyer, token)| buyer.buy_once(token));
    assert_eq!(count(&futures_util::future::join_all(attempts).await, "unavailable"), 20);
    assert!(node.metric("refusals_total", &[("check", "in_flight")]).await > 0.0);
    relay.set(Link::Open);
    for (buyer, token) in buyers.iter().zip(&tokens) {
        buyer.buy(token).await.expect(202, "ordered");
    }
}

#[tokio::test]
async fn orders_past_the_backlog_get_503_until_a_worker_catches_up() {
    let store = Store::redis();
    let rules = store.config(json!({"bounds": {"backlog": 3}}));
    let mut worker = Node::start_as("worker", rules.clone()).await;
    let gateway = Node::start_as("gateway", rules).await;
    gateway.buyer("first").hold().await;
    worker.stop().await;
    assert_eq!(count(&crowd(&gateway.buyers("user", 3)).await, "ordered"), 3);
    let late = gateway.buyer("late");
    let token = late.token().await;
    late.buy_once(&token).await.expect(503, "unavailable");
    worker.restart().await;
    late.buy(&token).await.expect(202, "ordered");
}

#[tokio::test]
async fn event_streams_past_the_bound_get_503_until_one_closes() {
    let node = Node::start(config(json!({"bounds": {"event_streams": 2}}))).await;
    node.buyer("ann").hold().await;
    let listen = async || {
        let mut wire = Wire::to(&node).await;
        wire.send(head(&format!("GET {PHONE}/events"), &[&bearer("ann")])).await;
        (wire.reply_head().await.unwrap().0, wire)
    };
    let (first, second) = (listen().await, listen().await);
    assert_eq!((first.0, second.0, listen().await.0), (200, 200, 503));
    drop(first);
    eventually_eq("a new stream's status", 200, async || listen().await.0).await;
}
