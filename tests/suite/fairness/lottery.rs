//! The lottery.

use futures_util::future::join_all;

use super::{line_up, upcoming, with_pacer};
use crate::harness::*;

async fn turns(line: &[Buyer]) -> Vec<bool> {
    join_all(line.iter().map(Buyer::poll)).await.iter().map(|reply| reply["turn"] == true).collect()
}

async fn as_many_win_as_there_are_units_and_entries_close(store: Store) {
    let mut node = Node::start(store.config(with_pacer(upcoming("lottery", 3, json!({"turn": "1h"}))))).await;
    let line = line_up(&mut node, 6).await;
    node.buyer("late").ask_entry().await.expect(409, "closed");
    eventually_eq("turns", vec![true, true, true, false, false, false], async || turns(&line).await).await;

    // The winners' units wait for them, however fast the others are.
    for winner in &line[..3] {
        node.await_turns_elsewhere(2).await;
        assert_eq!(line[3].ask_token().await.status, 409);
        winner.hold().await;
    }
    assert_eq!(turns(&line[3..]).await, [false; 3]);
}
on_both_stores!(as_many_win_as_there_are_units_and_entries_close);

async fn assert_unpaid_unit_goes_to_the_next_in_line(base: Value) {
    let mut node = Node::start(merged(base, upcoming("lottery", 2, json!({"turn": "1h"})))).await;
    let line = line_up(&mut node, 5).await;
    line[1].await_poll("turn", json!(true)).await;
    let order = line[0].hold().await;
    node.settle(&order, "cancel").await.ok();

    line[2].await_poll("turn", json!(true)).await;
    eventually("the next in line buys", async || line[2].purchase().await.status == 202).await;
    line[1].hold().await;
    assert_eq!(turns(&line[3..]).await, [false; 2]);
}

async fn lottery_loaded_with_a_past_date_takes_entries_once_it_is_postponed(store: Store) {
    let mut node = Node::start(store.config(upcoming("lottery", 1, json!({"opens": time_in(-60.0)})))).await;
    let seed =
        eventually("the draw is made", async || node.draw_record().await["seed"].as_str().map(String::from)).await;
    node.amend(json!({"opens": time_in(3600.0)})).await;
    eventually("the draw is open again", async || node.draw_record().await["seed"].is_null()).await;
    let line = line_up(&mut node, 3).await;
    line[0].await_poll("turn", json!(true)).await;
    assert_ne!(node.draw_record().await["seed"], seed);

    // A draw that people were in stands.
    node.amend(json!({"opens": time_in(3600.0)})).await;
    node.buyer("late").ask_entry().await.expect(409, "closed");
    assert_eq!(line[0].place().await, 1);
}
on_both_stores!(lottery_loaded_with_a_past_date_takes_entries_once_it_is_postponed);

#[tokio::test]
async fn unit_that_returns_to_a_removed_product_calls_nobody() {
    let products = |ids: &[&str]| json!({"turn": "1h", "per_user": 1, "products": ids.iter().map(|id| json!({"id": id, "stock": 1})).collect::<Vec<_>>()});
    let mut node = Node::start(config(upcoming("lottery", 0, products(&[PRODUCT, "case"])))).await;
    let line = line_up(&mut node, 4).await;
    line[1].await_poll("turn", json!(true)).await;
    let (case, phone) = (line[0].product("case").hold().await, line[1].hold().await);
    node.amend(products(&[PRODUCT])).await;
    for order in [case, phone] {
        node.settle(&order, "cancel").await.ok();
    }
    line[2].await_poll("turn", json!(true)).await;
    line[2].insist().await;
    assert_eq!(turns(&line[3..]).await, [false]);
    assert_eq!(node.audit(SALE).await["ok"], true);
}

#[tokio::test]
async fn winner_whose_order_has_ended_cannot_take_the_unit_back() {
    let mut node = Node::start(config(upcoming("lottery", 2, json!({"turn": "1h"})))).await;
    let line = line_up(&mut node, 5).await;
    line[0].await_poll("turn", json!(true)).await;
    node.settle(&line[0].hold().await, "cancel").await.ok();
    line[0].purchase().await.expect(409, "not_your_turn");
    line[0].await_poll("outcome", json!("lapsed")).await;
    eventually_eq("turns", vec![false, true, true, false, false], async || turns(&line).await).await;
}

