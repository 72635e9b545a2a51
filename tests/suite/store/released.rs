//! What released versions stored still opens, whole. The files were dumped from the running release.

use sqlx::Connection;

use super::shop::*;
use crate::harness::*;

const QUEUED_ORDER: &str = "01a2d617ee34afa144e08862d1173e9a";

/// The address of a new SQLite ledger with this content.
async fn load(dir: &tempfile::TempDir, dump: &'static str) -> String {
    let ledger = format!("sqlite://{}/ledger.db", dir.path().display());
    let mut connection = sqlx::SqliteConnection::connect(&format!("{ledger}?mode=rwc")).await.unwrap();
    sqlx::raw_sql(dump).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    ledger
}

#[tokio::test]
async fn ledger_schema_1_and_redis_layout_1_keep_their_orders_and_entries() {
    let redis = Redis::start();
    for line in include_str!("released/redis-1.jsonl").lines() {
        let words: Vec<String> = serde_json::from_str(line).unwrap();
        redis.query::<()>(&words.iter().map(String::as_str).collect::<Vec<_>>());
    }
    let sales = json!([
        {"id": SALE, "pay_within": "3650d", "per_user": 2, "products": [{"id": PRODUCT, "stock": 10, "per_user": 1, "price": 500}]},
        merged(sale(1), json!({"id": "raffle", "mode": "lottery", "opens": "2099-01-01T00:00:00Z", "per_user": 1})),
    ]);
    let dir = tempfile::tempdir().unwrap();
    let ledger = load(&dir, include_str!("released/ledger-1.sql")).await;

    let node = Node::start(config(json!({"redis": redis.url(), "ledger": ledger, "sales": sales}))).await;
    node.buyer("di").await_status(QUEUED_ORDER, "held").await;
    for (user, status) in [("ann", "paid"), ("bob", "cancelled")] {
        assert_eq!(node.buyer(user).orders().await[0]["status"], status);
    }
    assert_eq!(distinct(&node.ledger_orders(SALE).await, "user"), ["ann", "bob", "cy", "di"].map(String::from).into());
    node.buyer("ann").purchase().await.expect(409, "limit_reached");
    node.buyer("bob").hold().await;
    assert_eq!(node.audit(SALE).await["ok"], true);
    assert_eq!(node.metric("rebuilds_total", &[]).await, 0.0);

    let mut connection = sqlx::SqliteConnection::connect(&ledger).await.unwrap();
    let version = sqlx::query_scalar("SELECT value FROM meta WHERE name = 'version'").fetch_one(&mut connection).await;
    assert_eq!(version.ok(), std::fs::read_dir("src/ledger/db/migrations").ok().map(|files| files.count() as i64));
    // Schema 1 kept no time of its last write, which must not read as an outage.
    assert_eq!(node.buyer("cy").orders().await[0]["status"], "held");
    let pay_by = node.admin_get("/users/cy").await["orders"][0]["pay_by"].as_str().unwrap().parse::<jiff::Timestamp>();
    assert!((0..60_000).contains(&(pay_by.unwrap().as_millisecond() - 2_114_248_218_062)));

    let ann = node.admin_get("/users/ann").await.ok();
    assert_eq!(ann["orders"][0]["bought"], ann["orders"][0]["quantity"]);
    assert!(ann["timeline"].as_array().unwrap().iter().any(|step| step["event"] == "paid" && step["at"].is_string()));

    let enter = async |user| {
        send_until_known(node.buyer(user).sale("raffle").sale_request(reqwest::Method::POST, "/entry")).await
    };
    assert_eq!(enter("bob").await["receipt"], "2.7C5YHKrmU742mOUuZnBwXbovwtIbamT8A1LiRPBQksA");
    assert_eq!(enter("eve").await["number"], 3);
}

