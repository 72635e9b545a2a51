//! The shop's one call at payment, and its refund.

use reqwest::Method;

use super::holds::clothes;
use crate::harness::*;
use crate::store::shop::*;

on_both_stores!(
    a_basket_is_paid_whole_or_not_at_all,
    skus_share_a_products_holds_and_the_rest_is_released,
    a_refund_returns_its_lines_once,
    a_guest_who_signed_in_pays_for_both_ids_and_a_tester_for_practice_stock,
);

/// A checkout's body for these SKUs and quantities, with `who` merged in.
pub fn basket(reference: &str, who: Value, lines: &[(&str, u64)]) -> Value {
    let lines: Value = lines.iter().map(|(sku, quantity)| json!({"sku": sku, "quantity": quantity})).collect();
    merged(json!({"reference": reference, "lines": lines}), who)
}

pub fn user(name: &str) -> Value {
    json!({"user": name})
}

impl Node {
    pub async fn check_out(&self, basket: &Value) -> Reply {
        send_until_known(self.admin(Method::POST, "/checkouts").json(basket)).await
    }

    pub async fn refund_checkout(&self, reference: &str, body: &Value) -> Reply {
        send_until_known(self.admin(Method::POST, &format!("/checkouts/{reference}/refund")).json(body)).await
    }
}

impl Buyer {
    pub async fn hold_units(&self, quantity: u64) -> String {
        let order = self.buy_quantity(&self.token().await, quantity).await.expect(202, "ordered").string("order");
        self.await_status(&order, "held").await;
        order
    }
}

async fn assert_a_basket_is_paid_whole_or_not_at_all(rules: Value) {
    let node = Node::start(merged(rules, clothes(json!({})))).await;
    let (ann, lines) = (node.buyer("ann"), [("jacket", 1), ("socks", 3), ("cap", 1)]);
    let (jacket, scarf) = (ann.product("jacket").hold().await, ann.product("scarf").hold().await);
    let paying = basket("r1", json!({"user": "ann", "key": "ann@shop.example"}), &lines);
    assert_eq!(node.check_out(&paying).await.expect(409, "not_held")["lines"], json!([{"sku": "cap", "held": 0}]));
    for stranger in [user("bob"), json!({}), json!({"user": null, "buyer": "guest:0.made-up"})] {
        node.check_out(&basket("r1", stranger, &[("jacket", 1)])).await.expect(409, "not_held");
    }

    // With Redis this one is still queued.
    let cap = ann.product("cap").insist().await;
    let foreseen = node.check_out(&merged(paying.clone(), json!({"dry_run": true}))).await.ok().json;
    node.await_units(units(12, 3, 0)).await;
    let line = |order, product| json!({"order": order, "sale": SALE, "product": product, "quantity": 1, "price": 100});
    assert_eq!(foreseen, json!({"orders": [line(&jacket, "jacket"), line(&cap, "cap")], "ignored": ["socks"]}));
    for _ in 0..2 {
        assert_eq!(node.check_out(&paying).await.ok().json, foreseen);
    }
    node.await_units(units(12, 1, 2)).await;
    ann.product("cap").await_status(&cap, "paid").await;
    assert_eq!(node.admin_get(&format!("/orders/{cap}")).await["reference"], "r1");

    node.check_out(&basket("r2", user("ann"), &lines)).await.expect(409, "not_held");
    node.check_out(&basket("r1", user("ann"), &[("jacket", 1), ("cap", 1), ("scarf", 1)]))
        .await
        .expect(409, "conflict");
    node.settle(&scarf, "pay").await.ok();
    node.refund_checkout("r1", &json!({})).await.ok();
    node.await_units(units(14, 0, 1)).await;
    // The shop would ship on a 200.
    node.check_out(&paying).await.expect(409, "not_held");
}

async fn a_basket_is_paid_whole_or_not_at_all(store: Store) {
    assert_a_basket_is_paid_whole_or_not_at_all(store.config(json!({}))).await;
}

