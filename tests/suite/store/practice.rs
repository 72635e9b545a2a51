//! Test accounts.

use super::{events::Hook, shop::*};
use crate::harness::*;

on_both_stores!(a_test_account_runs_the_whole_chain_on_practice_stock, a_reset_returns_the_practice_stock);

async fn a_test_account_runs_the_whole_chain_on_practice_stock(store: Store) {
    let hook = Hook::start();
    let settings = json!({"test_accounts": ["tester"], "events": hook.setting()});
    let node = Node::start(store.config(merged(settings, selling(1, json!({"opens": time_in(3600.0)}))))).await;
    node.buyer("ann").purchase().await.expect(409, "not_open");
    node.buyer("ann").sale("launch~test").purchase().await.expect(403, "not_eligible");

    let tester = node.buyer("tester");
    let reply = tester.purchase().await.expect(202, "ordered");
    let order = reply.string("order");
    assert_eq!(reply["test"], true);
    tester.await_status(&order, "held").await;
    node.settle(&order, "pay").await.ok();
    tester.await_status(&order, "paid").await;

    assert_eq!(tester.orders().await[0]["test"], true);
    assert_eq!(node.admin_get("/users/tester").await["orders"][0]["test"], true);
    assert_eq!(node.ledger_orders("launch~test").await[0]["test"], true);
    assert!(hook.await_events(2).await.iter().all(|event| event["data"]["test"] == true));
    assert_eq!(node.ledger_orders(SALE).await, [] as [Value; 0]);
    assert_eq!(node.metric("orders_total", &[]).await, 0.0);
    node.await_units(units(1, 0, 0)).await;
}

async fn a_reset_returns_the_practice_stock(store: Store) {
    let node =
        Node::start(store.config(merged(json!({"test_accounts": ["t0", "t1", "t2"]}), selling(2, json!({}))))).await;
    let testers = node.buyers("t", 3);
    node.buyer("ann").hold().await;
    node.settle(&testers[0].hold().await, "pay").await.ok();
    testers[1].hold().await;
    testers[2].purchase().await.expect(409, "sold_out");

    assert_eq!(node.admin_post("/sales/launch/practice/reset").await.ok()["returned"], 2);
    testers[0].insist().await;
    testers[2].insist().await;
    node.await_units(units(1, 1, 0)).await;
}
