//! What RFC 9111 and CDN headers ask of a shared cache.

use axum::response::AppendHeaders;
use http::StatusCode;

use super::{clients::*, *};

#[tokio::test]
async fn header_meant_for_a_cdn_keeps_a_page_out() {
    const MARKINGS: [(&str, &str); 7] = [
        ("cdn-cache-control", "private"),
        ("cdn-cache-control", "max-age=0"),
        ("cloudflare-cdn-cache-control", "no-store"),
        ("surrogate-control", "no-store"),
        ("surrogate-control", "content=\"ESI/1.0\", max-age=0"),
        ("edge-control", "no-store"),
        ("x-accel-expires", "0"),
    ];
    let origin = origin_with(|head| {
        let marking = MARKINGS[head.uri.query().unwrap().parse::<usize>().unwrap()];
        ([("cache-control", "s-maxage=600"), marking], header(&head.headers, "cookie").to_owned())
    });
    let node = before(&origin, json!({})).await;
    for (n, marking) in MARKINGS.iter().enumerate() {
        for user in ["user=ann", "user=bob"] {
            assert_eq!(get_with(&node, &format!("/?{n}"), &[("Cookie", user)]).await.text, user, "{marking:?}");
        }
    }
}

#[tokio::test]
async fn age_counts_against_a_pages_life() {
    let origin =
        origin_with(|head| [("cache-control", "max-age=3600"), ("age", &head.uri.path()[1..])].into_response());
    let node = before(&origin, json!({})).await;
    for path in ["/1000", "/1000", "/3600", "/3600"] {
        let age: u32 = node.get(path).await.header("age").unwrap().parse().unwrap();
        assert!(age >= 1000, "{age}");
    }
    assert_eq!((origin.hits("/1000"), origin.hits("/3600")), (1, 2));
    eventually("its last second is over", async || node.get("/3599").await.status == 200 && origin.hits("/3599") == 2)
        .await;
}

#[tokio::test]
async fn successful_change_drops_every_copy_of_that_page() {
    let origin = origin_with(|head| {
        let status = if head.method == "PATCH" { StatusCode::FORBIDDEN } else { StatusCode::OK };
        (status, [("cache-control", "public, max-age=3600"), ("vary", "Accept")])
    });
    let node = before(&origin, json!({})).await;
    let fetches = async || {
        let earlier = origin.seen().len();
        for headers in [&["Accept: a"][..], &["Accept: b"], &["Accept: a", "Cookie: user=ann"]] {
            Wire::once(&node, head("GET /page", headers)).await.ok();
        }
        origin.seen().len() - earlier
    };
    assert_eq!(fetches().await, 3);
    for (line, expected) in [("POST /page", 3), ("PUT /page", 3), ("DELETE /page", 3), ("PATCH /page", 0)] {
        Wire::once(&node, head(line, &[])).await;
        assert_eq!((fetches().await, fetches().await), (expected, 0), "{line}");
    }
}

#[tokio::test]
async fn headers_of_a_304_update_the_page_and_its_cookie_reaches_one_client() {
    let origin = origin_with(|head| match head.headers.contains_key("if-none-match") {
        true => (StatusCode::NOT_MODIFIED, [HOUR, ("x-version", "2"), ("set-cookie", "visitor=1")]).into_response(),
        false => ([("cache-control", "max-age=1"), ("etag", "\"v1\""), ("x-version", "1")], "page").into_response(),
    });
    let node = before(&origin, json!({})).await;
    let first =
        eventually("the page is revalidated", async || Some(node.get("/").await).filter(|_| origin.seen().len() == 2));
    let (first, second) = (first.await, node.get("/").await);
    for (reply, cookie) in [(first, Some("visitor=1")), (second, None)] {
        assert_eq!((reply.header("x-version"), reply.header("set-cookie")), (Some("2"), cookie));
        assert_eq!((reply.status, reply.text.as_str()), (200, "page"));
    }
    assert_eq!(origin.seen().len(), 2);
}

#[tokio::test]
async fn conditions_and_head_reach_the_origin_for_a_page_that_is_never_stored() {
    let origin = origin_with(|head| {
        let asked = ["if-none-match", "if-modified-since", "if-match"].map(|name| header(&head.headers, name)).concat();
        [("cache-control", "private".to_owned()), ("x-asked", format!("{} {asked}.", head.method))]
    });
    let node = before(&origin, json!({})).await;
    for _ in 0..2 {
        for name in ["If-None-Match", "If-Modified-Since", "If-Match"] {
            let reply = get_with(&node, &format!("/{name}"), &[(name, "\"v1\"")]).await;
            assert_eq!(reply.header("x-asked"), Some("GET \"v1\"."), "{name}");
        }
        assert_eq!(send(node.http.head(node.url("/head"))).await.header("x-asked"), Some("HEAD ."));
    }
}

#[tokio::test]
async fn headers_for_one_hop_are_neither_stored_nor_passed_on() {
    let hop = [HOUR, ("connection", "x-hop, Vary"), ("x-hop", "1"), ("vary", "Accept"), ("keep-alive", "timeout=5")];
    let origin = origin_with(move |head| (AppendHeaders(hop), header(&head.headers, "accept").to_owned()));
    let node = before(&origin, json!({})).await;
    for accept in ["a", "b", "a", "b"] {
        let reply = get_with(&node, "/", &[("Accept", accept)]).await;
        assert_eq!((reply.header("x-hop"), reply.header("keep-alive"), reply.text.as_str()), (None, None, accept));
    }
    assert_eq!(origin.seen().len(), 2);
}

#[tokio::test]
async fn stale_page_says_whether_its_connection_stays_open() {
    let mut origin = origin_with(|_| ([("cache-control", "max-age=1")], "page"));
    let node = before(&origin, json!({})).await;
    let (mut wire, request) = (Wire::to(&node).await, head("GET /", &[]));
    wire.ask(&request).await.ok();
    origin.stop();
    eventually("a stale reply announces the close", async || {
        wire.ask(&request).await.ok().header("connection") == Some("close")
    })
    .await;
    assert_eq!(wire.closed().await, b"");
}