async fn unpaid_unit_goes_to_the_next_in_line(store: Store) {
    assert_unpaid_unit_goes_to_the_next_in_line(store.config(json!({}))).await;
}
on_both_stores!(unpaid_unit_goes_to_the_next_in_line);

#[tokio::test]
async fn unpaid_unit_goes_to_the_next_in_line_on_postgres_and_redis_cluster() {
    let (database, cluster) = (Database::postgres(), RedisCluster::start(3, 0, None));
    let stores = json!({"ledger": database.url(), "redis": cluster.setting()});
    assert_unpaid_unit_goes_to_the_next_in_line(config(stores)).await;
}

#[tokio::test]
async fn unpaid_unit_goes_to_the_next_in_line_on_mariadb() {
    let database = Database::mariadb();
    assert_unpaid_unit_goes_to_the_next_in_line(config(json!({"ledger": database.url()}))).await;
}

/// Everyone at an even place watches for their turn and buys; the rest never do.
async fn sell_out_to_every_second_place(store: &Store, mode: &str) {
    let mut node = Node::start(store.config(upcoming(mode, 6, json!({"turn": "1500ms", "admit": "8/s"})))).await;
    let line = line_up(&mut node, 24).await;
    let mut buyers = std::collections::HashSet::new();
    eventually("every unit is sold", async || {
        let attempts = line.iter().skip(1).step_by(2).map(async |buyer| {
            let has_turn = buyer.poll().await["turn"] == true;
            (has_turn && buyer.purchase().await["status"].as_str().is_some_and(|status| status != "expired"))
                .then(|| buyer.user.clone())
        });
        buyers.extend(join_all(attempts).await.into_iter().flatten());
        buyers.len() == 6
    })
    .await;
}

async fn stock_sells_out_when_half_the_winners_never_buy(store: Store) {
    sell_out_to_every_second_place(&store, "lottery").await;
}

async fn stock_sells_out_when_half_the_queue_never_buys(store: Store) {
    sell_out_to_every_second_place(&store, "queue").await;
}
on_both_stores!(stock_sells_out_when_half_the_winners_never_buy, stock_sells_out_when_half_the_queue_never_buys);

async fn every_entrant_may_buy_once_all_turns_have_lapsed(store: Store) {
    let mut node = Node::start(store.config(upcoming("lottery", 1, json!({"turn": "1s"})))).await;
    let line = line_up(&mut node, 2).await;
    line[1].await_poll("turn", json!(true)).await;
    eventually("the first in line buys after all", async || line[0].purchase().await.status == 202).await;
}
on_both_stores!(every_entrant_may_buy_once_all_turns_have_lapsed);

/// The lists are a twentieth of the size of the largest lottery's, and so is the server's bound on a statement.
#[tokio::test]
async fn the_waiting_lists_of_a_large_lottery_fit_in_mariadbs_statements() {
    const ENTRIES: usize = 32_768;
    let database = Database::mariadb();
    database.sql(&format!("SET GLOBAL max_allowed_packet = {}", (16 << 20) / 20));
    let products: Vec<_> = (0..64).map(|n| json!({"id": format!("p{n}"), "stock": 1})).collect();
    let sale = upcoming("lottery", 0, json!({"products": products}));
    let mut node = Node::start(config(merged(sale, json!({"ledger": database.url()})))).await;
    let choices: Vec<_> = (0..5).map(|n| format!("CONCAT('p', (seq + {n}) % 64)")).collect();
    database.sql(&format!(
        "INSERT INTO entries (sale, number, user_id, choices) \
           SELECT 'launch', seq, CONCAT('user', seq), CONCAT_WS(CHAR(9), {}) FROM seq_1_to_{ENTRIES}; \
         UPDATE sales SET state = REPLACE(state, '\"entries\":0', '\"entries\":{ENTRIES}') WHERE id = 'launch'",
        choices.join(", ")
    ));
    node.open().await;
    node.await_winners(64).await;
}
