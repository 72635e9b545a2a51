//! The page cache: what it keeps, for whom, and for how long.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering},
};

use axum::{body::Body, response::AppendHeaders};
use http::StatusCode;
use tokio::sync::watch;

use super::{clients::*, *};

const MODIFIED: &str = "Fri, 01 Jan 2021 00:00:00 GMT";
/// Marks a reply as a file, which lives for `cache.ttl`.
const FILE: (&str, &str) = ("last-modified", MODIFIED);

async fn cached(origin: &Origin) -> Node {
    before(origin, json!({"cache": {"ttl": "1h"}})).await
}

#[tokio::test]
async fn ten_thousand_concurrent_requests_for_a_cold_page_make_one_origin_request() {
    let _turn = heavy_turn().await;
    let (release, released) = watch::channel(false);
    let origin = Origin::serve(Router::new().fallback(move || async move {
        released.clone().wait_for(|released| *released).await.unwrap();
        ([HOUR], "the page")
    }));
    let node = before(&origin, json!({"threads": 2, "timeouts": {"origin": "2m"}})).await;
    let mut visitors = Vec::new();
    for n in 0..10_000 {
        let mut wire = Wire::to(&node).await;
        wire.send(head("GET /", &[&format!("User-Agent: browser {n}")])).await;
        visitors.push(wire);
    }
    eventually_eq("the number of connections", 10_000.0, async || node.metric("connections", &[]).await).await;
    release.send_replace(true);
    for wire in &mut visitors {
        assert_eq!(wire.reply().await.text, "the page");
    }
    assert_eq!(origin.seen().len(), 1);
}

#[tokio::test]
async fn requests_for_a_personal_page_do_not_wait_for_each_other() {
    // After the first, the origin answers only when it has two requests at once.
    let (both, asked) = (Arc::new(tokio::sync::Barrier::new(2)), Arc::new(AtomicU16::new(0)));
    let origin = Origin::serve(Router::new().fallback(move || async move {
        if asked.fetch_add(1, Ordering::SeqCst) > 0 {
            both.wait().await;
        }
        ([("cache-control", "private")], "yours")
    }));
    let node = cached(&origin).await;
    assert_eq!(get_with(&node, "/", &[]).await.text, "yours");
    let (one, other) = tokio::join!(get_with(&node, "/", &[]), get_with(&node, "/", &[]));
    assert_eq!([one.text, other.text], ["yours", "yours"]);
}

#[tokio::test]
async fn one_users_page_is_never_served_to_another() {
    const MARKINGS: &[&[(&str, &str)]] = &[
        &[],
        &[HOUR],
        &[("cache-control", "private, max-age=3600")],
        &[("cache-control", "public"), ("cache-control", "no-store")],
        &[("cache-control", "public, no-cache")],
        &[("cache-control", "public, max-age=3600"), ("set-cookie", "session=new")],
        &[("cache-control", "public, max-age=3600"), ("vary", "Accept"), ("vary", "Cookie, Authorization")],
        &[("cache-control", "public, max-age=3600"), ("vary", "*")],
    ];
    let origin = origin_with(|head| {
        let marking = MARKINGS[head.uri.query().unwrap().parse::<usize>().unwrap()];
        let user = [header(&head.headers, "cookie"), header(&head.headers, "authorization")].concat();
        (AppendHeaders(marking.to_vec()), [FILE, ("etag", "\"same\"")], format!("page of {user}"))
    });
    let secure = Secure::start(json!({"origin": origin.url(), "cache": {"ttl": "1h"}})).await;
    let http2 = secure.http2().await;
    for name in ["Cookie", "Authorization"] {
        for (n, marking) in MARKINGS.iter().enumerate() {
            let line = format!("GET /{name}?{n}");
            let visit = async |user: usize| {
                let login = format!("{name}: user={user}");
                let reply = match user % 2 {
                    0 => secure.http1().await.ask(head(&line, &[&login])).await,
                    _ => http2.ask(&line, &[&login]).await,
                };
                assert_eq!(reply.text, format!("page of user={user}"), "{name} {marking:?}");
            };
            for _ in 0..2 {
                futures_util::future::join_all((0..6).map(visit)).await;
                assert_eq!(http2.ask(&line, &[]).await.text, "page of ", "{name} {marking:?}");
            }
        }
    }
}

