//! A buyer's holds as a basket: filling it, its one deadline, and releasing an item.

use reqwest::Method;

use crate::harness::*;
use crate::store::shop::*;

on_both_stores!(
    a_buyer_releases_only_their_own_unpaid_order,
    holds_share_the_latest_deadline,
    a_win_leaves_the_click_limit_free_for_another_product,
);

/// The patch for a sale of five jackets, caps and scarves, with `settings` merged into it.
pub fn clothes(settings: Value) -> Value {
    let products = ["jacket", "cap", "scarf"].map(|id| json!({"id": id, "stock": 5, "price": 100}));
    selling(0, merged(json!({"products": products}), settings))
}

impl Buyer {
    pub async fn release(&self, order: &str) -> Reply {
        send_until_known(self.sale_request(Method::DELETE, &format!("/orders/{order}"))).await
    }

    pub async fn sale_orders(&self) -> Vec<Value> {
        let reply = send_until_known(self.sale_request(Method::GET, "/orders")).await.ok();
        reply["orders"].as_array().unwrap().clone()
    }
}

async fn a_buyer_releases_only_their_own_unpaid_order(store: Store) {
    let node = Node::start(store.config(selling(1, json!({})))).await;
    let (ann, bob) = (node.buyer("ann"), node.buyer("bob"));
    // With Redis it is still queued.
    let order = ann.insist().await;
    bob.release(&order).await.expect(404, "not_found");
    ann.release("no-order").await.expect(404, "not_found");
    for _ in 0..2 {
        assert_eq!(ann.release(&order).await.expect(200, "ok")["status"], "cancelled");
    }
    let order = bob.insist().await;
    node.settle(&order, "pay").await.ok();
    assert_eq!(bob.release(&order).await.expect(409, "not_held")["status"], "paid");
    node.await_units(units(0, 0, 1)).await;
}

#[tokio::test]
async fn a_gateway_without_the_ledger_releases_an_order() {
    let fleet_store = Store::redis();
    let fleet = Fleet::start(1, fleet_store.config(selling(1, json!({})))).await;
    let ann = fleet.gateways[0].buyer("ann");
    assert_eq!(ann.release(&ann.hold().await).await.ok()["status"], "cancelled");
    fleet.worker.await_units(units(1, 0, 0)).await;
}

async fn holds_share_the_latest_deadline(store: Store) {
    let node = Node::start(store.config(clothes(json!({"pay_within": "1h", "waitlist": true, "turn": "10m"})))).await;
    let (ann, bob) = (node.buyer("ann"), node.buyer("bob"));
    ann.product("jacket").hold().await;
    bob.product("jacket").hold().await;
    ann.product("cap").hold().await;
    let await_deadlines = async |count| {
        eventually(&format!("she has {count} deadlines"), async || {
            let deadlines = distinct(&ann.sale_orders().await, "pay_by");
            if deadlines.len() == count { Ok(deadlines.into_iter().max().unwrap()) } else { Err(deadlines) }
        })
        .await
    };
    let latest = await_deadlines(1).await;
    assert!(bob.sale_orders().await[0]["pay_by"].as_str().unwrap() < latest.as_str());

    // An offer joins in once it is taken up.
    send_until_known(ann.sale_request(Method::POST, "/entry?product=scarf")).await.ok();
    assert_eq!(await_deadlines(2).await, latest);
    eventually("her turn", async || ann.own_entry().await["turn"] == true).await;
    ann.product("scarf").insist().await;
    assert!(await_deadlines(1).await > latest);
    node.await_units(units(11, 4, 0)).await;
}

async fn a_win_leaves_the_click_limit_free_for_another_product(store: Store) {
    let node = Node::start(store.config(merged(json!({"limits": {"user": "1/h"}}), clothes(json!({}))))).await;
    let (ann, bob) = (node.buyer("ann"), node.buyer("bob"));
    for product in ["jacket", "cap"] {
        ann.product(product).hold().await;
        ann.product(product).ask_token().await.expect(429, "rate_limited");
    }
    ann.product("scarf").token().await;
    ann.product("scarf").ask_token().await.expect(429, "rate_limited");
    bob.product("jacket").token().await;
    bob.product("cap").ask_token().await.expect(429, "rate_limited");
}
