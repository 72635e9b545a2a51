//! A ledger on a server as shops run one: down at times, switched over, pooled, and with few rights.

use std::time::Duration;

use futures_util::future::join_all;
use sqlx::Connection;

use super::{events::*, shop::*};
use crate::harness::*;

on_both_stores!(
    a_holds_clock_stops_while_the_database_is_down,
    a_process_started_without_its_database_serves_the_site_and_joins_later,
);

async fn a_holds_clock_stops_while_the_database_is_down(store: Store) {
    let (mut database, hook) = (Database::postgres(), Hook::start());
    let stores = json!({"ledger": database.url(), "events": hook.setting()});
    let node = Node::start(store.config(merged(stores, selling(50, json!({"pay_within": "8s"}))))).await;
    let buyers = node.buyers("user", 50);
    let orders = join_all(buyers.iter().map(Buyer::hold)).await;
    let told = async || buyers[0].orders().await[0]["pay_by"].as_str().unwrap().to_owned();
    let before = told().await;
    database.kill();
    await_time(time_in(8.0)).await;
    database.restart();

    eventually("the buyer is told a later deadline", async || told().await > before).await;
    assert!(told().await > time_in(0.0));
    for reply in join_all(orders.iter().map(|order| node.settle(order, "pay"))).await {
        reply.ok();
    }
    node.await_units(units(0, 0, 50)).await;
    assert!(stories(&hook.await_events(100).await).values().all(|story| story == "order.held order.paid"));
    assert_eq!(node.metric("rebuilds_total", &[]).await, 0.0);
}

