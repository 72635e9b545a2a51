//! Who did what, and when.

use reqwest::Method;

use super::{fleet, stock};
use crate::harness::*;
use crate::ops::scopes::{secret_of, tokens};

#[tokio::test]
async fn every_change_and_action_is_stored_with_who_when_and_what() {
    let (mut fleet, _redis) = fleet(1, json!({"admin": {"tokens": tokens()}})).await;
    let (order, started) = (fleet.gateways[0].buyer("ann").hold().await, time_in(0.0));
    fleet.gateways[0].patch(stock(10));
    let gateway = &fleet.gateways[0];
    let post = |name, path: String| {
        send(gateway.http.request(Method::POST, gateway.admin_url(&path)).bearer_auth(secret_of(name)))
    };
    post("operate", "/reload".into()).await.ok();
    post("operate", "/sales/launch/pause".into()).await.ok();
    post("checkout", format!("/orders/{order}/pay")).await.ok();
    post("support", format!("/orders/{order}/cancel")).await.expect(409, "conflict");
    fleet.worker.signal(Signal::HUP);

    let actions = async |query: &str| {
        let history = gateway.admin_get(&format!("/history{query}")).await.ok();
        let actions = history["actions"].as_array().unwrap().iter().rev();
        actions.map(|one| json!([one["who"], one["call"], one["target"], one["status"]])).collect::<Value>()
    };
    let cancel = json!(["support", "POST /orders/{id}/cancel", order, 409]);
    let expected = json!([
        ["operate", "POST /reload", "", 200],
        ["operate", "POST /sales/{sale}/pause", SALE, 200],
        cancel,
        ["SIGHUP", "POST /reload", "", 200],
    ]);
    eventually_eq("the actions", expected, async || actions("").await).await;
    assert_eq!(
        actions(&format!("?target={order}")).await,
        json!([["checkout", "POST /orders/{id}/pay", order, 200], cancel])
    );
    assert_eq!(actions(&format!("?before={started}")).await, json!([]));

    fleet.worker.restart().await;
    let revision = &gateway.admin_get("/history?limit=1").await.ok()["revisions"][0];
    assert_eq!((&revision["revision"], &revision["who"]), (&json!(2), &json!("operate")));
    assert_eq!(revision["changes"], json!(["sales.launch.products.phone.stock: 20 -> 10"]));
    assert!(revision["at"].as_str() >= Some(&started));
    assert!(revision["process"].as_str().unwrap().ends_with(&format!(":{}", gateway.admin_address.port())));
    let printed = gateway.cli(&["history"]).await.ok().stdout;
    assert!(printed.contains("revision 2, by reload") && printed.contains("pause launch"), "{printed}");
}

#[tokio::test]
async fn a_pause_while_no_worker_runs_reaches_the_history_though_its_gateway_dies() {
    let (mut fleet, redis) = fleet(1, json!({})).await;
    fleet.worker.kill();
    fleet.gateways[0].admin_post("/sales/launch/pause").await.ok();
    eventually("Redis has it", async || !redis.query::<Vec<String>>(&["KEYS", "*:actions"]).is_empty()).await;
    fleet.gateways[0].kill();
    fleet.worker.restart().await;
    assert_eq!(fleet.worker.admin_get("/history").await.ok()["actions"][0]["target"], SALE);
}
