//! One suite for the ledger on SQLite, PostgreSQL, MariaDB and MySQL.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use sqlx::Connection;

use super::{events::*, shop::*};
use crate::harness::*;

macro_rules! on_each_database {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            async fn sqlite() {
                $name(Sql::sqlite()).await;
            }

            #[tokio::test]
            async fn postgres() {
                $name(Sql::server(Database::postgres())).await;
            }

            #[tokio::test]
            async fn mariadb() {
                $name(Sql::server(Database::mariadb())).await;
            }

            #[tokio::test]
            async fn mysql() {
                $name(Sql::server(Database::mysql())).await;
            }
        }
    )+};
}

on_each_database!(
    the_stock_log_gives_the_reason_for_each_change,
    entries_claims_events_and_reports_work,
    of_a_payment_and_an_expiry_exactly_one_wins,
    several_workers_commit_each_order_once,
    two_processes_without_redis_sell_exactly_the_stock,
    two_processes_without_redis_never_tell_a_winner_sold_out,
    a_holds_clock_stops_while_the_only_process_is_down,
    the_shops_own_tables_are_named_and_nothing_is_created,
    a_schema_from_a_later_release_is_refused,
    odd_names_stay_text_in_a_batch,
    a_start_on_an_old_file_leaves_the_totals,
);

pub struct Sql {
    pub url: String,
    _keep: Box<dyn std::any::Any>,
}

impl Sql {
    pub fn sqlite() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { url: format!("sqlite://{}/ledger.db", dir.path().display()), _keep: Box::new(dir) }
    }

    pub fn server(database: Database) -> Self {
        Self { url: database.url(), _keep: Box::new(database) }
    }

    pub fn config(&self, patch: Value) -> Value {
        merged(config(json!({"ledger": self.url})), patch)
    }

    /// The first column of each row.
    pub async fn numbers(&self, sql: &str) -> Vec<i64> {
        sqlx::any::install_default_drivers();
        let url = self.url.replace("/ledger.db", "/ledger.db?mode=rwc");
        let mut connection = sqlx::AnyConnection::connect(&url).await.unwrap();
        let numbers = sqlx::query_scalar(sqlx::AssertSqlSafe(sql)).fetch_all(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        numbers
    }
}

async fn the_stock_log_gives_the_reason_for_each_change(sql: Sql) {
    let product = |stock, price| selling_product(json!({"stock": stock, "price": price}));
    let mut node = Node::start(sql.config(product(10, 500))).await;
    // Different people, though a database's collation may not think so.
    let mut orders = Vec::new();
    for user in ["Ann", "ann", "ann ", "änn", &"名".repeat(85)] {
        orders.push(node.buyer(user).hold().await);
    }
    for (order, action) in [(0, "pay"), (1, "pay"), (1, "refund"), (2, "cancel")] {
        node.settle(&orders[order], action).await.ok();
    }
    node.patch(product(7, 600));
    node.restart().await;
    node.buyer("bob").hold().await;
    node.buyer("Ann").purchase().await.expect(409, "limit_reached");
    node.await_units(units(3, 3, 1)).await;

    let prices: Vec<_> = node.ledger_orders(SALE).await.iter().map(|order| order["price"].clone()).collect();
    assert_eq!(prices, [500, 500, 500, 500, 500, 600]);
    let reasons =
        [("stock", &[10, -3][..]), ("held", &[-1; 6]), ("paid", &[0, 0]), ("refunded", &[1]), ("cancelled", &[1])];
    for (reason, deltas) in reasons {
        let query = format!("SELECT delta FROM stock_log WHERE sale = 'launch' AND reason = '{reason}' ORDER BY seq");
        assert_eq!(sql.numbers(&query).await, deltas, "{reason}");
    }

    sql.numbers("UPDATE products SET held = held - 1 WHERE sale = 'launch'").await;
    let audit = node.cli(&["audit", SALE]).await;
    assert!(audit.code == 1 && (audit.stdout + &audit.stderr).contains("phone: orders hold 3"));
}

async fn entries_claims_events_and_reports_work(sql: Sql) {
    let hook = Hook::reluctant();
    let lottery = json!({"id": "raffle", "mode": "lottery", "opens": time_in(3600.0), "one_per": "phone"});
    let sales = |lottery: &Value| json!([sale(10), merged(sale(2), lottery.clone())]);
    let mut node = Node::start(sql.config(json!({"sales": sales(&lottery), "events": hook.setting()}))).await;
    let expected = refund_orders(&node, "user", 3).await;
    assert_eq!(stories(&hook.await_events(9).await), expected);

    let mut entrants = Vec::new();
    for (user, number) in [("ann", 1), ("Ann", 2), ("ann", 1)] {
        let buyer = node.buyer(user).sale("raffle").claims(json!({"phone": "555"}));
        let entry = send_until_known(buyer.sale_request(Method::POST, "/entry")).await.ok();
        assert_eq!(entry["number"], number);
        entrants.push(buyer.header("X-Drop-Entry", &entry.string("receipt")));
    }
    node.patch(json!({"sales": sales(&merged(lottery, json!({"opens": time_in(0.0)})))}));
    node.restart().await;
    let place = async || {
        entrants[0].sale_request(Method::GET, "/entry").send().await.ok()?.json::<Value>().await.ok()?["place"].as_u64()
    };
    let first = eventually("the draw", place).await as usize - 1;
    entrants[first].insist().await;
    eventually_eq("the other account's answer", "limit_reached".into(), async || {
        entrants[1 - first].purchase().await.code().to_owned()
    })
    .await;
    assert_eq!(node.admin_get("/users/Ann").await.ok()["entries"][0]["number"], 2);
    eventually("the report has the sale's figures", async || {
        let report = node.admin_get("/sales/raffle/report").await.ok();
        let whole = report["winners"] == 1 && report["entries"] == 2 && report["codes"]["ordered"] == 1;
        if whole { Ok(()) } else { Err(report.text) }
    })
    .await;
}

