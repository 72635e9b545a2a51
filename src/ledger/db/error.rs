//! Tells an outage, which passes by itself, from a failure that needs an operator.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Result;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::sqlite::SqliteError;

use crate::domain::store_error::StoreError;
use crate::health;

pub async fn within<T>(timeout: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(timeout, call).await.unwrap_or_else(|_| Err(StoreError::Timeout.into()))
}

/// MySQL was asked to create a column or an index that it has.
#[derive(Debug)]
pub struct AlreadyExists(String);

impl fmt::Display for AlreadyExists {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for AlreadyExists {}

enum Kind {
    Outage,
    Unwritable,
    Corrupt,
    Exists,
    Other,
}

/// The driver's message has its cause in it already, so the chain is not kept.
pub fn classify(error: sqlx::Error) -> anyhow::Error {
    match kind(&error) {
        Kind::Outage => StoreError::Outage(error.to_string()).into(),
        Kind::Unwritable => StoreError::Unwritable(error.to_string()).into(),
        Kind::Corrupt => corrupt(error),
        Kind::Exists => AlreadyExists(error.to_string()).into(),
        Kind::Other => StoreError::Failed(error.to_string()).into(),
    }
}

/// The error for a corrupt ledger. It also keeps the process unready until it is restarted.
pub fn corrupt(finding: impl fmt::Display) -> anyhow::Error {
    health::report("ledger", "the database is corrupt");
    StoreError::Corrupt(finding.to_string()).into()
}

fn kind(error: &sqlx::Error) -> Kind {
    let refusal = match error {
        // A certificate that does not verify comes as invalid data.
        sqlx::Error::Io(io) if io.kind() != ErrorKind::InvalidData => return Kind::Outage,
        // The driver's words for a proxy that accepts the connection, and closes it since its server is down.
        sqlx::Error::Protocol(text) if text.contains("SSLRequest: 0x00") => return Kind::Outage,
        sqlx::Error::Database(refusal) => refusal,
        _ => return Kind::Other,
    };
    let code = refusal.code().unwrap_or_default();
    if refusal.try_downcast_ref::<SqliteError>().is_some() {
        // SQLITE_BUSY; SQLITE_IOERR and SQLITE_FULL; SQLITE_CORRUPT and SQLITE_NOTADB.
        return match code.parse::<u32>().map(|extended| extended & 0xff) {
            Ok(5) => Kind::Outage,
            Ok(10 | 13) => Kind::Unwritable,
            Ok(11 | 26) => Kind::Corrupt,
            _ => Kind::Other,
        };
    }
    if let Some(mysql) = refusal.try_downcast_ref::<MySqlDatabaseError>() {
        return match mysql.number() {
            // Too many connections, shutting down, lock wait timeout, read-only, killed.
            1040 | 1053 | 1205 | 1290 | 1927 => Kind::Outage,
            // An error writing a file, a full disk, a full table.
            3 | 1021 | 1114 => Kind::Unwritable,
            // A duplicate column or index name.
            1060 | 1061 => Kind::Exists,
            _ => Kind::Other,
        };
    }
    // PgBouncer gives every refusal the code of a broken connection, 08P01.
    let is_bad_login = ["authentication failed", "no such"].iter().any(|text| refusal.message().contains(text));
    match &*code {
        "XX001" | "XX002" => Kind::Corrupt,
        "53100" => Kind::Unwritable,
        // Too many connections; read-only.
        "53300" | "25006" => Kind::Outage,
        // The classes "connection exception" and "operator intervention".
        code if (code.starts_with("08") && !is_bad_login) || code.starts_with("57") => Kind::Outage,
        _ => Kind::Other,
    }
}
