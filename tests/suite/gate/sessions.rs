//! Logins that are the shop's own session cookies.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::{Router, http::StatusCode, http::request::Parts, response::IntoResponse};
use futures_util::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use reqwest::Method;
use tokio::sync::Semaphore;

use super::*;

/// Takes the cookie `sid=NAME.anything` for the user `NAME`, and `sid=x…` for a visitor who is not signed in.
struct Shop {
    origin: Origin,
    status: Arc<AtomicU16>,
    signed_out: Arc<Mutex<BTreeSet<String>>>,
}

impl Shop {
    fn start() -> Self {
        let (status, signed_out) = (Arc::new(AtomicU16::new(200)), Arc::<Mutex<BTreeSet<String>>>::default());
        let (own_status, own_signed_out) = (status.clone(), signed_out.clone());
        let origin = Origin::serve(Router::new().fallback(async move |head: Parts| {
            let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
            if head.uri.path() != "/whoami" {
                return header("x-drop-orders").to_owned().into_response();
            }
            let user = header("cookie").strip_prefix("sid=").unwrap().split('.').next().unwrap();
            match StatusCode::from_u16(own_status.load(SeqCst)).unwrap() {
                StatusCode::OK if user.starts_with('x') => StatusCode::FOUND.into_response(),
                StatusCode::OK if own_signed_out.lock().contains(user) => StatusCode::UNAUTHORIZED.into_response(),
                status => {
                    (status, axum::Json(json!({"data": {"id": user}, "verified": user != "eve"}))).into_response()
                }
            }
        }));
        Self { origin, status, signed_out }
    }

    fn config(&self, ttl: &str, patch: Value) -> Value {
        let session = json!({"url": format!("{}/whoami", self.origin.url()), "cookie": "sid", "ttl": ttl});
        let auth = json!({"secret": null, "session": session, "user_claim": "data.id"});
        merged(config(json!({"origin": self.origin.url(), "threads": 2, "auth": auth})), patch)
    }

    fn calls(&self) -> usize {
        self.origin.hits("/whoami")
    }
}

pub(super) fn request(node: &Node, method: Method, tail: &str, cookie: &str) -> reqwest::RequestBuilder {
    node.http.request(method, node.url(&format!("/drop/sales/launch{tail}"))).header("Cookie", cookie)
}

pub(super) async fn ask_token(node: &Node, cookie: &str) -> Reply {
    send(request(node, Method::POST, "/products/phone/token", cookie)).await
}

#[tokio::test]
async fn session_buys_and_meets_every_rule_that_a_jwt_does() {
    let shop = Shop::start();
    let sale = merged(sale(10), json!({"eligibility": {"verified": "verified"}}));
    let site = json!({"secret": "origin-secret-for-the-tests", "routes": [{"path": "/basket/", "orders": SALE, "holders_only": true}]});
    let patch = json!({"sales": [sale], "deny": {"users": ["bot"]}, "limits": {"user": "1/h"}, "site": site});
    let node = Node::start(shop.config("1h", patch)).await;
    let token = ask_token(&node, "_ga=1; sid=ann.1; cart=2").await.ok().string("token");
    let buy = request(&node, Method::POST, "/products/phone/buy", "sid=ann.1").header("X-Drop-Token", token);
    let order = send_until_known(buy).await.expect(202, "ordered").string("order");
    assert_eq!((&node.ledger_orders(SALE).await[0]["user"], shop.calls()), (&json!("ann"), 1));
    let call = shop.origin.seen().remove(0).headers;
    assert_eq!([&call["cookie"], &call["x-drop-origin-secret"]], ["sid=ann.1", "origin-secret-for-the-tests"]);

    // Another device has another session of the same user.
    ask_token(&node, "sid=ann.2").await.expect(429, "rate_limited");
    let basket = async |cookie: &str| send(node.http.get(node.url("/basket/")).header("Cookie", cookie)).await;
    assert_eq!(basket("sid=ann.3").await.json[0]["order"], order);
    basket("sid=bob.1").await.expect(403, "not_holder");
    ask_token(&node, "sid=eve.1").await.expect(403, "not_eligible");
    ask_token(&node, "sid=bot.1").await.expect(403, "denied");
    let cross_site =
        request(&node, Method::POST, "/products/phone/token", "sid=dee.1").header("Sec-Fetch-Site", "cross-site");
    send(cross_site).await.expect(403, "denied");
    for (cookie, reason) in [("sid=x2", "signed_out"), ("other=1", "missing")] {
        ask_token(&node, cookie).await.expect(401, "unauthenticated");
        assert_eq!(node.metric("login_failures_total", &[("reason", reason)]).await, 1.0);
    }
    node.cli(&["rehearse", "--users", "50"]).await.ok();
    assert!(!node.log().contains("ann.1"));
}

