//! The operator API: who may call it, and what it says of sales and users.

use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn only_the_whole_admin_token_is_accepted() {
    let node = Node::start(config(json!({}))).await;
    let pause = || node.http.post(node.admin_url("/sales/launch/pause"));
    let buyer = node.buyer("ann");
    for wrong in ["", &ADMIN_TOKEN[..ADMIN_TOKEN.len() - 1], &format!("{ADMIN_TOKEN}x"), &buyer.jwt] {
        let reply = send(pause().bearer_auth(wrong)).await.expect(401, "unauthenticated");
        assert_eq!(reply.header("www-authenticate"), Some("Bearer"));
    }
    send(pause()).await.expect(401, "unauthenticated");
    send(pause().query(&[("token", ADMIN_TOKEN)])).await.expect(401, "unauthenticated");
    assert_eq!(buyer.state().await["state"], "open");

    send(pause().header("Authorization", format!("bearer {ADMIN_TOKEN}"))).await.ok();
    eventually_eq("the state", json!("paused"), async || buyer.state().await["state"].clone()).await;
    assert!(!node.log().contains(ADMIN_TOKEN));
}

#[tokio::test]
async fn reload_replaces_the_admin_token() {
    let mut node = Node::start(config(json!({}))).await;
    let token = "another-admin-token-for-the-tests";
    node.patch(json!({"admin": {"token": token}}));
    let changes = node.reload().await.ok().text;
    node.admin_get("/status").await.expect(401, "unauthenticated");
    send(node.http.get(node.admin_url("/status")).bearer_auth(token)).await.ok();
    assert!(!changes.contains(token) && !node.log().contains(token), "{changes}");
}

#[tokio::test]
async fn public_port_has_no_operator_api() {
    let node = Node::start(config(json!({}))).await;
    for path in ["/status", "/metrics", "/drop/status", "/drop/sales/launch/report", "/drop/sales/launch/audit"] {
        assert_eq!(send(node.http.get(node.url(path)).bearer_auth(ADMIN_TOKEN)).await.status, 404, "{path}");
    }
}

#[tokio::test]
async fn every_mistake_is_answered_with_a_code_and_a_message() {
    let node = Node::start(config(json!({}))).await;
    let post = |path| node.admin(Method::POST, path);
    for (request, status, code) in [
        (post("/absent"), 404, "not_found"),
        (post("/status"), 405, "bad_request"),
        (post("/orders/not-an-id/pay"), 404, "not_found"),
        (post("/sales/absent/pause"), 404, "not_found"),
        (post("/sales/%FF/pause"), 400, "bad_request"),
        (post("/sales/launch/draw").header("Content-Type", "application/json").body("{"), 400, "bad_request"),
        (node.admin(Method::GET, "/assets/absent.js"), 404, "not_found"),
    ] {
        assert!(!send(request).await.expect(status, code).string("message").is_empty());
    }
}

#[tokio::test]
async fn gateway_relays_calls_that_need_the_ledger_to_a_worker() {
    let store = Store::redis();
    let mut worker = Node::start_as("worker", store.config(json!({}))).await;
    let gateway = Node::start_as("gateway", store.config(json!({}))).await;
    let order = gateway.buyer("ann").hold().await;
    gateway.admin_post(&format!("/orders/{order}/pay")).await.ok();
    assert_eq!(gateway.admin_get(&format!("/orders/{order}")).await.ok()["status"], "paid");
    assert_eq!(gateway.admin_get("/users/ann").await.ok()["orders"][0]["order"], order);
    gateway.admin_get("/sales/absent/report").await.expect(404, "not_found");

    worker.stop().await;
    for path in ["/sales/launch/orders", "/users/ann"] {
        let reply = gateway.admin_get(path).await.expect(503, "unavailable");
        assert!(reply.string("message").contains("worker"), "{}", reply.text);
    }
}