#[tokio::test]
async fn public_page_is_shared_among_signed_in_users() {
    let origin = origin_with(|_| ([("cache-control", "public, max-age=3600")], "the page"));
    let node = cached(&origin).await;
    for login in [("Cookie", "session=ann"), ("Cookie", "session=bob"), ("Authorization", "Bearer cy")] {
        get_with(&node, "/", &[login]).await.ok();
    }
    assert_eq!(origin.seen().len(), 1);
}

#[tokio::test]
async fn errors_posts_new_cookies_and_unmarked_pages_are_not_stored() {
    let origin = origin_with(|head| match head.uri.path() {
        "/error" => (StatusCode::INTERNAL_SERVER_ERROR, [HOUR]).into_response(),
        "/forbidden" => (StatusCode::FORBIDDEN, [HOUR]).into_response(),
        "/cookie" => [HOUR, ("set-cookie", "visitor=1")].into_response(),
        "/unmarked" => ().into_response(),
        _ => [HOUR].into_response(),
    });
    let node = cached(&origin).await;
    for line in ["GET /error", "GET /forbidden", "GET /cookie", "GET /unmarked", "POST /form"].repeat(2) {
        Wire::once(&node, head(line, &[])).await;
    }
    assert_eq!(origin.seen().len(), 10);
}

#[tokio::test]
async fn pages_are_kept_apart_by_scheme_host_and_query() {
    let origin = origin_with(|head| {
        (
            [HOUR],
            format!("{}://{}{}", header(&head.headers, "x-forwarded-proto"), header(&head.headers, "host"), head.uri),
        )
    });
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    for _ in 0..2 {
        for (host, target) in [("a.test", "/"), ("b.test", "/"), ("a.test", "/?x"), ("a.test:81", "/")] {
            let request = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n");
            assert_eq!(Wire::once(&secure.node, &request).await.text, format!("http://{host}{target}"));
            assert_eq!(secure.http1().await.ask(&request).await.text, format!("https://{host}{target}"));
        }
    }
    assert_eq!(origin.seen().len(), 8);
}

#[tokio::test]
async fn vary_keeps_a_copy_for_each_value() {
    let origin =
        origin_with(|head| ([HOUR, ("vary", "Accept-Language")], header(&head.headers, "accept-language").to_owned()));
    let node = cached(&origin).await;
    for _ in 0..3 {
        for language in ["en", "de", "fr"] {
            assert_eq!(get_with(&node, "/", &[("Accept-Language", language)]).await.text, language);
        }
        assert_eq!(node.get("/").await.ok().text, "");
    }
    assert_eq!(origin.seen().len(), 4);
    assert_eq!(node.metric("cache_requests_total", &[("result", "miss")]).await, 4.0);
    assert_eq!(node.metric("cache_requests_total", &[("result", "hit")]).await, 8.0);
}

#[tokio::test]
async fn compressed_page_is_not_served_to_those_who_cannot_read_it_even_without_vary() {
    let origin = origin_with(|head| match header(&head.headers, "accept-encoding") {
        "br" => (AppendHeaders(vec![HOUR, ("content-encoding", "br")]), "squeezed"),
        _ => (AppendHeaders(vec![HOUR]), "plain"),
    });
    let node = cached(&origin).await;
    for _ in 0..3 {
        assert_eq!(Wire::once(&node, head("GET /", &["Accept-Encoding: br"])).await.status, 200);
        assert_eq!(Wire::once(&node, head("GET /", &[])).await.text, "plain");
    }
    assert_eq!(origin.seen().len(), 2);
}

#[tokio::test]
async fn largest_page_cannot_be_raised_by_a_reload_beyond_what_the_cache_would_keep() {
    let mut node = cached(&Origin::start()).await;
    node.patch(json!({"cache": {"max_object": "14MiB"}}));
    node.reload().await.ok();
    node.patch(json!({"cache": {"max_object": "64MiB"}}));
    assert!(node.reload().await.expect(409, "refused").string("message").contains("cache.max_object"));
}

