//! Shared-secret logins: which pass, and whom they name.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{EncodingKey, Header};
use reqwest::Method;

use super::now;
use crate::harness::*;

const OTHER_SECRET: &str = "another-jwt-secret-0123456789abcdefghij";

fn signed_with(secret: &str) -> String {
    let claims = json!({"sub": "ann", "exp": now() + 3600});
    jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret.as_bytes()).unwrap()).unwrap()
}

#[tokio::test]
async fn faulty_logins_get_401_and_never_reach_the_store() {
    let node = Node::start(config(json!({}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    let (signed, _) = ann.jwt.rsplit_once('.').unwrap();
    let (_, claims) = signed.split_once('.').unwrap();
    let none = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none","typ":"JWT"}"#);
    let logins = [
        ("expired", jwt(json!({"sub": "ann", "exp": now() - 3600}))),
        ("just past the leeway", jwt(json!({"sub": "ann", "exp": now() - 10}))),
        ("no exp", jwt(json!({"sub": "ann", "exp": null}))),
        ("exp as text", jwt(json!({"sub": "ann", "exp": "never"}))),
        ("not yet valid", jwt(json!({"sub": "ann", "nbf": now() + 3600}))),
        ("no user", jwt(json!({}))),
        ("empty user", jwt(json!({"sub": ""}))),
        ("user as a list", jwt(json!({"sub": ["ann"]}))),
        ("user as a fraction", jwt(json!({"sub": 1.5}))),
        ("user too long", jwt(json!({"sub": "a".repeat(256)}))),
        ("short signature", format!("{signed}.YWJj")),
        ("signature not base64", format!("{signed}.@@@@")),
        ("empty signature", format!("{signed}.")),
        ("two parts", signed.into()),
        ("four parts", format!("{}.YWJj", ann.jwt)),
        ("alg none", format!("{none}.{claims}.")),
        ("another secret", signed_with(OTHER_SECRET)),
        ("dots", "..".into()),
    ];
    for (name, login) in &logins {
        let buyer = ann.login(login);
        for reply in [buyer.ask_token().await, buyer.buy_once(&token).await] {
            assert_eq!((reply.status, reply.code()), (401, "unauthenticated"), "{name}");
        }
    }
    assert_eq!(node.refused_by("login").await, 2 * logins.len());
    assert_eq!(node.metric("request_duration_seconds_count", &[("path", "store")]).await, 0.0);
    ann.buy(&token).await.expect(202, "ordered");
}

#[tokio::test]
async fn login_that_passed_is_refused_once_it_expires() {
    let mut node = Node::start(config(json!({"auth": {"leeway": "1h"}}))).await;
    let late = jwt(json!({"sub": "ann", "exp": now() - 60}));
    assert_eq!(node.status_with(&late).await, 200);
    node.patch(json!({"auth": {"leeway": "0s"}}));
    node.reload().await.ok();
    assert_eq!(node.status_with(&late).await, 401);

    let brief = eventually("a brief login passes", async || {
        let login = jwt(json!({"sub": "ann", "exp": now() + 2}));
        (node.status_with(&login).await == 200).then_some(login)
    })
    .await;
    eventually_eq("its status", 401, async || node.status_with(&brief).await).await;
}

async fn numeric_and_textual_ids_are_one_user(store: Store) {
    let node = Node::start(store.config(json!({}))).await;
    let (text, number) = (node.buyer("42"), node.buyer("42").claims(json!({"sub": 42})));
    let order = text.buy(&number.token().await).await.expect(202, "ordered").string("order");
    number.await_status(&order, "held").await;
    number.purchase().await.expect(409, "limit_reached");
}
on_both_stores!(numeric_and_textual_ids_are_one_user);

#[tokio::test]
async fn user_ids_keep_their_text() {
    let node = Node::start(config(json!({}))).await;
    let users = ["ann", "Ann", "ann ", "auth0|5f7c", "名前", "a\"b\\c", "007", &"x".repeat(255)];
    for user in users {
        node.buyer(user).hold().await;
    }
    let orders = node.ledger_orders(SALE).await;
    assert!(users.iter().all(|user| orders.iter().any(|order| order["user"] == *user)), "{orders:?}");
}

#[tokio::test]
async fn key_is_added_and_another_removed_by_reload() {
    let mut node = Node::start(config(json!({}))).await;
    let (a, b) = (signed_with(JWT_SECRET), signed_with(OTHER_SECRET));
    for (secrets, expected) in [
        (json!(JWT_SECRET), (200, 401)),
        (json!([JWT_SECRET, OTHER_SECRET]), (200, 200)),
        (json!(OTHER_SECRET), (401, 200)),
    ] {
        node.patch(json!({"auth": {"secret": secrets}}));
        node.reload().await.ok();
        assert_eq!((node.status_with(&a).await, node.status_with(&b).await), expected);
    }
}

#[tokio::test]
async fn issuer_and_audience_are_required_only_when_set() {
    let mut node = Node::start(config(json!({}))).await;
    let login = |claims| jwt(merged(json!({"sub": "ann", "iss": "https://shop.example", "aud": "shop"}), claims));
    assert_eq!(node.status_with(&login(json!({"aud": "blog"}))).await, 200);

    node.patch(json!({"auth": {"issuer": "https://shop.example", "audience": "shop"}}));
    node.reload().await.ok();
    for (claims, status) in [
        (json!({}), 200),
        (json!({"aud": ["blog", "shop"]}), 200),
        (json!({"aud": "blog"}), 401),
        (json!({"aud": []}), 401),
        (json!({"aud": null}), 401),
        (json!({"iss": "https://blog.example"}), 401),
        (json!({"iss": null}), 401),
    ] {
        assert_eq!(node.status_with(&login(claims.clone())).await, status, "{claims}");
    }
}

#[tokio::test]
async fn user_claim_names_the_buyer() {
    let node = Node::start(config(json!({"auth": {"user_claim": "uid"}}))).await;
    node.buyer("ann").ask_token().await.expect(401, "unauthenticated");
    node.buyer("ann").claims(json!({"uid": 7})).hold().await;
    assert_eq!(node.ledger_orders(SALE).await[0]["user"], "7");
}

#[tokio::test]
async fn login_is_read_from_the_header_or_the_named_cookie() {
    let node = Node::start(config(json!({"auth": {"cookie": "session"}}))).await;
    let login = node.buyer("ann").jwt;
    let (expired, forged) = (jwt(json!({"sub": "ann", "exp": now() - 3600})), signed_with(OTHER_SECRET));
    let (start, middle, end) = (&login[..30], &login[30..60], &login[60..]);
    for (name, value, status) in [
        ("Authorization", format!("Bearer {login}"), 200),
        ("Authorization", format!("bearer {login}"), 200),
        ("Authorization", login.clone(), 401),
        ("Cookie", format!("session={login}"), 200),
        ("Cookie", format!("a=1; session={login}; b=2"), 200),
        ("Cookie", format!("session=\"{login}\""), 200),
        ("Cookie", format!("session={expired}; session={login}"), 200),
        ("Cookie", format!("session=; session={forged}; session={login}; session={expired}"), 200),
        ("Cookie", format!("session={expired}; session={forged}"), 401),
        ("Cookie", format!("session=Bearer%20{login}"), 200),
        ("Cookie", format!("session=\"Bearer {login}\""), 200),
        ("Cookie", format!("session.0={start}; session.1={middle}; session.2={end}"), 200),
        ("Cookie", format!("session_2={end}; session={expired}; session_0=Bearer+{start}; session_1={middle}"), 200),
        ("Cookie", format!("session={start}; session-1={middle}{end}"), 200),
        ("Cookie", format!("session.0={start}; session.2={end}"), 401),
        ("Cookie", format!("old_session={login}"), 401),
        ("Cookie", format!("a=session={login}"), 401),
        ("Accept", "*/*".into(), 401),
    ] {
        let request = node.http.request(Method::POST, node.url("/drop/sales/launch/products/phone/token"));
        assert_eq!(send(request.header(name, &value)).await.status, status, "{name}: {value}");
    }
}

#[tokio::test]
async fn any_claim_may_be_a_path_and_its_very_name_comes_first() {
    let rules = json!({
        "eligibility": {
            "verified": "https://shop.example/claims.verified",
            "account_age": {"claim": "data.user.since", "min": "30d"},
            "score": {"claim": "data.score", "min": 0.5},
        },
        "one_per": "data.user.phone",
    });
    let sales = [merged(sale(10), rules)];
    let node = Node::start(config(json!({"auth": {"user_claim": "data.user.id"}, "sales": sales}))).await;
    let good = json!({
        "data": {"score": "0.7", "tags": [{"id": 1}], "user": {"id": 7, "since": 1_600_000_000_000_u64, "phone": "1"}},
        "https://shop.example/claims": {"verified": true},
    });
    let with = |patch| node.buyer("ann").claims(merged(good.clone(), patch));
    for (patch, status) in [
        (json!({}), 200),
        (json!({"data": {"user": {"id": null}}}), 401),
        (json!({"data": {"user": [7]}}), 401),
        (json!({"data": "text", "data.user.id": 7}), 403),
        (json!({"data.user.id": ""}), 401),
        (json!({"https://shop.example/claims": {"verified": false}}), 403),
        (json!({"https://shop.example/claims.verified": false}), 403),
    ] {
        assert_eq!(with(patch.clone()).ask_token().await.status, status, "{patch}");
    }
    with(json!({})).hold().await;
    with(json!({"data.user.id": 8})).purchase().await.expect(409, "limit_reached");
    assert_eq!(node.ledger_orders(SALE).await[0]["user"], "7");
}
