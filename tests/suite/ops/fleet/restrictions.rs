//! Bans, paused products and the last refusal, across a fleet.

use super::*;

async fn await_code(buyer: &Buyer, code: &str) {
    eventually_eq("the reply to a token request", json!(code), async || buyer.ask_token().await["code"].clone()).await;
}

#[tokio::test]
async fn ban_reaches_every_gateway_cancels_holds_and_outlasts_a_flush_and_a_restart() {
    let (mut fleet, redis) = fleet(2, json!({})).await;
    let bot = fleet.gateways[0].buyer("bot");
    let order = bot.hold().await;
    let printed = fleet.gateways[1].cli(&["ban", "bot"]).await.ok().stdout;
    assert_eq!(printed, format!("User bot is banned.\nOrder {order} is cancelled.\n"));
    fleet.worker.await_units(units(20, 0, 0)).await;
    redis.run("FLUSHALL");
    fleet.gateways[1].restart().await;
    for gateway in &fleet.gateways {
        await_code(&bot.at(gateway), "denied").await;
        await_code(&gateway.buyer("ann"), "ok").await;
    }
    assert_eq!(fleet.worker.admin_get("/users/bot").await.ok()["banned"], true);
    fleet.worker.cli(&["unban", "bot"]).await.ok();
    for gateway in &fleet.gateways {
        await_code(&bot.at(gateway), "ok").await;
    }
}

#[tokio::test]
async fn restore_brings_back_the_bans_of_the_backup_though_redis_and_the_gateway_kept_running() {
    let (Fleet { mut worker, gateways }, _redis) = fleet(1, json!({})).await;
    let [ann, bob] = ["ann", "bob"].map(|user| gateways[0].buyer(user));
    worker.cli(&["backup", "none.db"]).await.ok();
    worker.admin_post("/users/ann/ban").await.ok();
    worker.cli(&["backup", "ann.db"]).await.ok();
    worker.admin_post("/users/ann/unban").await.ok();
    worker.admin_post("/users/bob/ban").await.ok();
    await_code(&bob, "denied").await;
    for (backup, code) in [("ann.db", "denied"), ("none.db", "ok")] {
        worker.kill();
        worker.cli(&["restore", backup]).await.ok();
        worker.restart().await;
        await_code(&bob, "ok").await;
        await_code(&ann, code).await;
    }
}

#[tokio::test]
async fn a_ban_does_not_read_the_earlier_ones() {
    const EARLIER: u64 = 20_000;
    let database = Database::postgres();
    let (mut fleet, _redis) = fleet(1, json!({"ledger": database.url()})).await;
    database.sql(&format!("INSERT INTO bans SELECT n, 1, n FROM generate_series(1, {EARLIER}) n"));
    for n in 0..20 {
        fleet.worker.admin_post(&format!("/users/bot{n}/ban")).await.ok();
    }
    await_code(&fleet.gateways[0].buyer("bot19"), "denied").await;
    // A session has reported its counts once it has ended.
    fleet.worker.stop().await;
    let others = "SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'dropgate'";
    eventually("the worker's sessions end", async || database.sql(others) == "0").await;
    let read = database.sql("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'bans'");
    assert!((EARLIER..5 * EARLIER).contains(&read.parse().unwrap()), "{read} rows were read");
}

#[tokio::test]
async fn paused_product_is_not_sold_while_its_holders_pay_and_the_others_sell() {
    let products = json!([{"id": PRODUCT, "stock": 5}, {"id": "case", "stock": 5}]);
    for store in [Store::ledger(), Store::redis()] {
        let mut node = Node::start(store.config(json!({"sales": [{"id": SALE, "products": products}]}))).await;
        let (holder, late) = (node.buyer("ann"), node.buyer("bob"));
        let (order, token) = (holder.hold().await, late.token().await);
        node.admin_post("/sales/launch/pause?product=nothing").await.expect(404, "not_found");
        node.cli(&["pause", SALE, "--product", PRODUCT]).await.ok();
        await_code(&late, "paused").await;
        node.restart().await;
        late.buy(&token).await.expect(409, "paused");
        assert_eq!(late.state().await["state"], "paused");
        let sale = node.get("/drop/sales/launch").await;
        assert_eq!(
            json!([sale["state"], sale["products"][0]["paused"], sale["products"][1]["paused"]]),
            json!(["open", true, false])
        );
        late.product("case").hold().await;
        node.settle(&order, "pay").await.ok();
        node.cli(&["resume", SALE, "--product", PRODUCT]).await.ok();
        await_code(&late, "ok").await;
        late.hold().await;
    }
}

#[tokio::test]
async fn support_learns_the_last_refusal_from_whichever_gateway_gave_it() {
    let (fleet, _redis) = fleet(2, stock(1)).await;
    let last =
        async |user: &str| fleet.gateways[0].admin_get(&format!("/users/{user}")).await.ok()["last_refusal"].clone();
    fleet.gateways[0].buyer("ann").hold().await;
    fleet.gateways[1].buyer("bob").purchase().await.expect(409, "sold_out");
    eventually_eq("the refusal", json!("sold_out"), async || last("bob").await["code"].clone()).await;
    assert_eq!((last("ann").await, last("nobody").await), (Value::Null, Value::Null));
    fleet.worker.admin_post("/sales/launch/pause").await.ok();
    await_code(&fleet.gateways[1].buyer("eve"), "paused").await;
    let refusal = last("eve").await;
    assert_eq!(json!([refusal["code"], refusal["check"], refusal["verified"]]), json!(["paused", "window", false]));
}
