//! Which requests belong to the gate, and which to the site.

use super::{clients::*, *};

#[tokio::test]
async fn disguised_api_path_is_gated_or_refused_and_never_forwarded() {
    let origin = Origin::start();
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let http2 = secure.http2().await;
    let disguises = "/a/../drop //drop /%64rop /a/%2e%2e/drop /a/%2E./drop /./drop /../drop /drop/. /drop/ /drop/x/.. \
                     /%2fdrop /a/..%2fdrop /a\\..\\drop /a/..;/drop /%64%72%6F%70 http://shop.test/drop drop";
    for prefix in disguises.split(' ') {
        let line = format!("POST {prefix}/sales/launch/products/phone/token");
        let mut replies = vec![Wire::once(&secure.node, head(&line, &[])).await];
        if prefix.starts_with('/') {
            replies.push(http2.ask(&line, &[]).await);
        }
        for reply in replies {
            assert!(matches!(reply.status, 400 | 401 | 404), "{prefix}: {reply:?}");
        }
    }
    assert!(origin.seen().is_empty(), "{:?}", origin.seen());
}

#[tokio::test]
async fn other_paths_reach_the_origin_as_written() {
    let origin = Origin::start();
    let node = before(&origin, json!({})).await;
    for target in ["/", "/dropbox", "/drop.html", "/a/drop/b", "/caf%C3%A9?q=%2e%2e/drop/&r=//", "/a%2Fb", "/a..b/.c"] {
        assert_eq!(Wire::once(&node, head(&format!("GET {target}"), &[])).await.text, format!("origin {target}"));
    }
}

#[tokio::test]
async fn prefix_moves_the_api() {
    let origin = Origin::start();
    let node = before(&origin, json!({"prefix": "/api/flash"})).await;
    node.get("/api/flash/sales/launch/products/phone").await.expect(200, "ok");
    assert_eq!(node.get(PHONE).await.text, format!("origin {PHONE}"));
}

#[tokio::test]
async fn without_an_origin_other_paths_and_the_operator_api_are_not_found() {
    let node = Node::start(config(json!({}))).await;
    for path in ["/", "/metrics", "/status", "/drop/../status"] {
        assert_eq!(node.get(path).await.status, 404, "{path}");
    }
}

#[tokio::test]
async fn gateway_is_no_forward_proxy() {
    let (origin, other) = (Origin::start(), Origin::start());
    let node = before(&origin, json!({})).await;
    for line in [format!("CONNECT {}", other.address), format!("GET {}/", other.url())] {
        let reply = Wire::once(&node, format!("{line} HTTP/1.1\r\nHost: {}\r\n\r\n", other.address)).await;
        assert_ne!(reply.status, 0, "{line}");
    }
    assert!(other.seen().is_empty());
}
