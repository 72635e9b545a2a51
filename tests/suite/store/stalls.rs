//! Holds and alarms while the ledger or the process is slow, the disk is full, or the workers' clocks differ.

use std::{os::unix::fs::PermissionsExt, time::Duration};

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::time::sleep;

use super::shop::*;
use crate::harness::*;

const EXTENSIONS: &str = "SELECT COUNT(*) FROM stock_log WHERE reason = 'extended'";

fn millis(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// Makes PostgreSQL sleep when it commits a transaction that had this `event`.
fn slow_commits(database: &Database, seconds: f64, event: &str) {
    database.sql(&format!(
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS \
           'BEGIN PERFORM pg_sleep(TG_ARGV[0]::float); RETURN NULL; END'; \
         CREATE CONSTRAINT TRIGGER slow_commit AFTER {event} EXECUTE FUNCTION pause({seconds})"
    ));
}

#[tokio::test]
async fn a_hold_expires_and_an_alarm_names_the_stalls_when_the_process_keeps_stalling() {
    let node = Node::start(config(selling(1, json!({"pay_within": "4s"})))).await;
    node.buyer("ann").hold().await;
    eventually("the hold expires", async || {
        node.signal(Signal::STOP);
        sleep(Duration::from_millis(1200)).await;
        node.signal(Signal::CONT);
        sleep(Duration::from_secs(1)).await;
        node.ledger_orders(SALE).await[0]["status"] == "expired"
    })
    .await;
    node.await_alarm("keeps stalling").await;
}

#[tokio::test]
async fn a_hold_expires_when_every_commit_takes_over_a_second() {
    let database = Database::postgres();
    let node =
        Node::start(config(merged(json!({"ledger": database.url()}), selling(1, json!({"pay_within": "4s"}))))).await;
    let ann = node.buyer("ann");
    let order = ann.insist().await;
    slow_commits(&database, 1.1, "UPDATE ON meta INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.name = 'alive_at')");
    ann.await_status(&order, "expired").await;
    node.await_alarm("keeps stalling").await;
}

#[tokio::test]
async fn the_slow_commit_of_an_extension_is_not_taken_for_the_next_outage() {
    let database = Database::postgres();
    let node = Node::start(config(json!({"ledger": database.url()}))).await;
    node.buyer("ann").hold().await;
    // One hold then takes as long to extend, and to commit, as a great many do.
    let extension = "FOR EACH ROW WHEN (NEW.reason = 'extended')";
    slow_commits(&database, 1.1, &format!("INSERT ON stock_log INITIALLY DEFERRED {extension}"));
    database
        .sql(&format!("CREATE TRIGGER slow_work AFTER INSERT ON stock_log {extension} EXECUTE FUNCTION pause(0.9)"));
    node.signal(Signal::STOP);
    sleep(Duration::from_millis(1500)).await;
    node.signal(Signal::CONT);
    let progress = || database.sql(&format!("SELECT ({EXTENSIONS}) || '|' || value FROM meta WHERE name = 'alive_at'"));
    let mut before = progress();
    eventually("the ledger takes a write that extends nothing", async || {
        let (earlier, later) = (std::mem::replace(&mut before, progress()), before.clone());
        let [earlier, later] = [&earlier, &later].map(|row| row.split_once('|').unwrap());
        earlier.0 != "0" && earlier.0 == later.0 && earlier.1 != later.1
    })
    .await;
}

#[tokio::test]
async fn no_hold_moves_between_workers_whose_clocks_differ() {
    let mut folders = std::fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    let library = folders.find_map(|folder| folder.join("faketime/libfaketimeMT.so.1").canonicalize().ok());
    let library = library.expect("scripts/setup.sh installs libfaketime").display().to_string();
    for database in [Database::postgres(), Database::mariadb()] {
        let rules = config(json!({"ledger": database.url()}));
        let (first, mut ahead) = (Node::start(rules.clone()).await, Node::new(rules));
        let order = first.buyer("ann").hold().await;
        let pay_by = async || millis(&first.admin_get(&format!("/orders/{order}")).await["pay_by"]);
        let before = pay_by().await;
        let skew = [("LD_PRELOAD", &*library), ("FAKETIME", "+300"), ("DONT_FAKE_MONOTONIC", "1")];
        ahead.env = skew.map(|(name, value)| (name.into(), value.into())).into();
        ahead.restart().await;
        assert!(ahead.admin_get("/status").await.string("now") > time_in(200.0));
        for (node, user) in [(&ahead, "bob"), (&first, "cy"), (&ahead, "di")] {
            node.buyer(user).hold().await;
        }
        // A busy machine may really stall, though not for minutes.
        assert!(pay_by().await - before < 100_000);
    }
}

#[tokio::test]
async fn a_shared_ledger_leaves_an_overdue_order_a_moment_for_a_payment_that_waits_at_another_worker() {
    let database = Database::postgres();
    let node =
        Node::start(config(merged(json!({"ledger": database.url()}), selling(5, json!({"pay_within": "500ms"})))))
            .await;
    for buyer in node.buyers("user", 5) {
        buyer.insist().await;
    }
    node.await_units(units(5, 0, 0)).await;
    for order in node.ledger_orders(SALE).await {
        assert!(millis(&order["updated_at"]) - millis(&order["pay_by"]) >= 250, "{order}");
    }
}

#[tokio::test]
async fn a_backlog_of_tallies_does_not_keep_orders_from_a_slow_ledger() {
    let (database, redis) = (Database::postgres(), Redis::start());
    let Fleet { mut worker, gateways } =
        Fleet::start(1, config(json!({"ledger": database.url(), "redis": redis.url()}))).await;
    gateways[0].buyer("ann").hold().await;
    worker.kill();
    gateways[0].buyer("bob").token().await;
    let (queue, tally) = eventually("the gateway sends a tally", async || {
        redis.query::<Vec<String>>(&["KEYS", "*:queue"]).into_iter().find_map(|queue| {
            let messages: Vec<(String, Vec<String>)> = redis.query(&["XRANGE", &queue, "-", "+"]);
            Some((queue, messages.into_iter().find(|(_, fields)| fields[1] == "tally")?.1))
        })
    })
    .await;
    let append: Vec<&str> = ["XADD", &queue, "*"].into_iter().chain(tally.iter().map(String::as_str)).collect();
    (0..200).for_each(|_| _ = redis.query::<String>(&append));
    slow_commits(&database, 0.5, "INSERT OR UPDATE ON tallies INITIALLY DEFERRED FOR EACH ROW");
    worker.restart().await;
    eventually("the queue is empty", async || redis.query::<u64>(&["XLEN", &queue]) == 0).await;
    gateways[0].buyer("bob").hold().await;
}

#[tokio::test]
async fn redis_is_rebuilt_from_a_ledger_whose_reads_take_over_a_second() {
    let (database, redis) = (Database::postgres(), Redis::start());
    let node = Node::start(config(json!({"ledger": database.url(), "redis": redis.url()}))).await;
    node.settle(&node.buyer("ann").hold().await, "pay").await.ok();
    database.sql(
        "ALTER TABLE sales RENAME TO quick_sales; \
         CREATE VIEW sales AS SELECT * FROM quick_sales WHERE (SELECT pg_sleep(1.05)) IS NOT NULL",
    );
    redis.run("FLUSHALL");
    node.buyer("bob").insist().await;
}

/// A limit on the size of files stands in for the full disk.
#[tokio::test]
async fn a_full_disk_raises_an_alarm_and_a_restart_serves_the_site_and_sells_once_there_is_room() {
    let origin = Origin::start();
    let mut node = Node::new(config(json!({"origin": origin.url()})));
    let script = format!("#!/bin/bash\ntrap '' XFSZ\nulimit -S -f \"$KIB\"\nexec {:?} \"$@\"\n", node.binary);
    node.binary = node.write("limited", script);
    std::fs::set_permissions(&node.binary, PermissionsExt::from_mode(0o700)).unwrap();
    node.env = vec![("KIB".into(), "unlimited".into())];
    node.restart().await;
    node.settle(&node.buyer("ann").hold().await, "pay").await.ok();
    let limit = |node: &Node, current| {
        prlimit(Pid::from_raw(node.pid() as i32), Resource::Fsize, Rlimit { current, maximum: None }).unwrap()
    };
    // The write-ahead log is past this, and the process's own log is not.
    limit(&node, Some(64 << 10));
    let bob = node.buyer("bob");
    let token = bob.token().await;
    bob.buy_once(&token).await.expect(503, "unavailable");
    node.await_alarm("the disk is full").await;
    assert_eq!(node.admin_get("/status").await["fleet"]["ledger"], "down");

    node.env = vec![("KIB".into(), "64".into())];
    node.spawn();
    eventually("the site is served", async || node.get("/page").await.text == "origin /page").await;
    node.await_alarm("the disk is full").await;
    limit(&node, None);
    bob.buy(&token).await.expect(202, "ordered");
    node.await_no_alarm().await;
}
