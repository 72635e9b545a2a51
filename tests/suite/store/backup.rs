//! `dropgate backup` and `restore`, and a ledger that is damaged.

use std::{fs, os::unix::fs::FileExt};

use super::{events::*, shop::*};
use crate::harness::*;

on_both_stores!(a_backup_restored_after_a_crash_sells_on_from_where_it_was_taken);

async fn a_backup_restored_after_a_crash_sells_on_from_where_it_was_taken(store: Store) {
    let hook = Hook::start();
    let mut node = Node::start(store.config(merged(json!({"events": hook.setting()}), selling(100, json!({}))))).await;
    let kept = node.buyer("ann").hold().await;
    node.cli(&["backup", "copy.db"]).await.ok();
    assert!(node.cli(&["backup", "copy.db"]).await.stderr.contains("already there"));
    crowd(&node.buyers("lost", 50)).await;
    hook.await_events(51).await;
    node.await_units(units(49, 51, 0)).await;
    assert!(node.cli(&["restore", "copy.db"]).await.stderr.contains("is in use"));
    if let Some(redis) = &store.redis {
        // Orders that are still in a queue would outlive the restore.
        let is_empty = |queue: &String| redis.query::<u64>(&["XLEN", queue]) == 0;
        eventually("the queues are empty", async || {
            redis.query::<Vec<String>>(&["KEYS", "*:queue"]).iter().all(is_empty)
        })
        .await;
    }
    node.kill();

    assert!(node.cli(&["restore", "copy.db"]).await.ok().stdout.contains("ledger.db.replaced-"));
    node.restart().await;
    node.await_units(units(99, 1, 0)).await;
    node.buyer("ann").await_status(&kept, "held").await;
    // Its number in the log was a lost order's. A new id keeps the shop from dropping it as a repeat.
    let next = node.buyer("lost0").insist().await;
    assert_eq!(hook.await_events(52).await[51]["data"]["order"], next);
}

#[tokio::test]
async fn a_corrupt_ledger_does_not_start_and_only_a_sound_backup_replaces_it() {
    let mut node = Node::start(config(selling(500, json!({})))).await;
    crowd(&node.buyers("user", 300)).await;
    node.cli(&["backup", "good.db"]).await.ok();
    node.stop().await;
    // A page that no statement of the start reads.
    let path = node.dir().join("data/ledger.db");
    let order = fs::read(&path).unwrap().chunks(4096).rposition(|page| page.windows(7).any(|text| text == b"user150"));
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .write_all_at(&[0xff; 4096], order.unwrap() as u64 * 4096)
        .unwrap();

    node.spawn();
    assert_eq!(node.exited().await.code(), Some(1));
    assert!(node.log().contains("corrupt") && node.log().contains("dropgate restore"));
    let good = fs::read(node.dir().join("good.db")).unwrap();
    node.write("cut.db", &good[..good.len() / 2]);
    node.write("empty.db", "");
    for file in ["cut.db", "empty.db", "dropgate.yaml", "missing.db"] {
        let refused = node.cli(&["restore", file]).await;
        assert!(refused.code == 1 && refused.stderr.contains(file), "{refused:?}");
    }
    node.cli(&["restore", "good.db"]).await.ok();
    node.restart().await;
    node.await_units(units(200, 300, 0)).await;
}

#[tokio::test]
async fn a_server_that_was_put_back_with_its_own_tools_is_marked_as_restored() {
    let (database, redis, hook) = (Database::postgres(), Redis::start(), Hook::start());
    let rules = json!({"ledger": database.url(), "redis": redis.url(), "events": hook.setting()});
    let mut node = Node::start(config(rules)).await;
    node.buyer("ann").hold().await;
    assert!(node.cli(&["backup", "copy.db"]).await.stderr.contains("pg_dump"));
    node.stop().await;
    database.sql("CREATE DATABASE earlier TEMPLATE dropgate");
    node.restart().await;
    node.buyer("bob").hold().await;
    hook.await_events(2).await;
    node.stop().await;

    node.patch(json!({"ledger": database.url().replace("/dropgate", "/earlier").replace("//earlier", "//dropgate")}));
    node.cli(&["restore"]).await.ok();
    node.restart().await;
    node.buyer("cy").hold().await;
    assert_eq!(hook.await_events(3).await[2]["data"]["user"], "cy");
    eventually("the audit is clean", async || node.audit(SALE).await["ok"] == true).await;
}
