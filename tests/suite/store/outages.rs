//! Redis, the database or a sink goes away in the middle of a sale.

use std::time::{Duration, Instant};

use super::{events::*, shop::*};
use crate::harness::*;

const OUTAGE: Duration = Duration::from_secs(30);

#[tokio::test]
async fn with_redis_frozen_a_purchase_gets_503_within_a_second_and_the_site_loads() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let limits = json!({"ip": "1000/s", "user": "1000/s", "global": "1000/s"});
    let node = Node::start(config(json!({"redis": redis.url(), "origin": origin.url(), "limits": limits}))).await;
    node.buyer("ann").hold().await;
    let bob = node.buyer("bob");
    redis.signal(Signal::STOP);
    let token = bob.token().await;
    best_round_is_within(Duration::from_secs(1), "the refusal", async || {
        timed(async { assert!(bob.buy_once(&token).await.expect(503, "unavailable").header("retry-after").is_some()) })
            .await
    })
    .await;
    assert_eq!(node.get("/page").await.ok().text, "origin /page");
    eventually("errors are counted", async || node.metric("store_errors_total", &[("store", "redis")]).await > 0.0)
        .await;

    redis.signal(Signal::CONT);
    bob.buy(&token).await.expect(202, "ordered");
    node.await_units(units(8, 2, 0)).await;
}

#[tokio::test]
async fn a_process_started_without_redis_sells_once_it_comes() {
    let mut redis = Redis::start();
    redis.kill();
    let mut node = Node::start_unready(config(json!({"redis": redis.url()}))).await;
    let ann = node.buyer("ann");
    assert_eq!(ann.state().await.ok()["left"], Value::Null);
    ann.buy_once(&ann.token().await).await.expect(503, "unavailable");
    redis.restart();
    ann.hold().await;
    node.ready().await;
}

#[tokio::test]
async fn the_next_purchase_works_after_a_script_flush_or_a_demotion() {
    let (redis, other) = (Redis::start(), Redis::start());
    let node = Node::start(config(json!({"redis": redis.url()}))).await;
    node.buyer("ann").hold().await;
    redis.run("SCRIPT FLUSH");
    node.buyer("bob").hold().await;

    redis.run(&format!("REPLICAOF 127.0.0.1 {}", other.port()));
    redis.await_sync();
    let cy = node.buyer("cy");
    let token = cy.token().await;
    cy.buy_once(&token).await.expect(503, "unavailable");
    redis.run("REPLICAOF NO ONE");
    cy.buy(&token).await.expect(202, "ordered");
    node.await_units(units(7, 3, 0)).await;
}

#[tokio::test]
async fn a_deduction_whose_reply_is_dropped_counts_once_even_if_it_was_the_last() {
    let redis = Redis::start();
    let relay = Relay::to(redis.address);
    let rules = config(merged(json!({"redis": redis.url()}), selling_product(json!({"stock": 2, "per_user": 2}))));
    let worker = Node::start_as("worker", rules.clone()).await;
    let gateway =
        Node::start_as("gateway", merged(rules, json!({"redis": format!("redis://{}", relay.address)}))).await;
    gateway.buyer("ann").hold().await;

    let unlucky = gateway.buyer("unlucky");
    let token = unlucky.token().await;
    relay.set(Link::DropRepliesTo("unlucky"));
    eventually("the unit is taken unseen", async || {
        unlucky.buy_once(&token).await.expect(503, "unavailable");
        worker.ledger_orders(SALE).await.len() == 2
    })
    .await;
    relay.set(Link::Open);
    gateway.await_state("sold_out").await;
    let order = unlucky.buy(&token).await.expect(202, "ordered").string("order");
    assert_eq!(worker.await_winners(2).await[1]["order"], order);
    worker.await_units(units(0, 2, 0)).await;
}

#[tokio::test]
async fn after_flushall_selling_resumes_within_five_seconds_and_ends_at_the_stock() {
    let redis = Redis::start();
    let node = Node::start(config(merged(
        json!({"redis": redis.url()}),
        selling_product(json!({"stock": 1000, "buckets": 4})),
    )))
    .await;
    let ann = node.buyer("ann");
    let order = ann.hold().await;
    let buyers = node.buyers("user", 900);
    let flush = async {
        eventually("units sell", async || ann.state().await["left"].as_u64().is_some_and(|left| left < 700)).await;
        best_round_is_within(Duration::from_secs(5), "resuming", async || {
            redis.run("FLUSHALL");
            timed(node.buyer(&format!("probe{}", fastrand::u32(..))).insist()).await
        })
        .await;
    };
    let (replies, ()) = tokio::join!(crowd(&buyers), flush);
    assert_eq!(count(&replies, "ordered"), 900, "a missing key never means sold out");
    assert_eq!(ann.purchase().await.expect(409, "limit_reached")["orders"][0]["order"], order);
    node.sell_the_rest(&node, 1000).await;
    assert!(node.metric("rebuilds_total", &[]).await >= 1.0);
}

