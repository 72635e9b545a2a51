//! Guests' ids cost nothing, so an address may have only so many of their unpaid orders.

use futures_util::{StreamExt, stream};

use super::guests::easy_challenge;
use super::holds::clothes;
use crate::harness::*;
use crate::store::shop::*;

const MOST_HOLDS: usize = 10;

on_both_stores!(an_address_gets_room_again_as_its_orders_end, a_lottery_passes_over_the_guests_of_a_full_address);

fn behind_a_proxy(patch: Value) -> Value {
    merged(json!({"trusted_proxies": ["127.0.0.1"]}), patch)
}

async fn guest_from(node: &Node, address: &str) -> Buyer {
    node.guest().await.header("X-Forwarded-For", address)
}

/// Each of `count` new guests from one address clicks once, and the gateways take turns.
async fn flood(gateways: &[Node], count: usize, products: &[&str]) -> Vec<Reply> {
    let click = async |n: usize| {
        let guest = guest_from(&gateways[n % gateways.len()], "192.0.2.1").await;
        guest.product(products[n / gateways.len() % products.len()]).purchase().await
    };
    stream::iter(0..count).map(click).buffer_unordered(64).collect().await
}

async fn held(node: &Node) -> usize {
    node.ledger_orders(SALE).await.iter().filter(|order| order["status"] == "held").count()
}

#[tokio::test]
async fn ten_thousand_guests_from_one_address_hold_ten_orders_on_a_fleet() {
    let (store, ids) = (Store::redis(), ["jacket", "cap", "scarf"]);
    let products = ids.map(|id| json!({"id": id, "stock": 1000, "buckets": 2}));
    let settings = behind_a_proxy(selling(0, json!({"guests": true, "products": products})));
    let fleet = Fleet::start(2, store.config(merged(settings, json!({"threads": 2})))).await;
    let replies = flood(&fleet.gateways, 10_000, &ids).await;
    assert_eq!(count(&replies, "ordered") + count(&replies, "guest_limit"), replies.len());
    fleet.worker.await_units(units(3000 - MOST_HOLDS as u64, MOST_HOLDS as u64, 0)).await;
    guest_from(&fleet.gateways[0], "192.0.2.2").await.product("cap").hold().await;
}

async fn an_address_gets_room_again_as_its_orders_end(store: Store) {
    let settings = merged(json!({"limits": {"guest_holds": 2}}), selling(50, json!({"guests": true})));
    let node = Node::start(store.config(behind_a_proxy(settings))).await;
    let replies = flood(std::slice::from_ref(&node), 40, &[PRODUCT]).await;
    assert_eq!((count(&replies, "ordered"), count(&replies, "guest_limit")), (2, 38));
    node.buyer("ann").header("X-Forwarded-For", "192.0.2.1").hold().await;

    for (order, action) in acknowledged(&replies).iter().zip(["pay", "cancel"]) {
        let guest = guest_from(&node, "192.0.2.1").await;
        guest.purchase().await.expect(409, "guest_limit");
        node.settle(order, action).await.ok();
        guest.await_status(&guest.insist().await, "held").await;
    }
    // The ledger still counts what Redis has forgotten.
    store.redis.iter().for_each(|redis| redis.run("FLUSHALL"));
    flood(std::slice::from_ref(&node), 10, &[PRODUCT]).await;
    node.await_units(units(46, 3, 1)).await;
}

async fn a_lottery_passes_over_the_guests_of_a_full_address(store: Store) {
    let lottery = json!({"guests": true, "mode": "lottery", "opens": time_in(3600.0), "challenge": easy_challenge()});
    let settings = merged(json!({"limits": {"guest_holds": 2}}), clothes(lottery));
    let mut node = Node::start(store.config(behind_a_proxy(settings))).await;
    let mut guests = Vec::new();
    for address in ["192.0.2.1"; 6].into_iter().chain(["192.0.2.2"]) {
        guests.push(guest_from(&node, address).await);
        guests.last().unwrap().enter_with_work().await.ok();
    }
    node.config["sales"][0]["opens"] = time_in(0.2).into();
    node.reload().await.ok();
    eventually("the neighbour wins", async || guests[6].own_entry().await["outcome"] == "won").await;
    assert_eq!(held(&node).await, 3);
}

#[tokio::test]
async fn a_waiting_list_asks_guests_for_their_work_at_the_entry() {
    let settings = json!({"guests": true, "waitlist": true, "challenge": easy_challenge()});
    let node = Node::start(config(selling(1, settings))).await;
    let guest = node.guest().await;
    send(guest.sale_request(reqwest::Method::POST, "/entry")).await.expect(403, "challenge_required");
    guest.enter_with_work().await.ok();
    eventually("the guest is offered the unit", async || guest.own_entry().await["outcome"] == "won").await;
}