#[tokio::test]
async fn a_payment_that_came_in_time_succeeds_though_it_waits_past_the_deadline() {
    let database = Database::postgres();
    let rules = merged(json!({"ledger": database.url()}), selling(1000, json!({"pay_within": "1s"})));
    let (node, mut users) = (Node::start(config(rules)).await, 0..);
    // The wait is too short to be an outage. On a busy machine a payment may really be late, so it has several tries.
    eventually("a payment succeeds", async || {
        let order = node.buyer(&format!("user{}", users.next().unwrap())).purchase().await;
        let pay_by: jiff::Timestamp = order.string("pay_by").parse().unwrap();
        let until = |at: jiff::Timestamp| {
            tokio::time::sleep(at.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
        };
        until(pay_by - Duration::from_millis(300)).await;
        let lock = super::stopping::lock(&database).await;
        let release = async {
            until(pay_by + Duration::from_millis(150)).await;
            drop(lock);
        };
        let id = order.string("order");
        tokio::join!(node.settle(&id, "pay"), release).0.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_payment_gets_503_within_a_second_while_the_database_refuses_connections() {
    let mut database = Database::postgres();
    let node = Node::start(config(json!({"ledger": database.url()}))).await;
    let pay = format!("/orders/{}/pay", node.buyer("ann").hold().await);
    database.kill();
    // The first call finds its connection broken, and only the later ones have to make one.
    node.admin_post(&pay).await.expect(503, "unavailable");
    best_round_is_within(Duration::from_secs(1), "the refusal", async || {
        timed(async { node.admin_post(&pay).await.expect(503, "unavailable") }).await
    })
    .await;
}

async fn a_process_started_without_its_database_serves_the_site_and_joins_later(store: Store) {
    let (mut database, origin, hook) = (Database::postgres(), Origin::start(), Hook::start());
    database.kill();
    let rules = json!({"ledger": database.url(), "origin": origin.url(), "events": hook.setting()});
    let mut node = Node::start_unready(store.config(rules)).await;
    assert_eq!(node.get("/page").await.ok().text, "origin /page");
    let ann = node.buyer("ann");
    ann.buy_once(&ann.token().await).await.expect(503, "unavailable");
    node.patch(selling(7, json!({})));
    node.reload().await.ok();

    database.restart();
    let order = ann.hold().await;
    node.ready().await;
    node.await_units(units(6, 1, 0)).await;
    assert_eq!(hook.await_events(1).await[0]["data"]["order"], order);
}

#[tokio::test]
async fn a_process_starts_behind_a_proxy_that_drops_or_stalls_its_connections() {
    for (start, link) in [
        (Database::postgres as fn() -> _, Link::Cut),
        (Database::mariadb, Link::Cut),
        (Database::postgres, Link::Stalled),
    ] {
        let database = start();
        let relay = Relay::to(database.address);
        relay.set(link);
        let node = Node::start_unready(config(json!({"ledger": database.url_via(relay.address)}))).await;
        relay.set(Link::Open);
        node.buyer("ann").hold().await;
    }
}

#[tokio::test]
async fn a_file_that_the_ledger_refuses_at_a_late_join_leaves_the_last_revision_in_force() {
    let mut database = Database::postgres();
    let mut node = Node::start(config(json!({"ledger": database.url()}))).await;
    let order = node.buyer("ann").hold().await;
    database.kill();
    node.patch(selling(0, json!({})));
    node.restart().await;
    database.restart();
    node.await_log("below the 1 units already taken").await;
    node.buyer("bob").hold().await;
    node.settle(&order, "pay").await.ok();

    node.patch(selling(2, json!({})));
    node.reload().await.ok();
    node.await_units(units(0, 1, 1)).await;
}

#[tokio::test]
async fn a_wrong_url_ends_the_start_or_the_upgrade() {
    let database = Database::postgres();
    let mut node = Node::new(config(json!({"ledger": format!("{}_missing", database.url())})));
    node.spawn();
    assert_eq!(node.exited().await.code(), Some(1));
    node.await_log("dropgate_missing").await;

    for url in
        ["postgres://shop:hush@one,,two/shop", "postgres://shop:hush@one,two:port/shop", "mysql://shop:hush/@one"]
    {
        node.patch(json!({"ledger": url}));
        let check = node.cli(&["check"]).await;
        assert!(check.code == 1 && check.stderr.contains("ledger: ") && !check.stderr.contains("hush"), "{check:?}");
    }

    node.patch(json!({"ledger": database.url()}));
    node.restart().await;
    node.patch(json!({"ledger": database.url_via(free_address())}));
    node.admin_post("/upgrade").await.expect(409, "refused");
    node.buyer("ann").hold().await;
}

#[tokio::test]
async fn every_connection_follows_a_switchover() {
    let (mut pair, redis) = (PostgresPair::start(), Redis::start());
    // The standby comes first in the list.
    let url = pair.url_via([pair.servers[1].address, pair.servers[0].address]);
    let node = Node::start(config(json!({"ledger": url, "redis": redis.url()}))).await;
    let mut order = node.buyer("first").hold().await;
    for round in 0..2 {
        pair.switch_over();
        // A reader that stayed would now see an old ledger.
        let standby = &pair.servers[round];
        standby.sql("SELECT pg_wal_replay_pause()");
        node.settle(&order, "pay").await.ok();
        order = node.buyer(&format!("user{round}")).hold().await;
        node.await_units(units(8 - round as u64, 1, round as u64 + 1)).await;
        standby.sql("SELECT pg_wal_replay_resume()");
    }
    assert_eq!(node.metric("rebuilds_total", &[]).await, 0.0);
}

#[tokio::test]
async fn open_connections_leave_a_server_that_turns_read_only() {
    let pair = PostgresPair::start();
    let node = Node::start(config(json!({"ledger": pair.url()}))).await;
    let order = node.buyer("ann").hold().await;
    let [old, new] = &pair.servers;
    eventually_eq("the copies", "1".to_owned(), async || new.sql("SELECT COUNT(*) FROM orders")).await;
    old.sql("ALTER SYSTEM SET default_transaction_read_only = on");
    old.sql("SELECT pg_reload_conf()");
    new.sql("SELECT pg_promote()");
    node.await_log("primary is now host 2").await;
    node.settle(&order, "pay").await.ok();
    node.await_units(units(9, 0, 1)).await;
}

#[tokio::test]
async fn pgbouncer_works_in_session_and_transaction_mode_and_keeps_none_of_our_settings() {
    for settings in ["", "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1"] {
        let (database, hook) = (Database::postgres(), Hook::start());
        let bouncer = PgBouncer::before(&database, settings);
        let url = database.url_via(bouncer.address);
        let rules = merged(json!({"ledger": url, "events": hook.setting()}), selling(100, json!({})));
        let node = Node::start(config(rules)).await;
        let expected = refund_orders(&node, "user", 60).await;
        assert_eq!(stories(&hook.await_events(180).await), expected);
        node.await_units(units(100, 0, 0)).await;
        assert_eq!(node.metric("store_errors_total", &[]).await, 0.0);

        let options = url.parse::<sqlx::postgres::PgConnectOptions>().unwrap().extra_float_digits(None);
        let mut shop = sqlx::PgConnection::connect_with(&options).await.unwrap();
        for _ in 0..10 {
            let left = "SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'seqscan|jit|timeout' \
                        UNION SELECT name FROM pg_prepared_statements";
            assert!(sqlx::raw_sql(left).fetch_all(&mut shop).await.unwrap().is_empty());
        }
    }
}

#[tokio::test]
async fn a_role_that_may_only_read_and_write_rows_works_and_a_missing_right_is_named_at_the_start() {
    let (postgres, mysql) = (Database::postgres(), Database::mysql());
    let cases = [
        (
            &postgres,
            "CREATE ROLE batchers LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC",
            "ALL TABLES IN SCHEMA public",
        ),
        (&mysql, "CREATE USER batchers IDENTIFIED BY 'password'", "dropgate.*"),
    ];
    for (database, create, tables) in cases {
        let mut node = Node::start(config(json!({"ledger": database.url()}))).await;
        node.stop().await;
        database.sql(&format!("{create}; GRANT SELECT, INSERT, UPDATE ON {tables} TO batchers"));
        node.patch(json!({"ledger": database.url().replace("//dropgate", "//batchers")}));
        node.spawn();
        assert_eq!(node.exited().await.code(), Some(1));
        node.await_log("cannot write to the table `parked`").await;

        database.sql(&format!("GRANT DELETE ON {tables} TO batchers"));
        node.restart().await;
        refund_orders(&node, "user", 1).await;
    }
}
