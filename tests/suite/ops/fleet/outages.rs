//! Revisions while a store or the worker is down.

use super::{deny, fleet, stock};
use crate::harness::*;
use crate::store::shop::*;

#[tokio::test]
async fn a_gateway_that_starts_while_the_stores_are_down_runs_on_the_last_revision_it_saw() {
    let (mut fleet, mut redis) = fleet(1, json!({})).await;
    fleet.worker.publish(merged(deny("bob"), stock(10))).await;
    fleet.await_revision(2).await;
    fleet.worker.kill();
    redis.kill();
    fleet.gateways[0].restart().await;
    assert_eq!(fleet.gateways[0].revision().await, 2);
    fleet.gateways[0].buyer("bob").ask_token().await.expect(403, "denied");

    redis.restart();
    fleet.worker.restart().await;
    fleet.gateways[0].await_alarm("its file differs from revision 2").await;
    fleet.worker.sell_the_rest(&fleet.gateways[0], 10).await;
}

#[tokio::test]
async fn redis_gets_the_revision_again_after_it_lost_it() {
    let (mut fleet, redis) = fleet(1, json!({})).await;
    fleet.gateways[0].signal(Signal::STOP);
    fleet.worker.publish(deny("bob")).await;
    redis.run("FLUSHALL");
    fleet.gateways[0].signal(Signal::CONT);
    fleet.await_revision(2).await;
}

#[tokio::test]
async fn without_a_worker_a_reload_changes_nothing_unless_it_is_forced() {
    let (mut fleet, _redis) = fleet(2, json!({})).await;
    fleet.worker.stop().await;
    fleet.gateways[0].patch(stock(10));
    assert!(
        fleet.gateways[0].admin_post("/reload?force=true").await.expect(503, "unavailable").text.contains("worker")
    );
    fleet.gateways[0].patch(merged(deny("bob"), stock(20)));
    assert!(fleet.gateways[0].reload().await.expect(503, "unavailable").text.contains("--force"));
    fleet.gateways[0].buyer("bob").ask_token().await.ok();

    assert!(fleet.gateways[0].cli(&["reload", "--force"]).await.ok().stdout.contains("only to itself"));
    fleet.gateways[0].buyer("bob").ask_token().await.expect(403, "denied");
    fleet.worker.restart().await;
    fleet.await_revision(2).await;
    fleet.gateways[1].buyer("bob").ask_token().await.expect(403, "denied");
}

#[tokio::test]
async fn a_gateway_that_starts_before_any_worker_joins_the_first_revision() {
    let redis = Redis::start();
    let rules = config(json!({"redis": redis.url()}));
    let mut gateway = Node::new(rules.clone());
    gateway.role = "gateway";
    gateway.restart_unready().await;
    assert_eq!(gateway.revision().await, Value::Null);
    let mut fleet = Fleet { worker: Node::start_as("worker", rules).await, gateways: vec![gateway] };
    fleet.gateways[0].ready().await;
    fleet.await_revision(1).await;
    fleet.gateways[0].buyer("ann").hold().await;
}

#[tokio::test]
async fn a_sighup_that_finds_no_worker_is_judged_when_one_is_back() {
    let (mut fleet, _redis) = fleet(1, json!({})).await;
    fleet.worker.stop().await;
    fleet.gateways[0].patch(stock(10));
    fleet.gateways[0].signal(Signal::HUP);
    fleet.gateways[0].await_alarm("when the stores answer").await;
    fleet.worker.restart().await;
    fleet.worker.await_units(units(10, 0, 0)).await;
}