#[tokio::test]
async fn short_way_to_a_page_answers_as_pingora_does_and_still_asks_the_gate() {
    let origin = origin_with(|_| ([HOUR, ("etag", "\"v1\""), FILE, ("link", "</a.css>")], "the page"));
    let secure = Secure::start(json!({"origin": origin.url(), "deny": {"user_agents": ["scraper"]}})).await;
    let (mut wire, http2) = (secure.http1().await, secure.http2().await);
    wire.ask(head("GET /", &[])).await.ok();
    let essence = |reply: Reply| {
        let names = ["etag", "last-modified", "link", "cache-control", "content-type", "content-length"];
        assert!(["age", "date", "x-request-id"].iter().all(|name| reply.header(name).is_some()), "{reply:?}");
        (reply.status, names.map(|name| reply.header(name).map(String::from)), reply.text)
    };
    let since = format!("If-Modified-Since: {MODIFIED}");
    for conditions in [&[][..], &["If-None-Match: \"v1\""], &[&since], &["If-None-Match: \"v0\"", &since]] {
        // A condition that only Pingora looks at, and that changes nothing without a range.
        let long_way = [conditions, &["If-Range: \"v1\""]].concat();
        let expected = essence(wire.ask(head("GET /", &long_way)).await);
        assert_eq!(essence(wire.ask(head("GET /", conditions)).await), expected, "{conditions:?}");
        assert_eq!(essence(http2.ask("GET /", conditions).await), expected, "{conditions:?}");
    }
    assert_eq!(essence(http2.ask("HEAD /", &[]).await), essence(http2.ask("HEAD /", &["If-Range: x"]).await));
    http2.ask("GET /", &["User-Agent: scraper"]).await.expect(403, "denied");
    assert_eq!(secure.node.metric("cache_requests_total", &[("result", "hit")]).await, 14.0);
    assert_eq!(origin.seen().len(), 1);
}

#[tokio::test]
async fn conditional_requests_are_answered_from_the_cache() {
    let origin = origin_with(|_| ([HOUR, ("etag", "\"v1\""), FILE], "the page"));
    let secure = Secure::start(json!({"origin": origin.url()})).await;
    let (mut wire, http2) = (secure.http1().await, secure.http2().await);
    wire.ask(head("GET /", &[])).await.ok();
    let cases = [
        ("If-None-Match: \"v0\"", 200),
        ("If-None-Match: \"v1\"", 304),
        ("If-None-Match: \"v0\", W/\"v1\"", 304),
        (&format!("If-Modified-Since: {MODIFIED}"), 304),
        ("If-Modified-Since: Wed, 01 Jan 2020 00:00:00 GMT", 200),
        ("Cache-Control: no-cache", 200),
    ];
    for (condition, status) in cases {
        for reply in [wire.ask(head("GET /", &[condition])).await, http2.ask("GET /", &[condition]).await] {
            let body = if status == 200 { "the page" } else { "" };
            assert_eq!((reply.status, reply.text.as_str(), reply.header("etag")), (status, body, Some("\"v1\"")));
        }
    }
    let part = wire.ask(head("GET /", &["Range: bytes=4-"])).await;
    assert_eq!((part.status, part.text.as_str()), (206, "page"));
    assert!(wire.ask(head("GET /", &[])).await.header("age").is_some());
    assert_eq!(origin.seen().len(), 1);

    // The first such request goes to the origin as it is, and shows that the page is worth fetching whole.
    let known = ["If-None-Match: \"v1\""];
    wire.ask(head("GET /cold1", &known)).await.ok();
    http2.ask("GET /cold2", &known).await.ok();
    for reply in [wire.ask(head("GET /cold1", &known)).await, http2.ask("GET /cold2", &known).await] {
        assert_eq!((reply.status, reply.text.as_str()), (304, ""));
    }
    assert_eq!(wire.ask(head("GET /cold1", &[])).await.text, "the page");
}

#[tokio::test]
async fn expired_page_is_revalidated_with_its_etag() {
    let origin = origin_with(|head| match header(&head.headers, "if-none-match") {
        "\"v1\"" => (StatusCode::NOT_MODIFIED, [HOUR]).into_response(),
        _ => ([("cache-control", "max-age=1"), ("etag", "\"v1\"")], "the page").into_response(),
    });
    let node = cached(&origin).await;
    let visit = async || assert_eq!(node.get("/").await.ok().text, "the page");
    eventually("the origin is asked again", async || (visit().await, origin.seen().len() == 2).1).await;
    visit().await;
    assert_eq!(
        origin.seen().iter().map(|seen| header(&seen.headers, "if-none-match")).collect::<Vec<_>>(),
        ["", "\"v1\""]
    );
}

