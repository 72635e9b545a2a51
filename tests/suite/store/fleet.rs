//! Several gateways on one Redis.

use std::time::{Duration, Instant};

use dropgate::domain::ids::stable_hash;
use dropgate::loadgen::{Client, Target};
use futures_util::future::join_all;

use super::shop::*;
use crate::harness::*;

async fn fleet(gateways: usize, patch: Value) -> (Fleet, Redis) {
    let redis = Redis::start();
    (Fleet::start(gateways, config(merged(json!({"redis": redis.url()}), patch))).await, redis)
}

/// Users who all call one of 16 buckets home.
pub fn neighbours(count: usize) -> impl Iterator<Item = String> {
    (0..).map(|n| format!("user{n}")).filter(|user| stable_hash(user) % 16 == 3).take(count)
}

#[tokio::test]
async fn five_hundred_users_at_two_gateways_buy_exactly_ten_units() {
    let (fleet, _redis) = fleet(2, json!({})).await;
    let replies = crowd(&fleet.buyers("user", 500)).await;
    assert_eq!((count(&replies, "ordered"), count(&replies, "sold_out")), (10, 490));
    assert_eq!(distinct(&fleet.worker.await_winners(10).await, "order"), acknowledged(&replies));
}

#[tokio::test]
async fn a_gateway_needs_no_ledger_and_starting_one_reseeds_nothing() {
    let (fleet, redis) = fleet(1, json!({})).await;
    crowd(&fleet.buyers("early", 6)).await;
    let nowhere = format!("postgres://dropgate@{}/none", free_address());
    let rules = config(merged(json!({"redis": redis.url(), "ledger": nowhere}), selling(1000, json!({}))));
    let mut newcomer = Node::new(rules);
    newcomer.role = "gateway";
    newcomer.restart_unready().await;
    assert_eq!(count(&crowd(&newcomer.buyers("late", 20)).await, "ordered"), 4);
    fleet.worker.await_units(units(0, 10, 0)).await;
    // A worker answers it.
    assert_eq!(newcomer.admin_get("/sales/launch/audit").await.ok()["ok"], true);
}

#[tokio::test]
async fn sixteen_buckets_sell_every_unit_to_buyers_spread_evenly() {
    let (fleet, _redis) = fleet(3, selling_product(json!({"stock": 100, "buckets": 16}))).await;
    assert_eq!(count(&crowd(&fleet.buyers("user", 100)).await, "ordered"), 100);
    assert_eq!(count(&crowd(&fleet.buyers("late", 100)).await, "sold_out"), 100);
    fleet.worker.await_winners(100).await;
    fleet.worker.await_units(units(0, 100, 0)).await;
}

#[tokio::test]
async fn sixteen_buckets_sell_every_unit_to_buyers_of_one_bucket() {
    let (fleet, _redis) = fleet(3, selling_product(json!({"stock": 100, "buckets": 16}))).await;
    let buyers = fleet.spread(neighbours(100));
    let replies = crowd(&buyers).await;
    assert_eq!(count(&replies, "ordered"), 100);
    assert_eq!(count(&crowd(&fleet.buyers("late", 100)).await, "sold_out"), 100);
    fleet.worker.await_winners(100).await;

    // A returned unit goes to whichever bucket wants it.
    fleet.worker.settle(&replies[0].string("order"), "cancel").await.ok();
    let stranger = (0..).map(|n| format!("stranger{n}")).find(|user| stable_hash(user) % 16 != 3).unwrap();
    fleet.gateways[1].buyer(&stranger).insist().await;
    fleet.worker.await_units(units(0, 100, 0)).await;
}

#[tokio::test]
async fn one_order_gathers_its_quantity_from_every_bucket() {
    let (fleet, _redis) = fleet(1, selling_product(json!({"stock": 16, "buckets": 16, "per_user": 20}))).await;
    let ann = fleet.gateways[0].buyer("ann");
    assert_eq!(ann.buy_quantity(&ann.token().await, 17).await.expect(409, "sold_out")["left"], 16);
    ann.buy_quantity(&ann.token().await, 16).await.expect(202, "ordered");
    fleet.worker.await_units(units(0, 16, 0)).await;
}

