//! Routes that tell the origin a buyer's orders, and routes for holders only.

use super::*;

fn routes() -> Value {
    json!({"routes": [
        {"path": "/checkout/", "orders": SALE},
        {"path": "/basket/add/17/", "orders": SALE, "holders_only": true},
        {"path": "/basket/add/17/help/", "room": "off"},
    ]})
}

fn orders_origin() -> Origin {
    origin_with(|head| ([("cache-control", "public, max-age=3600")], header(&head.headers, "x-drop-orders").to_owned()))
}

fn login(user: &str) -> String {
    format!("Cookie: session={}", jwt(json!({"sub": user})))
}

async fn origin_is_told_the_callers_held_orders_and_nothing_that_a_client_says(store: Store) {
    let origin = orders_origin();
    // The second sale is too large to ask the store about each product.
    for others in [0, 50] {
        let mut products = vec![json!({"id": PRODUCT, "stock": 5, "price": 900})];
        products.extend((0..others).map(|n| json!({"id": format!("p{n}"), "stock": 1, "price": 1})));
        let patch = json!({
            "origin": origin.url(), "auth": {"cookie": "session"}, "site": routes(), "redis_prefix": format!("n{others}"),
            "sales": [{"id": SALE, "products": products}],
        });
        let node = Node::start(store.config(patch)).await;
        let ask = async |path: &str, user: &str| {
            let forged = ["X-Drop-Orders: forged", "X_Drop_Orders: forged", &login(user)];
            Wire::once(&node, head(&format!("GET {path}"), &forged)).await
        };
        let order = node.buyer("ann").hold().await;
        let told = eventually("it is told", async || {
            Some(ask("/checkout/pay", "ann").await.json).filter(|told| told[0].is_object())
        });
        let told = told.await;
        let expected =
            json!([{"order": order, "product": PRODUCT, "quantity": 1, "price": 900, "pay_by": told[0]["pay_by"]}]);
        assert!(told == expected && told[0]["pay_by"].is_string(), "{told}");
        assert_eq!(ask("/checkout/pay", "bob").await.text, "[]");
        assert_eq!(ask("/about", "ann").await.text, "");
        ask("/basket/add/17/", "ann").await.ok();
        ask("/basket/add/17/", "bob").await.expect(403, "not_holder");
        Wire::once(&node, head("POST /basket/add/17/", &[])).await.expect(403, "not_holder");

        let listed =
            send(node.http.get(node.url("/drop/sales/launch/orders")).bearer_auth(jwt(json!({"sub": "ann"})))).await;
        assert_eq!((&listed["orders"][0]["order"], &listed["orders"][0]["product"]), (&json!(order), &json!(PRODUCT)));
        node.settle(&order, "pay").await.ok();
        eventually_eq("a paid order's status", 403, async || ask("/basket/add/17/", "ann").await.status).await;
    }
}
on_both_stores!(origin_is_told_the_callers_held_orders_and_nothing_that_a_client_says);

#[tokio::test]
async fn guarded_path_cannot_be_reached_by_another_spelling() {
    let origin = orders_origin();
    let node = before(&origin, json!({"site": routes()})).await;
    let spellings = "/basket/add/17 /basket/add/17?x /BASKET/Add/17/ /basket//add/17/ //basket/add/17/ /basket/./add/17/ \
                     /x/../basket/add/17/ /basket/add/18/../17/ /basket/%61dd/17/ /basket%2Fadd%2F17/ /basket/%2561dd/17/ \
                     /basket;a=1/add/17;b/ /basket\\add\\17 /basket/add/017/ /basket/add/+17/ /basket/add/17.json \
                     /basket/add/17-shoe/ /basket/add/1_7/ /basket/add/%D9%A1%D9%A7/ /index.php/basket/add/17/ \
                     /basket/add/17/help/../ /basket/add/17/help/%2e%2e/ /basket/add/17%00/ /ba%C5%BFket/add/17/ \
                     /a%2Fb/../basket/add/17/ /checkout/../basket/add/17/ /x/..;/basket/add/17/ http://shop.test/basket/add/17/";
    for path in spellings.split(' ') {
        assert_eq!(Wire::once(&node, head(&format!("POST {path}"), &[])).await.code(), "not_holder", "{path}");
    }
    assert!(origin.seen().is_empty());
    for path in ["/basket/add/170/", "/basket/add/1/", "/basket/add/", "/basket/add/17/help/", "/x/basket/add/17/"] {
        assert_eq!(Wire::once(&node, head(&format!("POST {path}"), &[])).await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn holder_gets_503_and_not_403_while_the_store_cannot_say() {
    let (origin, store) = (orders_origin(), Store::redis());
    let relay = Relay::to(store.redis.as_ref().unwrap().address);
    let patch = json!({"redis": format!("redis://{}", relay.address), "origin": origin.url(), "site": routes()});
    let node = Node::start(store.config(patch)).await;
    node.buyer("ann").hold().await;
    let add = async || Wire::once(&node, head("POST /basket/add/17/", &[&bearer("ann")])).await;
    relay.set(Link::Cut);
    add().await.expect(503, "unavailable");
    assert!(origin.seen().is_empty());
    relay.set(Link::Open);
    eventually_eq("the status", 200, async || add().await.status).await;
}

#[tokio::test]
async fn after_the_close_a_gateway_still_gives_a_holder_503_while_redis_is_down() {
    let (origin, store) = (orders_origin(), Store::redis());
    let relay = Relay::to(store.redis.as_ref().unwrap().address);
    let rules = store.config(json!({"origin": origin.url(), "site": routes()}));
    let mut worker = Node::start_as("worker", rules.clone()).await;
    let through_relay = json!({"redis": format!("redis://{}", relay.address)});
    let gateway = Node::start_as("gateway", merged(rules, through_relay)).await;
    gateway.buyer("ann").hold().await;
    worker.config["sales"][0]["closes"] = time_in(0.0).into();
    worker.reload().await.ok();
    eventually("it has closed with a unit unpaid", async || {
        let state = gateway.buyer("ann").state().await;
        state["state"] == "closed" && state["may_return"] == true
    })
    .await;
    relay.set(Link::Cut);
    Wire::once(&gateway, head("POST /basket/add/17/", &[&bearer("ann")])).await.expect(503, "unavailable");
}

#[tokio::test]
async fn mistaken_route_is_refused_by_name() {
    let cases = [
        (json!({"path": "sale/*", "cache": "shared"}), "plain start of a path"),
        (json!({"path": "/a/", "orders": "lunch"}), "no sale `lunch`"),
        (json!({"path": "/a/", "holders_only": true}), "needs `orders`"),
        (json!({"path": "/a/", "orders": SALE, "cache": "shared"}), "cannot be shared"),
        (json!({"path": "/a/", "room": "on"}), "`off`"),
    ];
    for (route, cause) in cases {
        let output = Node::new(config(json!({"site": {"routes": [route]}}))).cli(&["check"]).await;
        assert!(output.code != 0 && output.stderr.contains(cause), "{output:?}");
    }
}
