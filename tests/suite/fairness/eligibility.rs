//! Rules on a login's claims, and caps that span accounts or products.

use super::with_sale;
use crate::harness::*;

#[tokio::test]
async fn claims_decide_who_may_enter_and_buy() {
    let rules = json!({
        "account_age": {"claim": "created_at", "min": "30d"},
        "verified": ["email_verified", "https://shop.example/phone_verified"],
        "score": {"claim": "score", "min": 0.5},
    });
    let node = Node::start(config(with_sale(10, json!({"eligibility": rules, "entry": {"required": true}})))).await;
    let days_ago = |days: i64| jiff::Timestamp::now().as_second() - days * 86_400;
    let good = json!({
        "created_at": days_ago(31), "email_verified": true, "https://shop.example/phone_verified": true, "score": 0.5,
    });
    let ann = node.buyer("ann").claims(good.clone()).enter().await;
    for (patch, code) in [
        (json!({}), "ok"),
        (json!({"created_at": "2020-01-01T00:00:00+02:00"}), "ok"),
        (json!({"score": 7}), "ok"),
        (json!({"created_at": days_ago(29)}), "not_eligible"),
        (json!({"created_at": time_in(-60.0)}), "not_eligible"),
        (json!({"created_at": "long ago"}), "not_eligible"),
        (json!({"created_at": i64::MAX}), "not_eligible"),
        (json!({"created_at": null}), "not_eligible"),
        (json!({"email_verified": false}), "not_eligible"),
        (json!({"email_verified": "false"}), "not_eligible"),
        (json!({"https://shop.example/phone_verified": null}), "not_eligible"),
        (json!({"score": 0.49}), "not_eligible"),
        (json!({"score": null}), "not_eligible"),
    ] {
        let buyer = ann.claims(merged(good.clone(), patch.clone()));
        assert_eq!([buyer.ask_entry().await.code(), buyer.ask_token().await.code()], [code; 2], "{patch}");
    }
}

fn two_products(settings: Value) -> Value {
    let products = json!([{"id": "phone", "stock": 50, "per_user": 2}, {"id": "case", "stock": 50, "per_user": 2}]);
    with_sale(0, merged(json!({"products": products}), settings))
}

async fn accounts_that_share_a_phone_race_for_one_order(store: Store) {
    let node = Node::start(store.config(two_products(json!({"one_per": ["phone"]})))).await;
    let accounts = node.buyers("account", 40).into_iter().zip(["phone", "case"].into_iter().cycle());
    let accounts: Vec<_> =
        accounts.map(|(buyer, id)| buyer.product(id).claims(json!({"phone": "+15550100"}))).collect();
    let replies = crowd(&accounts).await;
    assert_eq!((count(&replies, "ordered"), count(&replies, "limit_reached")), (1, 39));
}

async fn claim_is_held_for_as_long_as_an_order_is(store: Store) {
    let mut node = Node::start(store.config(two_products(json!({"one_per": ["phone", "device"]})))).await;
    let with = |user, phone: Value, device| node.buyer(user).claims(json!({"phone": phone, "device": device}));
    let (ann, bob) = (with("ann", json!(1), "a"), with("bob", json!("1"), "b"));
    let orders = [ann.hold().await, ann.product("case").hold().await];
    with("cyd", json!(2), "a").purchase().await.expect(409, "limit_reached");
    with("cyd", json!(null), "c").purchase().await.expect(403, "not_eligible");
    with("cyd", json!(""), "c").purchase().await.expect(403, "not_eligible");
    with("dee", json!("a"), "1").hold().await;

    node.settle(&orders[0], "cancel").await.ok();
    ann.await_status(&orders[0], "cancelled").await;
    store.redis.iter().for_each(|redis| redis.run("FLUSHALL"));
    node.restart().await;
    bob.purchase().await.expect(409, "limit_reached");
    node.settle(&orders[1], "cancel").await.ok();
    eventually("the phone is free again", async || bob.purchase().await.status == 202).await;
}

async fn cap_holds_across_the_products_of_a_sale(store: Store) {
    let node = Node::start(store.config(two_products(json!({"per_user": 3})))).await;
    let ann = node.buyer("ann");
    let clicks: Vec<_> = ["phone", "case"].repeat(15).into_iter().map(|id| ann.product(id)).collect();
    let replies = crowd(&clicks).await;
    assert_eq!((count(&replies, "ordered"), count(&replies, "limit_reached")), (3, 27));

    let (phone, case) = (node.buyer("bob"), node.buyer("bob").product("case"));
    let order = phone.buy_quantity(&phone.token().await, 2).await.string("order");
    case.buy_quantity(&case.token().await, 2).await.expect(409, "limit_reached");
    phone.await_status(&order, "held").await;
    node.settle(&order, "cancel").await.ok();
    eventually("units count no more", async || case.buy_quantity(&case.token().await, 2).await.status == 202).await;
}
on_both_stores!(
    accounts_that_share_a_phone_race_for_one_order,
    claim_is_held_for_as_long_as_an_order_is,
    cap_holds_across_the_products_of_a_sale,
);
