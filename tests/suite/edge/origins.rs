//! The origins behind the gateway, and what it tells them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use http::StatusCode;

use super::{clients::*, *};

async fn post(node: &Node) -> Reply {
    send(node.http.post(node.url("/form")).body("a=1")).await
}

async fn await_healthy(node: &Node, origins: f64) {
    eventually_eq("the number of healthy origins", origins, async || node.metric("origins_healthy", &[]).await).await;
}

#[tokio::test]
async fn origins_share_the_load_and_a_dead_one_costs_no_request() {
    let (mut first, second) = (Origin::start(), Origin::start());
    let node = Node::start(config(json!({"origin": [first.url(), second.url()]}))).await;
    await_healthy(&node, 2.0).await;
    for _ in 0..20 {
        post(&node).await.ok();
    }
    assert!(first.hits("/form") >= 5 && second.hits("/form") >= 5);

    first.stop();
    for n in 0..20 {
        node.get(&format!("/{n}")).await.ok();
    }
    await_healthy(&node, 1.0).await;

    let earlier = first.hits("/form");
    first.restart();
    eventually("the origin is used again", async || post(&node).await.status == 200 && first.hits("/form") > earlier)
        .await;
}

#[tokio::test]
async fn origin_that_fails_its_health_path_is_left_out() {
    let sick = Arc::new(AtomicBool::new(false));
    let switch = sick.clone();
    let first =
        origin_with(move |_| if sick.load(Ordering::Relaxed) { StatusCode::BAD_GATEWAY } else { StatusCode::GONE });
    let second = Origin::start();
    let site = json!({"health_path": "/health", "secret": "origin-secret-for-the-tests", "host": "inner.test"});
    let node = Node::start(config(json!({"origin": [first.url(), second.url()], "site": site}))).await;
    let probe = eventually("the health path is asked", async || first.seen().pop()).await;
    assert_eq!(header(&probe.headers, "x-drop-origin-secret"), "origin-secret-for-the-tests");
    assert_eq!((probe.target.as_str(), header(&probe.headers, "host")), ("/health", "inner.test"));
    await_healthy(&node, 2.0).await;
    switch.store(true, Ordering::Relaxed);
    await_healthy(&node, 1.0).await;
    for _ in 0..10 {
        post(&node).await.ok();
    }
}

#[tokio::test]
async fn origin_may_be_a_name_and_may_change_at_a_reload() {
    let (first, second) = (Origin::start(), Origin::start());
    let mut node = Node::start(config(json!({"origin": format!("http://localhost:{}", first.address.port())}))).await;
    post(&node).await.ok();
    node.patch(json!({"origin": second.url()}));
    node.reload().await.ok();
    post(&node).await.ok();
    assert_eq!((first.hits("/form"), second.hits("/form")), (1, 1));
}

#[tokio::test]
async fn https_origin_must_present_a_trusted_certificate_for_its_name() {
    // The TLS origin is a second gateway.
    let origin = Origin::start();
    let inner = Secure::start(json!({"origin": origin.url()})).await;
    let stranger = Authority::generate();
    let outer = async |url: String, ca| Node::start(config(json!({"origin": url, "site": {"ca": ca}}))).await;
    let misnamed = format!("https://localhost:{}", inner.address.port());
    let (trusted, untrusted, by_default, misnamed) = tokio::join!(
        outer(inner.url(""), Some(&inner.authority.ca)),
        outer(inner.url(""), Some(&stranger.ca)),
        outer(inner.url(""), None),
        outer(misnamed, Some(&inner.authority.ca)),
    );
    for node in [untrusted, by_default, misnamed] {
        assert_eq!(post(&node).await.status, 503);
    }
    assert_eq!(post(&trusted).await.text, "origin /form");
    assert_eq!(origin.hits("/form"), 1);
}

