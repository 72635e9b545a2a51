//! The served OpenAPI description, held against the replies of the server that serves it.

use reqwest::{Method, RequestBuilder};

use crate::harness::*;

/// Sends requests and keeps what was said.
#[derive(Default)]
struct Recorder {
    exchanges: Vec<Value>,
}

impl Recorder {
    /// Sends the request without its login, then with it, when it must get `status`.
    async fn expect(&mut self, status: u16, request: RequestBuilder) -> Reply {
        let (http, built) = request.try_clone().unwrap().build_split();
        let mut anonymous = built.unwrap();
        anonymous.headers_mut().remove("authorization");
        let (method, path) = (anonymous.method().to_string(), anonymous.url().path().to_owned());
        let anonymous = send(RequestBuilder::from_parts(http, anonymous)).await;
        let reply = send_until_known(request).await;
        assert_eq!(reply.status, status, "{method} {path}: {}", reply.text);
        for each in [&anonymous, &reply] {
            let headers: Value = each.headers.keys().map(|name| (name.as_str(), each.header(name.as_str()))).collect();
            self.exchanges.push(json!({
                "method": method, "path": path, "anonymous_status": anonymous.status,
                "status": each.status, "headers": headers, "body": each.text,
            }));
        }
        reply
    }
}

fn sales() -> Value {
    let products = json!([{"id": PRODUCT, "stock": 2, "name": "Phone", "price": 49900}]);
    json!([
        {"id": SALE, "products": products, "currency": "EUR", "checkout": "https://shop.example/pay/{order}"},
        {"id": "later", "products": products, "opens": time_in(3600.0), "closes": time_in(7200.0), "mode": "queue"},
        {"id": "draw", "products": products, "opens": time_in(-1.0), "mode": "lottery", "draw": {"public_source": "dice"}},
        {"id": "pow-token", "products": products, "challenge": {"kind": "pow"}},
        {"id": "pow-entry", "products": products, "challenge": {"kind": "pow"}, "entry": {"required": true}},
        {"id": "list", "products": products, "waitlist": true},
        {"id": "open", "products": products, "guests": true},
        {"id": "unlucky", "products": [{"id": PRODUCT, "stock": 1}], "drop": 1},
    ])
}

async fn play_buyers(node: &Node, recorder: &mut Recorder) -> [String; 2] {
    let (ann, bob, cat) = (node.buyer("ann"), node.buyer("bob"), node.buyer("cat"));
    for sale in [SALE, "later", "pow-token", "unlucky"] {
        recorder.expect(200, ann.sale(sale).request(Method::GET, "")).await;
        recorder.expect(200, ann.sale(sale).request(Method::GET, "/details")).await;
        recorder.expect(200, ann.sale(sale).sale_request(Method::GET, "")).await;
    }
    recorder.expect(404, ann.product("absent").request(Method::GET, "")).await;
    recorder.expect(409, ann.sale("later").request(Method::POST, "/token")).await;
    recorder.expect(403, ann.sale("pow-token").request(Method::POST, "/token")).await;
    recorder.expect(200, ann.sale("pow-token").request(Method::GET, "/challenge")).await;
    recorder.expect(200, ann.sale("pow-entry").sale_request(Method::GET, "/challenge")).await;

    let entrant = ann.sale("later");
    recorder.expect(404, entrant.sale_request(Method::GET, "/entry")).await;
    let receipt = recorder.expect(200, entrant.sale_request(Method::POST, "/entry")).await.string("receipt");
    recorder.expect(200, entrant.header("X-Drop-Entry", &receipt).sale_request(Method::GET, "/entry")).await;
    recorder.expect(200, entrant.sale_request(Method::GET, "/draw")).await;

    let released = ann.sale("list").hold().await;
    recorder.expect(200, ann.sale("list").sale_request(Method::DELETE, &format!("/orders/{released}"))).await;
    recorder.expect(200, ann.sale("list").sale_request(Method::DELETE, "/entry")).await;

    recorder.expect(200, node.http.post(node.url("/drop/guest"))).await;
    recorder.expect(200, node.guest().await.sale("open").sale_request(Method::GET, "/orders")).await;

    let unlucky = ann.sale("unlucky");
    recorder.expect(429, unlucky.buy_request(&unlucky.token().await)).await;
    let token = recorder.expect(200, ann.request(Method::POST, "/token")).await.string("token");
    let (second, late) = (ann.token().await, cat.token().await);
    recorder.expect(403, ann.buy_request("not-a-token")).await;
    recorder.expect(400, ann.buy_request(&token).query(&[("quantity", 0)])).await;
    let order = recorder.expect(202, ann.buy_request(&token)).await.string("order");
    ann.await_status(&order, "held").await;
    recorder.expect(409, ann.buy_request(&second)).await;
    let orders = [order, bob.hold().await];
    recorder.expect(409, cat.buy_request(&late)).await;
    recorder.expect(200, ann.request(Method::GET, "/orders")).await;
    recorder.expect(200, ann.sale_request(Method::GET, "/orders")).await;
    recorder.expect(200, cat.request(Method::GET, "/events")).await;
    orders
}

