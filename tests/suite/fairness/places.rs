//! Nothing that happens to the machines changes anybody's place.

use super::{enter_all, places, upcoming};
use crate::harness::*;

fn slow_queue() -> Value {
    upcoming("queue", 10, json!({"admit": "1/h", "turn": "1h"}))
}

async fn places_survive_kill_9_before_and_after_the_draw(store: Store) {
    let mut node = Node::start(store.config(slow_queue())).await;
    let buyers = node.buyers("user", 20);
    let mut entrants = enter_all(&buyers[..10]).await;
    let promised = node.draw_record().await.string("seed_hash");
    node.restart().await;
    entrants.extend(enter_all(&buyers[10..]).await);
    node.open().await;
    let drawn = places(&entrants).await;

    node.restart().await;
    assert_eq!(places(&entrants).await, drawn);
    assert_eq!(places(&enter_all(&buyers).await).await, drawn, "a new device");
    let record = node.draw_record().await;
    assert_eq!([&record["seed_hash"], &record["entries"]], [&json!(promised), &json!(20)]);
    let first = &entrants[drawn.iter().position(|place| *place == 1).unwrap()];
    first.await_poll("turn", json!(true)).await;
}
on_both_stores!(places_survive_kill_9_before_and_after_the_draw);

#[tokio::test]
async fn second_gateway_gives_the_same_entries_and_places() {
    let store = Store::redis();
    let rules = store.config(slow_queue());
    let mut node = Node::start(rules.clone()).await;
    let other = Node::start_as("gateway", rules).await;
    let mut entrants = enter_all(&node.buyers("here", 10)).await;
    entrants.extend(enter_all(&other.buyers("there", 10)).await);
    assert_eq!(other.buyer("here3").ask_entry().await["number"], 4);

    node.open().await;
    eventually("the sale opens there", async || other.buyer("").state().await["state"] != "upcoming").await;
    let at = |node| entrants.iter().map(|buyer| buyer.at(node)).collect::<Vec<_>>();
    let drawn = places(&at(&node)).await;
    assert_eq!(places(&at(&other)).await, drawn);

    let first = entrants[drawn.iter().position(|place| *place == 1).unwrap()].at(&other);
    first.await_poll("turn", json!(true)).await;
    first.at(&node).buy(&first.token().await).await.expect(202, "ordered");
}

#[tokio::test]
async fn places_survive_flushall_before_and_after_the_draw() {
    let store = Store::redis();
    let flush = || store.redis.as_ref().unwrap().run("FLUSHALL");
    let mut node = Node::start(store.config(slow_queue())).await;
    let buyers = node.buyers("user", 20);
    let mut entrants = enter_all(&buyers[..10]).await;
    let promised = node.draw_record().await.string("seed_hash");
    flush();
    entrants.extend(enter_all(&buyers[10..]).await);
    node.open().await;
    let drawn = places(&entrants).await;
    let mut sorted = drawn.clone();
    sorted.sort();
    assert!(sorted.into_iter().eq(1..=20), "{drawn:?}");

    flush();
    assert_eq!(node.buyer("late").enter().await.place().await, 21);
    let fresh = Node::start_as("gateway", node.config_without_addresses()).await;
    assert_eq!(places(&enter_all(&fresh.buyers("user", 20)).await).await, drawn);
    assert_eq!(places(&entrants).await, drawn);
    assert_eq!(fresh.draw_record().await["seed_hash"], promised);
}
