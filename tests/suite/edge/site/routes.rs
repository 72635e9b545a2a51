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
                     /a%2Fb/../basket/add/17/ /checkout/../basket/add/17/ /x/..;/basket/add/17/ \
                     /index.phpbasket/add/17 /public/index.php/basket/add/17 /basket/add/1.7e1 /basket/add/0x11 \
                     /basket/add/170e-1/ /basket/add/18446744073709551633/ /basket/add/%2017/ http://shop.test/basket/add/17/";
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
        (json!({"path": "/a/", "origin": "./other"}), "`/a/`: origin"),
        (json!({"path": "/a/", "headers": {"Content-Length": 1}}), "cannot be set"),
        (json!({"path": "/a/", "room": "on"}), "`off`"),
    ];
    for (route, cause) in cases {
        let output = Node::new(config(json!({"site": {"routes": [route]}}))).cli(&["check"]).await;
        assert!(output.code != 0 && output.stderr.contains(cause), "{output:?}");
    }
}

#[tokio::test]
async fn spelling_that_could_be_either_sales_product_is_refused_to_both() {
    let origin = orders_origin();
    let guard = |id: u32, sale| json!({"path": format!("/add/{id}/"), "orders": sale, "holders_only": true});
    let sales = [sale(5), merged(sale(5), json!({"id": "other"}))];
    let node =
        before(&origin, json!({"sales": sales, "site": {"routes": [guard(17, "other"), guard(180, SALE)]}})).await;
    node.buyer("ann").hold().await;
    let add = async |id: &str| Wire::once(&node, head(&format!("POST /add/{id}/"), &[&bearer("ann")])).await.status;
    assert_eq!([add("180").await, add("17").await, add("1.7e1").await], [200, 403, 403]);
}

#[tokio::test]
async fn many_guards_do_not_multiply_the_cost_of_a_long_path() {
    let origin = orders_origin();
    let cost = async |routes: u32| {
        let guard = |id: u32| json!({"path": format!("/add/{id}/"), "orders": SALE, "holders_only": true});
        let node = before(&origin, json!({"site": {"routes": (1..=routes).map(guard).collect::<Vec<_>>()}})).await;
        let started = cpu_ticks(&node);
        for _ in 0..10 {
            let reply = Wire::once(&node, head(&format!("POST /add/{}1/", "0".repeat(28_000)), &[])).await;
            reply.expect(403, "not_holder");
        }
        cpu_ticks(&node) - started
    };
    let (one, thousand) = (cost(1).await, cost(1000).await);
    assert!(thousand < 5 * one + 20, "{thousand} ticks of CPU for {one}");
}

fn cpu_ticks(node: &Node) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", node.pid())).unwrap();
    stat.rsplit(')').next().unwrap().split(' ').skip(12).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[tokio::test]
async fn no_header_reaches_the_origin_that_is_one_of_ours_in_other_punctuation() {
    let ours = [
        "X-Drop-Orders",
        "X-Drop-Origin-Secret",
        "X-Forwarded-For",
        "X-Forwarded-Port",
        "X-Real-IP",
        "Proxy",
        "X-Request-Id",
    ];
    let origin = orders_origin();
    let secure = Secure::start(json!({"origin": origin.url(), "site": routes()})).await;
    let (mut http1, http2, mut random) = (secure.http1().await, secure.http2().await, fastrand::Rng::with_seed(1));
    for n in 0..300 {
        let mut spell = |name: &str| {
            let marks = |random: &mut fastrand::Rng, most| -> String {
                (0..random.usize(..=most)).map(|_| char::from(random.choice(*b"-_.!#$%&'*+^`|~").unwrap())).collect()
            };
            let words: Vec<_> = name.split('-').map(|word| format!("{word}{}", marks(&mut random, 2))).collect();
            format!("{}{}: forged", marks(&mut random, 1), words.concat())
        };
        let lines: Vec<_> = ours.iter().map(|name| spell(name)).chain(["Own.Header: kept".into()]).collect();
        let (lines, line): (Vec<_>, _) =
            (lines.iter().map(String::as_str).collect(), ["POST /checkout/", "POST /"][n / 2 % 2]);
        if n % 2 == 0 { http1.ask(head(line, &lines)).await } else { http2.ask(line, &lines).await }.ok();
    }
    for seen in origin.seen() {
        assert!(
            seen.headers.values().all(|value| value != "forged") && seen.headers["own.header"] == "kept",
            "{seen:?}"
        );
    }
}

#[tokio::test]
async fn route_has_its_own_origin_and_headers_beside_a_folder() {
    let api = origin_with(|head| format!("api {} [{}]", head.uri, header(&head.headers, "cookie")));
    let routes = json!([
        {"path": "/api/", "origin": api.url()},
        {"path": "/api/basket/", "orders": SALE},
        {"path": "/built/", "headers": {"Cache-Control": "public, max-age=31536000, immutable"}},
    ]);
    let site = json!({"headers": {"Strict-Transport-Security": "max-age=60"}, "routes": routes});
    let mut node = Node::new(config(json!({"origin": "./public", "site": site})));
    std::fs::create_dir_all(node.dir().join("public/built")).unwrap();
    node.write("public/built/app.js", "script");
    node.restart().await;
    for path in ["/api/me", "/api/basket/"] {
        assert_eq!(get_with(&node, path, &[("Cookie", "a=1")]).await.text, format!("api {path} [a=1]"));
    }
    for (path, status) in [("/built/app.js", 200), ("/built/app.js", 200), ("/built/gone.js", 404), ("/api/me", 200)] {
        let reply = node.get(path).await;
        assert_eq!((reply.status, reply.header("strict-transport-security")), (status, Some("max-age=60")), "{path}");
        assert_eq!(
            reply.header("cache-control").is_some_and(|line| line.contains("immutable")),
            path == "/built/app.js"
        );
    }
    node.patch(json!({"site": {"headers": {"Strict-Transport-Security": "max-age=90"}}}));
    node.reload().await.ok();
    assert_eq!(node.get("/built/app.js").await.header("strict-transport-security"), Some("max-age=90"));

    drop(api);
    let fallback = node.get("/api/me").await;
    assert_eq!((fallback.status, fallback.header("strict-transport-security")), (503, Some("max-age=90")));
    eventually_eq("the healthy addresses", 0.0, async || node.metric("origins_healthy", &[]).await).await;
    node.get("/built/app.js").await.ok();
}
