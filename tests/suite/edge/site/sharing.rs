//! Visitors with click ids, analytics cookies and sessions share what they safely can, and nothing else.

use futures_util::future::join_all;
use http::StatusCode;

use super::*;

const IMAGE: (&str, &str) = ("content-type", "image/png");

/// Everything of the request that could tell one visitor from another.
fn echo(head: &Parts) -> String {
    format!("{} [{}] [{}]", head.uri, header(&head.headers, "cookie"), header(&head.headers, "authorization"))
}

#[tokio::test]
async fn ten_thousand_tracked_visitors_cost_two_requests_for_each_file() {
    let origin = origin_with(|head| match head.uri.path() {
        "/" => ([HOUR, ("vary", "Cookie")], echo(head)).into_response(),
        _ => ([HOUR, IMAGE], echo(head)).into_response(),
    });
    let node = before(&origin, json!({"threads": 2})).await;
    let browse = async |connection: usize| {
        let mut wire = Wire::to(&node).await;
        for n in connection * 20..connection * 20 + 20 {
            let analytics = format!("Cookie: _ga=GA1.{n}; _ga_XYZ=GS1.{n}; _fbp=fb.{n}");
            wire.ask(head(&format!("GET /?utm_source=ad&size=42&gclid={n}"), &[&analytics, PAGE_VIEW])).await.ok();
            wire.ask(head("GET /shoe.png", &[&analytics])).await.ok();
            wire.ask(head("GET /logo.png", &[&format!("{analytics}; session={n}")])).await.ok();
        }
    };
    join_all((0..500).map(browse)).await;
    assert_eq!(origin.seen().len(), 6, "{:?}", origin.seen().iter().map(|seen| &seen.target).collect::<Vec<_>>());
    let reply = Wire::once(&node, head("GET /?size=42&fbclid=1", &["Cookie: _gid=1"])).await;
    assert_eq!((reply.text.as_str(), reply.header("cache-status")), ("/?size=42 [] []", Some("Dropgate; hit")));
}

#[tokio::test]
async fn page_that_is_not_stored_gets_its_tracking_values_once_each_time() {
    let origin = origin_with(echo);
    let node = before(&origin, json!({"cache": {"ignore_query": ["aff_*"], "ignore_cookies": "theme"}})).await;
    let visit = async |n: usize| {
        let (target, cookie) = (format!("/verify?aff_id={n}&utm_source=mail"), format!("_ga={n}; theme=dark"));
        assert_eq!(get_with(&node, &target, &[("Cookie", &cookie)]).await.text, format!("{target} [{cookie}] []"));
    };
    join_all((0..20).map(visit)).await;
    assert_eq!(origin.seen().len(), 20);
}

#[tokio::test]
async fn no_visitor_gets_bytes_that_depend_on_anothers_cookies_or_parameters() {
    // The origin puts all that it is sent into every reply. The path says how the reply is marked.
    const MARKINGS: [&str; 5] = ["max-age=3600", "max-age=1", "private", "no-cache", "max-age=0"];
    let origin = origin_with(|head| {
        let parts: Vec<usize> = head.uri.path().split('/').skip(2).map(|part| part.parse().unwrap()).collect();
        let is_signed_in = echo(head).contains("session=") || head.headers.contains_key("authorization");
        let status = if parts[3] == 1 && !is_signed_in { StatusCode::FORBIDDEN } else { StatusCode::OK };
        let headers = [
            ("cache-control", MARKINGS[parts[0]]),
            ("content-type", ["text/html", "text/css"][parts[1]]),
            ("vary", ["Accept", "Cookie"][parts[2]]),
        ];
        (status, headers, echo(head))
    });
    let site = json!({"routes": [{"path": "/shared/", "cache": "shared"}]});
    let secure = Secure::start(json!({"origin": origin.url(), "threads": 2, "site": site})).await;
    let play = async |seed: u64| {
        let (mut rng, http2) = (fastrand::Rng::with_seed(seed), secure.http2().await);
        for step in 0..150 {
            let (own, folder) = (format!("v{seed}x{step}v"), rng.choice(["plain", "plain", "shared"]).unwrap());
            let parts = [rng.usize(..5), rng.usize(..2), rng.usize(..2), usize::from(rng.u8(..4) == 0)];
            let query = rng.choice(["", "?gclid=ME", "?page=2&utm_term=ME", "?q=ME"]).unwrap().replace("ME", &own);
            let login = rng.choice(["", "Cookie: _ga=ME", "Cookie: _ga=ME; session=ME", "Authorization: Basic ME"]);
            let login = login.unwrap().replace("ME", &own);
            let line = format!("GET /{folder}/{}{query}", parts.map(|part| part.to_string()).join("/"));
            let headers: Vec<_> = [login.as_str()].into_iter().filter(|line| !line.is_empty()).collect();
            let reply = http2.ask(&line, &headers).await;
            assert!(!reply.text.replace(&own, "").replace("/shared", "").contains('v'), "{line} {login}: {reply:?}");
            // A signed-in visitor gets their own page. Only a public file or a shared route may stand in for it.
            if folder == "plain" && (login.contains("session") || login.contains("Basic")) {
                let is_public_file = parts[0] < 2 && parts[1..] == [1, 0, 0];
                assert!(reply.status == 200 && (is_public_file || reply.text.contains(&own)), "{line}: {reply:?}");
            }
        }
    };
    join_all((0..16).map(play)).await;
    assert!(secure.node.metric("cache_requests_total", &[("result", "hit")]).await > 200.0);
}

