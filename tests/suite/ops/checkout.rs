//! The calls on one order: payment references, extensions and refunds of a part.

use reqwest::Method;

use crate::harness::*;
use crate::store::events::{Hook, stories};
use crate::store::shop::*;

on_both_stores!(
    second_checkout_of_one_order_gets_409,
    extension_reaches_the_buyer_and_is_bounded,
    extended_order_outlives_its_first_deadline,
    refund_of_a_part_is_safe_to_repeat_and_every_count_follows,
);

async fn second_checkout_of_one_order_gets_409(store: Store) {
    let node = Node::start(store.config(json!({}))).await;
    let order = node.buyer("ann").hold().await;
    for wrong in ["pay?reference=", "pay?reference=a%00b", &format!("pay?reference={}", "x".repeat(256))] {
        node.settle(&order, wrong).await.expect(400, "bad_request");
    }
    let (first, second) = tokio::join!(node.settle(&order, "pay?reference=a"), node.settle(&order, "pay?reference=b"));
    assert_eq!(first.status + second.status, 200 + 409, "{} {}", first.text, second.text);
    let (won, lost) = if first.status == 200 { ("a", "b") } else { ("b", "a") };

    node.cli(&["pay", &order, "--reference", won]).await.ok();
    for other in ["pay".into(), format!("pay?reference={lost}")] {
        assert_eq!(node.settle(&order, &other).await.expect(409, "conflict")["status"], "paid");
    }
    assert_eq!(node.cli(&["order", &order, "--json"]).await.ok().json()["reference"], won);
    assert!(node.cli(&["order", &order]).await.ok().stdout.contains("paid"));
    assert_eq!(node.ledger_orders(SALE).await[0]["reference"], won);
    assert!(node.cli(&["orders", SALE]).await.ok().stdout.ends_with(&format!(",1,{won}\n")));
    assert_eq!(node.cli(&["order", &"0".repeat(32)]).await.code, 1);
    node.await_units(units(9, 0, 1)).await;
}

