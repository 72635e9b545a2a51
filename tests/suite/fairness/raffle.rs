//! A lottery of sizes: choices, offers, outcomes, events, and checking who got what.

use std::time::Duration;

use reqwest::Method;

use super::{by_place, upcoming};
use crate::harness::*;
use crate::store::events::Hook;

fn shoe(sizes: Value, settings: Value) -> Value {
    upcoming("lottery", 0, merged(json!({"turn": "1h", "pay_within": "2h", "products": sizes}), settings))
}

fn two_sizes(settings: Value) -> Value {
    shoe(json!([{"id": "s42", "stock": 1}, {"id": "s 43", "stock": 1}]), settings)
}

async fn enter_with(node: &Node, queries: &[&str]) -> Vec<Buyer> {
    let mut entrants = Vec::new();
    for (buyer, query) in node.buyers("user", queries.len()).iter().zip(queries) {
        entrants.push(buyer.choose(query).await);
    }
    entrants
}

async fn exported(node: &Node) -> Vec<Value> {
    let lines = node.cli(&["entries", SALE, "--json"]).await.ok().stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn raffle_goes_from_choices_to_one_outcome_each(store: Store) {
    let hook = Hook::start();
    let mut node = Node::start(store.config(merged(two_sizes(json!({})), json!({"events": hook.setting()})))).await;
    let entrants = enter_with(&node, &["product=s42&product=s+43"; 4]).await;
    assert_eq!(entrants[0].poll().await["outcome"], "pending");
    node.open().await;
    let line = by_place(entrants).await;
    line[1].await_poll("turn", json!(true)).await;
    line[2].await_poll("outcome", json!("waiting")).await;
    let (first, second) = (line[0].poll().await, line[1].poll().await);
    assert_eq!([&first["outcome"], &first["product"], &second["product"]], ["won", "s42", "s 43"]);

    let events = hook.await_events(3).await;
    let offer = &events.iter().find(|event| event["data"]["order"] == first["order"]).unwrap()["data"];
    assert_eq!([&offer["offer"], &offer["pay_by"]], [&json!(true), &first["turn_ends"]]);
    assert!(events.iter().any(|event| event["type"] == "sale.drawn" && event["data"]["sale"] == SALE));
    let sale = node.get("/drop/sales/launch").await;
    assert_eq!(sale.header("cache-control"), Some("public, max-age=1"));
    let products = &sale["products"];
    assert_eq!([&products[0]["offered"], &products[1]["offered"]], [1, 2]);

    // Neither a pause nor a repeat costs the winner their order, or makes another.
    node.admin_post("/sales/launch/pause").await.ok();
    let (winner, token) = (line[0].product("s42"), line[0].product("s42").token().await);
    let order = winner.buy(&token).await.expect(202, "ordered");
    assert!(order["order"] == first["order"] && order.string("pay_by") > first.string("turn_ends"));
    assert_eq!(winner.buy(&token).await["pay_by"], order["pay_by"]);
    assert_eq!(winner.poll().await["turn_ends"], Value::Null);
    node.admin_post("/sales/launch/resume").await.ok();

    node.settle(&first.string("order"), "pay").await.ok();
    node.settle(&second.string("order"), "cancel").await.ok();
    line[2].await_poll("product", json!("s 43")).await;
    // A link in an e-mail is enough.
    node.settle(&line[2].poll().await.string("order"), "pay").await.ok();
    for (buyer, outcome) in line.iter().zip(["won", "lapsed", "won", "lost"]) {
        buyer.await_poll("outcome", json!(outcome)).await;
        assert!(exported(&node).await.iter().any(|row| row["user"] == *buyer.user && row["outcome"] == outcome));
    }
    assert!(node.cli(&["entries", SALE]).await.ok().stdout.contains(",s42|s 43,1,lost,,\n"));
    assert_eq!(node.audit(SALE).await["ok"], true);

    node.amend(json!({"closes": time_in(0.0)})).await;
    eventually("the sale's end", async || hook.accepted().iter().any(|event| event["type"] == "sale.ended")).await;
    assert_eq!(line[0].poll().await["outcome"], "won");
}

async fn choices_change_until_entries_close_and_are_found_without_a_receipt(store: Store) {
    let sizes = json!([{"id": "s42", "stock": 3, "per_user": 2}, {"id": "s43", "stock": 1}]);
    let mut node = Node::start(store.config(shoe(sizes, json!({})))).await;
    let (ann, bob) = (node.buyer("ann"), node.buyer("bob"));
    let nobody = ann.poll().await.expect(404, "not_found");
    for query in ["product=s42&product=s42", "quantity=3", "quantity=0", "size=42", "product="] {
        ann.ask_choices(query).await.expect(400, "bad_request");
    }
    ann.ask_choices("product=s99").await.expect(404, "unknown_product");

    let receipt = ann.ask_choices("product=s43").await.string("receipt");
    assert_eq!(ann.ask_choices("product=s42&quantity=2").await["receipt"], receipt);
    ann.ask_entry().await.ok();
    bob.choose("product=s42&quantity=2").await;
    store.redis.iter().for_each(|redis| redis.run("FLUSHALL"));
    let own = ann.poll().await.ok();
    assert_eq!(json!([own["receipt"], own["choices"], own["quantity"]]), json!([receipt, ["s42"], 2]));
    assert!(own["account"] == nobody["account"] && own["account"] != bob.poll().await["account"]);
    assert_eq!(send_until_known(ann.sale_request(Method::GET, "/orders")).await["account"], own["account"]);

    node.open().await;
    let line = by_place(vec![ann.enter().await, bob.enter().await]).await;
    ann.ask_choices("product=s43").await.expect(409, "closed");
    for (buyer, quantity) in line.iter().zip([2, 1]) {
        buyer.await_poll("outcome", json!("won")).await;
        assert_eq!(buyer.product("s42").orders().await[0]["quantity"], quantity);
    }
    // Nobody wanted this size.
    line[1].product("s43").insist().await;
}

async fn both_checkers_recompute_who_got_what(store: Store) {
    let sizes = json!([{"id": "a", "stock": 3, "per_user": 2}, {"id": "b", "stock": 4}, {"id": "c", "stock": 20}]);
    let mut node = Node::start(store.config(shoe(sizes, json!({})))).await;
    let queries = ["product=c", "product=a&quantity=2", "product=b&product=a", "", "product=a&product=c"];
    let entrants = enter_with(&node, &queries.repeat(4)).await;
    node.get("/drop/sales/launch/draw/entries").await.expect(409, "not_open");
    node.patch(json!({"deny": {"users": ["user0"]}}));
    node.open().await;
    eventually("the offers are made", async || node.draw_record().await["products"].is_array()).await;
    assert_ne!(entrants[1].poll().await["outcome"], "pending");

    let (url, rows) = (node.url("/drop/sales/launch/draw"), exported(&node).await);
    assert_eq!(rows[0]["outcome"], "lost");
    let (record, orders) = (node.write("draw.json", node.draw_record().await.text), node.ledger_orders(SALE).await);
    let args = [record.to_str().unwrap(), "--entries", &format!("{url}/entries")];
    let lines = python("examples/verify_draw.py", &args).await.ok().stdout;
    assert_eq!(lines.lines().count(), 20);
    for (row, line) in rows.iter().zip(lines.lines()) {
        let order = orders.iter().find(|order| order["order"] == row["order"]);
        let gets =
            order.map_or("gets nothing".into(), |order| format!("gets {} of {}", order["quantity"], order["product"]));
        assert!(line.ends_with(&format!("place {}, {}", row["place"], gets.replace('"', ""))), "{line} {row}");
        let output = node.cli(&["draw", "verify", &url, &row["number"].to_string()]).await.ok();
        assert!(output.stdout.contains(&gets), "{output:?} {row}");
    }
    assert_eq!(node.cli(&["draw", "verify", &url, "21"]).await.code, 1);
    assert_eq!(python("examples/verify_draw.py", &[args[0], "21"]).await.code, 1);
}

async fn each_wave_goes_to_the_next_places(store: Store) {
    let settings = json!({"turn": "1h", "release": {"share": 0.5, "every": "1s"}});
    let mut node = Node::start(store.config(upcoming("lottery", 4, settings))).await;
    let line = super::line_up(&mut node, 6).await;
    for (buyer, outcome) in line.iter().zip(["won", "won", "won", "won", "waiting", "waiting"]) {
        buyer.await_poll("outcome", json!(outcome)).await;
    }
}

on_both_stores!(
    raffle_goes_from_choices_to_one_outcome_each,
    choices_change_until_entries_close_and_are_found_without_a_receipt,
    both_checkers_recompute_who_got_what,
    each_wave_goes_to_the_next_places
);

#[tokio::test]
async fn offers_reach_a_gateway_without_a_ledger_and_survive_a_loss_of_redis() {
    let store = Store::redis();
    let rules = store.config(two_sizes(json!({})));
    let mut worker = Node::start_as("worker", rules.clone()).await;
    let gateway = Node::start_as("gateway", rules).await;
    let entrants = enter_with(&gateway, &["product=s42"; 3]).await;
    worker.amend(json!({"opens": time_in(0.0)})).await;
    eventually("the sale opens", async || gateway.get("/drop/sales/launch").await["state"] != "upcoming").await;
    let line = by_place(entrants).await;
    line[0].await_poll("turn", json!(true)).await;
    let order = line[0].product("s42").hold().await;

    store.redis.as_ref().unwrap().run("FLUSHALL");
    let own = line[0].poll().await;
    assert_eq!(json!([own["order"], own["turn_ends"], own["choices"]]), json!([order, null, ["s42"]]));
    worker.settle(&order, "cancel").await.ok();
    line[1].await_poll("outcome", json!("won")).await;
    line[2].product("s42").purchase().await.expect(409, "not_your_turn");
}

const TURN: Duration = Duration::from_secs(10);

/// `fail` gets Redis, the gateway, the worker and the order, and takes longer than the offer had left.
async fn offer_outlasts(fail: impl AsyncFnOnce(&Redis, &Node, &mut Node, &str)) {
    let store = Store::redis();
    let rules = store.config(two_sizes(json!({"turn": format!("{}s", TURN.as_secs())})));
    let mut worker = Node::start_as("worker", rules.clone()).await;
    let gateway = Node::start_as("gateway", rules).await;
    let entrants = enter_with(&gateway, &["product=s42"; 2]).await;
    worker.amend(json!({"opens": time_in(0.0)})).await;
    let offer = worker.await_winners(1).await.remove(0);

    fail(store.redis.as_ref().unwrap(), &gateway, &mut worker, offer["order"].as_str().unwrap()).await;
    worker.await_log("holds and turns are stopped").await;
    let winner = entrants.iter().find(|buyer| offer["user"] == *buyer.user).unwrap().product("s42");
    let token = eventually("a token", async || winner.ask_token().await["token"].as_str().map(String::from)).await;
    let order = winner.buy(&token).await.expect(202, "ordered");
    assert_eq!([&order["order"], &order["status"]], [&offer["order"], &json!("held")]);
}

#[tokio::test]
async fn offer_outlasts_an_outage_of_redis_and_an_extension_during_it_adds_to_what_was_left() {
    offer_outlasts(async |redis, _, worker, order| {
        redis.signal(Signal::STOP);
        tokio::time::sleep(TURN + Duration::from_secs(2)).await;
        let extended = worker.admin_post(&format!("/orders/{order}/extend?by=1s")).await.ok();
        assert!(extended.string("pay_by") > time_in(1.0), "{extended:?}");
        redis.signal(Signal::CONT);
    })
    .await;
}

#[tokio::test]
async fn offer_outlasts_an_outage_of_every_gateway_and_a_restart_of_the_worker_during_it() {
    offer_outlasts(async |_, gateway, worker, _| {
        gateway.signal(Signal::STOP);
        worker.await_log("holds and turns are stopped").await;
        worker.restart().await;
        tokio::time::sleep(TURN).await;
        gateway.signal(Signal::CONT);
    })
    .await;
}

#[tokio::test]
async fn draw_does_not_wait_for_a_paused_product_that_was_removed() {
    let mut node = Node::start(config(two_sizes(json!({})))).await;
    let entrants = enter_with(&node, &["product=s42"]).await;
    node.admin_post("/sales/launch/pause?product=s+43").await.ok();
    node.amend(json!({"products": [{"id": "s42", "stock": 1}]})).await;
    node.open().await;
    entrants[0].await_poll("outcome", json!("won")).await;
}

#[tokio::test]
async fn units_that_a_reload_adds_are_offered_by_its_own_deny_list() {
    let mut node = Node::start(config(two_sizes(json!({})))).await;
    let entrants = enter_with(&node, &["product=s42"; 3]).await;
    node.open().await;
    let line = by_place(entrants).await;
    line[0].await_poll("outcome", json!("won")).await;
    node.patch(json!({"deny": {"users": [*line[1].user]}}));
    node.amend(json!({"products": [{"id": "s42", "stock": 2}, {"id": "s 43", "stock": 1}]})).await;
    line[2].await_poll("outcome", json!("won")).await;
}

#[tokio::test]
async fn one_per_cannot_be_added_once_buyers_have_entered() {
    let mut node = Node::start(config(two_sizes(json!({})))).await;
    node.amend(json!({"one_per": ["phone"]})).await;
    node.buyer("ann").claims(json!({"phone": "1"})).choose("product=s42").await;
    node.config["sales"][0]["one_per"] = json!(["phone", "device"]);
    let refusal = node.reload().await.expect(409, "refused").string("message");
    assert!(refusal.contains("one_per: a claim cannot be added"), "{refusal}");
}
