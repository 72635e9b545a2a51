//! Sessions as common frameworks keep them: in several cookies, renewed at each request, or shared with another shop.

use std::sync::Arc;

use axum::http::{StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use parking_lot::Mutex;
use reqwest::Method;

use super::sessions::{ask_token, request};
use super::*;

async fn start(session: Value, answer: impl Fn(&Parts) -> Response + Clone + Send + Sync + 'static) -> (Node, Origin) {
    let origin = Origin::serve(Router::new().fallback(move |head: Parts| std::future::ready(answer(&head))));
    let session = merged(json!({"url": format!("{}/whoami", origin.url()), "cookie": "sid"}), session);
    let patch = json!({
        "origin": origin.url(), "threads": 2, "auth": {"secret": null, "session": session, "user_claim": "id"},
        "site": {"routes": [{"path": "/checkout", "orders": SALE}]},
    });
    (Node::start(config(patch)).await, origin)
}

fn field<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

fn user(id: impl serde::Serialize) -> Response {
    Json(json!({"id": id})).into_response()
}

fn cookie_of(reply: &Reply) -> String {
    let mut lines = reply.headers.get_all("set-cookie").iter().map(|line| line.to_str().unwrap());
    lines.rfind(|line| line.starts_with("sid=")).expect("a session cookie").split(';').next().unwrap().to_owned()
}

#[tokio::test]
async fn answers_that_mean_nobody_are_signed_out() {
    const ANSWERS: [&str; 8] = [r#"{"id":0}"#, r#"{"id":"0"}"#, r#"{"id":-1}"#, "null", "false", "0", "{}", "[]"];
    let (node, origin) =
        start(json!({}), |head| ANSWERS[field(head, "cookie")[4..].parse::<usize>().unwrap()].into_response()).await;
    for (n, answer) in ANSWERS.iter().enumerate() {
        for _ in 0..2 {
            assert_eq!(ask_token(&node, &format!("sid={n}")).await.status, 401, "{answer}");
        }
    }
    assert_eq!(origin.seen().len(), ANSWERS.len());
}

#[tokio::test]
async fn redirect_to_the_same_page_is_named_and_is_no_sign_out() {
    let (node, origin) = start(json!({}), |head| {
        let location = match field(head, "cookie") {
            "sid=slash" => "/whoami/",
            "sid=https" => "https://shop.example/whoami",
            _ => "/login?secret=1",
        };
        (StatusCode::MOVED_PERMANENTLY, [("location", location)]).into_response()
    })
    .await;
    for (cookie, target) in
        [("sid=slash", format!("{}/whoami/", origin.url())), ("sid=https", "https://shop.example/whoami".into())]
    {
        ask_token(&node, cookie).await.expect(503, "unavailable");
        node.await_log(&format!("redirects to {target}")).await;
        assert!(node.cli(&["check-login", cookie]).await.stderr.contains(&format!("redirects to {target}")));
    }
    ask_token(&node, "sid=out").await.expect(401, "unauthenticated");
    assert!(node.cli(&["check-login", "sid=out"]).await.stdout.ends_with(&format!("{}/login\n", origin.url())));
}

#[tokio::test]
async fn session_in_several_cookies_is_sent_whole_and_keyed_whole() {
    for names in [json!("sess*"), json!("sess"), json!(["sess.0", "sess.1"])] {
        let (node, _origin) = start(json!({"cookie": names}), |head| match field(head, "cookie") {
            "sess.0=an; sess.1=n" => user("ann"),
            _ => StatusCode::UNAUTHORIZED.into_response(),
        })
        .await;
        ask_token(&node, "sess.0=an; _ga=1; sess.1=n").await.ok();
        for partial in ["sess.0=an", "sess.0=an; sess.1=x", "sess.0=x; sess.1=n"] {
            ask_token(&node, partial).await.expect(401, "unauthenticated");
        }
    }
}

#[tokio::test]
async fn opaque_bearer_token_is_passed_to_the_sign_in_page() {
    let (node, origin) = start(json!({}), |head| user(field(head, "authorization").strip_prefix("Bearer key-"))).await;
    node.buyer("").login("key-ann").hold().await;
    assert_eq!(node.status_with("other").await, 401);
    assert_eq!((&node.ledger_orders(SALE).await[0]["user"], origin.seen().len()), (&json!("ann"), 2));
}

#[tokio::test]
async fn renewed_cookie_reaches_the_browser_and_the_page_that_it_asked_for() {
    // Each call to the sign-in page replaces the one cookie that is good.
    let current = Arc::new(Mutex::new(0));
    let (node, origin) = start(json!({"ttl": "1s"}), move |head| {
        let mut current = current.lock();
        match (field(head, "cookie").ends_with(&format!("sid={current}")), head.uri.path()) {
            (false, _) => StatusCode::UNAUTHORIZED.into_response(),
            (true, "/whoami") => {
                *current += 1;
                ([("set-cookie", format!("sid={current}; HttpOnly"))], user("ann")).into_response()
            }
            (true, _) => ([("cache-control", "public, max-age=60")], "checkout").into_response(),
        }
    })
    .await;
    let first = ask_token(&node, "sid=0").await.ok();
    assert_eq!(first.header("set-cookie"), Some("sid=1; HttpOnly; Path=/"));
    let page = eventually("the shop is asked again", async || {
        let page = send(node.http.get(node.url("/checkout")).header("Cookie", "cart=1; sid=1")).await.ok();
        Some(page).filter(|_| origin.hits("/whoami") == 2)
    });
    let page = page.await;
    assert_eq!((cookie_of(&page), page.header("cache-control")), ("sid=2".into(), Some("private, no-cache")));
}

#[tokio::test]
async fn page_after_a_redirect_keeps_its_flash_message_and_its_orders() {
    // As in Laravel, every reply has a new cookie, and a flash message lasts for one request.
    let state = Arc::new(Mutex::new((0, "")));
    let (node, _origin) = start(json!({}), move |head| {
        let mut state = state.lock();
        let flash = std::mem::replace(&mut state.1, if head.method == "POST" { "saved" } else { "" });
        state.0 += 1;
        let cookie = [("set-cookie", format!("sid=v{}; Path=/", state.0))];
        match (head.uri.path(), head.method.as_str()) {
            ("/whoami", _) => (cookie, user("ann")).into_response(),
            (_, "POST") => (StatusCode::FOUND, [("location", "/checkout")], cookie).into_response(),
            _ => (cookie, format!("{flash} {}", field(head, "x-drop-orders"))).into_response(),
        }
    })
    .await;
    let token = ask_token(&node, "sid=v0").await.ok();
    let buy =
        request(&node, Method::POST, "/products/phone/buy", "sid=v0").header("X-Drop-Token", token.string("token"));
    let (order, mut cookie) = (send_until_known(buy).await.string("order"), "sid=v0".to_owned());
    for _ in 0..3 {
        let posted = send(node.http.post(node.url("/checkout")).header("Cookie", cookie)).await;
        let page = send(node.http.get(node.url("/checkout")).header("Cookie", cookie_of(&posted))).await.ok();
        assert!(page.text.starts_with("saved [") && page.text.contains(&order), "{}", page.text);
        cookie = cookie_of(&page);
    }
}

#[tokio::test]
async fn customer_of_another_shop_on_the_origin_is_not_ours() {
    let answer = |head: &Parts| match (field(head, "host"), field(head, "cookie")) {
        ("shop.example", "sid=ours") | ("other.example", "sid=theirs") => user(42),
        _ => StatusCode::UNAUTHORIZED.into_response(),
    };
    for (session, own_status) in [(json!({}), 401), (json!({"host": "shop.example"}), 200)] {
        let (node, _origin) = start(session, answer).await;
        let read =
            async |host, cookie| send(request(&node, Method::GET, "/orders", cookie).header("Host", host)).await.status;
        for host in ["other.example", "shop.example"] {
            assert_eq!(read(host, "sid=theirs").await, 401, "{host}");
        }
        assert_eq!(read("www.shop.example", "sid=ours").await, own_status);
    }
}
