//! What any one process says of the whole fleet, and what the report says of a sale that changed.

use super::{fleet, stock};
use crate::harness::*;
use crate::store::shop::*;

#[tokio::test]
async fn a_gateway_shows_every_process_the_counts_and_the_audit() {
    let (mut fleet, _redis) = fleet(2, json!({})).await;
    fleet.gateways[1].buyer("ann").hold().await;
    assert_eq!(fleet.gateways[0].audit(SALE).await["ok"], true);
    let expected = json!([[["gateway", 1, null], ["gateway", 1, 1], ["worker", 1, null]], 1, true, "up"]);
    eventually_eq("the fleet", expected, async || {
        let status = fleet.gateways[0].admin_get("/status").await;
        let all = &status["fleet"];
        let process = |one: &Value| json!([one["role"], one["revision"], one["gateway"]["codes"]["ordered"]]);
        let processes: Value = all["processes"].as_array().unwrap().iter().map(process).collect();
        json!([processes, status["sales"][0]["orders"]["held"], all["audits"][SALE]["ok"], all["ledger"]])
    })
    .await;
    fleet.gateways[1].kill();
    fleet.gateways[0].await_alarm("stopped reporting").await;
    fleet.worker.stop().await;
    fleet.gateways[0].await_alarm("No worker").await;
}

#[tokio::test]
async fn the_status_raises_an_alarm_while_redis_or_the_ledger_is_down() {
    let mut database = Database::postgres();
    let (fleet, mut redis) = fleet(1, json!({"ledger": database.url()})).await;
    let nodes = [&fleet.worker, &fleet.gateways[0]];
    redis.kill();
    for node in nodes {
        let printed = node.cli(&["status"]).await.ok().stdout;
        assert!(["ALARM: Redis", "not selling", "(old)"].iter().all(|words| printed.contains(words)), "{printed}");
    }
    redis.restart();
    fleet.gateways[0].buyer("ann").insist().await;
    database.kill();
    for node in nodes {
        node.await_alarm("The ledger does not answer").await;
    }
    let order = fleet.gateways[0].buyer("bob").insist().await;
    assert_eq!(fleet.gateways[0].admin_get("/queue?user=bob").await.ok()["orders"][0]["order"], order);
    database.restart();
    for node in nodes {
        node.await_no_alarm().await;
    }
}

#[tokio::test]
async fn a_command_that_redis_starts_to_refuse_is_logged_and_raises_an_alarm_until_it_is_allowed() {
    let (fleet, redis) = fleet(1, json!({})).await;
    let (worker, gateway) = (&fleet.worker, &fleet.gateways[0]);
    redis.run("ACL SETUSER default -set");
    worker.admin_post("/users/ann/ban").await.ok();
    gateway.await_alarm("fails at following the bans").await;
    worker.await_log("following the bans").await;
    assert_eq!(worker.metric("task_failing", &[("task", "following the bans")]).await, 1.0);
    redis.run("ACL SETUSER default +set");
    gateway.await_no_alarm().await;
    assert_eq!(gateway.buyer("ann").ask_token().await.status, 403);
}

#[tokio::test]
async fn the_status_tells_a_gap_between_waves_from_a_sell_out() {
    let node =
        Node::start(config(selling(10, json!({"opens": time_in(-1.0), "release": {"share": 0.2, "every": "1h"}}))))
            .await;
    crowd(&node.buyers("first", 3)).await;
    node.await_left(0).await;
    let printed = node.cli(&["status"]).await.ok().stdout;
    assert!(printed.contains("between waves") && printed.contains("8 units to come, the next wave at 20"), "{printed}");
}

#[tokio::test]
async fn the_time_to_sell_out_follows_a_restock_and_ignores_a_moved_opening() {
    let mut node = Node::start(config(selling(3, json!({"opens": time_in(-100.0)})))).await;
    let sold_out_after =
        async |node: &Node| node.admin_get("/sales/launch/report").await.ok()["sold_out_after"].as_f64();
    node.sell_the_rest(&node, 3).await;
    let first = sold_out_after(&node).await;
    assert!(first >= Some(100.0), "{first:?}");
    for opens in [3600.0, -3600.0] {
        node.publish(selling(3, json!({"opens": time_in(opens)}))).await;
        assert_eq!(sold_out_after(&node).await, first);
    }
    node.publish(stock(5)).await;
    node.buyer("late").insist().await;
    assert_eq!(sold_out_after(&node).await, None);
    node.sell_the_rest(&node, 5).await;
    assert!(sold_out_after(&node).await > first);
}

#[tokio::test]
async fn a_refund_days_later_leaves_the_start_of_the_timeline_in_detail() {
    let database = Database::postgres();
    let node = Node::start(config(json!({"ledger": database.url()}))).await;
    let mut order = String::new();
    for buyer in node.buyers("buyer", 5) {
        order = buyer.hold().await;
    }
    for step in ["pay", "refund"] {
        node.settle(&order, step).await.ok();
    }
    database.sql("UPDATE stock_log SET at = at + 3 * 86400000::bigint WHERE reason = 'refunded'");
    let report = node.admin_get("/sales/launch/report").await.ok();
    let taken: Value = report["timeline"].as_array().unwrap().iter().map(|point| point["taken"].clone()).collect();
    assert_eq!(taken, json!([1, 2, 3, 4, 5, 5, 4]));
}
