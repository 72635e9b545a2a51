//! A checkout that comes after its hold has expired, as a payment provider's webhook may.

use reqwest::Method;

use super::checkout::{basket, user};
use crate::harness::*;
use crate::store::{events::Hook, shop::*};

on_both_stores!(
    a_late_hold_is_replaced_once_and_only_from_free_units,
    a_late_hold_takes_nothing_that_the_queue_waits_for,
    a_late_hold_leaves_a_unit_for_each_turn_that_is_on,
);

async fn let_expire(buyer: &Buyer) -> String {
    let order = buyer.insist().await;
    buyer.await_status(&order, "expired").await;
    order
}

async fn enter(node: &Node, name: &str) -> Buyer {
    let buyer = node.buyer(name);
    buyer.header("X-Drop-Entry", &send_until_known(buyer.sale_request(Method::POST, "/entry")).await.string("receipt"))
}

async fn a_late_hold_is_replaced_once_and_only_from_free_units(store: Store) {
    let rules = |pay_within, stock| {
        selling(0, json!({"pay_within": pay_within, "products": [{"id": PRODUCT, "stock": stock, "per_user": 2}]}))
    };
    let mut node = Node::start(store.config(rules("200ms", 1))).await;
    let (ann, late) = (node.buyer("ann"), basket("r1", user("ann"), &[(PRODUCT, 1)]));
    let expired = let_expire(&ann).await;
    node.patch(rules("1h", 1));
    node.reload().await.ok();
    let bobs = node.buyer("bob").insist().await;
    node.await_units(units(0, 1, 0)).await;
    node.check_out(&late).await.expect(409, "not_held");

    node.buyer("bob").release(&bobs).await.ok();
    node.admin_post("/sales/launch/pause").await.ok();
    node.check_out(&late).await.expect(409, "not_held");
    node.admin_post("/sales/launch/resume").await.ok();
    let paid = node.check_out(&late).await.ok();
    ann.await_status(paid["orders"][0]["order"].as_str().unwrap(), "paid").await;
    ann.await_status(&expired, "expired").await;
    node.await_left(0).await;

    node.patch(rules("1h", 2));
    node.reload().await.ok();
    node.check_out(&basket("r2", user("ann"), &[(PRODUCT, 1)])).await.expect(409, "not_held");
    node.check_out(&basket("r3", user("bob"), &[(PRODUCT, 1)])).await.expect(409, "not_held");
    node.await_units(units(1, 0, 1)).await;
}

async fn a_late_hold_takes_nothing_that_the_queue_waits_for(store: Store) {
    let queue = json!({"mode": "queue", "opens": time_in(-1.0), "admit": "1/h", "turn": "1h", "pay_within": "200ms"});
    let mut node = Node::start(store.config(selling(1, queue))).await;
    let ann = enter(&node, "ann").await;
    enter(&node, "bob").await;
    let_expire(&ann).await;
    let late = basket("r", user("ann"), &[(PRODUCT, 1)]);
    node.check_out(&late).await.expect(409, "not_held");

    node.config["sales"][0]["closes"] = time_in(0.0).into();
    node.reload().await.ok();
    node.check_out(&late).await.ok();
}

async fn a_late_hold_leaves_a_unit_for_each_turn_that_is_on(store: Store) {
    let queue = json!({"mode": "queue", "opens": time_in(-1.0), "admit": "100/s", "turn": "1h", "pay_within": "200ms"});
    let mut node = Node::start(store.config(selling(1, queue))).await;
    let (ann, bob) = (enter(&node, "ann").await, enter(&node, "bob").await);
    eventually("the last in line has a turn", async || bob.own_entry().await["turn"] == true).await;
    let_expire(&ann).await;
    let late = basket("r", user("ann"), &[(PRODUCT, 1)]);
    node.check_out(&late).await.expect(409, "not_held");

    node.config["sales"][0]["products"][0]["stock"] = 2.into();
    node.reload().await.ok();
    node.check_out(&late).await.ok();
    bob.insist().await;
}

#[tokio::test]
async fn a_late_hold_is_not_replaced_once_another_account_has_its_claim() {
    let node = Node::start(config(selling(5, json!({"one_per": "phone", "pay_within": "200ms"})))).await;
    for name in ["ann", "bob"] {
        let_expire(&node.buyer(name).claims(json!({"phone": "+1 555 0100"}))).await;
    }
    node.check_out(&basket("r1", user("ann"), &[(PRODUCT, 1)])).await.expect(409, "not_held");
    node.check_out(&basket("r2", user("bob"), &[(PRODUCT, 1)])).await.ok();
}

#[tokio::test]
async fn paying_late_for_an_offer_announces_no_second_offer() {
    let hook = Hook::start();
    let lottery = |opens| selling(1, json!({"mode": "lottery", "opens": time_in(opens), "turn": "200ms"}));
    let mut node = Node::start(config(merged(lottery(3600.0), json!({"events": hook.setting()})))).await;
    let ann = enter(&node, "ann").await;
    node.patch(lottery(0.2));
    node.reload().await.ok();
    eventually("the offer lapses", async || ann.own_entry().await["outcome"] == "lapsed").await;
    node.check_out(&basket("r", user("ann"), &[(PRODUCT, 1)])).await.ok();

    let events = hook.await_events(5).await;
    let held = events.iter().filter(|event| event["type"] == "order.held");
    assert_eq!(held.map(|event| event["data"]["offer"] == true).collect::<Vec<_>>(), [true, false]);
    assert_eq!(ann.own_entry().await["outcome"], "won");
}
