//! Leaving a waiting list or a lottery, and declining an offer.

use reqwest::Method;

use super::{enter_all, upcoming, with_sale};
use crate::harness::*;

on_both_stores!(one_who_leaves_the_list_or_declines_makes_way_for_the_next, a_lottery_can_be_left_until_it_is_drawn);

impl Buyer {
    async fn withdraw(&self) -> Reply {
        send_until_known(self.sale_request(Method::DELETE, "/entry")).await
    }
}

async fn one_who_leaves_the_list_or_declines_makes_way_for_the_next(store: Store) {
    let node = Node::start(store.config(with_sale(1, json!({"waitlist": true, "turn": "1h"})))).await;
    let first = node.buyer("first");
    let order = first.hold().await;
    let [leaver, decliner, last] = &enter_all(&node.buyers("user", 3)).await[..] else { unreachable!() };
    for buyer in [leaver, leaver, &first] {
        buyer.withdraw().await.expect(200, "ok");
    }
    leaver.poll().await.expect(404, "not_found");

    first.release(&order).await.ok();
    decliner.await_poll("outcome", json!("won")).await;
    decliner.release(&decliner.poll().await.string("order")).await.ok();
    last.await_poll("outcome", json!("won")).await;
    assert_eq!(leaver.orders().await, [] as [Value; 0]);

    assert_eq!(leaver.ask_entry().await.ok()["number"], 1);
    last.release(&last.poll().await.string("order")).await.ok();
    leaver.await_poll("outcome", json!("won")).await;
}

async fn a_lottery_can_be_left_until_it_is_drawn(store: Store) {
    let mut node = Node::start(store.config(upcoming("lottery", 3, json!({"turn": "1h"})))).await;
    let [leaver, returner, stayer] = &enter_all(&node.buyers("user", 3)).await[..] else { unreachable!() };
    leaver.withdraw().await.ok();
    returner.withdraw().await.ok();
    returner.ask_entry().await.ok();
    node.open().await;

    returner.await_poll("outcome", json!("won")).await;
    stayer.await_poll("outcome", json!("won")).await;
    stayer.withdraw().await.expect(409, "closed");
    leaver.ask_entry().await.expect(409, "closed");
    assert_eq!(node.ledger_orders(SALE).await.len(), 2);
    let published = send_until_known(stayer.sale_request(Method::GET, "/draw/entries?from=1")).await.ok();
    let passed = published["entries"].as_array().unwrap().iter().map(|entry| entry["passed"] == true);
    assert!(passed.eq([true, false, false]));
}

#[tokio::test]
async fn a_queue_has_no_entry_to_withdraw() {
    let node = Node::start(config(upcoming("queue", 1, json!({})))).await;
    node.buyer("ann").enter().await.withdraw().await.expect(404, "not_found");
}