#[tokio::test]
async fn a_basket_is_paid_whole_or_not_at_all_on_postgres_and_mariadb() {
    for database in [Database::postgres(), Database::mariadb()] {
        assert_a_basket_is_paid_whole_or_not_at_all(config(json!({"ledger": database.url()}))).await;
    }
}

fn seats(price: u64) -> Value {
    let seat = json!({"id": "seat", "stock": 10, "per_user": 5, "price": price, "skus": ["adult", 17]});
    selling(0, json!({"products": [seat]}))
}

async fn skus_share_a_products_holds_and_the_rest_is_released(store: Store) {
    let mut node = Node::start(store.config(seats(100))).await;
    let ann = node.buyer("42").product("seat");
    let (four, one) = (ann.hold_units(4).await, ann.hold_units(1).await);
    node.patch(seats(150));
    node.reload().await.ok();
    let too_many = basket("r", user("42"), &[("adult", 3), ("17", 2), ("adult", 1)]);
    assert_eq!(node.check_out(&too_many).await.expect(409, "not_held")["lines"], json!([{"sku": "17", "held": 1}]));

    // As shops in several languages write it.
    let lines = json!([{"sku": "adult", "quantity": "2"}, {"sku": 17, "quantity": 1.0}, {"sku": "seat", "quantity": 0},
        {"sku": "cheese", "quantity": 0.25}, {"sku": null, "quantity": 1}]);
    let paid =
        node.check_out(&json!({"reference": 7, "user": 42, "buyer": "", "key": null, "lines": lines})).await.ok();
    let orders = paid["orders"].as_array().unwrap();
    let bought: Vec<_> = orders.iter().map(|order| json!([order["quantity"], order["price"]])).collect();
    assert_eq!((bought, &orders[1]["order"]), (vec![json!([2, 100]), json!([1, 100])], &json!(one)));
    ann.await_status(&four, "cancelled").await;
    ann.await_status(orders[0]["order"].as_str().unwrap(), "paid").await;
    node.await_units(units(7, 0, 3)).await;
}

async fn a_refund_returns_its_lines_once(store: Store) {
    let node = Node::start(store.config(seats(100))).await;
    let ann = node.buyer("ann").product("seat");
    for quantity in [1, 3] {
        ann.hold_units(quantity).await;
    }
    node.check_out(&basket("pi/1", user("ann"), &[("seat", 4)])).await.ok();
    let refund =
        async |reference, lines: &[_]| node.refund_checkout("pi%2F1", &basket(reference, json!({}), lines)).await;
    refund("a", &[("adult", 5)]).await.expect(409, "conflict");
    for _ in 0..2 {
        refund("a", &[("adult", 2), ("socks", 1)]).await.ok();
    }
    refund("a", &[("adult", 1)]).await.expect(409, "conflict");
    refund("", &[("adult", 1)]).await.expect(400, "bad_request");
    node.await_units(units(8, 0, 2)).await;
    for _ in 0..2 {
        let all = send_until_known(node.admin(Method::POST, "/checkouts/pi%2F1/refund")).await.ok();
        assert_eq!(distinct(all["orders"].as_array().unwrap(), "status"), ["refunded".into()].into());
    }
    node.await_units(units(10, 0, 0)).await;
    node.refund_checkout("other", &json!({})).await.expect(404, "not_found");
}

async fn a_guest_who_signed_in_pays_for_both_ids_and_a_tester_for_practice_stock(store: Store) {
    let mut rules = merged(json!({"test_accounts": ["tester"]}), clothes(json!({"guests": true})));
    rules["sales"].as_array_mut().unwrap().push(merged(sale(1), json!({"id": "other"})));
    let node = Node::start(store.config(rules)).await;
    let (guest, lines) = (node.guest().await, [("jacket", 1), (PRODUCT, 1)]);
    guest.product("jacket").hold().await;
    node.buyer("ann").sale("other").hold().await;
    for one in [user("ann"), json!({"buyer": guest.jwt}), json!({"user": "ann", "buyer": guest.user})] {
        node.check_out(&basket("r", one, &lines)).await.expect(409, "not_held");
    }
    node.admin_post("/users/bob/ban").await.ok();
    node.check_out(&basket("r", json!({"user": "bob", "buyer": guest.jwt}), &lines[..1])).await.expect(409, "not_held");
    node.check_out(&basket("r", json!({"user": "ann", "buyer": guest.jwt}), &lines)).await.ok();
    node.await_units_of("other", units(0, 0, 1)).await;

    node.buyer("tester").product("cap").hold().await;
    let paid = node.check_out(&basket("t", user("tester"), &[("cap", 1)])).await.ok();
    assert_eq!((&paid["orders"][0]["sale"], &paid["orders"][0]["test"]), (&json!("launch~test"), &json!(true)));
    node.await_units(units(14, 0, 1)).await;
}