#[tokio::test]
async fn origin_gets_true_forwarding_headers_and_none_of_the_clients_copies() {
    let origin = Origin::start();
    let secure = Secure::start(json!({"origin": origin.url(), "client_ip_header": "CF-Connecting-IP"})).await;
    let names = "X-Forwarded-For X-Forwarded-Proto X-Forwarded-Host X-Forwarded-Port X-Forwarded-Prefix Forwarded \
                 X-Real-IP CF-Connecting-IP X-Drop-Origin-Secret X-Request-Id X_Forwarded_For";
    let forged: Vec<_> = names.split(' ').map(|name| format!("{name}: forged")).collect();
    let forged: Vec<_> = forged.iter().map(String::as_str).collect();
    let hop = [&forged[..], &["Connection: x-hop", "X-Hop: forged", "Keep-Alive: forged"]].concat();
    let replies = [
        ("http", Wire::once(&secure.node, head("POST /form", &hop)).await),
        ("https", secure.http1().await.ask(head("POST /form", &hop)).await),
        ("https", secure.http2().await.ask("POST /form", &forged).await),
    ];
    for (n, (scheme, reply)) in replies.into_iter().enumerate() {
        let (reply, headers) = (reply.ok(), origin.seen().remove(n).headers);
        assert!(headers.values().all(|value| value != "forged"), "{headers:?}");
        let sent = ["host", "x-forwarded-host", "x-forwarded-for", "x-forwarded-proto", "x-request-id"];
        let expected = ["shop.test", "shop.test", "127.0.0.1", scheme, reply.header("x-request-id").unwrap()];
        assert_eq!(sent.map(|name| header(&headers, name)), expected);
    }
}

#[tokio::test]
async fn trusted_proxy_names_the_client_and_the_scheme() {
    let origin = Origin::start();
    let node = before(&origin, json!({"trusted_proxies": ["127.0.0.1/32"]})).await;
    get_with(&node, "/", &[("X-Forwarded-For", "203.0.113.9, 192.0.2.7"), ("X-Forwarded-Proto", "https")]).await.ok();
    let headers = origin.seen().remove(0).headers;
    assert_eq!((header(&headers, "x-forwarded-for"), header(&headers, "x-forwarded-proto")), ("192.0.2.7", "https"));
}

#[tokio::test]
async fn origin_gets_the_secret_and_the_configured_host() {
    let origin = Origin::start();
    let node = before(&origin, json!({"site": {"secret": "origin-secret-for-the-tests", "host": "inner.test"}})).await;
    let meddling = ["X-Drop-Origin-Secret: guess", "Connection: x-drop-origin-secret"];
    Wire::once(&node, head("GET /", &meddling)).await.ok();
    // An origin answers TRACE with the request it got, secret included.
    assert_eq!(Wire::once(&node, head("TRACE /", &[])).await.status, 400);
    let headers = origin.seen().pop().unwrap().headers;
    assert_eq!(headers.get_all("x-drop-origin-secret").iter().collect::<Vec<_>>(), ["origin-secret-for-the-tests"]);
    assert_eq!((header(&headers, "host"), header(&headers, "x-forwarded-host")), ("inner.test", "shop.test"));
}

#[tokio::test]
async fn fallback_page_stands_in_while_the_origin_is_down() {
    let mut origin = Origin::start();
    let mut node = Node::new(config(json!({"origin": origin.url(), "site": {"fallback": "sorry.html"}})));
    node.write("sorry.html", "<p>Back soon</p>");
    origin.stop();
    node.restart().await;
    let reply = node.get("/").await;
    assert_eq!((reply.status, reply.text.as_str()), (503, "<p>Back soon</p>"));
    assert_eq!(reply.header("cache-control"), Some("no-store"));
    assert!(reply.header("retry-after").is_some());
    node.buyer("ann").hold().await;
    origin.restart();
    eventually_eq("the page", "origin /".to_owned(), async || node.get("/").await.text).await;
}

#[tokio::test]
async fn maintenance_serves_the_fallback_to_everyone_and_keeps_selling() {
    let origin = static_site();
    let mut node = before(&origin, json!({})).await;
    node.get("/").await.ok();
    node.patch(json!({"site": {"maintenance": true}}));
    node.reload().await.ok();
    for reply in [node.get("/").await, node.get("/cold").await, send(node.http.post(node.url("/form"))).await] {
        assert_eq!(reply.status, 503);
        assert!(reply.header("content-type").unwrap().starts_with("text/html"));
    }
    assert_eq!(origin.seen().len(), 1);
    node.buyer("ann").hold().await;
    node.patch(json!({"site": null}));
    node.reload().await.ok();
    node.get("/cold").await.ok();
}

