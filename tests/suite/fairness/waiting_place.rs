//! An entry's place among those who wait for the same size.

use super::{by_place, upcoming};
use crate::harness::*;

/// Serves the entries one by one, and compares each waiting place with a count of the rivals ahead.
async fn assert_places_fall(line: Vec<Buyer>, node: &Node) {
    loop {
        let mut polls = Vec::new();
        for buyer in &line {
            polls.push(buyer.poll().await.ok());
        }
        let Some(offer) = polls.iter().find(|poll| poll["turn_ends"].is_string()) else { return };
        let choices = |at: usize| polls[at]["choices"].as_array().unwrap();
        let waiting: Vec<_> = (0..line.len()).filter(|at| polls[*at]["outcome"] == "waiting").collect();
        let mut next = None;
        for &at in &waiting {
            let rivals = |size| waiting.iter().filter(|other| **other < at && choices(**other).contains(size)).count();
            assert_eq!(
                polls[at]["waiting_place"],
                choices(at).iter().map(rivals).min().unwrap() + 1,
                "place {}",
                at + 1
            );
            next = next.or(choices(at).contains(&offer["product"]).then_some(at));
        }
        let Some(next) = next else { return assert!(waiting.len() < line.len() - 4, "the line hardly moved") };
        node.settle(&offer.string("order"), "cancel").await.ok();
        await_offer(node, &line[next]).await;
    }
}

/// Until the sale's document has it too.
async fn await_offer(node: &Node, buyer: &Buyer) {
    buyer.await_poll("turn", json!(true)).await;
    let won = buyer.poll().await;
    eventually("the offer is published", async || {
        let sale = node.get("/drop/sales/launch").await;
        sale["products"]
            .as_array()
            .unwrap()
            .iter()
            .any(|one| one["id"] == won["product"] && one["offered"] == won["place"])
    })
    .await;
}

async fn place_for_a_size_counts_only_those_who_still_wait_for_it(store: Store) {
    let sizes = json!([{"id": "a", "stock": 1}, {"id": "b", "stock": 1}]);
    let rules = upcoming("lottery", 0, json!({"turn": "1h", "products": sizes}));
    let mut node = Node::start(store.config(rules)).await;
    let (queries, mut entrants) = (["product=a", "product=b", "product=a&product=b"], Vec::new());
    for (buyer, query) in node.buyers("user", 12).iter().zip(queries.iter().cycle()) {
        entrants.push(buyer.choose(query).await);
    }
    node.open().await;
    let line = by_place(entrants).await;
    line[11].await_poll("outcome", json!("waiting")).await;
    assert_places_fall(line, &node).await;
}

async fn offer_is_marked_among_the_orders_until_it_is_confirmed(store: Store) {
    let node = Node::start(store.config(super::with_sale(1, json!({"waitlist": true, "turn": "1h"})))).await;
    let ann = node.buyer("ann").enter().await;
    ann.await_poll("outcome", json!("won")).await;
    assert_eq!(ann.orders().await[0]["offer"], true);
    ann.insist().await;
    assert_eq!(ann.orders().await[0]["offer"], Value::Null);
}
on_both_stores!(
    place_for_a_size_counts_only_those_who_still_wait_for_it,
    offer_is_marked_among_the_orders_until_it_is_confirmed
);