async fn of_a_payment_and_an_expiry_exactly_one_wins(sql: Sql) {
    let rules = sql.config(selling(1000, json!({"pay_within": "3s"})));
    let nodes = [Node::start(rules.clone()).await, Node::start(rules).await];
    // Both processes sweep, and each order is paid at both, within a moment of its deadline.
    let race = async |(n, buyer): (usize, Buyer)| {
        tokio::time::sleep(Duration::from_millis(4 * n as u64)).await;
        let order = buyer.purchase().await.expect(202, "ordered");
        let deadline: jiff::Timestamp = order.string("pay_by").parse().unwrap();
        let early = if n % 100 == 0 { 2000 } else { 100 - n as i64 % 150 };
        let wait = deadline.duration_since(jiff::Timestamp::now()) - jiff::SignedDuration::from_millis(early);
        tokio::time::sleep(wait.try_into().unwrap_or_default()).await;
        let id = order.string("order");
        if n % 100 == 1 {
            // A busy machine can stop the holds' clocks, which would let every payment on the schedule win.
            buyer.await_status(&id, "expired").await;
        }
        let replies = join_all(nodes.iter().map(|node| node.settle(&id, "pay"))).await;
        assert_eq!(replies[0]["status"], replies[1]["status"]);
        assert!(matches!((replies[0].status, &*replies[0].string("status")), (200, "paid") | (409, "expired")));
        (id, replies[0]["status"].clone())
    };
    let told = join_all(nodes[0].buyers("user", 1000).into_iter().enumerate().map(race)).await;
    let told: std::collections::HashMap<String, Value> = told.into_iter().collect();

    let paid = told.values().filter(|status| *status == "paid").count() as u64;
    assert!((1..1000).contains(&paid), "{paid} paid: there was no race");
    nodes[1].await_units(units(1000 - paid, 0, paid)).await;
    for order in nodes[1].ledger_orders(SALE).await {
        assert_eq!(order["status"], told[order["order"].as_str().unwrap()]);
    }
    let endings =
        sql.numbers("SELECT COUNT(*) FROM stock_log WHERE reason IN ('paid', 'expired') GROUP BY order_id").await;
    assert_eq!(endings, [1; 1000]);
}

async fn several_workers_commit_each_order_once(sql: Sql) {
    let redis = Redis::start();
    let rules = sql.config(merged(json!({"redis": redis.url()}), selling_product(json!({"stock": 600, "buckets": 4}))));
    // Started together, they also race to create the schema and the sale.
    let nodes =
        join_all(["worker", "worker", "worker", "gateway"].map(|role| Node::start_as(role, rules.clone()))).await;
    let replies = crowd(&nodes[3].buyers("user", 800)).await;
    assert_eq!(distinct(&nodes[0].await_winners(600).await, "order"), acknowledged(&replies));
    nodes[1].await_units(units(0, 600, 0)).await;
    let logged = "SELECT COUNT(*) FROM stock_log WHERE sale = 'launch' AND reason <> 'extended'";
    assert_eq!(sql.numbers(logged).await, [601]);
}

async fn two_processes_without_redis_sell_exactly_the_stock(sql: Sql) {
    let nodes = [Node::start(sql.config(json!({}))).await, Node::start(sql.config(json!({}))).await];
    let buyers: Vec<_> = (0..500).map(|n| nodes[n % 2].buyer(&format!("user{n}"))).collect();
    let replies = crowd(&buyers).await;
    assert_eq!(distinct(&nodes[0].await_winners(10).await, "order"), acknowledged(&replies));
}

async fn two_processes_without_redis_never_tell_a_winner_sold_out(sql: Sql) {
    let rules = sql.config(selling(1, json!({})));
    let (here, there) = (Node::start(rules.clone()).await, Node::start(rules).await);
    let mut order = here.buyer("first").insist().await;
    for buyer in here.buyers("user", 6) {
        let token = buyer.token().await;
        buyer.at(&there).buy(&token).await.expect(409, "sold_out");
        here.settle(&order, "cancel").await.ok();
        order = eventually("it wins", async || buyer.buy(&token).await["order"].as_str().map(String::from)).await;
        assert_eq!(buyer.at(&there).buy(&token).await.expect(202, "ordered")["order"], order);
    }
}

