//! One way to speak SQL to SQLite, PostgreSQL and MySQL. Statements use `?` for every parameter.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::TryStreamExt;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions, AnyRow};
use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyPool, AssertSqlSafe, ConnectOptions, Row as _};

use super::bulk;
use crate::config::database::Database;
use crate::telemetry::metrics::METRICS;

/// For getting a connection, and for each statement.
const PATIENCE: Duration = Duration::from_secs(15);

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

    /// The servers' timeouts free the write lock of a process that froze while holding it.
    fn session_settings(self) -> &'static str {
        self.pick(
            "PRAGMA busy_timeout = 15000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
             PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 16384; PRAGMA temp_store = MEMORY",
            // A plan made while a table was empty would otherwise go on scanning it.
            "SET idle_in_transaction_session_timeout = '10s'; SET enable_seqscan = off; SET jit = off",
            "SET SESSION wait_timeout = 10; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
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

#[derive(Clone, Copy)]
pub enum Param<'a> {
    Int(i64),
    Text(&'a str),
}

pub use Param::{Int, Text};

pub struct Pool {
    pool: AnyPool,
    dialect: Dialect,
}

impl Pool {
    pub fn new(database: &Database, connections: u32) -> Result<Pool> {
        sqlx::any::install_default_drivers();
        let (dialect, url) = match database {
            Database::Postgres(url) => (Dialect::Postgres, url.reveal().to_owned()),
            Database::MySql(url) => (Dialect::MySql, url.reveal().to_owned()),
            Database::Sqlite(path) => {
                let url =
                    reqwest::Url::from_file_path(path).map_err(|()| anyhow!("{} is not absolute", path.display()))?;
                (Dialect::Sqlite, format!("sqlite://{}?mode=rwc", url.path()))
            }
        };
        let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();
        let pool = AnyPoolOptions::new()
            .max_connections(connections)
            .acquire_timeout(PATIENCE)
            .test_before_acquire(false)
            .before_acquire(move |connection, usage| {
                Box::pin(async move {
                    let may_be_dead = dialect != Dialect::Sqlite && usage.idle_for > Duration::from_millis(500);
                    if may_be_dead { sqlx::Connection::ping(connection).await.map(|()| true) } else { Ok(true) }
                })
            })
            .after_connect(move |connection, _| {
                Box::pin(async move { sqlx::raw_sql(dialect.session_settings()).execute(connection).await.map(drop) })
            })
            .connect_lazy_with(options);
        Ok(Pool { pool, dialect })
    }

    /// Connects once, outside the pool, which would hide the cause of a failure behind a timeout.
    pub async fn probe(&self) -> Result<()> {
        let connection = watched(self.pool.connect_options().connect()).await?;
        watched(sqlx::Connection::close(connection)).await
    }

    pub async fn connect(&self) -> Result<Db> {
        let connection = watched(self.pool.acquire()).await?;
        Ok(Db { connection, dialect: self.dialect, in_transaction: false, in_statement: false })
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

async fn watched<T>(call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let result = tokio::time::timeout(PATIENCE, call).await.context("no answer in time");
    // The message has its cause in it already.
    let result = result.and_then(|done| done.map_err(|error| anyhow!("{error}")));
    result.context("ledger").inspect_err(|_| METRICS.ledger_errors.inc())
}

/// A connection. Dropped in the middle of anything, it closes, and the database rolls back.
pub struct Db {
    connection: PoolConnection<Any>,
    pub dialect: Dialect,
    in_transaction: bool,
    in_statement: bool,
}

impl Drop for Db {
    fn drop(&mut self) {
        if self.in_transaction || self.in_statement {
            self.connection.close_on_drop();
        }
    }
}

impl Db {
    /// With `to_write` the caller must take a lock next; without, it reads one snapshot.
    pub async fn begin(&mut self, to_write: bool) -> Result<()> {
        self.in_transaction = true;
        self.script(match to_write {
            true => self.dialect.pick("BEGIN IMMEDIATE", "BEGIN ISOLATION LEVEL READ COMMITTED", "BEGIN"),
            false => self.dialect.pick("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN"),
        })
        .await
    }

    pub async fn commit(mut self) -> Result<()> {
        self.script("COMMIT").await?;
        self.in_transaction = false;
        Ok(())
    }

    /// Runs text that has no parameters, without preparing it.
    pub async fn script(&mut self, sql: &str) -> Result<()> {
        self.in_statement = true;
        watched(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *self.connection)).await?;
        self.in_statement = false;
        Ok(())
    }

    /// Returns the number of rows that matched.
    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        self.in_statement = true;
        let done = watched(query(self.dialect, sql, params).execute(&mut *self.connection)).await?;
        self.in_statement = false;
        Ok(done.rows_affected())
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
        self.in_statement = true;
        let rows = query(self.dialect, sql, params).fetch(&mut *self.connection);
        let rows =
            rows.and_then(|row| std::future::ready(read(Row(row)).map_err(|error| sqlx::Error::Decode(error.into()))));
        let rows = watched(rows.try_collect()).await?;
        self.in_statement = false;
        Ok(rows)
    }

    pub async fn fetch_int(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Option<i64>> {
        self.fetch(sql, params).await?.first().map(|row| row.int(0)).transpose()
    }

    /// `sql` ends in `IN`; the distinct `keys` follow it.
    pub async fn fetch_in(&mut self, sql: &str, params: &[Param<'_>], keys: Vec<&str>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for statement in bulk::with_keys(self.dialect, sql, params, keys) {
            rows.extend(self.fetch(&statement.sql, &statement.params()).await?);
        }
        Ok(rows)
    }

    pub async fn execute_in(&mut self, sql: &str, params: &[Param<'_>], keys: Vec<&str>) -> Result<u64> {
        let mut matched = 0;
        for statement in bulk::with_keys(self.dialect, sql, params, keys) {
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

fn query(
    dialect: Dialect,
    sql: &str,
    params: &[Param<'_>],
) -> sqlx::query::Query<'static, Any, sqlx::any::AnyArguments> {
    let mut text = String::with_capacity(sql.len());
    if dialect == Dialect::Postgres {
        for (number, part) in sql.split('?').enumerate() {
            let _ = if number == 0 { text.write_str(part) } else { write!(text, "${number}{part}") };
        }
    } else {
        text.push_str(sql);
    }
    // Only our own constants are ever formatted into a statement.
    params.iter().fold(sqlx::query(AssertSqlSafe(text)), |query, param| match *param {
        Int(number) => query.bind(number),
        Text(text) => query.bind(text),
    })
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