#[tokio::test]
async fn stale_page_is_served_while_the_origin_fails() {
    let status = Arc::new(AtomicU16::new(200));
    let switch = status.clone();
    let mut origin = origin_with(move |_| {
        let status = StatusCode::from_u16(status.load(Ordering::Relaxed)).unwrap();
        (status, [FILE], status.as_str().to_owned())
    });
    let node = before(&origin, json!({"cache": {"ttl": "1s"}})).await;
    let stale = async || node.metric("cache_requests_total", &[("result", "stale")]).await;
    node.get("/").await.ok();

    switch.store(500, Ordering::Relaxed);
    eventually("the page is stale", async || node.get("/").await.ok().text == "200" && stale().await > 0.0).await;
    let crowd = async || futures_util::future::join_all((0..50).map(|_| node.get("/"))).await;
    assert!(crowd().await.iter().all(|reply| reply.text == "200"));
    origin.stop();
    assert!(crowd().await.iter().all(|reply| reply.text == "200"));

    switch.store(203, Ordering::Relaxed);
    origin.restart();
    eventually_eq("the page's status", 203, async || node.get("/").await.status).await;
}

#[tokio::test]
async fn stale_page_is_not_served_past_its_bound_or_against_the_origins_word() {
    let mut origin = origin_with(|head| match head.uri.path() {
        "/strict" => [("cache-control", "max-age=1, must-revalidate")].into_response(),
        _ => [FILE].into_response(),
    });
    let brief = before(&origin, json!({"cache": {"ttl": "1s", "stale_if_error": "1s"}})).await;
    let patient = cached(&origin).await;
    brief.get("/").await.ok();
    patient.get("/strict").await.ok();
    origin.stop();
    eventually_eq("the page's status", 503, async || brief.get("/").await.status).await;
    eventually_eq("the strict page's status", 503, async || patient.get("/strict").await.status).await;
}

#[tokio::test]
async fn purge_empties_a_prefix_or_everything() {
    let origin = origin_with(|_| [HOUR, ("vary", "Accept")]);
    let node = cached(&origin).await;
    let visit_all = async || {
        for (path, accept) in [("/news/a", "text/html"), ("/news/a", "*/*"), ("/news/b?x", "*/*"), ("/about", "*/*")] {
            get_with(&node, path, &[("Accept", accept)]).await.ok();
        }
        origin.seen().len()
    };
    assert_eq!((visit_all().await, visit_all().await), (4, 4));
    assert_eq!(node.admin_post("/cache/purge?prefix=/news").await.ok()["purged"], 3);
    assert_eq!(visit_all().await, 7);
    node.cli(&["purge"]).await.ok();
    assert_eq!(visit_all().await, 11);
}

#[tokio::test]
async fn oversized_reply_passes_through_whole() {
    let origin = origin_with(|head| match head.uri.path() {
        "/declared" => ([HOUR], Body::from("x".repeat(100_000))),
        _ => (
            [HOUR],
            Body::from_stream(futures_util::stream::iter((0..100).map(|_| Ok::<_, std::io::Error>("x".repeat(1000))))),
        ),
    });
    let node = before(&origin, json!({"cache": {"ttl": "1h", "max_object": "10KiB"}})).await;
    for path in ["/declared", "/chunked"].repeat(2) {
        assert_eq!(node.get(path).await.ok().text.len(), 100_000, "{path}");
    }
    assert_eq!(origin.seen().len(), 4);
    get_with(&node, "/declared", &[("Range", "bytes=5-")]).await;
    assert_eq!(header(&origin.seen()[4].headers, "range"), "bytes=5-", "a video could not be sought in");
}

#[tokio::test]
async fn reply_that_breaks_off_is_not_stored() {
    let origin = origin_with(|_| {
        (
            [HOUR],
            Body::from_stream(futures_util::StreamExt::then(
                futures_util::stream::iter([true, false]),
                async |first| {
                    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                    if first { Ok("half") } else { Err(std::io::Error::other("the origin fails")) }
                },
            )),
        )
    });
    let node = cached(&origin).await;
    for _ in 0..2 {
        assert!(node.get("/").await.is_unknown());
    }
    assert!(origin.seen().len() >= 2);
}

