//! Purchase tokens: what they are bound to, and what they are not.

use super::proxied;
use crate::harness::*;

const NEXT_SECRET: &str = "the-next-token-secret-0123456789abcdef";

#[tokio::test]
async fn token_fetched_over_ipv4_is_spent_over_ipv6() {
    let node = Node::start(proxied(json!({}))).await;
    let token = node.buyer("ann").address("192.0.2.7").token().await;
    node.buyer("ann").address("2001:db8::7").buy(&token).await.expect(202, "ordered");
}

#[tokio::test]
async fn token_is_bound_to_its_user_sale_and_product() {
    let products = json!([{"id": "phone", "stock": 5}, {"id": "case", "stock": 5}]);
    let sales = json!([{"id": "launch", "products": products}, {"id": "encore", "products": products}]);
    let node = Node::start(config(json!({"sales": sales}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    for other in [node.buyer("bob"), ann.product("case"), ann.sale("encore")] {
        other.buy(&token).await.expect(403, "bad_token");
    }
    ann.buy(&token).await.expect(202, "ordered");
}

#[tokio::test]
async fn token_changed_in_any_character_is_refused() {
    let node = Node::start(config(json!({}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    for at in 0..token.len() {
        let other = if &token[at..=at] == "1" { "2" } else { "1" };
        ann.buy(&format!("{}{other}{}", &token[..at], &token[at + 1..])).await.expect(403, "bad_token");
        ann.buy(&token[..at]).await.expect(403, "bad_token");
    }
    send(ann.request(reqwest::Method::POST, "/buy")).await.expect(403, "bad_token");
    assert!(node.ledger_orders(SALE).await.is_empty());
}

#[tokio::test]
async fn expired_token_is_refused() {
    let node = Node::start(config(json!({"token_ttl": "1s"}))).await;
    let ann = node.buyer("ann");
    let reply = ann.ask_token().await.ok();
    let expires: jiff::Timestamp = reply.string("expires").parse().unwrap();
    eventually("it expires", async || jiff::Timestamp::now().as_second() > expires.as_second()).await;
    ann.buy(&reply.string("token")).await.expect(403, "bad_token");
}

#[tokio::test]
async fn tokens_in_flight_outlive_a_change_of_secret() {
    let mut node = Node::start(config(json!({}))).await;
    let [ann, bob, cyd, dee] = ["ann", "bob", "cyd", "dee"].map(|user| node.buyer(user));
    let old = [ann.token().await, bob.token().await, cyd.token().await];

    node.patch(json!({"secret": NEXT_SECRET}));
    node.reload().await.ok();
    let new = dee.token().await;
    node.reload().await.ok();
    ann.buy(&old[0]).await.expect(202, "ordered");

    node.patch(json!({"previous_secrets": [TOKEN_SECRET]}));
    node.restart().await;
    bob.buy(&old[1]).await.expect(202, "ordered");

    node.patch(json!({"previous_secrets": null}));
    node.restart().await;
    cyd.buy(&old[2]).await.expect(403, "bad_token");
    dee.buy(&new).await.expect(202, "ordered");
}
