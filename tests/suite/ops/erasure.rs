//! `erase` and `retention`.

use reqwest::Method;

use crate::harness::*;
use crate::store::ledger::Sql;
use crate::store::shop::*;

const USER: &str = "forget-me";

async fn erase(node: &Node) -> Reply {
    send_until_known(node.admin(Method::DELETE, &format!("/users/{USER}"))).await
}

fn sales(closes: f64) -> Value {
    let launch = json!({
        "closes": time_in(closes), "one_per": "email", "products": [{"id": PRODUCT, "stock": 5, "per_user": 2, "price": 100}],
    });
    let raffle = json!({"id": "raffle", "mode": "lottery", "opens": time_in(closes - 60.0), "closes": time_in(closes)});
    json!([merged(sale(0), launch), merged(sale(1), raffle)])
}

fn buyer(node: &Node, user: &str) -> Buyer {
    node.buyer(user).claims(json!({"email": format!("{user}@example.com")}))
}

async fn rows_naming(sql: &Sql, start: &str) -> i64 {
    let mut rows = 0;
    for (table, column) in [
        ("orders", "user_id"),
        ("stock_log", "user_id"),
        ("entries", "user_id"),
        ("claims", "user_id"),
        ("actions", "target"),
    ] {
        rows += sql.numbers(&format!("SELECT COUNT(*) FROM {table} WHERE {column} LIKE '{start}%'")).await[0];
    }
    rows
}

fn redis_names(redis: &Redis, user: &str) -> bool {
    redis.query::<Vec<String>>(&["KEYS", "*"]).iter().any(|key| {
        let read: &[&str] = match redis.query::<String>(&["TYPE", key]).as_str() {
            "hash" => &["HGETALL", key],
            "stream" => &["XRANGE", key, "-", "+"],
            "string" => &["GET", key],
            _ => return false,
        };
        format!("{key} {:?}", redis.query::<redis::Value>(read)).contains(user)
    })
}

async fn counts(node: &Node) -> [Value; 5] {
    let report = node.admin_get("/sales/launch/report").await.ok();
    ["winners", "revenue", "orders", "products", "timeline"].map(|field| report[field].clone())
}

async fn assert_erasing_keeps_counts_and_limits(sql: Sql, store: Store) {
    let mut node = Node::start(store.config(json!({"ledger": sql.url, "sales": sales(3600.0)}))).await;
    let user = buyer(&node, USER);
    send_until_known(user.sale("raffle").sale_request(Method::POST, "/entry")).await.ok();
    buyer(&node, "bob").hold().await;
    let order = user.buy_quantity(&user.token().await, 2).await.string("order");
    user.await_status(&order, "held").await;
    erase(&node).await.expect(409, "conflict");
    for step in ["extend?by=1m", "pay?reference=p", "refund?quantity=1&reference=r"] {
        node.settle(&order, step).await.ok();
    }
    assert!(rows_naming(&sql, USER).await > 0 && store.redis.iter().all(|redis| redis_names(redis, USER)));
    let before = counts(&node).await;

    assert_eq!(node.cli(&["erase", USER, "--json"]).await.ok().json(), json!({"orders": 1, "entries": 1}));
    assert_eq!(erase(&node).await.ok().json, json!({"orders": 0, "entries": 0}));
    eventually("the history has the three calls", async || {
        node.admin_get("/history").await.text.matches("DELETE /users/").count() == 3
    })
    .await;
    assert_eq!(rows_naming(&sql, USER).await, 0);
    eventually("Redis has lost the id", async || !store.redis.iter().any(|redis| redis_names(redis, USER))).await;
    for path in ["/sales/launch/orders", "/sales/raffle/entries", "/history", &format!("/orders/{order}")] {
        assert!(!node.admin_get(path).await.ok().text.contains(USER), "{path}");
    }
    assert_eq!(node.admin_get(&format!("/users/{USER}")).await["timeline"], json!([]));
    node.await_units(units(3, 1, 1)).await;
    assert_eq!(counts(&node).await, before);
    assert_eq!(node.metric("rebuilds_total", &[]).await, 0.0);

    // Neither the same id with another address, nor another id with the same address, starts afresh.
    let same_id = user.claims(json!({"email": "new@example.com"}));
    let same_address = node.buyer("twin").claims(json!({"email": format!("{USER}@example.com")}));
    for again in [same_id, same_address] {
        let reply = again.buy_quantity(&again.token().await, 2).await;
        match &store.redis {
            Some(_) => again.await_status(&reply.string("order"), "rejected").await,
            None => _ = reply.expect(409, "limit_reached"),
        }
    }
    node.await_units(units(3, 1, 1)).await;

    let held = node.admin_get("/users/bob").await["orders"][0]["order"].as_str().unwrap().to_owned();
    node.settle(&held, "cancel").await.ok();
    node.patch(json!({"sales": sales(-10.0)}));
    node.reload().await.ok();
    eventually_eq("the digests left", vec![0], async || sql.numbers("SELECT COUNT(*) FROM erased").await).await;
    assert_eq!(rows_naming(&sql, "erased:").await, 6, "one order, its four steps and one entry, but no claim");
}