#[tokio::test]
async fn status_answers_while_the_ledger_is_down() {
    let mut database = Database::postgres();
    let node = Node::start(config(json!({"ledger": database.url()}))).await;
    node.buyer("ann").hold().await;
    database.kill();
    eventually("the status goes without the ledger's counts", async || {
        let status = node.admin_get("/status").await.ok();
        assert_eq!(status["gateway"]["codes"]["ordered"], 1);
        status["sales"][0]["orders"].is_null()
    })
    .await;
    node.admin_get("/metrics").await.ok();
    node.admin_get("/readyz").await.ok();
}

/// Ann and Bob pay, Cat cancels, Dan takes the returned unit, and Eve is too late.
async fn sell_out(store: &Store) -> Node {
    let products = json!([{"id": PRODUCT, "name": "Phone", "stock": 3, "price": 500}]);
    let node =
        Node::start(store.config(json!({"sales": [{"id": SALE, "currency": "EUR", "products": products}]}))).await;
    let late = node.buyer("eve").token().await;
    for (user, action) in [("ann", "pay"), ("cat", "cancel"), ("bob", "pay")] {
        node.settle(&node.buyer(user).hold().await, action).await.ok();
    }
    let dan = node.buyer("dan");
    let order = eventually("Dan buys", async || dan.purchase().await["order"].as_str().map(str::to_owned)).await;
    dan.await_status(&order, "held").await;
    eventually("it is sold out", async || dan.state().await["state"] == "sold_out").await;
    node.buyer("eve").buy(&late).await.expect(409, "sold_out");
    node
}

fn order_counts() -> Value {
    json!({"held": 1, "paid": 2, "expired": 0, "cancelled": 1, "refunded": 0, "rejected": 0})
}

fn sum(counts: impl Iterator<Item = Value>) -> u64 {
    counts.map(|count| count.as_u64().unwrap()).sum()
}

async fn status_shows_the_sale_and_this_gateways_counts(store: Store) {
    let node = sell_out(&store).await;
    let sales = json!([{
        "id": SALE, "mode": "first_come", "state": "sold_out", "paused": false, "paused_products": [],
        "opens": null, "closes": null,
        "product_count": 1, "stock": 3, "left": 0, "to_come": 0, "next_wave": null, "entries": 0, "frontier": 0, "orders": order_counts(),
        "awaits_value_from": null,
        "products": [{"id": PRODUCT, "name": "Phone", "stock": 3, "left": 0, "paused": false}],
    }]);
    eventually_eq("the list of sales", sales, async || node.admin_get("/status").await["sales"].clone()).await;

    let status = node.cli(&["status", "--json"]).await.ok().json();
    assert_eq!(status["pid"], node.pid());
    assert_eq!(status["store"], if store.redis.is_some() { "redis" } else { "ledger" });
    let gateway = &status["gateway"];
    assert_eq!(gateway["codes"]["ordered"], 4);
    let refused = sum(gateway["checks"].as_object().unwrap().values().cloned());
    assert_eq!(gateway["codes"]["sold_out"], refused, "{gateway}");
    let timed = sum(gateway["latency"].as_array().unwrap().iter().map(|bucket| bucket["count"].clone()));
    assert_eq!(timed, sum(gateway["codes"].as_object().unwrap().values().cloned()), "{gateway}");
    assert_eq!(node.metric("config_info", &[("hash", status["config_hash"].as_str().unwrap())]).await, 1.0);
}

