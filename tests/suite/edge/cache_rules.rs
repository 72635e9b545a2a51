//! What RFC 9111 and CDN headers ask of a shared cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};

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

#[tokio::test]
async fn strangers_posts_cannot_drop_a_shared_page() {
    let origin = Origin::start();
    let site = json!({"routes": [{"path": "/sale/", "cache": "shared"}]});
    let node = before(&origin, json!({"site": site, "cache": {"ttl": "1h"}})).await;
    node.get("/sale/").await.ok();
    send(node.http.post(node.url("/sale/"))).await.ok();
    assert_eq!(node.get("/sale/").await.header("cache-status"), Some("Dropgate; hit"));
}

#[tokio::test]
async fn page_that_was_on_its_way_during_a_purge_is_not_kept() {
    let (turns, version) = (Arc::new(tokio::sync::Semaphore::new(0)), Arc::new(AtomicU32::new(1)));
    let (own_turns, own_version) = (turns.clone(), version.clone());
    let origin = Origin::serve(Router::new().fallback(async move || {
        let page = own_version.load(SeqCst).to_string();
        own_turns.acquire().await.unwrap().forget();
        ([HOUR], page)
    }));
    let node = before(&origin, json!({})).await;
    let purge = async {
        eventually_eq("the fetches", 1, async || origin.hits("/")).await;
        version.store(2, SeqCst);
        node.cli(&["purge"]).await.ok();
        turns.add_permits(9);
    };
    tokio::join!(node.get("/"), purge);
    assert_eq!(node.get("/").await.text, "2");
}

#[tokio::test]
async fn expires_is_read_against_the_origins_own_date_and_age() {
    // Seconds from now of `Date` and `Expires`, `Age`, and whether a minute or more is left.
    const CASES: [(i64, i64, &str, bool); 5] = [
        (0, 100, "120", false),
        (3600, 3600, "0", false),
        (0, 3600, "7200, 0", false),
        (7200, 7300, "10", true),
        (-7200, -7100, "10", true),
    ];
    let origin = origin_with(|head| {
        let (date, expires, age, _) = CASES[head.uri.path()[1..].parse::<usize>().unwrap()];
        let now = jiff::Timestamp::now().as_second();
        let at = |seconds: i64| httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs((now + seconds) as u64));
        [("date", at(date)), ("expires", at(expires)), ("age", age.into())]
    });
    let node = before(&origin, json!({})).await;
    for (n, case) in CASES.iter().enumerate() {
        node.get(&format!("/{n}")).await.ok();
        let again = node.get(&format!("/{n}")).await.ok();
        assert_eq!(origin.hits(&format!("/{n}")), if case.3 { 1 } else { 2 }, "{case:?}");
        let time = |name| httpdate::parse_http_date(again.header(name).unwrap()).unwrap();
        let told = time("expires").duration_since(time("date")).unwrap_or_default().as_secs();
        assert!(told <= if case.3 { 92 } else { 1 }, "{case:?}: the next cache is told {told} seconds");
    }
}

#[tokio::test]
async fn stored_redirect_hands_on_each_visitors_own_tracking_parameters() {
    let origin = origin_with(|head| {
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        (StatusCode::MOVED_PERMANENTLY, [HOUR], [("location", format!("/sale/{query}#top"))])
    });
    let node = before(&origin, json!({})).await;
    let mut folder = Node::new(config(json!({"origin": "./public"})));
    std::fs::create_dir_all(folder.dir().join("public/sale")).unwrap();
    folder.write("public/sale/index.html", "sale");
    folder.restart().await;
    for query in
        ["?gclid=c1", "?gclid=c2", "?gclid=c3", "", "?size=9&utm_source=a", "?size=9&utm_source=b", "?size=9&gclid=c"]
    {
        assert_eq!(node.get(&format!("/sale{query}")).await.header("location"), Some(&*format!("/sale/{query}#top")));
        assert!(
            folder.get(&format!("/sale{query}")).await.header("location").unwrap().ends_with(&format!("sale/{query}"))
        );
    }
    assert_eq!(origin.seen().len(), 4);
}

#[tokio::test]
async fn names_that_a_server_reads_are_not_taken_for_tracking() {
    let origin = origin_with(|head| ([HOUR], format!("{} [{}]", head.uri, header(&head.headers, "cookie"))));
    let mut node = before(&origin, json!({})).await;
    let assert_seen = async |node: &Node, parameter: &str, cookie: &str| {
        for n in 0..3 {
            let cookie = format!("{cookie}={n}");
            assert_eq!(get_with(node, "/", &[("Cookie", &cookie)]).await.text, format!("/ [{cookie}]"));
            assert_eq!(node.get(&format!("/?{parameter}={n}")).await.text, format!("/?{parameter}={n} []"));
        }
    };
    assert_seen(&node, "awc", "_gather_session").await;
    assert_seen(&node, "cjevent", "mp_session").await;
    node.patch(json!({"cache": {"keep": ["utm_source", "_fbp"]}}));
    node.reload().await.ok();
    assert_seen(&node, "utm_source", "_fbp").await;
}
