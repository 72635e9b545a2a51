//! An order after it is won: payment, expiry, cancellation and refund; and the audit and export.

use std::time::Duration;

use super::shop::*;
use crate::harness::*;

on_both_stores!(
    transitions_are_safe_to_repeat_and_the_loser_gets_409,
    commands_pay_cancel_and_refund,
    an_expired_order_returns_its_unit_and_a_late_payment_gets_409,
    expiry_survives_a_restart,
    the_clocks_of_thousands_of_holds_stop_while_the_process_is_frozen,
    a_returned_unit_reopens_the_product_within_a_second,
    sold_out_says_whether_units_may_return,
    an_old_token_keeps_naming_its_ended_order,
    the_audit_raises_no_false_alarm_under_load,
    orders_are_exported_as_csv_and_json_lines,
);

async fn transitions_are_safe_to_repeat_and_the_loser_gets_409(store: Store) {
    let node = Node::start(store.config(json!({}))).await;
    let ann = node.buyer("ann");
    let step = async |order: &str, action, http, status: &str| {
        for _ in 0..2 {
            let reply = node.settle(order, action).await;
            assert_eq!((reply.status, reply.string("status")), (http, status.into()), "{action}: {}", reply.text);
        }
        ann.await_status(order, status).await;
    };
    let first = ann.hold().await;
    step(&first, "refund", 409, "held").await;
    step(&first, "pay", 200, "paid").await;
    step(&first, "cancel", 409, "paid").await;
    node.await_units(units(9, 0, 1)).await;
    step(&first, "refund", 200, "refunded").await;
    step(&first, "pay", 409, "refunded").await;
    node.await_units(units(10, 0, 0)).await;

    let second = ann.hold().await;
    step(&second, "cancel", 200, "cancelled").await;
    step(&second, "pay", 409, "cancelled").await;
    node.await_units(units(10, 0, 0)).await;

    for unknown in ["0".repeat(32), "nonsense".into()] {
        assert_eq!(node.settle(&unknown, "pay").await.status, 404);
    }
    for (status, times) in [("held", 2.0), ("paid", 1.0), ("refunded", 1.0), ("cancelled", 1.0)] {
        assert_eq!(node.metric("orders_total", &[("status", status)]).await, times, "{status}");
    }
}

async fn commands_pay_cancel_and_refund(store: Store) {
    let node = Node::start(store.config(json!({}))).await;
    let (first, second) = (node.buyer("ann").hold().await, node.buyer("bob").hold().await);
    for (action, order, status) in
        [("pay", &first, "paid"), ("refund", &first, "refunded"), ("cancel", &second, "cancelled")]
    {
        assert!(node.cli(&[action, order]).await.ok().stdout.contains(status));
        assert_eq!(node.cli(&[action, order, "--json"]).await.ok().json()["status"], status);
    }
    let late = node.cli(&["pay", &second]).await;
    assert!(late.code == 1 && late.stderr.contains("cancelled"), "{late:?}");
    node.await_units(units(10, 0, 0)).await;
    assert_eq!(node.cli(&["audit", SALE, "--json"]).await.ok().json()["ok"], true);
}

async fn an_expired_order_returns_its_unit_and_a_late_payment_gets_409(store: Store) {
    let node = Node::start(store.config(selling(1, json!({"pay_within": "1s"})))).await;
    let ann = node.buyer("ann");
    let first = ann.insist().await;
    ann.await_status(&first, "expired").await;
    assert_eq!(node.settle(&first, "pay").await.expect(409, "conflict")["status"], "expired");
    let expired = &node.ledger_orders(SALE).await[0];
    assert!(expired["updated_at"].as_str() >= expired["pay_by"].as_str(), "{expired}");
    assert_ne!(ann.insist().await, first);
}

async fn expiry_survives_a_restart(store: Store) {
    let mut node = Node::start(store.config(selling(1, json!({"pay_within": "2s"})))).await;
    let order = node.buyer("ann").insist().await;
    eventually("the ledger has it", async || !node.ledger_orders(SALE).await.is_empty()).await;
    // The deadline is the order's own: a longer `pay_within` does not move it.
    node.patch(selling(1, json!({"pay_within": "1h"})));
    node.restart().await;
    node.buyer("ann").await_status(&order, "expired").await;
    node.buyer("bob").insist().await;
}