async fn erasing_keeps_the_counts_and_the_limits(store: Store) {
    assert_erasing_keeps_counts_and_limits(Sql::sqlite(), store).await;
}

async fn erased_entrant_gets_no_offer(store: Store) {
    let node = Node::start(store.config(selling(1, json!({"waitlist": true, "turn": "1h"})))).await;
    let order = node.buyer("first").hold().await;
    for user in [USER, "bob"] {
        send_until_known(node.buyer(user).sale_request(Method::POST, "/entry")).await.ok();
    }
    erase(&node).await.ok();
    node.settle(&order, "cancel").await.ok();
    assert_eq!(node.await_winners(1).await[0]["user"], "bob");
}
on_both_stores!(erasing_keeps_the_counts_and_the_limits, erased_entrant_gets_no_offer);

async fn assert_retention_erases_only_finished_sales(sql: Sql, buyers: usize) {
    let sales = |closes| {
        let launch = json!({"closes": time_in(closes), "one_per": "email"});
        let raffle =
            json!({"id": "raffle", "mode": "lottery", "opens": time_in(closes - 60.0), "closes": time_in(closes)});
        json!([merged(sale(buyers as u64), launch), merged(sale(1), raffle), merged(sale(1), json!({"id": "open"}))])
    };
    let mut node = Node::start(sql.config(json!({"retention": "1s", "sales": sales(3600.0)}))).await;
    let old: Vec<_> = (0..buyers).map(|number| buyer(&node, &format!("old{number}"))).collect();
    send_until_known(old[0].sale("raffle").sale_request(Method::POST, "/entry")).await.ok();
    let kept = node.buyer("kept").sale("open").hold().await;
    node.settle(&kept, "pay").await.ok();
    for some in Vec::from_iter(acknowledged(&crowd(&old).await)).chunks(64) {
        futures_util::future::join_all(some.iter().map(|order| node.settle(order, "pay"))).await;
    }
    let before = counts(&node).await;

    node.patch(json!({"sales": sales(-10.0)}));
    node.reload().await.ok();
    eventually_eq("the rows with an id", 0, async || rows_naming(&sql, "old").await).await;
    assert_eq!(counts(&node).await, before);
    node.await_units(units(0, 0, buyers as u64)).await;
    assert_eq!(
        sql.numbers("SELECT COUNT(DISTINCT user_id) FROM stock_log WHERE sale = 'launch' AND order_id <> ''").await,
        [buyers as i64]
    );
    assert_eq!(sql.numbers("SELECT COUNT(*) FROM stock_log WHERE claims <> ''").await, [0]);
    assert_eq!(node.ledger_orders("open").await[0]["user"], "kept");
}

#[tokio::test]
async fn retention_erases_a_finished_sale_in_batches_and_no_open_one() {
    assert_retention_erases_only_finished_sales(Sql::sqlite(), 600).await;
}

async fn assert_both_work_on(start: fn() -> Database) {
    assert_erasing_keeps_counts_and_limits(Sql::server(start()), Store::ledger()).await;
    assert_retention_erases_only_finished_sales(Sql::server(start()), 3).await;
}

#[tokio::test]
async fn erasing_and_retention_work_on_postgres() {
    assert_both_work_on(Database::postgres).await;
}

#[tokio::test]
async fn erasing_and_retention_work_on_mariadb() {
    assert_both_work_on(Database::mariadb).await;
}

#[tokio::test]
async fn erasing_and_retention_work_on_mysql() {
    assert_both_work_on(Database::mysql).await;
}
