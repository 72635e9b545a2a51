//! One connection, set up for the ledger.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::any::{AnyConnectOptions, AnyRow};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AnyConnection, AssertSqlSafe, ConnectOptions, Connection as _, PgConnection, Row as _};

use super::error::classify;
use super::{Dialect, Int, Param, Row, Text};
use crate::domain::store_error::StoreError;

const SQLITE_SETTINGS: &str = "PRAGMA busy_timeout = 15000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
     PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 16384; PRAGMA temp_store = MEMORY";
/// The servers' timeouts free the write lock of a process that froze while holding it.
const MYSQL_SETTINGS: &str = "SET SESSION wait_timeout = 10; SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
/// Without `enable_seqscan`, a plan made while a table was empty would go on scanning it.
const POSTGRES_SETTINGS: [&str; 3] =
    ["idle_in_transaction_session_timeout = '10s'", "enable_seqscan = off", "jit = off"];
/// Both are in our startup packet. A pooler sends a packet of its own, and applies ours with SET.
const SETTINGS_FROM_US: &str =
    "SELECT COUNT(*) FROM pg_settings WHERE name IN ('application_name', 'TimeZone') AND source = 'client'";

/// sqlx's `Any` cannot leave out `extra_float_digits`, which PgBouncer refuses, so PostgreSQL has its own driver.
enum Driver {
    Any(AnyConnection),
    Postgres(PgConnection),
}

pub struct Connection {
    driver: Driver,
    dialect: Dialect,
    /// It goes through a pooler, so the server's session may be another client's outside a transaction.
    /// Settings and prepared statements must then end with the transaction.
    pub is_pooled: bool,
}

/// Only our own constants are ever formatted into a statement.
macro_rules! query {
    ($sql:expr, $params:expr) => {
        $params.iter().fold(sqlx::query(AssertSqlSafe($sql)), |query, param| match *param {
            Int(number) => query.bind(number),
            Text(text) => query.bind(text),
        })
    };
}

impl Connection {
    pub async fn open(dialect: Dialect, url: &str) -> Result<Connection> {
        let driver = Driver::connect(dialect, url).await.map_err(classify)?;
        let mut connection = Connection { driver, dialect, is_pooled: false };
        connection.ensure_primary().await?;
        connection.is_pooled = dialect == Dialect::Postgres && connection.number(SETTINGS_FROM_US).await? != 2;
        if !connection.is_pooled {
            connection.script(dialect.pick(SQLITE_SETTINGS, &postgres_settings("SESSION"), MYSQL_SETTINGS)).await?;
        }
        Ok(connection)
    }

    /// An SQLite file as it is, with no setting that would change it. `mode` is `ro` or `rw`.
    pub async fn open_file(path: &Path, mode: &str) -> Result<Connection> {
        let driver = Driver::connect(Dialect::Sqlite, &sqlite_url(path, mode)?).await.map_err(classify)?;
        Ok(Connection { driver, dialect: Dialect::Sqlite, is_pooled: false })
    }

    /// A standby's data may be old, so not even readers use one.
    pub async fn ensure_primary(&mut self) -> Result<()> {
        let sql = match self.dialect {
            Dialect::Sqlite => return Ok(()),
            Dialect::Postgres => "SELECT COUNT(*) WHERE current_setting('transaction_read_only') = 'off'",
            Dialect::MySql => {
                "SELECT CONCAT(@@global.read_only, @@global.innodb_read_only) IN ('00', 'OFF0', 'OFFOFF')"
            }
        };
        ensure!(self.number(sql).await? == 1, StoreError::Outage("the server is a standby, or read-only".into()));
        Ok(())
    }

    /// `begin` is the statement that starts the transaction.
    pub async fn begin(&mut self, begin: &str) -> Result<()> {
        match self.is_pooled {
            true => self.script(&format!("{begin}; {}", postgres_settings("LOCAL"))).await,
            false => self.script(begin).await,
        }
    }

    pub async fn script(&mut self, sql: &str) -> Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.driver {
            Driver::Any(driver) => script.execute(driver).await.map(drop),
            Driver::Postgres(driver) => script.execute(driver).await.map(drop),
        }
        .map_err(classify)
    }

    /// Reads one number without a prepared statement, so it is safe outside a transaction.
    async fn number(&mut self, sql: &'static str) -> Result<i64> {
        match &mut self.driver {
            Driver::Any(driver) => sqlx::raw_sql(sql).fetch_one(driver).await.and_then(|row| row.try_get(0)),
            Driver::Postgres(driver) => sqlx::raw_sql(sql).fetch_one(driver).await.and_then(|row| row.try_get(0)),
        }
        .map_err(classify)
    }

    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        match &mut self.driver {
            Driver::Any(driver) => query!(sql, params).execute(driver).await.map(|done| done.rows_affected()),
            Driver::Postgres(driver) => {
                let query = query!(numbered(sql), params).persistent(!self.is_pooled);
                query.execute(driver).await.map(|done| done.rows_affected())
            }
        }
        .map_err(classify)
    }

    pub fn fetch(&mut self, sql: &str, params: &[Param<'_>]) -> BoxStream<'_, Result<Row>> {
        match &mut self.driver {
            Driver::Any(driver) => query!(sql, params).fetch(driver).map_ok(Row).map_err(classify).boxed(),
            Driver::Postgres(driver) => {
                let rows = query!(numbered(sql), params).persistent(!self.is_pooled).fetch(driver);
                rows.map(|row| row.and_then(|row| AnyRow::try_from(&row)).map(Row).map_err(classify)).boxed()
            }
        }
    }

    pub async fn close(self) {
        // A failure is ignored: the server then sees the socket close.
        let _ = match self.driver {
            Driver::Any(driver) => driver.close().await,
            Driver::Postgres(driver) => driver.close().await,
        };
    }
}

impl Driver {
    async fn connect(dialect: Dialect, url: &str) -> sqlx::Result<Driver> {
        if dialect != Dialect::Postgres {
            sqlx::any::install_default_drivers();
            return url.parse::<AnyConnectOptions>()?.disable_statement_logging().connect().await.map(Driver::Any);
        }
        let options = url.parse::<PgConnectOptions>()?.disable_statement_logging().extra_float_digits(None);
        let name = options.get_application_name().unwrap_or("dropgate").to_owned();
        options.application_name(&name).connect().await.map(Driver::Postgres)
    }
}

pub fn sqlite_url(path: &Path, mode: &str) -> Result<String> {
    let url = reqwest::Url::from_file_path(path).map_err(|()| anyhow!("{} is not absolute", path.display()))?;
    Ok(format!("sqlite://{}?mode={mode}", url.path()))
}

fn postgres_settings(scope: &str) -> String {
    POSTGRES_SETTINGS.map(|setting| format!("SET {scope} {setting}")).join("; ")
}

/// Turns each `?` into `$1`, `$2` and so on.
fn numbered(sql: &str) -> String {
    let mut text = String::with_capacity(sql.len());
    for (number, part) in sql.split('?').enumerate() {
        let _ = if number == 0 { text.write_str(part) } else { write!(text, "${number}{part}") };
    }
    text
}