#[tokio::test]
async fn a_gateway_pays_through_a_worker_and_sells_socks_while_the_stores_are_down() {
    let store = Store::redis();
    let rules = merged(json!({"test_accounts": ["tester"]}), clothes(json!({"guests": true})));
    let mut fleet = Fleet::start(1, store.config(rules)).await;
    let gateway = &fleet.gateways[0];
    gateway.buyer("ann").product("cap").insist().await;
    gateway.check_out(&basket("r1", user("ann"), &[("cap", 1)])).await.ok();
    gateway.refund_checkout("r1", &json!({})).await.ok();
    let guest = gateway.guest().await;
    guest.product("cap").insist().await;
    gateway.check_out(&basket("g", json!({"buyer": guest.jwt}), &[("cap", 1)])).await.ok();
    gateway.buyer("tester").product("cap").insist().await;
    assert_eq!(gateway.check_out(&basket("t", user("tester"), &[("cap", 1)])).await.ok()["orders"][0]["test"], true);

    fleet.worker.kill();
    drop(store);
    let once = |lines| send(gateway.admin(Method::POST, "/checkouts").json(&basket("r2", user("ann"), lines)));
    assert_eq!(once(&[("socks", 2)]).await.ok().json, json!({"orders": [], "ignored": ["socks"]}));
    once(&[("socks", 2), ("cap", 1)]).await.expect(503, "unavailable");
}

#[tokio::test]
async fn a_process_that_has_never_read_the_fleets_sales_ignores_no_line() {
    let mut redis = Redis::start();
    let _worker = Node::start_as("worker", config(json!({"redis": redis.url()}))).await;
    redis.kill();
    let mut gateway = Node::new(config(json!({"redis": redis.url(), "sales": null})));
    gateway.role = "gateway";
    gateway.restart_unready().await;
    let stranger = basket("r", user("ann"), &[(PRODUCT, 1)]);
    send(gateway.admin(Method::POST, "/checkouts").json(&stranger)).await.expect(503, "unavailable");
    redis.restart();
    gateway.check_out(&stranger).await.expect(409, "not_held");
}

#[tokio::test]
async fn a_basket_that_cannot_be_read_is_refused_with_the_cause() {
    let node = Node::start(config(json!({}))).await;
    let line = |line| json!({"reference": "r", "lines": [line]});
    for (body, words) in [
        (json!({"lines": []}), "`reference`"),
        (json!({"reference": "r"}), "`lines`"),
        (json!({"reference": "r", "lines": [], "email": "a"}), "`email`"),
        (json!({"reference": "r", "lines": [], "dry_run": "yes"}), "dry_run"),
        (json!({"reference": "r", "lines": [], "user": {"id": 1}}), "user"),
        (line(json!({"quantity": 1})), "`sku`"),
        (line(json!({"product": PRODUCT, "quantity": 1})), "`product`"),
        (line(json!({"sku": PRODUCT})), "`quantity`"),
        (line(json!({"sku": PRODUCT, "quantity": 1.5})), "whole number"),
        (line(json!({"sku": PRODUCT, "quantity": -1})), "whole number"),
    ] {
        let message = node.check_out(&body).await.expect(400, "bad_request").string("message");
        assert!(message.contains(words), "{body}: {message}");
    }
}