#[tokio::test]
async fn post_that_an_origin_may_have_acted_on_is_not_sent_again() {
    let origin = Origin::start();
    let relay = Relay::to(origin.address);
    let node = Node::start(config(json!({"origin": format!("http://{}", relay.address)}))).await;
    node.get("/warm-the-connection").await.ok();
    relay.set(Link::DropRepliesTo("POST /form"));
    assert_eq!(post(&node).await.status, 503);
    assert_eq!(origin.hits("/form"), 1);
}

#[tokio::test]
async fn websocket_is_carried_once_the_origin_accepts_it() {
    let address = free_address();
    let _origin = Background::serve(address, async |listener| {
        while let Ok((socket, _)) = listener.accept().await {
            let mut wire = Wire::over(socket);
            if wire.through(b"\r\n\r\n").await.is_some() {
                wire.send("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n").await;
                while let Some(byte) = wire.take(1).await {
                    wire.send(byte).await;
                }
            }
        }
    });
    let patch = json!({"origin": format!("http://{address}"), "timeouts": {"body": "200ms"}, "bounds": {"body": 2}});
    let node = Node::start(config(patch)).await;
    let mut wire = Wire::to(&node).await;
    assert_eq!(wire.ask(head("GET /chat", &["Connection: upgrade", "Upgrade: websocket"])).await.status, 101);
    // Neither bound on a body applies to the tunnel.
    tokio::time::sleep(std::time::Duration::from_millis(400)).await;
    wire.send("hello").await;
    assert_eq!(wire.take(5).await.unwrap(), b"hello");
}

#[tokio::test]
async fn post_does_not_race_the_origins_close_of_an_idle_connection() {
    // As if the origin's close and our request crossed on the wire, at the shortest timeout that servers have.
    const KEPT: std::time::Duration = std::time::Duration::from_secs(1);
    let address = free_address();
    let _origin = Background::serve(address, async |listener| {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(async {
                let (mut wire, mut answered) = (Wire::over(socket), None::<std::time::Instant>);
                while wire.through(b"\r\n\r\n").await.is_some() && answered.is_none_or(|at| at.elapsed() < KEPT) {
                    wire.send("HTTP/1.1 200 OK\r\nKeep-Alive: timeout=1\r\nContent-Length: 0\r\n\r\n").await;
                    answered = Some(std::time::Instant::now());
                }
            });
        }
    });
    let node = Node::start(config(json!({"origin": format!("http://{address}")}))).await;
    for line in ["GET /a", "POST /form", "POST /form", "GET /b"] {
        Wire::once(&node, head(line, &[])).await.ok();
        tokio::time::sleep(KEPT * 3 / 2).await;
    }
}

#[tokio::test]
async fn http_1_0_and_absolute_targets_are_served() {
    let pieces = || futures_util::stream::iter(["in ", "pieces"].map(Ok::<_, std::io::Error>));
    let origin = origin_with(move |_| ([HOUR], axum::body::Body::from_stream(pieces())));
    let node = before(&origin, json!({})).await;
    for request in ["GET / HTTP/1.0\r\nHost: shop.test\r\n\r\n", "OPTIONS / HTTP/1.0\r\n\r\n"].repeat(2) {
        let reply = Wire::once(&node, request).await.ok();
        assert_eq!((reply.header("transfer-encoding"), reply.text.as_str()), (None, "in pieces"), "{request}");
    }
    assert_eq!(header(&origin.seen()[1].headers, "host"), origin.address.to_string());

    Wire::once(&node, head("POST http://shop.test?a=1", &[])).await.ok();
    let seen = origin.seen().pop().unwrap();
    assert_eq!((seen.target.as_str(), header(&seen.headers, "host")), ("/?a=1", "shop.test"));
    Wire::once(&node, head(&format!("POST http://shop.test{PHONE}/token"), &[])).await.expect(401, "unauthenticated");
}