#[tokio::test]
async fn ten_thousand_buyers_cause_one_call_each_and_none_once_their_page_is_open() {
    let shop = Shop::start();
    let node = Node::start(shop.config("1h", json!({}))).await;
    let race = async |user: usize| {
        let cookie = format!("sid=user{user}.1");
        let load = || send_until_known(request(&node, Method::GET, "/orders", &cookie));
        join_all([load(), load()]).await.into_iter().for_each(|reply| _ = reply.ok());
    };
    stream::iter(0..10_000).for_each_concurrent(200, race).await;
    assert_eq!(shop.calls(), 10_000);
    let click = async |user: usize| _ = ask_token(&node, &format!("sid=user{user}.1")).await.ok();
    stream::iter(0..10_000).for_each_concurrent(200, click).await;
    assert_eq!(shop.calls(), 10_000);
}

#[tokio::test]
async fn session_is_asked_about_again_only_for_a_request_and_a_sign_out_takes_effect_within_ttl() {
    let shop = Shop::start();
    let later = merged(sale(10), json!({"id": "later", "opens": time_in(3600.0)}));
    let node = Node::start(shop.config("4s", json!({"sales": [sale(10), later]}))).await;
    let read = async || send(request(&node, Method::GET, "/orders", "sid=ann.1")).await.ok();
    read().await;
    tokio::time::sleep(Duration::from_millis(3300)).await;
    assert_eq!(shop.calls(), 1, "an idle buyer's cookie is not replayed");
    read().await;
    assert_eq!(shop.calls(), 2);
    shop.status.store(500, SeqCst);
    eventually("a read asks ahead of time, and keeps the answer that it had", async || {
        read().await;
        shop.calls() == 3
    })
    .await;
    shop.signed_out.lock().insert("ann".into());
    let signed_out = Instant::now();
    shop.status.store(200, SeqCst);
    eventually_eq("the status", 401, async || {
        let since = signed_out.elapsed();
        let status = ask_token(&node, "sid=ann.1").await.status;
        assert!(status != 200 || since < Duration::from_secs(4), "still signed in after {since:?}");
        status
    })
    .await;
}

#[tokio::test]
async fn with_the_shops_login_down_buyers_get_503_and_a_holder_keeps_the_order() {
    let mut shop = Shop::start();
    let node = Node::start(shop.config("1s", json!({}))).await;
    let token = ask_token(&node, "sid=ann.1").await.ok().string("token");
    let buy = || request(&node, Method::POST, "/products/phone/buy", "sid=ann.1").header("X-Drop-Token", &token);
    let order = send_until_known(buy()).await.string("order");
    shop.status.store(500, SeqCst);
    eventually_eq("the status", 503, async || send(buy()).await.status).await;
    shop.origin.stop();
    ask_token(&node, "sid=bob.1").await.expect(503, "unavailable");
    node.await_log("the shop cannot say who they are").await;
    shop.status.store(200, SeqCst);
    shop.origin.restart();
    let again = send_until_known(buy()).await.expect(202, "ordered");
    assert_eq!((again.string("order"), again.string("status")), (order, "held".into()));
}

#[tokio::test]
async fn holder_whose_session_is_new_to_the_gateway_passes_the_waiting_room() {
    let shop = Shop::start();
    let site = json!({"room": {"admit": "1/h"}, "routes": [{"path": "/checkout/", "orders": SALE}]});
    let node = Node::start(shop.config("1m", json!({"site": site}))).await;
    let token = ask_token(&node, "sid=ann.1").await.ok().string("token");
    let buy = request(&node, Method::POST, "/products/phone/buy", "sid=ann.1").header("X-Drop-Token", &token);
    let order = send_until_known(buy).await.string("order");
    eventually("the gateway knows of it", async || node.buyer("").state().await["may_return"] == true).await;
    let view =
        |cookie| send(node.http.get(node.url("/checkout/")).header("Accept", "text/html").header("Cookie", cookie));
    eventually("a newcomer waits", async || view("sid=bob.1").await.header("refresh").is_some()).await;
    assert!(view("sid=ann.2").await.ok().text.contains(&order));
    assert!(view("sid=cy.1").await.header("refresh").is_some());
    shop.status.store(500, SeqCst);
    assert!(view("sid=dee.1").await.header("refresh").is_some());
}

