//! What Dropgate keeps in Redis: the order queue and the shelves.

use std::time::Instant;

use super::shop::*;
use crate::harness::*;

/// The key of the sale's one shelf, and of that partition's queue.
fn keys(redis: &Redis) -> (String, String) {
    let [shelf]: [String; 1] = redis.query::<Vec<String>>(&["KEYS", "dropgate:1:*:shelf:launch"]).try_into().unwrap();
    let queue = shelf.replace("shelf:launch", "queue");
    (shelf, queue)
}

/// With a sale-wide limit, a sale has one shelf.
fn rules(redis: &Redis, stock: u64) -> Value {
    config(merged(json!({"redis": redis.url()}), selling(stock, json!({"per_user": 1}))))
}

#[tokio::test]
async fn once_sold_out_further_buyers_cause_no_redis_command() {
    let redis = Redis::start();
    let limits = json!({"ip": "100000/s", "user": "10/s", "global": "100000/s"});
    let rules = merged(rules(&redis, 100), json!({"limits": limits}));
    // With a second gateway, purchases are also charged to the fleet's limits.
    let (node, _other) = (Node::start(rules.clone()).await, Node::start_as("gateway", rules).await);
    crowd(&node.buyers("user", 150)).await;
    node.await_units(units(0, 100, 0)).await;
    // A gateway that is starved of CPU stops trusting its memory and rightly asks, so a round may be spoilt.
    eventually("a crowd is refused with no command", async || {
        let (replies, commands) = monitored(&redis, crowd(&node.buyers("latecomer", 1000))).await;
        assert_eq!(count(&replies, "sold_out"), 1000);
        let caused = commands.iter().filter(|line| line.contains("latecomer") || is_charge(line)).count();
        if caused == 0 { Ok(()) } else { Err(caused) }
    })
    .await;
}

#[tokio::test]
async fn following_a_sale_costs_no_more_with_many_products_and_less_once_it_is_quiet() {
    let redis = Redis::start();
    let products: Vec<_> = (0..5000).map(|n| json!({"id": format!("p{n}"), "stock": 1})).collect();
    let Fleet { mut worker, gateways } =
        Fleet::start(1, config(merged(json!({"redis": redis.url()}), selling(0, json!({"products": products}))))).await;
    eventually_eq("left", json!(5000), async || gateways[0].admin_get("/status").await["sales"][0]["left"].clone())
        .await;
    worker.kill();
    let calls_per_second = async || {
        let calls = || {
            let stats = redis.info("cmdstat_evalsha").unwrap();
            stats.split(['=', ',']).nth(1).unwrap().parse::<f64>().unwrap()
        };
        let (start, before) = (Instant::now(), calls());
        let made = eventually("a hundred polls are made", async || Some(calls() - before).filter(|n| *n >= 100.0));
        made.await / start.elapsed().as_secs_f64()
    };
    // Ten polls a second for each of 16 partitions, and later a quarter of that.
    let busy = calls_per_second().await;
    assert!(busy < 200.0, "{busy} calls a second");
    eventually("polls become rare", async || calls_per_second().await < 55.0).await;
    gateways[0].buyer("ann").product("p7").insist().await;
    eventually_eq("left", json!(4999), async || gateways[0].admin_get("/status").await["sales"][0]["left"].clone())
        .await;
}

#[tokio::test]
async fn an_unreadable_message_is_set_aside_and_blocks_nothing() {
    let redis = Redis::start();
    let node = Node::start(rules(&redis, 10)).await;
    node.buyer("ann").hold().await;
    let (_, queue) = keys(&redis);
    redis.run(&format!("XADD {queue} * nonsense 1"));
    redis.run(&format!("XADD {queue} * kind orders sale launch body garbled"));
    redis.run(&format!("XADD {queue} * kind future sale launch body 1"));
    node.buyer("bob").hold().await;
    eventually_eq("the count", 3.0, async || node.metric("queue_set_aside_total", &[]).await).await;
    assert_eq!(redis.query::<u64>(&["XLEN", &queue.replace("queue", "aside")]), 3);
    eventually_eq("the queue's length", 0, async || redis.query::<u64>(&["XLEN", &queue])).await;
    node.await_units(units(8, 2, 0)).await;
}

