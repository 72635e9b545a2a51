//! One way to speak SQL to SQLite, PostgreSQL and MySQL. Statements use `?` for every parameter.

mod bulk;
pub mod connection;
pub mod error;
pub mod pool;
pub mod schema;
pub mod sqlite;

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use sqlx::Row as _;
use sqlx::any::AnyRow;

use self::connection::Connection;
use self::error::within;
use self::pool::{PoolPermit, PooledConnection};
use crate::clock;
use crate::domain::outage::LONGEST_GAP;
use crate::domain::store_error::is_transient;
use crate::domain::time::Millis;
use crate::telemetry::metrics::METRICS;

/// The longest wait for a connection, and for each statement.
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

impl Dialect {
    pub fn pick<T>(self, sqlite: T, postgres: T, mysql: T) -> T {
        match self {
            Dialect::Sqlite => sqlite,
            Dialect::Postgres => postgres,
            Dialect::MySql => mysql,
        }
    }

    /// The database's time in Unix milliseconds, as it is when each row is produced.
    pub fn clock(self) -> &'static str {
        self.pick(
            "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
            "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
            "CAST(UNIX_TIMESTAMP(SYSDATE(3)) * 1000 AS SIGNED)",
        )
    }

    /// A sum as a 64-bit integer; the servers would make it a decimal.
    pub fn sum(self, expression: &str) -> String {
        format!("CAST(COALESCE(SUM({expression}), 0) AS {})", self.pick("INTEGER", "BIGINT", "SIGNED"))
    }

    /// The end of an INSERT that overwrites `columns` where the key exists.
    pub fn or_update(self, key: &str, columns: &[&str]) -> String {
        let (start, set): (_, fn(&&str) -> String) = match self {
            Dialect::MySql => ("ON DUPLICATE KEY UPDATE".into(), |column| format!("{column} = VALUES({column})")),
            _ => (format!("ON CONFLICT ({key}) DO UPDATE SET"), |column| format!("{column} = excluded.{column}")),
        };
        format!("{start} {}", columns.iter().map(set).collect::<Vec<_>>().join(", "))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Param<'a> {
    Int(i64),
    Text(&'a str),
}

pub use Param::{Int, Text};

/// A connection. Dropped in the middle of anything, it closes, and the database rolls back.
pub struct Db {
    /// `None` only while `drop` runs.
    entry: Option<PooledConnection>,
    slot: PoolPermit,
    pub dialect: Dialect,
    in_transaction: bool,
    in_statement: bool,
    progress_at: Millis,
    stalled: Millis,
}

impl Drop for Db {
    fn drop(&mut self) {
        if let Some(entry) = self.entry.take().filter(|_| !self.in_transaction && !self.in_statement) {
            self.slot.put_back(entry);
        }
    }
}

impl Db {
    fn new(dialect: Dialect, entry: PooledConnection, slot: PoolPermit) -> Db {
        let (entry, progress_at) = (Some(entry), clock::wall());
        Db { entry, slot, dialect, in_transaction: false, in_statement: false, progress_at, stalled: 0 }
    }

    fn start_statement(&mut self) -> Result<&mut Connection> {
        self.in_statement = true;
        Ok(&mut self.entry.as_mut().context("the connection is closed")?.connection)
    }

    fn end_statement<T>(&mut self, result: Result<T>) -> Result<T> {
        self.note_progress();
        match &result {
            Ok(_) => self.in_statement = false,
            Err(error) => {
                METRICS.ledger_errors.inc();
                if is_transient(error) {
                    self.slot.report_outage(error);
                }
            }
        }
        result.context("ledger")
    }

    fn note_progress(&mut self) {
        let now = clock::wall();
        let waited = now - std::mem::replace(&mut self.progress_at, now);
        self.stalled += if waited > LONGEST_GAP { waited } else { 0 };
    }

    /// How much of the time since the last call was spent in waits long enough to count as outages.
    pub fn take_stalled(&mut self) -> Millis {
        self.note_progress();
        std::mem::take(&mut self.stalled)
    }

    /// Starts a transaction. With `to_write` the caller must take a lock next. Without it, all reads see one snapshot.
    pub async fn begin(&mut self, to_write: bool) -> Result<()> {
        self.in_transaction = true;
        let sql = match to_write {
            true => self.dialect.pick("BEGIN IMMEDIATE", "BEGIN ISOLATION LEVEL READ COMMITTED", "BEGIN"),
            false => self.dialect.pick("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN"),
        };
        let result = within(TIMEOUT, self.start_statement()?.begin(sql)).await;
        self.end_statement(result)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.script("COMMIT").await?;
        self.in_transaction = false;
        Ok(())
    }

    /// Runs text that has no parameters, without preparing it.
    pub async fn script(&mut self, sql: &str) -> Result<()> {
        let result = within(TIMEOUT, self.start_statement()?.script(sql)).await;
        self.end_statement(result)
    }

    /// Only for use in a transaction. Returns the number of rows that matched.
    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        let result = within(TIMEOUT, self.start_statement()?.execute(sql, params)).await;
        self.end_statement(result)
    }

    pub async fn fetch(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.fetch_as(sql, params, Ok).await
    }

    /// Reads each row as it arrives. The driver's own form of a row is ten times the size of ours.
    pub async fn fetch_as<T>(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let in_transaction = self.in_transaction;
        let connection = self.start_statement()?;
        // The driver prepares and runs a statement in two exchanges, and a pooler could change sessions between them.
        let needs_transaction = connection.is_pooled && !in_transaction;
        let fetching = async {
            if needs_transaction {
                connection.begin("BEGIN").await?;
            }
            let rows =
                connection.fetch(sql, params).and_then(|row| std::future::ready(read(row))).try_collect().await?;
            if needs_transaction {
                connection.script("COMMIT").await?;
            }
            Ok(rows)
        };
        let result = within(TIMEOUT, fetching).await;
        self.end_statement(result)
    }

    pub async fn fetch_int(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Option<i64>> {
        self.fetch(sql, params).await?.first().map(|row| row.int(0)).transpose()
    }

    /// Runs `sql`, which must end in `IN`, with the distinct `keys` as its list.
    pub async fn fetch_in(&mut self, sql: &str, params: &[Param<'_>], keys: Vec<&str>) -> Result<Vec<Row>> {
        self.fetch_by(sql, params, keys.into_iter().map(Text).collect()).await
    }

    /// Like `fetch_in`, for keys that are text or numbers.
    pub async fn fetch_by(&mut self, sql: &str, params: &[Param<'_>], keys: Vec<Param<'_>>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for statement in bulk::with_keys(self.dialect, sql, params, keys) {
            rows.extend(self.fetch(&statement.sql, &statement.params()).await?);
        }
        Ok(rows)
    }

    pub async fn execute_in(&mut self, sql: &str, params: &[Param<'_>], keys: Vec<&str>) -> Result<u64> {
        let mut matched = 0;
        for statement in bulk::with_keys(self.dialect, sql, params, keys.into_iter().map(Text).collect()) {
            matched += self.execute(&statement.sql, &statement.params()).await?;
        }
        Ok(matched)
    }

    /// `into` is a table with its columns; `ending` is empty or from [`Dialect::or_update`].
    pub async fn insert<const N: usize>(&mut self, into: &str, rows: &[[Param<'_>; N]], ending: &str) -> Result<()> {
        for statement in bulk::inserts(self.dialect, into, rows, ending) {
            self.execute(&statement.sql, &statement.params()).await?;
        }
        Ok(())
    }
}

pub struct Row(AnyRow);

impl Row {
    pub fn int(&self, column: usize) -> Result<i64> {
        Ok(self.0.try_get(column)?)
    }

    /// MySQL keeps our text in binary columns, as its collations treat `Ann`, `ann` and `ann ` alike.
    pub fn text(&self, column: usize) -> Result<&str> {
        match self.0.column(column).type_info.kind() {
            sqlx::any::AnyTypeInfoKind::Blob => Ok(std::str::from_utf8(self.0.try_get(column)?)?),
            _ => Ok(self.0.try_get(column)?),
        }
    }

    pub fn parsed<T>(&self, column: usize, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        let text = self.text(column)?;
        parse(text).with_context(|| format!("the ledger holds an unreadable value, {text:?}"))
    }
}
