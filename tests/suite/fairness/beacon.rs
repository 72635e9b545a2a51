//! A draw by drand's beacon, from a relay on loopback that replays a published round.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::http::{StatusCode, Uri};
use sqlx::Connection;

use super::{enter_all, places, upcoming};
use crate::harness::*;

/// Round 1000 of `quicknet` came thirty seconds after this.
const OPENS: &str = "2023-08-23T15:58:54Z";
const SIGNATURE: &str =
    "b44679b9a59af2ec876b1a6b1ad52ea9b1615fc3982b19576350f93447cb1125e342b73a8dd2bacbe47e4b6b63ed5e39";
const RANDOMNESS: &str = "fe290beca10872ef2fb164d2aa4442de4566183ec51c56ff3cd603d930e54fdd";
const OF_ROUND_10024141: &str =
    "8c87caf26bb4f5e9fdfad5ddf739ff8683344f8cf04a8c381225ff067557b5d9d51937eed765fcef21971bf5ddef44bb";

/// Is late once, lies twice, and then gives the true signature with a false `randomness`.
fn relay() -> Origin {
    let calls = Arc::new(AtomicUsize::new(0));
    Origin::serve(axum::Router::new().fallback(move |uri: Uri| async move {
        let round = |round, signature| json!({"round": round, "signature": signature, "randomness": "00"}).to_string();
        match calls.fetch_add(1, Relaxed) {
            _ if !uri.path().ends_with("e971/public/1000") => (StatusCode::NOT_FOUND, String::new()),
            0 => (StatusCode::TOO_EARLY, String::new()),
            1 => (StatusCode::OK, round(1000, OF_ROUND_10024141)),
            2 => (StatusCode::OK, round(10_024_141, OF_ROUND_10024141)),
            _ => (StatusCode::OK, round(1000, SIGNATURE)),
        }
    }))
}

async fn draw_waits_for_the_genuine_round(store: Store) {
    let (relay, dir) = (relay(), tempfile::tempdir().unwrap());
    let ledger = format!("sqlite://{}/ledger.db", dir.path().display());
    let sale = upcoming("lottery", 2, json!({"draw": {"beacon": "drand", "relays": [relay.url()]}}));
    let mut node = Node::start(merged(store.config(sale), json!({"ledger": ledger}))).await;
    let entrants = enter_all(&node.buyers("user", 5)).await;
    let promised = node.draw_record().await;
    assert!(promised["guarantee"] == "beacon" && promised["beacon"]["signature"].is_null());
    assert!(promised["beacon"]["time"].as_str() > node.config["sales"][0]["opens"].as_str());

    // The operator cannot pick a round that is known, so the test moves the stored opening itself.
    node.config["sales"][0]["opens"] = OPENS.into();
    assert!(node.reload().await.expect(409, "refused").string("message").contains("into the past"));
    node.kill();
    let opens = OPENS.parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let mut connection = sqlx::SqliteConnection::connect(&ledger).await.unwrap();
    let moving = sqlx::query("UPDATE sales SET terms = json_set(terms, '$.opens', ?) WHERE id = 'launch'");
    moving.bind(opens).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    node.restart().await;
    assert_eq!(node.cli(&["draw", "mix", SALE, "my own"]).await.code, 1);

    let told = places(&entrants).await;
    let record = node.draw_record().await;
    assert_eq!([&record["public_value"], &record["beacon"]["signature"]], [RANDOMNESS, SIGNATURE]);
    node.await_log("not signed by the chain").await;
    let output = node.cli(&["draw", "verify", &node.url("/drop/sales/launch/draw"), "1"]).await.ok();
    assert!(output.stdout.contains(&format!("place {} ", told[0])) && output.stdout.contains("round 1000"));
    node.write("draw.json", merged(record.json, json!({"beacon": {"round": 1001}})).to_string());
    assert_eq!(node.cli(&["draw", "verify", "draw.json", "1"]).await.code, 1);
}
on_both_stores!(draw_waits_for_the_genuine_round);