#[tokio::test]
async fn past_the_backlog_purchases_get_503_and_the_queue_keeps_every_order() {
    let redis = Redis::start();
    let Fleet { mut worker, gateways } =
        Fleet::start(1, merged(rules(&redis, 100), json!({"bounds": {"backlog": 20}}))).await;
    gateways[0].await_left(100).await;
    worker.kill();
    let replies = crowd(&gateways[0].buyers("user", 20)).await;
    let late = gateways[0].buyer("late");
    let token = late.token().await;
    late.buy_once(&token).await.expect(503, "unavailable");

    worker.restart().await;
    assert_eq!(distinct(&worker.await_winners(20).await, "order"), acknowledged(&replies));
    late.buy(&token).await.expect(202, "ordered");
}

#[tokio::test]
async fn messages_that_a_dead_worker_had_taken_go_to_another() {
    let (redis, database) = (Redis::start(), Database::mariadb());
    let relay = Relay::to(database.address);
    let rules = merged(rules(&redis, 100), json!({"ledger": database.url()}));
    let Fleet { mut worker, gateways } =
        Fleet::start(1, merged(rules.clone(), json!({"ledger": database.url_via(relay.address)}))).await;
    gateways[0].await_left(100).await;
    relay.set(Link::Stalled);
    let replies = crowd(&gateways[0].buyers("user", 30)).await;
    let (_, queue) = keys(&redis);
    let pending = || redis.try_query::<Vec<redis::Value>>(&["XPENDING", &queue, "ledger", "-", "+", "10"]);
    eventually("the worker has taken messages", async || pending().is_ok_and(|taken| !taken.is_empty())).await;
    worker.kill();
    relay.set(Link::Cut);

    let heir = Node::start_as("worker", rules).await;
    assert_eq!(distinct(&heir.await_winners(30).await, "order"), acknowledged(&replies));
}

#[tokio::test]
async fn units_of_orders_that_vanished_from_the_queue_sell_again() {
    let redis = Redis::start();
    let Fleet { mut worker, gateways } = Fleet::start(1, rules(&redis, 10)).await;
    gateways[0].buyer("ann").hold().await;
    worker.kill();
    assert_eq!(count(&crowd(&gateways[0].buyers("lost", 12)).await, "ordered"), 9);
    redis.run(&format!("DEL {}", keys(&redis).1));
    worker.restart().await;
    worker.sell_the_rest(&gateways[0], 10).await;
}

#[tokio::test]
async fn the_audit_finds_a_shelf_that_was_changed_and_has_it_rebuilt() {
    let redis = Redis::start();
    let node = Node::start(rules(&redis, 10)).await;
    node.buyer("ann").hold().await;
    node.await_units(units(9, 1, 0)).await;
    // A periodic audit may get there first.
    eventually("the audit complains", async || {
        redis.query::<()>(&["HSET", &keys(&redis).0, "s:phone", "4 0 1 0 0 0 1"]);
        node.audit(SALE).await["problems"][0].as_str().is_some_and(|problem| problem.contains("Redis has 4 available"))
    })
    .await;
    node.await_units(units(9, 1, 0)).await;
    node.await_left(9).await;
}

#[tokio::test]
async fn the_audit_runs_unasked_and_feeds_a_metric() {
    let redis = Redis::start();
    let node = Node::start(rules(&redis, 10)).await;
    let audited = async || node.metric("audit_ok", &[("sale", SALE)]).await == 1.0;
    within(TIMEOUT * 2, "the audit has run", audited).await;
}

