//! What the operator API tells support, and the report's figures.

use crate::harness::*;
use crate::store::shop::*;

#[tokio::test]
async fn paused_product_is_marked_in_the_status_wherever_it_is_in_the_catalogue() {
    let products: Vec<_> = (0..150).map(|number| json!({"id": format!("p{number}"), "stock": 1})).collect();
    let node = Node::start(config(json!({"sales": [{"id": SALE, "products": products}]}))).await;
    for product in ["p1", "p149"] {
        node.admin_post(&format!("/sales/launch/pause?product={product}")).await.ok();
    }
    eventually_eq("the paused products", vec![json!("p1"), json!("p149")], async || {
        let products = node.admin_get("/status").await["sales"][0]["products"].as_array().unwrap().clone();
        products.iter().filter(|one| one["paused"] == true).map(|one| one["id"].clone()).collect()
    })
    .await;
    let shown = node.cli(&["status"]).await.ok().stdout;
    assert!(shown.contains("launch: paused products: p1, p149"), "{shown}");
}

#[tokio::test]
async fn refusal_is_a_sentence_with_its_sale_and_product_and_a_ban_is_in_the_timeline() {
    let products = json!([{"id": "case", "stock": 5}, {"id": "phone", "name": "Red phone", "stock": 1}]);
    let node = Node::start(config(json!({"sales": [{"id": SALE, "products": products}]}))).await;
    node.buyer("ann").hold().await;
    node.buyer("bob").purchase().await.expect(409, "sold_out");
    let refusal = node.admin_get("/users/bob").await.ok()["last_refusal"].clone();
    assert_eq!([&refusal["sale"], &refusal["product"]], ["launch", "phone"]);
    assert_eq!(refusal["message"], "They asked for Red phone in launch, but it was sold out.");

    node.admin_post("/users/bob/ban").await.ok();
    node.buyer("bob").product("case").ask_token().await.expect(403, "denied");
    let shown = node.cli(&["user", "bob"]).await.ok().stdout;
    assert!(shown.contains("They asked for case in launch, but they are banned."), "{shown}");
    node.admin_post("/users/bob/unban").await.ok();
    let timeline = node.admin_get("/users/bob").await.ok()["timeline"].as_array().unwrap().clone();
    assert_eq!(timeline.iter().map(|step| &step["event"]).collect::<Vec<_>>(), ["banned", "unbanned"]);
}

#[tokio::test]
async fn wrong_parameter_gets_a_plain_message() {
    let node = Node::start(config(json!({}))).await;
    let order = node.buyer("ann").hold().await;
    node.settle(&order, "pay").await.ok();
    for quantity in ["0", "1.5", "", "-1", "two"] {
        let reply = node.admin_post(&format!("/orders/{order}/refund?reference=r&quantity={quantity}")).await;
        assert_eq!(reply.expect(400, "bad_request")["message"], "`quantity` is a whole number of units, from 1");
    }
    let message = node.admin_get("/history?limit=all").await.expect(400, "bad_request").string("message");
    assert!(message.starts_with("a parameter is wrong: limit"), "{message}");
}

#[tokio::test]
async fn sale_that_closes_with_returned_units_did_not_sell_out() {
    let mut node = Node::start(config(selling(3, json!({})))).await;
    let mut orders = Vec::new();
    for buyer in node.buyers("user", 3) {
        orders.push(buyer.hold().await);
    }
    for (order, step) in orders.iter().zip(["pay", "cancel", "cancel"]) {
        node.settle(order, step).await.ok();
    }
    node.patch(selling(3, json!({"closes": time_in(-0.001)})));
    node.reload().await.ok();
    let report = node.admin_get("/sales/launch/report").await.ok();
    assert_eq!([&report["sold"], &report["held"], &report["sold_out_after"]], [&json!(1), &json!(0), &Value::Null]);
    assert!(report["all_taken_after"].is_number());
}

#[tokio::test]
async fn gateway_exports_what_a_worker_does_in_however_many_parts() {
    let redis = Redis::start();
    let sales = json!([merged(sale(1), json!({"entry": {"required": true}})), merged(sale(3), json!({"id": "open"}))]);
    let rules = json!({"sales": sales, "redis": redis.url()});
    let fleet = Fleet::start(1, config(rules)).await;
    let gateway = &fleet.gateways[0];
    // Long ids, so that few rows fill several parts.
    let buyers = gateway.buyers(&"u".repeat(240), 4200);
    for some in buyers.chunks(100) {
        let enter = async |buyer: &Buyer| send_until_known(buyer.sale_request(http::Method::POST, "/entry")).await.ok();
        futures_util::future::join_all(some.iter().map(enter)).await;
    }
    for buyer in &buyers[..3] {
        buyer.sale("open").hold().await;
    }
    for (path, lines) in [("orders?format=csv", 4), ("orders", 3), ("entries?format=csv", 4201), ("entries", 4200)] {
        let path = format!("/sales/{}/{path}", if path.starts_with("orders") { "open" } else { SALE });
        let (relayed, own) = (gateway.admin_get(&path).await.ok(), fleet.worker.admin_get(&path).await.ok());
        assert!(relayed.text == own.text && relayed.header("content-type") == own.header("content-type"), "{path}");
        assert_eq!(relayed.text.lines().collect::<std::collections::BTreeSet<_>>().len(), lines, "{path}");
    }
    gateway.admin_get("/sales/other/orders").await.expect(404, "not_found");
}
