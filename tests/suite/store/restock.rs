//! Changing a running sale, and letting stock out in waves.

use super::shop::*;
use crate::harness::*;

on_both_stores!(
    a_changed_total_applies_the_difference,
    a_total_below_what_is_taken_is_refused,
    a_total_changed_while_stopped_applies_at_the_start,
    a_closed_sale_can_be_extended,
    a_removed_sale_keeps_its_orders_and_its_count,
    a_removed_product_keeps_its_orders_and_its_count,
    stock_comes_out_in_waves,
);

async fn a_changed_total_applies_the_difference(store: Store) {
    let mut node = Node::start(store.config(selling(3, json!({})))).await;
    assert_eq!(count(&crowd(&node.buyers("first", 5)).await, "ordered"), 3);
    for (total, left) in [(10, 7), (10, 7), (5, 2)] {
        node.patch(selling(total, json!({})));
        node.reload().await.ok();
        node.await_units(units(left, 3, 0)).await;
        node.await_left(left).await;
    }
    node.sell_the_rest(&node, 5).await;
}

async fn a_total_below_what_is_taken_is_refused(store: Store) {
    let mut node = Node::start(store.config(json!({}))).await;
    crowd(&node.buyers("first", 4)).await;
    node.await_units(units(6, 4, 0)).await;
    node.patch(selling(3, json!({})));
    let message = node.reload().await.expect(409, "refused").string("message");
    assert!(message.contains(PRODUCT) && message.contains('4'), "{message}");
    node.sell_the_rest(&node, 10).await;
}

async fn a_total_changed_while_stopped_applies_at_the_start(store: Store) {
    let mut node = Node::start(store.config(json!({}))).await;
    crowd(&node.buyers("first", 4)).await;
    node.patch(selling(6, json!({})));
    node.restart().await;
    node.await_units(units(2, 4, 0)).await;
    node.sell_the_rest(&node, 6).await;
}

async fn a_closed_sale_can_be_extended(store: Store) {
    let mut node = Node::start(store.config(selling(2, json!({"closes": time_in(3600.0)})))).await;
    let order = node.buyer("ann").hold().await;
    node.patch(selling(2, json!({"closes": time_in(-1.0)})));
    node.reload().await.ok();
    node.buyer("bob").purchase().await.expect(409, "closed");
    node.settle(&order, "pay").await.ok();

    node.patch(selling(2, json!({"closes": time_in(3600.0)})));
    node.reload().await.ok();
    node.buyer("ann").purchase().await.expect(409, "limit_reached");
    node.buyer("bob").insist().await;
    node.await_units(units(0, 1, 1)).await;
}

async fn a_removed_sale_keeps_its_orders_and_its_count(store: Store) {
    removal_loses_nothing(store, selling(1, json!({"id": "other"}))).await;
}

async fn a_removed_product_keeps_its_orders_and_its_count(store: Store) {
    removal_loses_nothing(store, selling_product(json!({"id": "tablet", "stock": 0}))).await;
}

async fn removal_loses_nothing(store: Store, without: Value) {
    let mut node = Node::start(store.config(json!({}))).await;
    let orders: Vec<_> = acknowledged(&crowd(&node.buyers("user", 3)).await).into_iter().collect();
    node.await_winners(3).await;
    node.patch(without);
    node.reload().await.ok();
    assert_eq!(node.buyer("late").purchase().await.status, 404);
    node.await_winners(3).await;
    node.settle(&orders[0], "pay").await.ok();
    node.settle(&orders[1], "cancel").await.ok();

    node.patch(selling(10, json!({})));
    node.reload().await.ok();
    node.await_units(units(8, 1, 1)).await;
    node.await_left(8).await;
}

async fn stock_comes_out_in_waves(store: Store) {
    let waves = |opens: &str| selling(10, json!({"opens": opens, "release": {"share": 0.4, "every": "1h"}}));
    let opens = time_in(-60.0);
    let mut node = Node::start(store.config(waves(&opens))).await;
    let replies = crowd(&node.buyers("first", 10)).await;
    assert_eq!(count(&replies, "ordered"), 4);
    let time = |text: &str| text.parse::<jiff::Timestamp>().unwrap();
    let refusal = node.buyer("late").purchase().await.expect(409, "sold_out");
    assert_eq!(refusal["may_return"], true);
    assert_eq!(time(&refusal.string("next_wave")), time(&opens) + jiff::SignedDuration::from_hours(1));
    node.await_units(units(6, 4, 0)).await;
    assert_eq!(node.audit(SALE).await["products"][0]["unreleased"], 6);

    // Moving the opening back brings the next wave near, and the clock does the rest.
    for (waves_past, left) in [(1.0, 4), (2.0, 6)] {
        let opens = time_in(1.0 - 3600.0 * waves_past);
        node.patch(waves(&opens));
        node.reload().await.ok();
        node.await_left(left).await;
        assert!(jiff::Timestamp::now() >= time(&opens) + jiff::SignedDuration::from_hours(waves_past as i64));
    }
    assert_eq!(node.buyer("late").state().await["next_wave"], Value::Null);
    node.sell_the_rest(&node, 10).await;
}
