//! Sales to which nothing happens cost Redis almost nothing, and wake when something does.

use std::time::{Duration, Instant};

use super::*;

async fn await_quiet(redis: &Redis, most_per_second: f64) {
    within(Duration::from_secs(120), "Redis is quiet", async || {
        let (before, started) = (redis.commands_processed(), Instant::now());
        tokio::time::sleep(Duration::from_secs(3)).await;
        let rate = (redis.commands_processed() - before) / started.elapsed().as_secs_f64();
        if rate <= most_per_second { Ok(()) } else { Err(rate.to_string()) }
    })
    .await;
}

#[tokio::test]
async fn hundred_idle_sales_take_at_most_200_commands_a_second() {
    let products: Vec<_> = (0..50).map(|n| json!({"id": format!("p{n}"), "stock": 3})).collect();
    let sales: Vec<_> = (0..100).map(|n| json!({"id": format!("s{n}"), "products": products})).collect();
    let redis = Redis::start();
    let node = Node::start(config(json!({"redis": redis.url(), "sales": sales, "limits": {"user": "10/s"}}))).await;
    let buyer = node.buyer("ann").sale("s99");
    within(Duration::from_secs(120), "the last sale is open", async || buyer.product("p49").state().await["left"] == 3)
        .await;
    await_quiet(&redis, 200.0).await;
    buyer.product("p7").hold().await;
}

#[tokio::test]
async fn idle_gateway_sees_returned_stock_a_pause_and_a_flush() {
    let (fleet, redis) = fleet(1, stock(1)).await;
    let gateway = &fleet.gateways[0];
    let order = gateway.buyer("ann").hold().await;
    gateway.await_left(0).await;
    await_quiet(&redis, 150.0).await;
    fleet.worker.settle(&order, "cancel").await.ok();
    gateway.await_left(1).await;
    await_quiet(&redis, 150.0).await;
    fleet.worker.admin_post("/sales/launch/pause").await.ok();
    gateway.await_state("paused").await;
    fleet.worker.admin_post("/sales/launch/resume").await.ok();
    gateway.await_state("open").await;
    await_quiet(&redis, 150.0).await;
    redis.run("FLUSHALL");
    gateway.buyer("bob").insist().await;
}