#[tokio::test]
async fn the_bucket_count_cannot_change_under_a_running_sale() {
    let buckets = |count, opens| {
        selling(0, json!({"opens": opens, "products": [{"id": PRODUCT, "stock": 10, "buckets": count}]}))
    };
    let (mut fleet, _redis) = fleet(1, buckets(2, time_in(3600.0))).await;
    let opened = time_in(-1.0);
    for (count, opens, status) in [(4, time_in(3600.0), 200), (4, opened.clone(), 200), (8, opened.clone(), 409)] {
        for node in [&mut fleet.worker, &mut fleet.gateways[0]] {
            node.patch(buckets(count, opens.clone()));
            let reply = node.reload().await;
            assert!(reply.status == status && (status == 200 || reply.text.contains("buckets")), "{}", reply.text);
        }
    }

    // A process that starts with the wrong count runs on the fleet's revision instead.
    for node in [&mut fleet.worker, &mut fleet.gateways[0]] {
        node.restart_unready().await;
        node.await_log("its file is refused").await;
    }
    fleet.worker.sell_the_rest(&fleet.gateways[0], 10).await;
}

#[tokio::test]
async fn every_gateway_hears_of_sold_out_returns_and_pause_within_a_second() {
    let (fleet, _redis) = fleet(3, selling(1, json!({}))).await;
    best_round_is_within(Duration::from_secs(1), "the slowest news", async || {
        let order = fleet.gateways[0].buyer("ann").insist().await;
        let sold_out = timed(fleet.await_state("sold_out")).await;
        fleet.gateways[1].buyer("ann").await_status(&order, "held").await;
        fleet.worker.settle(&order, "cancel").await.ok();
        let returned = timed(fleet.await_state("open")).await;
        fleet.gateways[2].admin_post("/sales/launch/pause").await.ok();
        let paused = timed(fleet.await_state("paused")).await;
        fleet.worker.admin_post("/sales/launch/resume").await.ok();
        let resumed = timed(fleet.await_state("open")).await;
        sold_out.max(returned).max(paused).max(resumed)
    })
    .await;
}

#[tokio::test]
async fn a_pause_outlasts_restarts_and_a_flush() {
    let (mut fleet, redis) = fleet(1, json!({})).await;
    fleet.await_state("open").await;
    fleet.gateways[0].admin_post("/sales/launch/pause").await.ok();
    let workers_view = async || fleet.worker.admin_get("/status").await["sales"][0]["state"].clone();
    eventually_eq("the state", json!("paused"), workers_view).await;
    eventually("the ledger has it", async || redis.query::<Vec<String>>(&["KEYS", "*:queue"]).is_empty()).await;
    fleet.gateways[0].kill();
    redis.run("FLUSHALL");
    fleet.worker.restart().await;
    fleet.gateways[0].restart().await;
    fleet.gateways[0].buyer("ann").purchase().await.expect(409, "paused");
}

#[tokio::test]
async fn no_gateway_tells_a_winner_sold_out_not_even_a_new_one() {
    let (mut fleet, _redis) = fleet(3, selling_product(json!({"stock": 1, "buckets": 4}))).await;
    for round in 0..4 {
        let winner = fleet.gateways[round % 3].buyer(&format!("winner{round}"));
        let token = winner.token().await;
        let won =
            eventually("the unit is won", async || winner.buy(&token).await["order"].as_str().map(String::from)).await;
        for restarted in [false, true] {
            if restarted {
                fleet.gateways[(round + 1) % 3].restart().await;
            }
            for elsewhere in fleet.gateways.iter().map(|gateway| winner.at(gateway)) {
                assert_eq!(elsewhere.buy(&token).await.expect(202, "ordered")["order"], won);
                assert_eq!(elsewhere.purchase().await.expect(409, "limit_reached")["orders"][0]["order"], won);
            }
        }
        winner.at(&fleet.gateways[0]).await_status(&won, "held").await;
        fleet.await_state("sold_out").await;
        fleet.worker.settle(&won, "cancel").await.ok();
    }
}