/// A shop of one slot, which a page has taken. It answers one request for each permit.
async fn busy_shop(admit: &str) -> (Node, Shop, Arc<Semaphore>) {
    let turns = Arc::new(Semaphore::new(0));
    let own_turns = turns.clone();
    let origin = Origin::serve(Router::new().fallback(async move || {
        own_turns.acquire().await.unwrap().forget();
        axum::Json(json!({"data": {"id": "someone"}}))
    }));
    let shop = Shop { origin, status: Arc::default(), signed_out: Arc::default() };
    let site = json!({"concurrency": 1, "room": {"admit": admit}, "routes": [{"path": "/checkout/", "orders": SALE}]});
    let node = Node::start(shop.config("1m", json!({"site": site}))).await;
    tokio::spawn(node.http.get(node.url("/")).header("Accept", "text/html").send());
    eventually_eq("the pages at the shop", 1, async || shop.origin.hits("/")).await;
    (node, shop, turns)
}

#[tokio::test]
async fn look_ups_for_visitors_in_the_room_cannot_fill_the_origins_queue() {
    let (node, _shop, _turns) = busy_shop("1/h").await;
    let view = |n: usize| {
        node.http.get(node.url("/checkout/")).header("Accept", "text/html").header("Cookie", format!("sid=user{n}"))
    };
    let _asked = tokio::spawn(view(0).send());
    let _more = tokio::spawn(join_all((1..8).map(|n| view(n).send())));
    eventually_eq("the queue", 8.0, async || node.metric("origin_queue", &[]).await).await;
    for reply in join_all((8..20).map(|n| send(view(n)))).await {
        assert!(reply.header("refresh").is_some(), "{reply:?}");
    }
    assert_eq!(node.metric("origin_queue", &[]).await, 8.0);
}

#[tokio::test]
async fn look_up_for_a_checkout_goes_ahead_of_those_for_pages_that_only_load() {
    let (node, shop, turns) = busy_shop("off").await;
    let waiting = async || node.metric("origin_queue", &[]).await;
    let loading = (0..8).map(|n| send(request(&node, Method::GET, "/orders", &format!("sid=user{n}"))));
    let _loading = tokio::spawn(join_all(loading));
    eventually_eq("the queue", 8.0, waiting).await;
    let _checkout = tokio::spawn(send(node.http.get(node.url("/checkout/")).header("Cookie", "sid=ann")));
    eventually_eq("the queue", 9.0, waiting).await;
    turns.add_permits(1);
    let next = eventually("the next call", async || shop.origin.seen().into_iter().nth(1)).await;
    assert_eq!(next.headers["cookie"], "sid=ann");
}

#[tokio::test]
async fn made_up_cookies_cannot_flood_the_shop() {
    let shop = Shop::start();
    let patch = json!({"limits": {"ip": "5/h", "flood": "off"}, "trusted_proxies": ["127.0.0.1/32"]});
    let node = Node::start(shop.config("1h", patch)).await;
    let load = async |cookie: &str, address: &str| {
        send(request(&node, Method::GET, "/orders", cookie).header("X-Forwarded-For", address)).await.status
    };
    for n in 0..20 {
        assert_eq!(load("sid=x", &format!("192.0.2.{n}")).await, 401);
        assert_eq!(load(&format!("sid=x{n}"), "198.51.100.1").await, if n < 5 { 401 } else { 429 });
    }
    assert_eq!((load("sid=ann.1", "192.0.2.1").await, shop.calls()), (200, 7));
}

#[tokio::test]
async fn check_login_names_the_user_of_a_cookie_or_the_reason() {
    let shop = Shop::start();
    let sale = merged(sale(10), json!({"eligibility": {"verified": "verified"}}));
    let node = Node::new(shop.config("1h", json!({"sales": [sale]})));
    for pasted in ["ann.1", "sid=ann.1", "Cookie: _ga=1; sid=ann.1"] {
        let output = node.cli(&["check-login", pasted]).await.ok().stdout;
        assert!(output.starts_with("user    ann\n") && output.contains("\"verified\":true"), "{output}");
    }
    assert!(node.cli(&["check-login", "eve.1"]).await.ok().stdout.contains("`launch` answers not_eligible"));
    assert!(node.cli(&["check-login", "x1"]).await.stderr.contains("401 (signed_out)"));
    shop.status.store(404, SeqCst);
    assert!(
        node.cli(&["check-login", "ann.1"]).await.stderr.contains("503: auth.session.url: the reply has status 404")
    );
}