/// In `launch`, two turns had passed, place 3 had ordered and place 4 had its turn. `later` was not drawn yet.
async fn lotteries_of_schema_1_go_on_with_the_same_places(store: Store) {
    let dir = tempfile::tempdir().unwrap();
    let ledger = load(&dir, include_str!("released/lottery-1.sql")).await;
    let lottery =
        |id| merged(sale(2), json!({"id": id, "mode": "lottery", "opens": "2020-01-01T00:00:00Z", "turn": "1h"}));
    let node = Node::start(store.config(json!({"ledger": ledger, "sales": [lottery(SALE), lottery("later")]}))).await;

    let drawn =
        (SALE, &["user5", "user2", "user6", "user3", "user0"][..], &["lapsed", "lapsed", "won", "won", "waiting"][..]);
    for (sale, users, outcomes) in [drawn, ("later", &["user1", "user0", "user2"], &["won", "won", "waiting"])] {
        for (place, (user, outcome)) in (1..).zip(users.iter().zip(outcomes)) {
            eventually_eq(&format!("{user} in {sale}"), json!([place, outcome]), async || {
                let own =
                    send_until_known(node.buyer(user).sale(sale).sale_request(reqwest::Method::GET, "/entry")).await;
                json!([own["place"], own["outcome"]])
            })
            .await;
        }
    }
    node.buyer("user3").header("X-Drop-Entry", "4.YANtWNTal3c0Xdy0DVsHBCQlLFj1VnjZ-BEduwFn4VI").insist().await;
    node.await_units(units(0, 2, 0)).await;
}
on_both_stores!(lotteries_of_schema_1_go_on_with_the_same_places);

/// In `launch`, Ann had paid for three and returned one, Bob and Cy held two and one, Eve had paid for three and was
/// erased, and `bot` was banned. In `list`, Ann held the one unit, and Bob and then Cy waited for it.
async fn ledger_schema_6_keeps_everything_and_takes_checkouts(store: Store) {
    let dir = tempfile::tempdir().unwrap();
    let sales = json!([
        {"id": SALE, "pay_within": "3650d", "products": [{"id": PRODUCT, "stock": 10, "per_user": 3, "price": 500}]},
        merged(sale(1), json!({"id": "list", "pay_within": "3650d", "waitlist": true, "turn": "3650d"})),
    ]);
    let ledger = load(&dir, include_str!("released/ledger-6.sql")).await;
    let node = Node::start(store.config(json!({"ledger": ledger, "sales": sales}))).await;
    node.await_units(units(2, 3, 5)).await;
    let [ann, _, cy, _, _] = &node.ledger_orders(SALE).await[..] else { panic!("five orders") };
    for (order, call, status) in [
        (ann, "pay?reference=pay-1", 200),
        (ann, "pay?reference=other", 409),
        (ann, "refund?quantity=1&reference=back-1", 200),
        (cy, "extend?by=1h", 409),
        (cy, "pay", 200),
    ] {
        assert_eq!(node.settle(order["order"].as_str().unwrap(), call).await.status, status, "{call}");
    }
    let basket = json!({"reference": "r", "user": "bob", "lines": [{"sku": PRODUCT, "quantity": 2}]});
    node.check_out(&basket).await.ok();
    node.buyer("eve").purchase().await;
    node.await_units(units(2, 0, 8)).await;
    eventually_eq("the banned user's answer", 403, async || node.buyer("bot").ask_token().await.status).await;
    assert_eq!(node.admin_get("/history?target=bot").await["actions"][0]["call"], "POST /users/{user}/ban");

    let ann = node.buyer("ann").sale("list");
    ann.release(ann.orders().await[0]["order"].as_str().unwrap()).await.ok();
    let bob = node.buyer("bob").sale("list").header("X-Drop-Entry", "1.F1XuwZlixFRVXSbxrL2UzkRvfj8O8Bcrnr3COZe9B5Y");
    eventually("the first in line is offered the unit", async || bob.own_entry().await["outcome"] == "won").await;
}
on_both_stores!(ledger_schema_6_keeps_everything_and_takes_checkouts);