async fn play_operator(node: &Node, recorder: &mut Recorder, [first, second]: [String; 2]) {
    let (get, post) = (|path: &str| node.admin(Method::GET, path), |path: &str| node.admin(Method::POST, path));
    for (status, order, action) in [
        (200, &first, "extend?by=1m"),
        (200, &first, "pay?reference=one"),
        (409, &first, "pay?reference=two"),
        (400, &first, "refund?quantity=1"),
        (409, &first, "cancel"),
        (200, &first, "refund"),
        (200, &second, "cancel"),
        (404, &"0".repeat(32), "pay"),
    ] {
        recorder.expect(status, post(&format!("/orders/{order}/{action}"))).await;
    }
    for path in [
        "/",
        "/openapi.json",
        "/metrics",
        "/healthz",
        "/readyz",
        "/status",
        "/users/ann",
        "/queue?user=ann",
        &format!("/orders/{first}"),
    ] {
        recorder.expect(200, get(path)).await;
    }
    for tail in ["audit", "entries", "entries?format=csv", "orders", "orders?format=csv", "report"] {
        recorder.expect(200, get(&format!("/sales/launch/{tail}"))).await;
        recorder.expect(200, get(&format!("/sales/later/{tail}"))).await;
        recorder.expect(404, get(&format!("/sales/absent/{tail}"))).await;
    }
    recorder.expect(400, get("/sales/launch/orders?format=xml")).await;
    node.buyer("di").sale("open").hold().await;
    for (status, user) in [(409, "nobody"), (200, "di")] {
        let basket = json!({"reference": "r", "user": user, "lines": [{"sku": PRODUCT, "quantity": 1}]});
        recorder.expect(status, post("/checkouts").json(&basket)).await;
    }
    recorder.expect(200, post("/checkouts/r/refund")).await;
    for step in ["ban", "unban"] {
        recorder.expect(200, post(&format!("/users/bot/{step}"))).await;
    }
    for tail in ["pause", "resume", "pause?product=phone", "resume?product=phone", "practice/reset"] {
        recorder.expect(200, post(&format!("/sales/launch/{tail}"))).await;
        recorder.expect(404, post(&format!("/sales/absent/{tail}"))).await;
    }
    recorder.expect(400, post("/sales/draw/draw").json(&json!({}))).await;
    recorder.expect(409, post("/sales/later/draw").json(&json!({"public_value": "6"}))).await;
    recorder.expect(200, post("/sales/draw/draw").json(&json!({"public_value": "6"}))).await;
    let choices = || node.http.get(node.url("/drop/sales/draw/draw/entries"));
    eventually("the offers are made", async || send(choices()).await.status == 200).await;
    recorder.expect(200, choices()).await;
    recorder.expect(200, node.http.get(node.url("/drop/sales/draw/draw"))).await;
    recorder.expect(200, post("/cache/purge?prefix=/shop")).await;
    recorder.expect(400, post("/reload?force=perhaps")).await;
    node.write("dropgate.yaml", "salez: []");
    recorder.expect(409, post("/reload")).await;
    node.save();
    recorder.expect(200, post("/reload")).await;
    node.write("dropgate.yaml", merged(node.config.clone(), json!({"deny": {"users": ["bot"]}})).to_string());
    for path in ["/reload?dry_run=true", "/reload", "/rollback"] {
        recorder.expect(200, post(path)).await;
    }
    recorder.expect(409, post("/rollback?to=99")).await;
    let rules = json!({"format": 1, "settings": {"sales": node.config["sales"]}, "files": {}});
    recorder.expect(200, post("/apply").json(&rules)).await;
    recorder.expect(409, post("/apply").json(&merged(rules, json!({"settings": {"secret": "mine"}})))).await;
    recorder.expect(200, post("/processes/absent/dismiss")).await;
    for path in ["/history", "/status"] {
        recorder.expect(200, get(path)).await;
    }
    recorder.expect(200, node.admin(Method::DELETE, "/users/bob")).await;
    recorder.expect(200, post("/upgrade")).await;
}

async fn every_operation_answers_as_described(store: Store) {
    let shop = Origin::start();
    let node = Node::start(store.config(json!({"origin": shop.url(), "sales": sales()}))).await;
    node.get("/").await.ok();
    let description = node.write("openapi.json", node.admin_get("/openapi.json").await.ok().text);
    let mut recorder = Recorder::default();
    let orders = play_buyers(&node, &mut recorder).await;
    play_operator(&node, &mut recorder, orders).await;

    let exchanges = node.write("exchanges.json", json!(recorder.exchanges).to_string());
    let files = [&description, &exchanges].map(|path| path.to_str().unwrap());
    let output = python("tests/suite/ops/check_openapi.py", &files).await;
    assert_eq!(output.code, 0, "{}", output.stderr);
}
on_both_stores!(every_operation_answers_as_described);

#[test]
fn description_carries_the_crates_version() {
    let description: Value = serde_json::from_str(&super::read("conf/openapi.json")).unwrap();
    assert_eq!(description["info"]["version"], env!("CARGO_PKG_VERSION"));
}