#[tokio::test]
async fn a_queued_order_that_redis_lost_comes_back_with_its_token() {
    let redis = Redis::start();
    let Fleet { mut worker, gateways } = Fleet::start(1, config(json!({"redis": redis.url()}))).await;
    gateways[0].buyer("ann").hold().await;
    worker.kill();
    let bob = gateways[0].buyer("bob");
    let token = bob.token().await;
    let order = bob.buy(&token).await.expect(202, "ordered").string("order");
    redis.run("FLUSHALL");
    bob.buy_once(&token).await.expect(503, "unavailable");

    worker.restart().await;
    assert_eq!(bob.buy(&token).await.expect(202, "ordered")["order"], order);
    worker.await_units(units(8, 2, 0)).await;
}

#[tokio::test]
async fn a_redis_restored_from_an_old_snapshot_oversells_nothing_and_tells_no_winner_sold_out() {
    let mut redis = Redis::start();
    let Fleet { mut worker, gateways } =
        Fleet::start(1, config(merged(json!({"redis": redis.url()}), selling(2, json!({}))))).await;
    gateways[0].buyer("first").hold().await;
    redis.run("SAVE");
    let ann = gateways[0].buyer("ann");
    let token = ann.token().await;
    let order = ann.buy(&token).await.string("order");
    ann.await_status(&order, "held").await;
    let bob = gateways[0].buyer("bob");
    let bobs_token = bob.token().await;

    // With no worker to correct it, the old copy lets Bob have Ann's unit.
    worker.kill();
    redis.restart();
    let doomed =
        eventually("Bob is queued", async || bob.buy_once(&bobs_token).await["order"].as_str().map(String::from)).await;
    ann.buy_once(&token).await.expect(503, "unavailable");

    worker.restart().await;
    bob.await_status(&doomed, "rejected").await;
    assert_eq!(ann.buy(&token).await.expect(202, "ordered")["status"], "held");
    worker.await_units(units(0, 2, 0)).await;
}

/// One test, so that the three outages share their half minute.
#[tokio::test]
async fn thirty_seconds_without_the_database_or_a_sink_lose_nothing() {
    let database = Database::postgres();
    #[cfg(feature = "kafka")]
    let kafka = without_kafka();
    #[cfg(not(feature = "kafka"))]
    let kafka = async {};
    tokio::join!(without_the_database(database), without_the_webhook(), kafka);
}

/// Buys a unit every 200 ms for the length of the outage, and returns the replies.
async fn trickle(node: &Node) -> Vec<Reply> {
    let (start, mut replies) = (Instant::now(), Vec::new());
    while start.elapsed() < OUTAGE {
        replies.push(node.buyer(&format!("user{}", replies.len())).purchase().await.expect(202, "ordered"));
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    replies
}

async fn without_the_database(mut database: Database) {
    let redis = Redis::start();
    let node =
        Node::start(config(merged(json!({"redis": redis.url(), "ledger": database.url()}), selling(500, json!({})))))
            .await;
    let first = node.buyer("first").hold().await;
    database.kill();
    let replies = trickle(&node).await;
    assert!(replies.iter().all(|reply| reply["status"] == "queued"));
    eventually_eq("the depth", replies.len() as f64, async || node.metric("queue_depth", &[]).await).await;
    assert!(node.metric("queue_age_seconds", &[]).await >= 25.0);

    database.restart();
    let mut expected = acknowledged(&replies);
    expected.insert(first);
    assert_eq!(distinct(&node.await_winners(expected.len()).await, "order"), expected);
    eventually_eq("the depth", 0.0, async || node.metric("queue_depth", &[]).await).await;
    node.await_units(units(500 - expected.len() as u64, expected.len() as u64, 0)).await;
}

async fn without_the_webhook() {
    let mut hook = Hook::start();
    let node = Node::start(config(merged(json!({"events": hook.setting()}), selling(500, json!({}))))).await;
    hook.server.stop();
    let replies = trickle(&node).await;
    hook.server.restart();
    assert_eq!(
        stories(&hook.await_events(replies.len()).await).into_keys().collect::<std::collections::HashSet<_>>(),
        acknowledged(&replies)
    );
}

#[cfg(feature = "kafka")]
async fn without_kafka() {
    let kafka = kafka::Kafka::start();
    let node = Node::start(config(merged(json!({"events": kafka.setting()}), selling(500, json!({}))))).await;
    kafka.0.broker_down(1).unwrap();
    let replies = trickle(&node).await;
    kafka.0.broker_up(1).unwrap();
    assert_eq!(
        stories(&kafka.await_events(replies.len()).await).into_keys().collect::<std::collections::HashSet<_>>(),
        acknowledged(&replies)
    );
}

#[tokio::test]
async fn a_master_that_needs_a_replica_and_has_lost_it_stops_saying_sold_out() {
    let (master, mut replica) = (Redis::start(), Redis::start());
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", master.port()));
    replica.await_sync();
    master.run("CONFIG SET min-replicas-to-write 1");
    let node = Node::start(config(merged(json!({"redis": master.url()}), selling(1, json!({}))))).await;
    let bob = node.buyer("bob");
    let token = bob.token().await;
    node.buyer("ann").insist().await;
    bob.buy(&token).await.expect(409, "sold_out");
    replica.kill();
    eventually_eq("the reply", 503, async || bob.buy_once(&token).await.status).await;
}