async fn the_clocks_of_thousands_of_holds_stop_while_the_process_is_frozen(store: Store) {
    let node = Node::start(store.config(selling(2100, json!({"pay_within": "1h"})))).await;
    crowd(&node.buyers("user", 2100)).await;
    let before = node.await_winners(2100).await;
    node.signal(Signal::STOP);
    await_time(time_in(2.0)).await;
    node.signal(Signal::CONT);
    let pay_by = |order: &Value| order["pay_by"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    eventually("every deadline has moved", async || {
        let after = node.ledger_orders(SALE).await;
        before.iter().zip(&after).all(|(before, after)| pay_by(after) > pay_by(before) + Duration::from_secs(2))
    })
    .await;
    node.await_units(units(0, 2100, 0)).await;
}

async fn a_returned_unit_reopens_the_product_within_a_second(store: Store) {
    let node = Node::start(store.config(selling(1, json!({})))).await;
    let ann = node.buyer("ann");
    best_round_is_within(Duration::from_secs(1), "reopening", async || {
        let order = ann.hold().await;
        node.await_state("sold_out").await;
        node.settle(&order, "cancel").await.ok();
        timed(node.await_state("open")).await
    })
    .await;
    ann.insist().await;
}

async fn sold_out_says_whether_units_may_return(store: Store) {
    let node = Node::start(store.config(selling(1, json!({})))).await;
    let order = node.buyer("ann").hold().await;
    let bob = node.buyer("bob");
    let token = bob.token().await;
    assert_eq!(bob.buy(&token).await.expect(409, "sold_out")["may_return"], true);
    node.settle(&order, "pay").await.ok();
    eventually("nothing may return", async || bob.buy(&token).await.expect(409, "sold_out")["may_return"] == false)
        .await;
    node.settle(&order, "refund").await.ok();
    eventually("the same token buys", async || bob.buy(&token).await.code() == "ordered").await;
}

async fn an_old_token_keeps_naming_its_ended_order(store: Store) {
    let node = Node::start(store.config(selling(1, json!({})))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    let order = ann.buy(&token).await.string("order");
    ann.await_status(&order, "held").await;
    node.settle(&order, "cancel").await.ok();
    ann.await_status(&order, "cancelled").await;
    let replay = async || {
        let reply = ann.buy(&token).await.expect(202, "ordered");
        assert_eq!((reply.string("order"), reply.string("status")), (order.clone(), "cancelled".into()));
    };
    replay().await;
    node.await_units(units(1, 0, 0)).await;
    node.buyer("bob").insist().await;
    node.await_state("sold_out").await;
    replay().await;
}

async fn the_audit_raises_no_false_alarm_under_load(store: Store) {
    let product = json!({"id": PRODUCT, "stock": 600, "buckets": 4});
    let node = Node::start(store.config(selling(0, json!({"pay_within": "1s", "products": [product]})))).await;
    let done = std::cell::Cell::new(false);
    let trade = async {
        for round in 0..6 {
            let replies = crowd(&node.buyers(&format!("round{round}-"), 300)).await;
            for (order, action) in acknowledged(&replies).iter().zip(["pay", "cancel"].repeat(15)) {
                node.settle(order, action).await;
            }
        }
        done.set(true);
    };
    let audits = async {
        while !done.get() {
            let audit = node.audit(SALE).await;
            assert_eq!(audit["ok"], true, "{}", audit.text);
            let counts = ["available", "queued", "held", "paid"].map(|field| audit["products"][0][field].as_u64());
            assert_eq!(counts.into_iter().sum::<Option<u64>>(), Some(600), "{}", audit.text);
        }
    };
    tokio::join!(audits, trade);
}

async fn orders_are_exported_as_csv_and_json_lines(store: Store) {
    let node = Node::start(store.config(selling_product(json!({"stock": 2500, "price": 499_900})))).await;
    let mut buyers = node.buyers("user", 2499);
    buyers.push(node.buyer("Ann, \"the\" Buyer"));
    let replies = crowd(&buyers).await;
    let orders = node.await_winners(2500).await;
    assert!(orders.iter().all(|order| order["price"] == 499_900 && order["test"] == false));

    let lines = node.cli(&["orders", SALE, "--json"]).await.ok().stdout;
    assert_eq!(lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>(), orders);
    let sheet = node.cli(&["orders", SALE]).await.ok().stdout;
    let rows =
        csv::Reader::from_reader(sheet.as_bytes()).into_deserialize::<std::collections::HashMap<String, String>>();
    let rows: Vec<Value> = rows.map(|row| json!(row.unwrap())).collect();
    assert_eq!((rows.len(), distinct(&rows, "order")), (2500, acknowledged(&replies)));
    assert_eq!(distinct(&rows, "user"), distinct(&orders, "user"));
}
