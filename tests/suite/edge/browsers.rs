//! CORS, cookies and cross-site requests.

use super::{clients::*, *};

const SHOP: &str = "https://shop.example";

fn rules() -> Value {
    json!({"cors": {"origins": [SHOP]}, "auth": {"cookie": "session"}})
}

#[track_caller]
fn assert_readable_by_the_shop(reply: &Reply) {
    assert_eq!(reply.header("access-control-allow-origin"), Some(SHOP), "{reply:?}");
    assert_eq!(reply.header("access-control-allow-credentials"), Some("true"));
    assert!(reply.header("vary").unwrap().to_lowercase().contains("origin"));
}

#[tokio::test]
async fn preflight_needs_no_login_and_spends_no_quota() {
    let node = Node::start(config(merged(rules(), json!({"limits": {"ip": "1/24h"}})))).await;
    let preflight = [&format!("Origin: {SHOP}"), "Access-Control-Request-Method: POST"];
    for _ in 0..30 {
        let reply = Wire::once(&node, head(&format!("OPTIONS {PHONE}/token"), &preflight)).await;
        assert_eq!(reply.status, 204);
        assert_readable_by_the_shop(&reply);
        let allowed = reply.header("access-control-allow-headers").unwrap().to_lowercase();
        for name in ["authorization", "x-drop-token", "x-drop-entry", "x-drop-challenge"] {
            assert!(allowed.contains(name), "{allowed}");
        }
    }
    node.buyer("ann").ask_token().await.ok();
}

#[tokio::test]
async fn refusals_carry_cors_headers_too() {
    let later = json!({"id": "later", "opens": time_in(3600.0), "products": [{"id": PRODUCT, "stock": 1}]});
    let patch = json!({"limits": {"user": "1/24h"}, "sales": [sale(1), later]});
    let node = Node::start(config(merged(rules(), patch))).await;
    let ann = node.buyer("ann").header("Origin", SHOP);
    let limited = [ann.ask_token().await.ok(), ann.ask_token().await.expect(429, "rate_limited")];
    assert!(limited[1].header("access-control-expose-headers").unwrap().to_lowercase().contains("retry-after"));
    let early = ann.sale("later").ask_token().await.expect(409, "not_open");
    let anonymous = ann.claims(json!({"exp": 1})).ask_token().await.expect(401, "unauthenticated");
    limited.iter().chain([&early, &anonymous]).for_each(assert_readable_by_the_shop);
}

#[tokio::test]
async fn other_origins_get_no_cors_headers() {
    let node = Node::start(config(rules())).await;
    for origin in ["https://shop.example.other.example", "http://shop.example", "https://shop.example:444", "null"] {
        for method in ["GET", "OPTIONS"] {
            let headers = [&format!("Origin: {origin}"), "Access-Control-Request-Method: POST"];
            let reply = Wire::once(&node, head(&format!("{method} {PHONE}"), &headers)).await;
            assert_ne!(reply.status, 0);
            assert_eq!(reply.header("access-control-allow-origin"), None, "{method} from {origin}");
        }
    }
}

#[tokio::test]
async fn cookie_login_is_refused_on_a_post_from_another_site() {
    let secure = Secure::start(rules()).await;
    let (mut wire, http2) = (secure.http1().await, secure.http2().await);
    let cookie = format!("Cookie: session={}", jwt(json!({"sub": "ann"})));
    let line = format!("POST {PHONE}/token");
    let cases: [(&[&str], _); _] = [
        (&[], 200),
        (&["Sec-Fetch-Site: same-origin", "Origin: https://shop.test"], 200),
        (&["Origin: https://shop.test"], 200),
        (&["Sec-Fetch-Site: cross-site", "Origin: https://shop.example"], 200),
        (&["Sec-Fetch-Site: cross-site", "Origin: https://other.example"], 403),
        (&["Sec-Fetch-Site: same-site", "Origin: https://blog.shop.test"], 403),
        (&["Sec-Fetch-Site: cross-site"], 403),
        (&["Origin: https://other.example"], 403),
        (&["Origin: https://evilshop.test"], 403),
        (&["Origin: null"], 403),
    ];
    for (headers, status) in cases {
        let with_cookie = [&[cookie.as_str()], headers].concat();
        assert_eq!(wire.ask(head(&line, &with_cookie)).await.status, status, "{headers:?}");
        assert_eq!(http2.ask(&line, &with_cookie).await.status, status, "{headers:?}");
        wire.ask(head(&line, &[&[bearer("ann").as_str()], headers].concat())).await.ok();
    }
}

#[tokio::test]
async fn split_http2_cookies_log_in_and_reach_the_origin_joined() {
    let origin = Origin::start();
    let secure = Secure::start(merged(rules(), json!({"origin": origin.url()}))).await;
    let session = format!("session={}", jwt(json!({"sub": "ann"})));
    let cookies = ["cookie: a=1", &format!("cookie: {session}"), "cookie: b=2"];
    let http2 = secure.http2().await;
    http2.ask(&format!("POST {PHONE}/token"), &cookies).await.ok();
    http2.ask("GET /account", &cookies).await.ok();
    let seen = origin.seen().remove(0);
    assert_eq!(seen.headers.get_all("cookie").iter().collect::<Vec<_>>(), [&format!("a=1; {session}; b=2")]);
}
