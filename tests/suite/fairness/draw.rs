//! The public record of a draw, and checking it.

use std::path::Path;

use super::{enter_all, places, upcoming, with_pacer};
use crate::harness::*;

async fn script(record: &Path, args: &[&str]) -> Output {
    python("examples/verify_draw.py", &[&[record.to_str().unwrap()], args].concat()).await
}

/// Asserts that the example script and `draw verify` both arrive at the places that the entrants were told.
async fn assert_record_gives(node: &Node, promised: &str, told: &[u64]) {
    let record = node.write("draw.json", node.draw_record().await.text);
    let lines = script(&record, &["--seed-hash", promised]).await.ok().stdout;
    let expected: String = (1..).zip(told).map(|(number, place)| format!("entry {number}: place {place}\n")).collect();
    assert_eq!(lines, expected);

    let url = node.url("/drop/sales/launch/draw");
    for (source, number) in [("draw.json", 1), (&url, told.len())] {
        let output = node.cli(&["draw", "verify", source, &number.to_string(), "--seed-hash", promised]).await.ok();
        assert!(output.stdout.contains(&format!("place {} ", told[number - 1])), "{told:?}: {output:?}");
    }
}

async fn independent_script_reproduces_the_draw(store: Store) {
    let mut node = Node::start(store.config(upcoming("lottery", 3, json!({})))).await;
    let promised = node.draw_record().await.string("seed_hash");
    let entrants = enter_all(&node.buyers("user", 40)).await;
    let record = node.draw_record().await;
    assert!(record["seed"].is_null() && record["entries"].is_null(), "{}", record.text);
    assert_eq!(node.cli(&["draw", "verify", &node.url("/drop/sales/launch/draw"), "1"]).await.code, 1);

    node.open().await;
    assert_record_gives(&node, &promised, &places(&entrants).await).await;
}
on_both_stores!(independent_script_reproduces_the_draw);

async fn places_wait_for_the_public_value_which_is_taken_once(store: Store) {
    let source = json!({"draw": {"public_source": "Saturday's lottery numbers"}});
    let mut node = Node::start(store.config(with_pacer(upcoming("lottery", 3, source)))).await;
    let promised = node.draw_record().await.string("seed_hash");
    let entrants = enter_all(&node.buyers("user", 20)).await;
    assert_eq!(node.cli(&["draw", "mix", SALE, "too early"]).await.code, 1);

    node.open().await;
    eventually("entries close", async || node.draw_record().await["entries"] == 20).await;
    node.await_turns_elsewhere(2).await;
    assert!(entrants[0].poll().await.ok()["place"].is_null());
    entrants[0].ask_token().await.expect(409, "not_your_turn");

    let value = "04 08 15 – Zusatzzahl 16";
    node.cli(&["draw", "mix", SALE, value]).await.ok();
    let told = places(&entrants).await;
    assert_eq!(node.cli(&["draw", "mix", SALE, "a second try"]).await.code, 1);
    assert_eq!(node.draw_record().await["public_value"], value);
    assert_record_gives(&node, &promised, &told).await;
}
on_both_stores!(places_wait_for_the_public_value_which_is_taken_once);

/// The first JSON block of the manual, which is its worked example.
fn documented_record() -> Value {
    let (_, rest) = include_str!("../../../docs/fairness.md").split_once("```json").unwrap();
    serde_json::from_str(rest.split_once("```").unwrap().0).unwrap()
}

#[tokio::test]
async fn worked_example_of_the_manual_is_right() {
    let node = Node::new(json!({}));
    let record = node.write("draw.json", format!("\u{feff}{:#}", documented_record()));
    let lines = script(&record, &[]).await.ok().stdout;
    assert_eq!(lines.lines().count(), 5);
    for (number, line) in (1..).zip(lines.lines()) {
        let place = line.rsplit_once(' ').unwrap().1;
        assert!(include_str!("../../../docs/fairness.md").contains(&format!("| {number} | {place} |")), "{line}");
        let output = node.cli(&["draw", "verify", "draw.json", &number.to_string()]).await.ok();
        assert!(output.stdout.contains(&format!("place {place} ")), "{output:?}");
    }
}

#[tokio::test]
async fn record_that_breaks_the_promise_fails_both_checks() {
    let node = Node::new(json!({}));
    let other = "f".repeat(64);
    for (patch, args) in [
        (json!({"seed": other}), &[][..]),
        (json!({}), &["--seed-hash", &other]),
        (json!({"public_value": null}), &[]),
        (json!({"public_source": null}), &[]),
    ] {
        let record = node.write("draw.json", merged(documented_record(), patch.clone()).to_string());
        assert_eq!(script(&record, args).await.code, 1, "{patch}");
        assert_eq!(node.cli(&[&["draw", "verify", "draw.json", "1"], args].concat()).await.code, 1, "{patch}");
    }
}
