//! SIGTERM ends a process that is waiting on a store, or on a file.

use std::time::Duration;

use sqlx::Connection;

use super::shop::*;
use crate::harness::*;

/// Well below the 15 s that a statement may take, and the 60 s that an upgrade may.
const SOON: Duration = Duration::from_secs(10);
const WAITING: &str = "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";

/// Holds the ledger's write lock until it is dropped.
pub async fn lock(database: &Database) -> sqlx::PgConnection {
    let mut connection = sqlx::PgConnection::connect(&database.url()).await.unwrap();
    sqlx::raw_sql("BEGIN; SELECT * FROM meta WHERE name = 'seq' FOR UPDATE").execute(&mut connection).await.unwrap();
    connection
}

#[tokio::test]
async fn sigterm_ends_a_start_a_reload_and_an_upgrade_that_wait_on_the_ledger() {
    let database = Database::postgres();
    let mut node = Node::new(config(json!({"ledger": database.url(), "timeouts": {"drain": "1s"}})));
    for (stock, signal) in [(11, Some(Signal::HUP)), (12, Some(Signal::USR2)), (13, None)] {
        node.restart().await;
        let _lock = lock(&database).await;
        node.patch(selling(stock, json!({})));
        match signal {
            Some(signal) => node.signal(signal),
            None => node.spawn(),
        }
        eventually("it waits for the lock", async || database.sql(WAITING) != "0").await;
        node.signal(Signal::TERM);
        within(SOON, "it ends", async || node.has_ended()).await;
        assert!(node.exited().await.success());
        eventually("no successor has the port", async || std::net::TcpStream::connect(node.address).is_err()).await;
    }
}

#[tokio::test]
async fn sigterm_ends_a_process_whose_main_thread_is_stuck() {
    let mut node = Node::new(config(json!({"secret": {"file": "pipe"}})));
    let pipe = node.dir().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    node.spawn();
    // This succeeds once the process reads the other end, where it then waits.
    let _writer = eventually("it reads", async || tokio::net::unix::pipe::OpenOptions::new().open_sender(&pipe)).await;
    node.signal(Signal::TERM);
    within(SOON, "it ends", async || node.has_ended()).await;
}