#[tokio::test]
async fn shared_route_takes_no_cookies_in_and_lets_none_out() {
    let origin = origin_with(|head| ([("cache-control", "private"), ("set-cookie", "session=new")], echo(head)));
    let patch = json!({"cache": {"ttl": "1h"}, "site": {"routes": [{"path": "/sale/", "cache": "shared"}]}});
    let node = before(&origin, patch).await;
    for user in ["session=ann", "session=bob"] {
        let reply = get_with(&node, "/sale/shoe?gclid=1", &[("Cookie", user)]).await;
        assert_eq!((reply.text.as_str(), reply.header("set-cookie")), ("/sale/shoe [] []", None));
    }
    assert_eq!(origin.seen().len(), 1);
    for line in ["GET /account", "POST /sale/shoe", "GET /sale/../account", "GET /sale/%2e%2e/account"] {
        let reply = Wire::once(&node, head(line, &["Cookie: session=ann"])).await;
        assert!(reply.text.contains("[session=ann]") && reply.header("set-cookie").is_some(), "{line}");
    }
}

#[tokio::test]
async fn cache_status_a_metric_and_the_status_say_why_a_reply_was_not_stored() {
    let origin = origin_with(|head| match &head.uri.path()[1..] {
        "set-cookie" => [HOUR, ("set-cookie", "a=1")].into_response(),
        "private" => [("cache-control", "private")].into_response(),
        "vary" => [HOUR, ("vary", "*")].into_response(),
        "status" => (StatusCode::FORBIDDEN, [HOUR]).into_response(),
        "no-lifetime" => ().into_response(),
        "too-large" => ([HOUR], "x".repeat(2000)).into_response(),
        _ => [HOUR].into_response(),
    });
    let node = before(&origin, json!({"cache": {"max_object": 1000}})).await;
    for reason in ["set-cookie", "private", "vary", "status", "no-lifetime", "too-large", "credentials"] {
        let reply = get_with(&node, &format!("/{reason}"), &[("Cookie", "session=ann")]).await;
        assert_eq!(reply.header("cache-status").unwrap(), format!("Dropgate; fwd=miss; detail={reason}"));
        assert_eq!(node.metric("cache_not_stored_total", &[("reason", reason)]).await, 1.0);
    }
    for expected in ["fwd=miss; detail=probe", "fwd=miss; stored", "hit"] {
        assert_eq!(node.get("/page?gclid=1").await.header("cache-status").unwrap(), format!("Dropgate; {expected}"));
    }
    for _ in 0..9 {
        node.get("/private?token=secret").await;
    }
    // A path that is asked for only once may be a secret link.
    let misses = &node.admin_get("/status").await["site"]["misses"];
    assert_eq!(*misses, json!([{"path": "/private", "reason": "private", "count": 10}]));
}

#[tokio::test]
async fn ignoring_every_cookie_or_the_login_is_refused() {
    for (cookies, cause) in [(json!(true), "cache: shared"), (json!(["*"]), "`*`"), (json!(["sess*"]), "`session`")] {
        let node = Node::new(config(json!({"auth": {"cookie": "session"}, "cache": {"ignore_cookies": cookies}})));
        let output = node.cli(&["check"]).await;
        assert!(output.code != 0 && output.stderr.contains(cause), "{output:?}");
    }
}