#[tokio::test]
async fn user_and_address_limits_hold_across_gateways() {
    let limits = json!({"user": "2/h", "ip": "4/h"});
    let rules = json!({"limits": limits, "trusted_proxies": ["127.0.0.1/32"]});
    let (fleet, _redis) = fleet(3, merged(rules, selling_product(json!({"stock": 1000, "per_user": 100})))).await;
    fleet.gateways[0].await_left(1000).await;
    // A gateway that waits too long for Redis applies its own limits alone, which a busy machine can bring about.
    let mut rounds = 0..;
    eventually("the fleet passes what one gateway would", async || {
        let round = rounds.next().unwrap();
        let mut passed = [0, 0];
        for (n, gateway) in fleet.gateways.iter().cycle().take(6).enumerate() {
            let roamer =
                gateway.buyer(&format!("roamer{round}")).header("X-Forwarded-For", &format!("2001:db8:{round}:{n}::1"));
            let sharer = gateway
                .buyer(&format!("sharer{round}-{n}"))
                .header("X-Forwarded-For", &format!("2001:db8:{round}:99::1"));
            for (buyer, passed) in [roamer, sharer].iter().zip(&mut passed) {
                *passed += u32::from(buyer.buy_once(&buyer.token().await).await.code() != "rate_limited");
            }
        }
        if passed == [2, 4] { Ok(()) } else { Err(passed) }
    })
    .await;
}

#[tokio::test]
async fn limits_are_charged_in_redis_only_while_there_are_several_gateways() {
    let rules = merged(json!({"limits": {"user": "100/s"}}), selling(100_000, json!({})));
    let (fleet, redis) = fleet(1, rules.clone()).await;
    let is_charged = async || {
        let buyer = fleet.gateways[0].buyer(&format!("user{}", fastrand::u32(..)));
        let (reply, commands) = monitored(&redis, buyer.purchase()).await;
        reply.expect(202, "ordered");
        commands.iter().any(|line| is_charge(line))
    };
    eventually_eq("charging, alone,", false, is_charged).await;
    let mut second = Node::start_as("gateway", config(merged(json!({"redis": redis.url()}), rules))).await;
    eventually_eq("charging, in company,", true, is_charged).await;
    second.kill();
    eventually_eq("charging, alone again,", false, is_charged).await;
}

/// Sends one winner's token over and over: each request that passes the global limit reaches the store.
/// Returns the requests offered and admitted each second.
async fn offer(gateways: &[Node], token: &str) -> (f64, f64) {
    const WARM_UP: Duration = Duration::from_millis(1000);
    const SPAN: Duration = Duration::from_secs(3);
    let (start, login) = (Instant::now(), format!("Bearer {}", gateways[0].buyer("ann").jwt));
    let connection = async |gateway: &Node| {
        let (mut client, mut counts) = (Client::new(Target::plain(gateway.address)), (0.0, 0.0));
        let mut pace = tokio::time::interval(Duration::from_millis(20));
        while start.elapsed() < WARM_UP + SPAN {
            let headers = [("Authorization", &*login), ("X-Drop-Token", token)];
            let reply = client.send("POST", "/drop/sales/launch/products/phone/buy", &headers).await.unwrap();
            if (WARM_UP..WARM_UP + SPAN).contains(&start.elapsed()) {
                counts = (counts.0 + 1.0, counts.1 + f64::from(reply.status != 429));
            }
            pace.tick().await;
        }
        counts
    };
    let counts = join_all(gateways.iter().cycle().take(60).map(connection)).await;
    counts.iter().fold((0.0, 0.0), |sum, own| (sum.0 + own.0 / SPAN.as_secs_f64(), sum.1 + own.1 / SPAN.as_secs_f64()))
}

