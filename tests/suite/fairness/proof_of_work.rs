//! Proof of work, solved by ALTCHA's own library.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::join_all;
use reqwest::{Method, RequestBuilder};
use sha2::{Digest, Sha256};

use super::with_sale;
use crate::harness::*;

fn puzzled(settings: Value) -> Value {
    let products = json!([{"id": "phone", "stock": 10, "per_user": 5}, {"id": "case", "stock": 10}]);
    with_sale(0, merged(json!({"challenge": {"kind": "pow", "difficulty": 2000}, "products": products}), settings))
}

async fn solve(challenge: RequestBuilder) -> String {
    let challenge = send(challenge).await.ok();
    python("tests/suite/fairness/solve_altcha.py", &[&challenge.text]).await.ok().stdout.trim().into()
}

async fn solution(buyer: &Buyer) -> String {
    solve(buyer.request(Method::GET, "/challenge")).await
}

async fn solution_buys_one_order(store: Store) {
    let node = Node::start(store.config(puzzled(json!({})))).await;
    let ann = node.buyer("ann");
    ann.ask_token().await.expect(403, "challenge_required");
    let solved = ann.header("X-Drop-Challenge", &solution(&ann).await);
    let order = solved.hold().await;
    for _ in 0..3 {
        assert_eq!(solved.purchase().await.string("order"), order);
    }
    solved.product("case").ask_token().await.expect(403, "challenge_required");
    assert_ne!(ann.header("X-Drop-Challenge", &solution(&ann).await).hold().await, order);
    assert_eq!(node.ledger_orders(SALE).await.len(), 2);
}
on_both_stores!(solution_buys_one_order);

#[tokio::test]
async fn solution_is_bound_to_its_user_and_sale() {
    let mut settings = puzzled(json!({}));
    let encore = merged(settings["sales"][0].clone(), json!({"id": "encore"}));
    settings["sales"].as_array_mut().unwrap().push(encore);
    let node = Node::start(config(settings)).await;
    let ann = node.buyer("ann");
    let solved = solution(&ann).await;
    for (buyer, status) in [(node.buyer("bob"), 403), (ann.sale("encore"), 403), (ann, 200)] {
        assert_eq!(buyer.header("X-Drop-Challenge", &solved).ask_token().await.status, status);
    }
}

#[tokio::test]
async fn false_solutions_are_refused() {
    let node = Node::start(config(puzzled(json!({})))).await;
    let ann = node.buyer("ann");
    let payload: Value = serde_json::from_slice(&BASE64_STANDARD.decode(solution(&ann).await).unwrap()).unwrap();
    let (salt, number) = (payload["salt"].as_str().unwrap(), payload["number"].as_u64().unwrap());
    let other = number + 1;
    let patches = [
        json!({"number": other}),
        json!({"number": -1}),
        json!({"number": null}),
        json!({"signature": ""}),
        json!({"signature": "0".repeat(64)}),
        // A puzzle of the sender's own making, under the real one's signature.
        json!({"number": other, "challenge": hex::encode(Sha256::digest(format!("{salt}{other}")))}),
        // The same hash, with the first digit of the number moved into the salt.
        json!({"salt": format!("{salt}{}", &number.to_string()[..1]), "number": number % 10u64.pow(number.max(1).ilog10())}),
    ];
    let payloads = patches.map(|patch| BASE64_STANDARD.encode(merged(payload.clone(), patch).to_string()));
    for payload in payloads.into_iter().chain(["@@@@".into(), "e30=".into(), "A".repeat(20_000)]) {
        ann.header("X-Drop-Challenge", &payload).ask_token().await.expect(403, "challenge_required");
    }
}

#[tokio::test]
async fn guessing_is_rate_limited() {
    let settings = merged(puzzled(json!({"entry": {"required": true}})), json!({"limits": {"user": "1/h"}}));
    let node = Node::start(config(settings)).await;
    let guesser = node.buyer("ann").header("X-Drop-Challenge", "e30=");
    let replies = join_all((0..200).map(|_| guesser.ask_entry())).await;
    assert!(count(&replies, "rate_limited") > 0);
    assert_eq!(count(&replies, "rate_limited") + count(&replies, "challenge_required"), 200);
}

async fn sale_with_entries_asks_once_at_the_entry(store: Store) {
    let node = Node::start(store.config(puzzled(json!({"entry": {"required": true}})))).await;
    let ann = node.buyer("ann");
    ann.ask_entry().await.expect(403, "challenge_required");
    let solved = solve(ann.sale_request(Method::GET, "/challenge")).await;
    node.buyer("bob").header("X-Drop-Challenge", &solved).ask_entry().await.expect(403, "challenge_required");
    let receipt = ann.header("X-Drop-Challenge", &solved).ask_entry().await.string("receipt");
    ann.header("X-Drop-Entry", &receipt).hold().await;
}
on_both_stores!(sale_with_entries_asks_once_at_the_entry);