#[tokio::test]
async fn a_finished_sale_leaves_redis_once_its_last_order_settles() {
    let redis = Redis::start();
    let closing =
        |closes| selling(0, json!({"closes": closes, "products": [{"id": PRODUCT, "stock": 10, "buckets": 3}]}));
    let mut node = Node::start(merged(rules(&redis, 0), closing(time_in(3600.0)))).await;
    let ann = node.buyer("ann");
    let order = ann.hold().await;
    node.patch(closing(time_in(-60.0)));
    node.reload().await.ok();
    let left = |pattern| redis.query::<Vec<String>>(&["KEYS", pattern]);
    eventually("the practice twin is gone", async || left("*~test").is_empty()).await;
    assert!(!left("*:shelf:launch").is_empty());

    node.settle(&order, "pay").await.ok();
    // The fleet's own keys stay. Those of a partition have a tag that starts with a digit.
    eventually_eq("the keys", Vec::<String>::new(), async || left("*:{[0-9]*")).await;
    ann.await_status(&order, "paid").await;
    node.await_units(units(9, 0, 1)).await;

    node.patch(closing(time_in(3600.0)));
    node.reload().await.ok();
    ann.purchase().await.expect(409, "limit_reached");
    node.await_left(9).await;
}

#[tokio::test]
async fn a_full_redis_takes_no_orders_but_lets_the_old_ones_settle() {
    let redis = Redis::start();
    let Fleet { mut worker, gateways } = Fleet::start(1, rules(&redis, 10)).await;
    gateways[0].await_left(10).await;
    worker.kill();
    let (ann, bob) = (gateways[0].buyer("ann"), gateways[0].buyer("bob"));
    let order = ann.insist().await;
    redis.run("CONFIG SET maxmemory 1");
    bob.buy_once(&bob.token().await).await.expect(503, "unavailable");
    worker.restart().await;
    ann.await_status(&order, "held").await;
    redis.run("CONFIG SET maxmemory 0");
    bob.hold().await;
}

#[tokio::test]
async fn a_gateway_pauses_and_resumes_the_fleet_while_redis_is_full() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(2, rules(&redis, 10)).await;
    fleet.gateways[0].await_left(10).await;
    redis.run("CONFIG SET maxmemory 1");
    for (action, state) in [("pause", "paused"), ("resume", "open"), ("pause", "paused")] {
        fleet.gateways[0].admin_post(&format!("/sales/launch/{action}")).await.ok();
        fleet.await_state(state).await;
    }

    // The pause has reached the ledger too, and a full Redis stops no process from starting.
    eventually("the queue is empty", async || redis.query::<u64>(&["XLEN", &keys(&redis).1]) == 0).await;
    redis.run("FLUSHALL");
    fleet.gateways[1].restart().await;
    fleet.gateways[1].await_left(10).await;
    fleet.gateways[1].await_state("paused").await;
}

#[tokio::test]
async fn an_unreadable_message_does_not_keep_a_full_redis_from_draining() {
    let redis = Redis::start();
    let Fleet { mut worker, gateways } = Fleet::start(1, rules(&redis, 10)).await;
    gateways[0].await_left(10).await;
    worker.kill();
    let (_, queue) = keys(&redis);
    redis.run(&format!("XADD {queue} *{}", " nonsense 1".repeat(5000)));
    gateways[0].buyer("ann").insist().await;
    redis.run("CONFIG SET maxmemory 1");
    worker.restart().await;
    eventually_eq("the queue's length", 0, async || redis.query::<u64>(&["XLEN", &queue])).await;
    worker.await_units(units(9, 1, 0)).await;
}

#[tokio::test]
async fn a_redis_that_evicts_only_expiring_keys_keeps_stock_and_orders_when_it_is_full() {
    for policy in ["volatile-lru", "volatile-ttl"] {
        let redis = Redis::start_with(&format!("maxmemory 100mb\nmaxmemory-policy {policy}"), None);
        let rules = merged(rules(&redis, 10), json!({"limits": {"user": "100/s"}}));
        let Fleet { mut worker, gateways } = Fleet::start(1, rules).await;
        gateways[0].buyer("ann").hold().await;
        worker.kill();
        gateways[0].buyer("bob").insist().await;
        redis.run("SET cached page EX 3600");
        redis.run("CONFIG SET maxmemory 1");
        eventually("Redis has evicted what it can", async || !redis.query::<bool>(&["EXISTS", "cached"])).await;
        worker.restart().await;
        worker.await_units(units(8, 2, 0)).await;
        assert_eq!(worker.metric("rebuilds_total", &[]).await, 0.0);
    }
}

