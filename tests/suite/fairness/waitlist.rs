//! The waiting list of a first-come sale.

use super::with_sale;
use crate::harness::*;

fn with_waitlist(stock: u64) -> Value {
    with_sale(stock, json!({"waitlist": true, "turn": "1h"}))
}

async fn assert_returned_units_go_to_the_list_in_order(rules: Value) {
    let mut node = Node::start(rules).await;
    let order = node.buyer("first").insist().await;
    node.buyer("first").await_status(&order, "held").await;
    let (ann, bob) = (node.buyer("ann").choose("product=phone").await, node.buyer("bob").enter().await);
    // A change of choices keeps the place.
    ann.choose("quantity=1").await;
    assert_eq!(ann.poll().await["outcome"], "waiting");

    node.settle(&order, "cancel").await.ok();
    node.buyer("script").purchase().await.expect(409, "sold_out");
    ann.await_poll("outcome", json!("won")).await;
    assert_eq!(ann.poll().await["order"], ann.insist().await);
    assert_eq!(bob.poll().await["outcome"], "waiting");

    node.amend(json!({"products": [{"id": PRODUCT, "stock": 3}]})).await;
    bob.await_poll("outcome", json!("won")).await;
    node.buyer("script").insist().await;
    assert_eq!(node.audit(SALE).await["ok"], true);
}

async fn returned_units_go_to_the_list_in_order(store: Store) {
    assert_returned_units_go_to_the_list_in_order(store.config(with_waitlist(1))).await;
}

async fn unit_that_is_on_sale_goes_to_one_who_joins_the_list(store: Store) {
    let node = Node::start(store.config(with_waitlist(1))).await;
    node.buyer("ann").enter().await.await_poll("outcome", json!("won")).await;
}

async fn token_from_before_an_offer_takes_the_offer_up(store: Store) {
    let node = Node::start(store.config(with_waitlist(1))).await;
    let order = node.buyer("first").insist().await;
    node.buyer("first").await_status(&order, "held").await;
    let ann = node.buyer("ann").enter().await;
    let token = ann.token().await;
    node.settle(&order, "cancel").await.ok();
    ann.await_poll("outcome", json!("won")).await;
    for _ in 0..2 {
        assert_eq!(ann.buy(&token).await.expect(202, "ordered")["order"], ann.poll().await["order"]);
        assert_eq!(ann.poll().await["turn_ends"], Value::Null);
    }
}

on_both_stores!(
    token_from_before_an_offer_takes_the_offer_up,
    returned_units_go_to_the_list_in_order,
    unit_that_is_on_sale_goes_to_one_who_joins_the_list
);

#[tokio::test]
async fn returned_units_go_to_the_list_in_order_on_postgres_and_mariadb() {
    for database in [Database::postgres(), Database::mariadb()] {
        assert_returned_units_go_to_the_list_in_order(merged(
            config(with_waitlist(1)),
            json!({"ledger": database.url()}),
        ))
        .await;
    }
}
