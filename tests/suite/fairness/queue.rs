//! The waiting room.

use std::time::{Duration, Instant};

use super::{enter_all, line_up, places, upcoming, with_pacer};
use crate::harness::*;

async fn early_entrants_are_shuffled_and_later_ones_follow_in_order(store: Store) {
    let mut node = Node::start(store.config(upcoming("queue", 100, json!({"admit": "1/h"})))).await;
    let early = enter_all(&node.buyers("early", 30)).await;
    let before = early[0].poll().await.ok();
    assert_eq!(
        [&before["place"], &before["turn"], &before["state"]],
        [&json!(null), &json!(false), &json!("upcoming")]
    );
    early[0].ask_token().await.expect(409, "not_open");

    node.open().await;
    let mut drawn = places(&early).await;
    assert!(!drawn.is_sorted());
    let last = &early[drawn.iter().position(|place| *place == 30).unwrap()];
    drawn.sort();
    assert!(drawn.into_iter().eq(1..=30));
    assert_eq!(places(&enter_all(&node.buyers("late", 3)).await).await, [31, 32, 33]);

    last.ask_token().await.expect(409, "not_your_turn");
    let waiting = last.poll().await;
    assert!((28 * 3600..=30 * 3600).contains(&waiting["wait"].as_u64().unwrap()), "{}", waiting.text);
    assert!((1..=60).contains(&waiting["poll_after"].as_u64().unwrap()), "{}", waiting.text);
}
on_both_stores!(early_entrants_are_shuffled_and_later_ones_follow_in_order);

async fn people_who_leave_stall_nobody(store: Store) {
    let mut node = Node::start(store.config(upcoming("queue", 100, json!({"admit": "10/s", "turn": "1h"})))).await;
    let start = Instant::now();
    let line = line_up(&mut node, 30).await;
    // Places 11 to 20 never come back, and their turns last an hour.
    for buyer in line[..10].iter().chain(&line[20..]) {
        buyer.await_poll("turn", json!(true)).await;
        buyer.purchase().await.expect(202, "ordered");
    }
    assert!(start.elapsed() >= Duration::from_secs(2), "turns came faster than admit");
}
on_both_stores!(people_who_leave_stall_nobody);

async fn unused_turn_lapses(store: Store) {
    let mut node = Node::start(store.config(upcoming("queue", 10, json!({"admit": "1/3s", "turn": "1s"})))).await;
    let line = line_up(&mut node, 30).await;
    line[0].await_poll("lapsed", json!(true)).await;
    assert_eq!(line[0].poll().await["turn"], false);
    line[0].ask_token().await.expect(409, "not_your_turn");
}
on_both_stores!(unused_turn_lapses);

async fn token_lapses_with_its_turn_but_still_returns_its_order(store: Store) {
    let settings = json!({"admit": "1/h", "turn": "1min", "products": [{"id": "phone", "stock": 10, "per_user": 2}]});
    let mut node = Node::start(store.config(upcoming("queue", 10, settings))).await;
    let first = &line_up(&mut node, 3).await[0];
    first.await_poll("turn", json!(true)).await;
    let (spent, kept) = (first.token().await, first.token().await);
    let order = first.buy(&spent).await.string("order");
    first.await_status(&order, "held").await;

    node.amend(json!({"turn": "1s"})).await;
    first.await_poll("lapsed", json!(true)).await;
    first.buy(&kept).await.expect(409, "not_your_turn");
    eventually_eq("the order", json!(order), async || first.buy(&spent).await["order"].clone()).await;
}
on_both_stores!(token_lapses_with_its_turn_but_still_returns_its_order);

async fn frontier(node: &Node) -> u64 {
    node.admin_get("/status").await["sales"][0]["frontier"].as_u64().unwrap()
}

/// Waits until no turn has come while a queue twice as fast gave six, and returns the frontier.
async fn standstill(node: &Node) -> u64 {
    eventually("turns stop", async || {
        let before = frontier(node).await;
        node.await_turns_elsewhere(6).await;
        (frontier(node).await == before).then_some(before)
    })
    .await
}

async fn turns_stop_during_a_pause(store: Store) {
    let mut node =
        Node::start(store.config(with_pacer(upcoming("queue", 100, json!({"admit": "2/s", "turn": "1h"}))))).await;
    let line = line_up(&mut node, 100).await;
    node.admin_post("/sales/launch/pause").await.ok();
    let stopped = standstill(&node).await as usize;
    let next = line[stopped].poll().await;
    assert_eq!([&next["turn"], &next["state"], &next["wait"]], [&json!(false), &json!("paused"), &json!(null)]);
    node.admin_post("/sales/launch/resume").await.ok();
    line[stopped].await_poll("turn", json!(true)).await;
}
on_both_stores!(turns_stop_during_a_pause);

async fn turns_wait_for_stock_and_all_learn_when_it_is_gone_for_good(store: Store) {
    let mut node =
        Node::start(store.config(with_pacer(upcoming("queue", 1, json!({"admit": "2/s", "turn": "1h"}))))).await;
    let line = line_up(&mut node, 100).await;
    line[0].await_poll("turn", json!(true)).await;
    let order = line[0].hold().await;
    let next = &line[standstill(&node).await as usize];
    let waiting = next.poll().await;
    assert_eq!([&waiting["turn"], &waiting["may_return"]], [false, true]);

    node.settle(&order, "cancel").await.ok();
    next.await_poll("turn", json!(true)).await;
    let order =
        eventually("the unit sells again", async || next.purchase().await["order"].as_str().map(String::from)).await;
    next.await_status(&order, "held").await;
    node.settle(&order, "pay").await.ok();
    // Both at once: until it hears of the purchase, the gateway has one unit left and none to return.
    eventually("the last in line learns that it is over", async || {
        let poll = line[99].poll().await;
        (poll["state"] == "sold_out" && poll["may_return"] == false).then_some(())
    })
    .await;
}
on_both_stores!(turns_wait_for_stock_and_all_learn_when_it_is_gone_for_good);

#[tokio::test]
async fn polls_are_answered_from_memory() {
    let store = Store::redis();
    let mut node = Node::start(store.config(upcoming("queue", 10, json!({"admit": "1/h"})))).await;
    let line = line_up(&mut node, 20).await;
    store.redis.as_ref().unwrap().signal(Signal::STOP);
    assert!(places(&line).await.into_iter().eq(1..=20));
}

#[tokio::test]
async fn by_default_a_small_stock_is_offered_slowly() {
    let mut node = Node::start(config(upcoming("queue", 5, json!({})))).await;
    let entrants = enter_all(&node.buyers("user", 100)).await;
    let opening = std::time::Instant::now();
    node.open().await;
    entrants[0].place().await;
    let frontier = node.admin_get("/status").await["sales"][0]["frontier"].as_f64().unwrap();
    assert!(frontier <= 1.0 + 10.0 * opening.elapsed().as_secs_f64(), "{frontier} called");
    let waits = futures_util::future::join_all(entrants.iter().map(Buyer::poll)).await;
    let longest = waits.iter().filter_map(|poll| poll["wait"].as_f64()).fold(0.0, f64::max);
    assert!(longest + opening.elapsed().as_secs_f64() >= 9.0, "the last waits {longest} s");
}