fn millis(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

async fn extension_reaches_the_buyer_and_is_bounded(store: Store) {
    let origin = Origin::serve(axum::Router::new().fallback(async |headers: axum::http::HeaderMap| {
        headers.get("x-drop-orders").map_or(Vec::new(), |value| value.as_bytes().to_vec())
    }));
    let site = json!({"routes": [{"path": "/checkout/", "orders": SALE}]});
    let node = Node::start(store.config(json!({"origin": origin.url(), "site": site}))).await;
    let ann = node.buyer("ann");
    let order = ann.hold().await;
    let before = millis(&ann.orders().await[0]["pay_by"]);
    for wrong in ["extend", "extend?by=10", "extend?by=0s", "extend?by=-1m", "extend?by=61m"] {
        node.settle(&order, wrong).await.expect(400, "bad_request");
    }
    for _ in 0..2 {
        let pay_by = millis(&node.settle(&order, "extend?by=10m&reference=bank").await.ok()["pay_by"]);
        // A stall of the machine adds to a deadline too.
        assert!((600_000..700_000).contains(&(pay_by - before)), "{}", pay_by - before);
    }
    node.settle(&order, "extend?by=51m").await.expect(409, "conflict");
    node.cli(&["extend", &order, "--by", "50m"]).await.ok();
    node.settle(&order, "extend?by=1s").await.expect(409, "conflict");

    eventually("the buyer and the origin see it", async || {
        let told = send(node.http.get(node.url("/checkout/")).bearer_auth(&ann.jwt)).await.json;
        [&ann.orders().await[0], &told[0]]
            .iter()
            .all(|one| one.is_object() && millis(&one["pay_by"]) >= before + 3_600_000)
    })
    .await;
    node.await_units(units(9, 1, 0)).await;
    node.settle(&order, "cancel").await.ok();
    assert_eq!(
        node.settle(&order, "extend?by=10m&reference=bank").await.expect(409, "conflict")["status"],
        "cancelled"
    );
}

async fn extended_order_outlives_its_first_deadline(store: Store) {
    let node = Node::start(store.config(selling(2, json!({"pay_within": "5s"})))).await;
    let extended = node.buyer("ann").hold().await;
    node.settle(&extended, "extend?by=10m").await.ok();
    let later = node.buyer("bob").hold().await;
    node.buyer("bob").await_status(&later, "expired").await;
    assert_eq!(node.settle(&later, "extend?by=10m").await.expect(409, "conflict")["status"], "expired");
    node.settle(&extended, "pay").await.ok();
    node.await_units(units(1, 0, 1)).await;
}

async fn refund_of_a_part_is_safe_to_repeat_and_every_count_follows(store: Store) {
    let hook = Hook::start();
    let sale =
        selling(0, json!({"per_user": 3, "products": [{"id": PRODUCT, "stock": 3, "per_user": 3, "price": 100}]}));
    let node = Node::start(store.config(merged(sale, json!({"events": hook.setting()})))).await;
    let ann = node.buyer("ann");
    let order = ann.buy_quantity(&ann.token().await, 3).await.string("order");
    ann.await_status(&order, "held").await;
    node.settle(&order, "refund?quantity=1&reference=r1").await.expect(409, "conflict");
    node.settle(&order, "pay?reference=p").await.ok();
    for wrong in ["quantity=1", "quantity=0&reference=r", "quantity=-1&reference=r", "quantity=x&reference=r"] {
        node.settle(&order, &format!("refund?{wrong}")).await.expect(400, "bad_request");
    }
    let repeats = (0..4).map(|_| node.settle(&order, "refund?quantity=1&reference=r1"));
    for reply in futures_util::future::join_all(repeats).await {
        assert_eq!((&reply["status"], &reply["quantity"]), (&json!("paid"), &json!(2)), "{}", reply.text);
    }
    for refused in ["quantity=2&reference=r1", "reference=r1", "quantity=3&reference=r2"] {
        node.settle(&order, &format!("refund?{refused}")).await.expect(409, "conflict");
    }
    node.await_units(units(1, 0, 2)).await;
    let (report, exported) = (node.admin_get("/sales/launch/report").await.ok(), node.ledger_orders(SALE).await);
    assert_eq!([&report["revenue"], &report["orders"]["paid"], &report["orders"]["refunded"]], [200, 1, 0]);
    assert_eq!(report["timeline"].as_array().unwrap().last().unwrap()["paid"], 2);
    assert_eq!([&exported[0]["quantity"], &exported[0]["bought"]], [2, 3]);
    assert_eq!(node.metric("orders_total", &[("status", "paid")]).await, 1.0);

    // The refunded unit no longer counts against her limit, also after a rebuild.
    store.redis.iter().for_each(|redis| redis.run("FLUSHALL"));
    let again = ann.insist().await;
    ann.await_status(&again, "held").await;
    node.await_units(units(0, 1, 2)).await;
    for _ in 0..2 {
        let output = node.cli(&["refund", &order, "--quantity", "2", "--reference", "r2"]).await.ok();
        assert!(output.stdout.contains("is refunded"), "{output:?}");
    }
    node.settle(&order, "refund?quantity=1&reference=r1").await.ok();
    node.settle(&order, "refund?quantity=1&reference=r3").await.expect(409, "conflict");
    node.await_units(units(2, 1, 0)).await;

    let events = hook.await_events(5).await;
    assert_eq!(stories(&events)[&order], "order.held order.paid order.partly_refunded order.refunded");
    let part = &events.iter().find(|event| event["type"] == "order.partly_refunded").unwrap()["data"];
    assert_eq!([&part["quantity"], &part["refunded"]], [2, 1]);
}

#[tokio::test]
async fn timeline_tells_entry_place_offer_payment_and_refund_in_order() {
    let lottery = |opens| selling(1, json!({"mode": "lottery", "opens": time_in(opens), "turn": "1h"}));
    let mut node = Node::start(config(lottery(3600.0))).await;
    send_until_known(node.buyer("ann").sale_request(Method::POST, "/entry")).await.ok();
    node.patch(lottery(0.2));
    node.reload().await.ok();
    let offered = async || node.admin_get("/users/ann").await["orders"][0]["order"].as_str().map(String::from);
    let order = eventually("the draw", offered).await;
    for step in ["extend?by=1m", "pay?reference=pi_1", "refund?reference=re_1"] {
        node.settle(&order, step).await.ok();
    }

    let steps = ["entered", "placed", "offered", "extended", "paid", "refunded"].map(Value::from).to_vec();
    eventually_eq("the timeline", steps, async || {
        let found = node.cli(&["user", &order, "--json"]).await.ok().json();
        found["timeline"].as_array().unwrap().iter().map(|event| event["event"].clone()).collect()
    })
    .await;
    let printed = node.cli(&["user", "ann"]).await.ok().stdout;
    assert!(printed.contains("reference pi_1") && printed.contains("place 1"), "{printed}");
    let timeline = node.admin_get("/users/ann").await["timeline"].as_array().unwrap().clone();
    assert!(timeline.iter().map(|event| millis(&event["at"])).is_sorted());
    assert!(node.cli(&["user", &"0".repeat(32)]).await.ok().stdout.contains("no entry and no order"));
}