async fn a_holds_clock_stops_while_the_only_process_is_down(sql: Sql) {
    let mut node = Node::start(sql.config(selling(50, json!({"pay_within": "5s"})))).await;
    let replies = crowd(&node.buyers("user", 50)).await;
    node.kill();
    await_time(replies.iter().map(|reply| reply.string("pay_by")).max().unwrap()).await;
    node.restart().await;
    let orders: Vec<_> = acknowledged(&replies).into_iter().collect();
    for reply in join_all(orders[1..].iter().map(|order| node.settle(order, "pay"))).await {
        reply.ok();
    }
    // The clock runs again, so the last one expires.
    node.await_units(units(1, 0, 49)).await;
}

async fn the_shops_own_tables_are_named_and_nothing_is_created(sql: Sql) {
    sql.numbers("CREATE TABLE orders (id BIGINT PRIMARY KEY, total BIGINT)").await;
    sql.numbers("CREATE TABLE tallies (day BIGINT)").await;
    let mut node = Node::new(sql.config(json!({})));
    node.spawn();
    assert_eq!(node.exited().await.code(), Some(1));
    assert!(node.log().contains("`orders`, `tallies`") && node.log().contains("database of its own"));
    for table in ["meta", "sales", "products"] {
        sql.numbers(&format!("CREATE TABLE {table} (id BIGINT)")).await;
    }
}

async fn odd_names_stay_text_in_a_batch(sql: Sql) {
    let names = ["NULL", "a,b", "{x}", "say \"hi\"", "back\\", "\\\"", " padded ", "it's", "?", "$1"];
    let products = names.map(|id| json!({"id": format!("{id}."), "stock": 1}));
    let redis = Redis::start();
    let rules = sql.config(merged(json!({"redis": redis.url()}), selling(0, json!({"products": products}))));
    let Fleet { mut worker, gateways } = Fleet::start(1, rules).await;
    let buyers = names.map(|name| gateways[0].buyer(name).product(&format!("{name}.")));
    eventually("the stock is known", async || gateways[0].admin_get("/status").await["sales"][0]["left"] == 10).await;
    worker.stop().await;
    assert_eq!(count(&crowd(&buyers).await, "ordered"), names.len());
    worker.restart().await;
    let orders = worker.await_winners(names.len()).await;
    assert_eq!(distinct(&orders, "user"), names.map(String::from).into());
    assert_eq!(distinct(&orders, "product"), names.map(|name| format!("{name}.")).into());
    worker.await_units(units(0, 10, 0)).await;
}

async fn a_start_on_an_old_file_leaves_the_totals(sql: Sql) {
    // With Redis, as SQLite without it has one process, whose file decides.
    let redis = Redis::start();
    let rules = |stock| sql.config(merged(selling(stock, json!({})), json!({"redis": redis.url()})));
    let mut current = Node::start(rules(20)).await;
    current.patch(selling(10, json!({})));
    current.reload().await.ok();
    Node::start_unready(rules(20)).await.await_log("its file is refused").await;
    current.await_units(units(10, 0, 0)).await;
}

async fn a_schema_from_a_later_release_is_refused(sql: Sql) {
    let mut node = Node::start(sql.config(json!({}))).await;
    node.stop().await;
    assert_eq!(sql.numbers("SELECT value FROM meta WHERE name = 'version'").await, [8]);
    sql.numbers("UPDATE meta SET value = 99 WHERE name = 'version'").await;
    node.spawn();
    assert_eq!(node.exited().await.code(), Some(1));
    node.await_log("version 99").await;
}

#[tokio::test]
async fn without_redis_a_lost_commit_or_a_database_crash_loses_and_doubles_nothing() {
    for mut database in [Database::postgres, Database::mariadb, Database::mysql].into_iter().map(|start| start()) {
        let relay = Relay::to(database.address);
        let rules = merged(
            json!({"ledger": database.url_via(relay.address)}),
            selling_product(json!({"stock": 3, "per_user": 3})),
        );
        let node = Node::start(config(rules)).await;
        let ann = node.buyer("ann");
        let token = ann.token().await;
        relay.set(Link::DropRepliesTo(database.commit_text()));
        eventually("the order is committed unseen", async || {
            let reply = ann.buy_once(&token).await;
            assert_eq!(reply.code(), "unavailable");
            database.sql("SELECT COUNT(*) FROM orders") == "1"
        })
        .await;
        relay.set(Link::Open);
        let first = ann.buy(&token).await.expect(202, "ordered").string("order");

        database.kill();
        let token = ann.token().await;
        ann.buy_once(&token).await.expect(503, "unavailable");
        database.restart();
        let second = ann.buy(&token).await.expect(202, "ordered").string("order");
        assert_eq!(distinct(&node.ledger_orders(SALE).await, "order"), [first, second].into());
        node.await_units(units(1, 2, 0)).await;
    }
}
