//! Connections to whichever of the ledger's hosts is the primary.
//!
//! sqlx's pool knows one host, retries a refused connection until its timeout, and cannot be emptied.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::{Connection, sqlite_url};
use super::error::within;
use super::{Db, Dialect, TIMEOUT};
use crate::config::database::Database;
use crate::domain::store_error::{StoreError, is_transient};
use crate::tasks;
use crate::telemetry::metrics::METRICS;

/// The time that one host has to accept a connection, or to confirm that it is the primary.
const HOST_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that has not been checked for this long is checked before it is used.
const CHECK_EVERY: Duration = Duration::from_millis(500);
const SQLITE_BUSY_REST: Duration = Duration::from_millis(20);
const WRITING: &str = "writing to the ledger";

/// The database's hosts. A ledger's pools share them, so that all pools fail over together.
pub struct Hosts {
    dialect: Dialect,
    urls: Vec<String>,
    /// The host that last accepted a connection. It is tried first.
    current: AtomicUsize,
    /// Raising it retires every connection made so far.
    generation: AtomicU64,
    is_unwritable: AtomicBool,
}

impl Hosts {
    pub fn new(database: &Database) -> Result<Arc<Hosts>> {
        let (dialect, urls) = match database {
            Database::Postgres(urls) => (Dialect::Postgres, urls),
            Database::MySql(urls) => (Dialect::MySql, urls),
            Database::Sqlite(path) => return Ok(Hosts::at(Dialect::Sqlite, vec![sqlite_url(path, "rwc")?])),
        };
        Ok(Hosts::at(dialect, urls.iter().map(|url| url.reveal().to_owned()).collect()))
    }

    fn at(dialect: Dialect, urls: Vec<String>) -> Arc<Hosts> {
        Arc::new(Hosts { dialect, urls, current: 0.into(), generation: 0.into(), is_unwritable: false.into() })
    }

    /// Tries each host once.
    async fn connect(&self) -> Result<Connection> {
        if self.dialect == Dialect::Sqlite {
            return within(TIMEOUT, open_sqlite(&self.urls[0])).await;
        }
        let (first, mut failures) = (self.current.load(Relaxed), Vec::new());
        for at in (first..self.urls.len()).chain(0..first) {
            match within(HOST_TIMEOUT, Connection::open(self.dialect, &self.urls[at])).await {
                Ok(connection) => {
                    if self.current.swap(at, Relaxed) != at {
                        tracing::info!("the ledger's primary is now host {} of its URL", at + 1);
                        self.retire_connections();
                    }
                    return Ok(connection);
                }
                Err(error) if self.urls.len() == 1 => return Err(error),
                Err(error) => failures.push(error.context(format!("host {}", at + 1))),
            }
        }
        let causes = failures.iter().map(|error| format!("{error:#}")).collect::<Vec<_>>().join("; ");
        Err(if failures.iter().all(is_transient) { StoreError::Outage(causes).into() } else { anyhow!(causes) })
    }

    fn retire_connections(&self) {
        self.generation.fetch_add(1, Relaxed);
    }
}

/// SQLite does not wait for its lock when two processes switch a new file to WAL mode at once.
async fn open_sqlite(url: &str) -> Result<Connection> {
    loop {
        match Connection::open(Dialect::Sqlite, url).await {
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Outage(_))) => {
                tokio::time::sleep(SQLITE_BUSY_REST).await
            }
            opened => return opened,
        }
    }
}

pub(super) struct PooledConnection {
    pub connection: Connection,
    generation: u64,
    checked_at: Instant,
}

pub struct Pool {
    hosts: Arc<Hosts>,
    size: u32,
    /// First come, first served.
    slots: Arc<Semaphore>,
    idle: Mutex<Vec<PooledConnection>>,
}

/// A permit to use one of a pool's connections.
pub(super) struct PoolPermit {
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl PoolPermit {
    pub fn put_back(&self, entry: PooledConnection) {
        self.pool.idle.lock().push(entry);
    }

    /// What broke one connection, such as a restart or a switchover, has probably broken the others.
    pub fn report_outage(&self, error: &anyhow::Error) {
        if let Some(cause @ StoreError::Unwritable(_)) = error.downcast_ref() {
            self.pool.hosts.is_unwritable.store(true, Relaxed);
            // The cause is reported as plain text. As a typed error, the status would show an outage without its cause.
            tasks::report::<()>(WRITING, Err(anyhow!("{cause}")));
        } else {
            self.pool.hosts.retire_connections();
        }
    }
}

impl Pool {
    pub fn new(hosts: Arc<Hosts>, size: u32) -> Arc<Pool> {
        Arc::new(Pool { hosts, size, slots: Arc::new(Semaphore::new(size as usize)), idle: Mutex::default() })
    }

    pub fn is_unwritable(&self) -> bool {
        self.hosts.is_unwritable.load(Relaxed)
    }

    pub fn note_commit(&self) {
        if self.hosts.is_unwritable.swap(false, Relaxed) {
            tasks::report(WRITING, Ok(()));
        }
    }

    pub async fn connect(self: &Arc<Pool>) -> Result<Db> {
        let connecting = async {
            let permit = within(TIMEOUT, async { Ok(self.slots.clone().acquire_owned().await?) }).await?;
            let slot = PoolPermit { pool: self.clone(), _permit: permit };
            anyhow::Ok(Db::new(self.hosts.dialect, self.take().await?, slot))
        };
        connecting.await.context("ledger").inspect_err(|_| METRICS.ledger_errors.inc())
    }

    async fn take(&self) -> Result<PooledConnection> {
        if let Some(mut entry) = self.take_idle() {
            if entry.checked_at.elapsed() < CHECK_EVERY {
                return Ok(entry);
            }
            match within(HOST_TIMEOUT, entry.connection.ensure_primary()).await {
                Ok(()) => return Ok(PooledConnection { checked_at: Instant::now(), ..entry }),
                Err(_) => self.hosts.retire_connections(),
            }
        }
        let connection = Box::pin(self.hosts.connect()).await?;
        Ok(PooledConnection { connection, generation: self.hosts.generation.load(Relaxed), checked_at: Instant::now() })
    }

    fn take_idle(&self) -> Option<PooledConnection> {
        let (mut idle, generation) = (self.idle.lock(), self.hosts.generation.load(Relaxed));
        idle.retain(|entry| entry.generation == generation);
        idle.pop()
    }

    /// Closes the pool, once the connections in use have been returned.
    pub async fn close(&self) {
        let _all = self.slots.acquire_many(self.size).await;
        self.slots.close();
        while let Some(entry) = self.take_idle() {
            entry.connection.close().await;
        }
    }
}
