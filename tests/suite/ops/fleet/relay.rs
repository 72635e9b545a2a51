//! Calls at a gateway that a worker answers.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;

use super::*;

#[tokio::test]
async fn four_hundred_callers_at_once_pay_at_a_gateway() {
    let (fleet, _redis) = fleet(1, stock(400)).await;
    let gateway = &fleet.gateways[0];
    crowd(&gateway.buyers("user", 400)).await;
    let orders = distinct(&fleet.worker.await_winners(400).await, "order");
    let pay = async |order: &String| gateway.admin_post(&format!("/orders/{order}/pay")).await.ok();
    join_all(orders.iter().map(pay)).await;
    fleet.worker.await_units(units(0, 0, 400)).await;
}

#[tokio::test]
async fn a_payment_counts_from_when_it_reached_the_gateway() {
    let (fleet, redis) = fleet(1, selling(100, json!({"pay_within": "2s"}))).await;
    let (gateway, mut names) = (&fleet.gateways[0], (0..).map(|n| format!("user{n}")));
    let until = async |at: Timestamp| eventually("the time has come", async || Timestamp::now() > at).await;
    // A round counts only if the busy machine got the call to the gateway in time.
    let paid = eventually("a payment is in time", async || {
        let order = gateway.buyer(&names.next().unwrap()).insist().await;
        let path = format!("/orders/{order}");
        let pay_by = eventually("it is held", async || gateway.admin_get(&path).await["pay_by"].as_str()?.parse().ok());
        let pay_by: Timestamp = pay_by.await;
        until(pay_by - Duration::from_millis(200)).await;
        fleet.worker.signal(Signal::STOP);
        let (paid, is_in_time) = tokio::join!(gateway.settle(&order, "pay"), async {
            until(pay_by + Duration::from_millis(400)).await;
            let by = pay_by.as_millisecond().to_string();
            let in_time: u32 = redis.query(&["ZCOUNT", "dropgate:1:{fleet}:unanswered", "0", &format!("({by}")]);
            fleet.worker.signal(Signal::CONT);
            in_time == 1
        });
        is_in_time.then_some(paid)
    });
    assert_eq!(paid.await.ok()["status"], "paid");
}

#[tokio::test]
async fn a_call_that_no_worker_takes_is_withdrawn() {
    let (mut fleet, _redis) = fleet(1, json!({})).await;
    let order = fleet.gateways[0].buyer("ann").hold().await;
    fleet.worker.stop().await;
    let reply = fleet.gateways[0].admin_post(&format!("/orders/{order}/cancel")).await.expect(503, "unavailable");
    assert!(reply.text.contains("nothing was done"), "{}", reply.text);
    fleet.worker.restart().await;
    fleet.gateways[0].settle(&order, "pay").await.ok();
}
