//! Captchas, against a stand-in for the `siteverify` call that Turnstile, hCaptcha and reCAPTCHA share: a
//! form-encoded POST of `secret` and `response`, answered with JSON `success` and `error-codes`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use axum::{Json, Router, http::StatusCode, routing::post};
use parking_lot::Mutex;

use super::with_sale;
use crate::harness::*;

const SECRET: &str = "0x-provider-secret&with=signs+";

fn form(body: &[u8]) -> HashMap<String, String> {
    let url = reqwest::Url::parse(&format!("form:?{}", String::from_utf8_lossy(body))).unwrap();
    url.query_pairs().into_owned().collect()
}

/// The response is the reply to give: its status, a space and its body.
async fn scripted(body: axum::body::Bytes) -> (StatusCode, String) {
    let fields = form(&body);
    let (status, reply) = fields["response"].split_once(' ').unwrap();
    (status.parse().unwrap(), reply.into())
}

/// Accepts each response that starts with `human`, once.
fn provider() -> Origin {
    let spent = Arc::new(Mutex::new(HashSet::new()));
    let verify = async move |body: axum::body::Bytes| {
        let fields = form(&body);
        let refusal = |code| Json(json!({"success": false, "error-codes": [code]}));
        match (fields.get("secret"), fields.get("response")) {
            (None, _) => refusal("missing-input-secret"),
            (Some(secret), _) if secret != SECRET => refusal("invalid-input-secret"),
            (_, None) => refusal("missing-input-response"),
            (_, Some(response)) if !response.starts_with("human") => refusal("invalid-input-response"),
            (_, Some(response)) if !spent.lock().insert(response.clone()) => refusal("timeout-or-duplicate"),
            _ => Json(json!({"success": true, "challenge_ts": time_in(0.0), "hostname": "127.0.0.1"})),
        }
    };
    let router = Router::new()
        .route("/siteverify", post(verify))
        .route("/scripted", post(scripted))
        .route("/failing", post(async || (StatusCode::INTERNAL_SERVER_ERROR, r#"{"success": true}"#)))
        .route("/page", post(async || "<html>success: true</html>"))
        .route("/silent", post(std::future::pending::<()>));
    Origin::serve(router)
}

fn guarded(provider: &Origin, settings: Value) -> Value {
    let url = format!("{}/siteverify", provider.url());
    let challenge = json!({"kind": "captcha", "verify_url": url, "secret": SECRET, "site_key": "public-key"});
    let products = json!([{"id": "phone", "stock": 10, "per_user": 5}]);
    with_sale(0, merged(json!({"challenge": challenge, "products": products}), settings))
}

fn answering(node: &Node, user: &str, response: &str) -> Buyer {
    node.buyer(user).header("X-Drop-Challenge", response)
}

async fn accepted_response_buys_one_order(store: Store) {
    let provider = provider();
    let node = Node::start(store.config(guarded(&provider, json!({})))).await;
    node.buyer("ann").ask_token().await.expect(403, "challenge_required");
    assert!(provider.seen().is_empty());
    answering(&node, "ann", "robot").ask_token().await.expect(403, "challenge_required");

    answering(&node, "ann", "human+1&x=y").hold().await;
    let call = provider.seen().pop().unwrap();
    assert_eq!(call.headers["content-type"], "application/x-www-form-urlencoded");
    assert_eq!([&form(&call.body)["response"], &form(&call.body)["remoteip"]], ["human+1&x=y", "127.0.0.1"]);
    for user in ["ann", "bob"] {
        answering(&node, user, "human+1&x=y").purchase().await.expect(403, "challenge_required");
    }
    let details = node.get("/drop/sales/launch/products/phone/details").await;
    assert_eq!(details["challenge"], json!({"kind": "captcha", "before": "token", "site_key": "public-key"}));
}

async fn captcha_guards_the_entry(store: Store) {
    let provider = provider();
    let node = Node::start(store.config(guarded(&provider, json!({"entry": {"required": true}})))).await;
    answering(&node, "ann", "robot").ask_entry().await.expect(403, "challenge_required");
    let receipt = answering(&node, "ann", "human").ask_entry().await.string("receipt");
    node.buyer("ann").header("X-Drop-Entry", &receipt).hold().await;
}
on_both_stores!(accepted_response_buys_one_order, captcha_guards_the_entry);

#[tokio::test]
async fn nobody_passes_while_the_provider_cannot_answer() {
    let mut provider = provider();
    let mut node = Node::start(config(guarded(&provider, json!({})))).await;
    let ann = answering(&node, "ann", "human");
    provider.stop();
    ann.ask_token().await.expect(503, "unavailable");
    provider.restart();
    for (path, secret) in [("failing", SECRET), ("page", SECRET), ("silent", SECRET), ("siteverify", "mistyped")] {
        node.amend(json!({"challenge": {"verify_url": format!("{}/{path}", provider.url()), "secret": secret}})).await;
        assert_eq!(ann.ask_token().await.code(), "unavailable", "{path}");
    }
    node.await_log("invalid-input-secret").await;
    node.amend(json!({"challenge": {"secret": SECRET}})).await;
    ann.hold().await;
    assert!(!node.log().contains(SECRET));
}

#[tokio::test]
async fn false_responses_cost_the_provider_no_more_than_the_users_limit() {
    let provider = provider();
    let node = Node::start(config(merged(guarded(&provider, json!({})), json!({"limits": {"user": "3/h"}})))).await;
    for _ in 0..30 {
        assert_ne!(answering(&node, "ann", "robot").ask_token().await.status, 200);
    }
    assert_eq!(provider.seen().len(), 3);
}

async fn scripted_node(provider: &Origin) -> Node {
    let challenge = json!({"verify_url": format!("{}/scripted", provider.url())});
    Node::start(config(guarded(provider, json!({"challenge": challenge})))).await
}

#[tokio::test]
async fn success_with_a_bots_score_or_on_another_host_is_refused() {
    let provider = provider();
    let mut node = scripted_node(&provider).await;
    let buyer =
        |node: &Node, fields| answering(node, "ann", &format!("200 {}", merged(json!({"success": true}), fields)));
    for (fields, status) in [
        (json!({"score": 0.1}), 403),
        (json!({"score": 0.9}), 200),
        (json!({"score": 0.1, "score_reason": ["safe"]}), 200),
        (json!({"score": 0.9, "score_reason": ["bot"]}), 403),
        (json!({"hostname": "other.example"}), 403),
        (json!({"hostname": "Shop.example"}), 200),
        (json!({"hostname": "not-provided"}), 200),
    ] {
        let reply = buyer(&node, fields.clone()).header("Host", "shop.example:8443").ask_token().await;
        assert_eq!(reply.status, status, "{fields}");
    }
    node.await_log("other.example").await;
    let behind_a_proxy = buyer(&node, json!({"hostname": "shop.example"})).header("Origin", "https://shop.example");
    behind_a_proxy.header("Sec-Fetch-Site", "same-origin").ask_token().await.ok();

    node.amend(json!({"challenge": {"min_score": 0.1, "hostnames": "www.shop.example"}})).await;
    buyer(&node, json!({"score": 0.1, "hostname": "www.shop.example"})).ask_token().await.ok();
    buyer(&node, json!({"hostname": "127.0.0.1"})).ask_token().await.expect(403, "challenge_required");
}

#[tokio::test]
async fn error_that_is_not_the_buyers_is_a_503_with_its_cause_in_the_log() {
    let provider = provider();
    let node = scripted_node(&provider).await;
    let failing = |status, code| format!("{status} {}", json!({"success": false, "error-codes": [code]}));
    for (reply, cause) in [
        (failing(200, "internal-error"), "internal-error"),
        (failing(200, "bad-request"), "bad-request"),
        (failing(200, "invalid-keys"), "invalid-keys"),
        (failing(400, "invalid-input-secret"), "invalid-input-secret"),
        (format!("400 Over quota for {SECRET}"), "Over quota"),
    ] {
        answering(&node, "ann", &reply).ask_token().await.expect(503, "unavailable");
        node.await_log(cause).await;
    }
    assert!(!node.log().contains(SECRET));
    answering(&node, "ann", &failing(400, "invalid-input-response"))
        .ask_token()
        .await
        .expect(403, "challenge_required");
}
