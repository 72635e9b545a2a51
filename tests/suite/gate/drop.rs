//! The random drop.

use std::time::Instant;

use futures_util::future::join_all;

use super::retry_after;
use crate::harness::*;

fn dropping(share: Value, stock: u64) -> Value {
    json!({"sales": [merged(sale(stock), json!({"drop": share}))]})
}

#[tokio::test]
async fn fixed_share_of_purchases_is_dropped() {
    let node = Node::start(config(dropping(json!(0.7), 1000))).await;
    let replies = crowd(&node.buyers("user", 600)).await;
    let dropped = count(&replies, "try_again");
    // 420, give or take six standard deviations.
    assert!((350..=490).contains(&dropped), "{dropped}");
    assert_eq!(count(&replies, "ordered"), 600 - dropped);
    assert_eq!(node.refused_by("drop").await, dropped);
    assert!(replies.iter().all(|reply| reply.status != 429 || reply.header("Retry-After").is_some()));
}

#[tokio::test]
async fn clicking_faster_with_fresh_tokens_wins_no_more_chances() {
    let node = Node::start(config(dropping(json!(0.5), 1000))).await;
    let (mut changes, mut seconds) = (0, 0.0);
    for buyer in node.buyers("user", 30) {
        let start = Instant::now();
        let mut dropped = Vec::new();
        for _ in 0..20 {
            dropped.push(buyer.purchase().await.status == 429);
        }
        seconds += start.elapsed().as_secs_f64();
        changes += usize::from(dropped[0] && dropped.contains(&false));
    }
    // A chance for each click would let about 15 through. A slot lasts at least a second.
    assert!(changes as f64 <= 2.0 + seconds, "{changes} in {seconds} s");
}

async fn holder_gets_the_order_back_but_no_exemption_for_another(store: Store) {
    let mut node = Node::start(store.config(json!({}))).await;
    let ann = node.buyer("ann");
    let token = ann.token().await;
    let order = ann.buy(&token).await.string("order");
    node.patch(dropping(json!(1), 10));
    node.reload().await.ok();
    node.buyer("bob").purchase().await.expect(429, "try_again");
    assert_eq!(ann.buy(&token).await.string("order"), order);

    ann.await_status(&order, "held").await;
    node.settle(&order, "cancel").await.ok();
    eventually_eq("left", json!(10), async || ann.state().await["left"].clone()).await;
    ann.purchase().await.expect(429, "try_again");
}
on_both_stores!(holder_gets_the_order_back_but_no_exemption_for_another);

#[tokio::test]
async fn auto_drops_nobody_while_there_is_stock_for_all() {
    let node = Node::start(config(dropping(json!("auto"), 10_000))).await;
    assert_eq!(count(&crowd(&node.buyers("user", 300)).await, "ordered"), 300);
}

#[tokio::test]
async fn auto_thins_a_crowd_far_larger_than_the_stock() {
    let node = Node::start(config(dropping(json!("auto"), 1))).await;
    let buyers = node.buyers("user", 200);
    let tokens = join_all(buyers.iter().map(Buyer::token)).await;
    // Each asks for more than they may have, so the unit stays on sale.
    eventually("a good part is dropped", async || {
        let replies = join_all(buyers.iter().zip(&tokens).map(|(buyer, token)| buyer.buy_quantity(token, 2))).await;
        count(&replies, "try_again") > 50
    })
    .await;
}

#[tokio::test]
async fn auto_gives_no_second_chance_within_a_slot_when_the_crowd_leaves() {
    let node = Node::start(config(dropping(json!("auto"), 1))).await;
    let buyers = node.buyers("user", 200);
    let tokens = join_all(buyers.iter().map(Buyer::token)).await;
    let (at, sent) = eventually("someone is dropped early in their slot", async || {
        let sent = Instant::now();
        let replies = join_all(buyers.iter().zip(&tokens).map(|(buyer, token)| buyer.buy_quantity(token, 2))).await;
        replies.iter().position(|reply| reply.status == 429 && retry_after(reply) == 5).map(|at| (at, sent))
    })
    .await;
    eventually("they pass", async || buyers[at].buy_quantity(&tokens[at], 2).await.status != 429).await;
    assert!(sent.elapsed().as_secs_f64() > 3.9, "{:?}", sent.elapsed());
}

async fn auto_still_sells_every_unit(store: Store) {
    let node = Node::start(store.config(dropping(json!("auto"), 20))).await;
    let buyers = node.buyers("user", 300);
    eventually("the product sells out", async || {
        join_all(buyers.iter().map(Buyer::purchase)).await;
        buyers[0].state().await["state"] == "sold_out"
    })
    .await;
    eventually_eq("orders", 20, async || node.ledger_orders(SALE).await.len()).await;
}
on_both_stores!(auto_still_sells_every_unit);

#[tokio::test]
async fn auto_keeps_to_the_global_limit_unless_that_is_in_shadow() {
    let rules = merged(dropping(json!("auto"), 10_000), json!({"limits": {"global": {"rate": "1/s", "burst": 5}}}));
    let node = Node::start(config(rules.clone())).await;
    crowd(&node.buyers("user", 200)).await;
    assert!(node.refused_by("drop").await > 100);
    let node = Node::start(config(merged(rules, json!({"shadow": ["global"]})))).await;
    assert_eq!(count(&crowd(&node.buyers("user", 200)).await, "ordered"), 200);
}