#[tokio::test]
async fn cache_stays_within_its_size_and_zero_turns_it_off() {
    let origin = origin_with(|_| ([HOUR], "x".repeat(20_000)));
    let small = before(&origin, json!({"cache": {"size": "1MiB"}})).await;
    for n in 0..300 {
        small.get(&format!("/{n}")).await.ok();
    }
    let kept = small.admin_post("/cache/purge").await.ok()["purged"].as_u64().unwrap();
    assert!((10..=52).contains(&kept), "{kept} pages of 20,000 bytes in 1 MiB");

    let off = before(&origin, json!({"cache": {"size": 0}})).await;
    off.get("/off").await.ok();
    off.get("/off").await.ok();
    assert_eq!(origin.hits("/off"), 2);
}

#[tokio::test]
async fn client_cannot_put_the_wrong_variant_in_the_cache() {
    let origin = origin_with(|head| {
        let asked = ["accept-language", "x-http-method-override"].map(|name| header(&head.headers, name));
        ([HOUR, ("vary", "Accept-Language")], asked.concat())
    });
    let node = cached(&origin).await;
    for trick in ["Connection: accept-language", "X-HTTP-Method-Override: DELETE"] {
        Wire::once(&node, head("GET /", &["Accept-Language: de", trick])).await.ok();
    }
    assert_eq!(Wire::once(&node, head("GET /", &["Accept-Language: de"])).await.text, "de");
}

#[tokio::test]
async fn slow_first_visitor_does_not_hold_up_the_others() {
    let origin = origin_with(|_| ([HOUR], "x".repeat(2 << 20)));
    let secure = Secure::start(json!({"origin": origin.url(), "timeouts": {"write": "1h", "origin": "1h"}})).await;
    let mut grants_no_window = secure.frames().await;
    grants_no_window.send(get_frame(1, "/", &[])).await;
    grants_no_window.frame(|frame| frame.kind == HEADERS).await.unwrap();
    assert_eq!(secure.http2().await.ask("GET /", &[]).await.text.len(), 2 << 20);
    assert_eq!(origin.seen().len(), 1);
}

#[tokio::test]
async fn visitors_get_the_old_page_while_a_slow_origin_is_asked_for_the_new() {
    let origin = Origin::serve(Router::new().fallback(async |head: Parts| {
        if head.headers.contains_key("if-modified-since") {
            std::future::pending::<()>().await;
        }
        ([FILE], "the page")
    }));
    let node = before(&origin, json!({"cache": {"ttl": "100ms"}, "timeouts": {"origin": "1h"}})).await;
    let (request, mut unlucky) = (head("GET /", &[]), Wire::to(&node).await);
    unlucky.ask(&request).await.ok();
    eventually("a request finds the page expired", async || unlucky.send(&request).await && origin.seen().len() == 2)
        .await;
    assert_eq!(Wire::once(&node, &request).await.text, "the page");
    assert_eq!(origin.seen().len(), 2);
}

#[tokio::test]
async fn pages_being_fetched_for_slow_clients_take_bounded_memory() {
    let origin = origin_with(|_| ([HOUR], bytes::Bytes::from_static(&[0; 3 << 20])));
    let secure = Secure::start(json!({"origin": origin.url(), "cache": {"size": "8MiB"}})).await;
    let memory_before = memory(&secure.node).await;
    let mut grants_no_window = secure.frames().await;
    for stream in (1..200).step_by(2) {
        grants_no_window.send(get_frame(stream, &format!("/{stream}"), &[])).await;
        grants_no_window.frame(|frame| frame.kind == HEADERS).await.unwrap();
    }
    assert_eq!(secure.http2().await.ask("GET /other", &[]).await.text.len(), 3 << 20);
    let growth = memory(&secure.node).await - memory_before;
    assert!(growth < 200.0, "{growth} MiB for 300 MiB of pages");
}

#[tokio::test]
async fn old_page_is_dropped_once_its_successor_may_not_be_stored() {
    let mut origin = origin_with(|head| match head.headers.contains_key("if-modified-since") {
        false => ([FILE], "coming soon"),
        true => ([("cache-control", "no-store")], "on sale"),
    });
    let node = before(&origin, json!({"cache": {"ttl": "100ms"}})).await;
    eventually_eq("the page", "on sale".to_owned(), async || node.get("/").await.text).await;
    origin.stop();
    assert_eq!(node.get("/").await.status, 503);
}
