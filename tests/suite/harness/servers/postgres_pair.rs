//! A PostgreSQL primary and its streaming standby.

use std::net::SocketAddr;

use super::{Database, block_until};

pub struct PostgresPair {
    /// The first starts as the primary.
    pub servers: [Database; 2],
    primary: usize,
}

impl PostgresPair {
    pub fn start() -> Self {
        let first = Database::postgres();
        first.sql("ALTER SYSTEM SET wal_keep_size = '256MB'");
        first.sql("SELECT pg_reload_conf()");
        let second = first.standby();
        Self { servers: [first, second], primary: 0 }
    }

    /// The value of the `ledger` setting, which lists both hosts.
    pub fn url(&self) -> String {
        self.url_via(self.servers.each_ref().map(|server| server.address))
    }

    /// The same through relays.
    pub fn url_via(&self, [first, second]: [SocketAddr; 2]) -> String {
        format!("postgres://dropgate@{first},{second}/dropgate")
    }

    pub fn primary(&self) -> &Database {
        &self.servers[self.primary]
    }

    pub fn primary_mut(&mut self) -> &mut Database {
        &mut self.servers[self.primary]
    }

    /// Promotes the standby, losing no commit, and brings the old primary back as its standby. Both must be running.
    pub fn switch_over(&mut self) {
        let streaming = "SELECT COUNT(*) FROM pg_stat_replication WHERE state = 'streaming'";
        block_until("the standby follows", || (self.primary().sql(streaming) == "1").then_some(()));
        self.primary_mut().shut_down();
        let old = self.primary;
        self.primary = 1 - old;
        assert_eq!(self.primary().sql("SELECT pg_promote()"), "t");
        let address = self.primary().address;
        self.servers[old].follow(address);
    }
}