async fn report_adds_up_the_sale_and_survives_a_restart(store: Store) {
    let mut node = sell_out(&store).await;
    let counted = node.admin_get("/status").await["gateway"].clone();
    assert!(node.stop().await.success());
    node.restart().await;

    let report = node.cli(&["report", SALE, "--json"]).await.ok().json();
    for field in ["codes", "checks", "latency"] {
        assert_eq!(report[field], counted[field], "{field}");
    }
    assert_eq!(report["orders"], order_counts());
    for (field, expected) in [("stock", 3), ("participants", 5), ("winners", 4), ("revenue", 1000)] {
        assert_eq!(report[field], expected, "{field} in {report}");
    }
    assert!(report["sold_out_after"].as_f64() >= Some(0.0), "{report}");
    assert_eq!(report["products"], json!([{"id": PRODUCT, "name": "Phone", "stock": 3, "held": 1, "paid": 2}]));
    let last = report["timeline"].as_array().unwrap().last().unwrap();
    assert_eq!((&last["taken"], &last["paid"]), (&json!(3), &json!(2)));
}

async fn look_up_finds_one_users_entries_and_orders(store: Store) {
    let later = merged(sale(5), json!({"id": "later", "mode": "queue", "opens": time_in(3600.0)}));
    let node = Node::start(store.config(json!({"sales": [sale(5), later]}))).await;
    let (neighbour, user) = (node.buyer("auth0|ann"), node.buyer("auth0|Ann/é ?"));
    for buyer in [&neighbour, &user] {
        send_until_known(buyer.sale("later").sale_request(Method::POST, "/entry")).await.ok();
    }
    neighbour.hold().await;
    let order = user.hold().await;

    let look_up = async || node.admin_get("/users/auth0%7CAnn%2F%C3%A9%20%3F").await.ok();
    let entries = json!([{"sale": "later", "number": 2, "place": null}]);
    eventually_eq("the list of entries", entries, async || look_up().await["entries"].clone()).await;
    let found = look_up().await;
    assert_eq!(found["user"], user.user);
    assert_eq!(found["orders"].as_array().unwrap().len(), 1);
    assert_eq!((&found["orders"][0]["order"], &found["orders"][0]["status"]), (&json!(order), &json!("held")));
    assert_eq!(
        node.admin_get("/users/nobody").await.ok().json,
        json!({
            "user": "nobody", "entries": [], "orders": [], "timeline": [],
            "banned": false, "last_refusal": null, "all_gateways_answered": true,
        })
    );
}

on_both_stores!(
    status_shows_the_sale_and_this_gateways_counts,
    report_adds_up_the_sale_and_survives_a_restart,
    look_up_finds_one_users_entries_and_orders,
);

#[tokio::test]
async fn parameter_or_field_that_a_call_does_not_know_is_refused_by_name() {
    let sales = json!([{"id": SALE, "products": [{"id": PRODUCT, "stock": 3, "per_user": 3}]}]);
    let node = Node::start(config(json!({"sales": sales}))).await;
    let ann = node.buyer("ann");
    let order = ann.buy_quantity(&ann.token().await, 3).await.string("order");
    node.settle(&order, "pay").await.ok();

    let description = node.admin_get("/openapi.json").await.json;
    for (template, item) in description["paths"].as_object().unwrap() {
        let (method, call) = item.get("post").map_or((Method::GET, &item["get"]), |call| (Method::POST, call));
        if call["tags"][0] != "operator" || call["security"] == json!([]) {
            continue;
        }
        let path = template.replace("{id}", &order).replace("{sale}", SALE).replace("{user}", "ann");
        let request = || node.admin(method.clone(), &path);
        for request in [request().query(&[("quantity", 1)]), request().json(&json!({"quantity": 1}))] {
            let message = send(request).await.expect(400, "bad_request").string("message");
            assert!(message.contains("`quantity`"), "{path}: {message}");
        }
        send(request().form(&[("quantity", 1)])).await.expect(400, "bad_request");
    }
    for path in ["/reload?prefix=/", "/cache/purge?force=true", "/cache/purge?prefix=https://shop.example/"] {
        node.admin_post(path).await.expect(400, "bad_request");
    }
    assert_eq!(node.ledger_orders(SALE).await[0]["status"], "paid");
    send(node.admin(Method::POST, &format!("/orders/{order}/refund")).json(&json!({}))).await.ok();
}