#[tokio::test]
async fn a_second_ledger_cannot_take_the_orders_of_the_first() {
    let redis = Redis::start();
    let Fleet { mut worker, gateways } = Fleet::start(1, rules(&redis, 10)).await;
    gateways[0].await_left(10).await;
    worker.kill();
    let replies = crowd(&gateways[0].buyers("user", 5)).await;

    // Each node has a SQLite file of its own. With the same sale, the mistake shows at the start.
    let mut stranger = Node::new(rules(&redis, 10));
    stranger.spawn();
    assert_eq!(stranger.exited().await.code(), Some(1));
    stranger.await_log("redis_prefix").await;
    stranger.patch(selling(1, json!({"id": "other"})));
    stranger.restart().await;
    stranger.await_log("left for another ledger").await;
    stranger.kill();

    worker.restart().await;
    assert_eq!(distinct(&worker.await_winners(5).await, "order"), acknowledged(&replies));
    let neighbour = Node::start(merged(rules(&redis, 10), json!({"redis_prefix": "neighbour"}))).await;
    neighbour.sell_the_rest(&neighbour, 10).await;
    worker.await_units(units(5, 5, 0)).await;
}

#[tokio::test]
async fn a_lost_shelf_stays_closed_until_the_orders_still_queued_are_in_the_ledger() {
    let redis = Redis::start();
    let Fleet { mut worker, gateways } = Fleet::start(1, rules(&redis, 1)).await;
    gateways[0].await_left(1).await;
    worker.kill();
    let (ann, bob) = (gateways[0].buyer("ann"), gateways[0].buyer("bob"));
    let late_token = bob.token().await;
    let order = ann.purchase().await.expect(202, "ordered").string("order");
    // A message that a dead worker had taken waits two seconds for another.
    let (shelf, queue) = keys(&redis);
    let _ = redis.try_query::<()>(&["XGROUP", "CREATE", &queue, "ledger", "0"]);
    redis.run(&format!("XREADGROUP GROUP ledger worker STREAMS {queue} >"));
    redis.run(&format!("DEL {shelf}"));
    worker.spawn();
    let (orders, late) = tokio::join!(ann.orders(), bob.buy(&late_token));
    assert_eq!(orders.iter().map(|found| &found["order"]).collect::<Vec<_>>(), [&order]);
    late.expect(409, "sold_out");
}

#[tokio::test]
async fn the_end_of_a_sale_shows_the_last_payment_and_is_no_rebuild_for_a_second_worker() {
    let (redis, database) = (Redis::start(), Database::postgres());
    let closing = |closes| selling(2, json!({"closes": closes}));
    let rules = config(merged(json!({"redis": redis.url(), "ledger": database.url()}), closing(time_in(3600.0))));
    let roles = ["worker", "worker", "gateway"].map(|role| Node::start_as(role, rules.clone()));
    let mut nodes = futures_util::future::join_all(roles).await;
    let ann = nodes[2].buyer("ann");
    let order = ann.hold().await;
    let closed = closing(time_in(-60.0));
    for node in &mut nodes {
        node.patch(closed.clone());
        node.reload().await.ok();
    }
    nodes[0].settle(&order, "pay").await.ok();
    ann.await_status(&order, "paid").await;
    eventually("the keys are gone", async || redis.query::<Vec<String>>(&["KEYS", "*:shelf:*"]).is_empty()).await;
    for worker in &nodes[..2] {
        assert_eq!(worker.metric("rebuilds_total", &[]).await, 0.0);
    }
}