#[tokio::test]
async fn three_gateways_share_one_global_limit_wherever_the_load_is() {
    let (fleet, _redis) = fleet(3, json!({"limits": {"global": "1000/s"}})).await;
    let token = fleet.gateways[0].buyer("ann").token().await;
    for loaded in [&fleet.gateways[..], &fleet.gateways[..1]] {
        // A round counts only if the machine could offer well over the limit.
        within(TIMEOUT * 2, "about 1,000 a second are admitted", async || {
            let (offered, admitted) = offer(loaded, &token).await;
            println!("{} gateways: {offered:.0}/s offered, {admitted:.0}/s admitted", loaded.len());
            if offered > 1500.0 && (900.0..=1100.0).contains(&admitted) { Ok(()) } else { Err((offered, admitted)) }
        })
        .await;
    }
}

#[tokio::test]
async fn refusals_by_the_global_limit_cost_no_redis_calls() {
    let (fleet, redis) = fleet(1, merged(json!({"limits": {"global": "5/h"}}), selling(1000, json!({})))).await;
    let second = Node::start_as(
        "gateway",
        config(merged(json!({"redis": redis.url(), "limits": {"global": "5/h"}}), selling(1000, json!({})))),
    )
    .await;
    second.await_left(1000).await;
    crowd(&fleet.buyers("first", 20)).await;
    let (replies, commands) = monitored(&redis, crowd(&second.buyers("refused", 500))).await;
    assert!(count(&replies, "try_again") >= 495);
    assert!(commands.iter().filter(|line| is_charge(line)).count() <= 5);
}

#[tokio::test]
async fn auto_drop_thins_a_rush_and_spares_a_trickle() {
    let products = json!([{"id": PRODUCT, "stock": 5, "per_user": 5}, {"id": "case", "stock": 5}]);
    let (fleet, _redis) = fleet(1, selling(0, json!({"drop": "auto", "products": products}))).await;
    let gateway = &fleet.gateways[0];
    gateway.await_left(5).await;
    for buyer in gateway.buyers("calm", 5) {
        buyer.product("case").purchase().await.expect(202, "ordered");
    }

    // With one unit left, asking for two keeps the rush going.
    let ann = gateway.buyer("ann");
    ann.buy_quantity(&ann.token().await, 4).await.expect(202, "ordered");
    let buyers = gateway.buyers("rush", 600);
    let tokens = join_all(buyers.iter().map(Buyer::token)).await;
    eventually("most of a rush is dropped", async || {
        let replies = join_all(buyers.iter().zip(&tokens).map(|(buyer, token)| buyer.buy_quantity(token, 2))).await;
        let dropped = count(&replies, "try_again");
        if (300..600).contains(&dropped) { Ok(()) } else { Err(dropped) }
    })
    .await;
    gateway.buyer("patient").insist().await;
}

#[tokio::test]
async fn gateways_whose_rules_differ_show_different_hashes() {
    let (mut fleet, _redis) = fleet(2, json!({})).await;
    let hash = fleet.gateways[0].admin_get("/status").await.string("config_hash");
    assert_eq!(fleet.gateways[1].metric("config_info", &[("hash", &hash)]).await, 1.0);
    fleet.gateways[1].patch(json!({"auth": {"user_claim": "uid"}}));
    fleet.gateways[1].reload().await.ok();
    assert_eq!(fleet.gateways[1].metric("config_info", &[("hash", &hash)]).await, 0.0);
    assert_eq!(fleet.gateways[1].metric("config_info", &[]).await, 1.0);
}

#[tokio::test]
async fn a_gateway_too_refuses_limits_across_products_that_change_under_a_running_sale() {
    for (before, after) in [(json!({}), json!({"per_user": 1})), (json!({"per_user": 1}), json!({"one_per": "phone"}))]
    {
        let (mut fleet, _redis) = fleet(1, selling(10, before.clone())).await;
        for node in [&mut fleet.worker, &mut fleet.gateways[0]] {
            node.patch(selling(10, merged(before.clone(), after.clone())));
            assert!(node.reload().await.expect(409, "refused").string("message").contains("one_per"));
        }
    }
}
