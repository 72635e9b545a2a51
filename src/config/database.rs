//! Which database holds the ledger.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::source::Source;
use super::values::{Secret, SecretRef};

#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres(Secret),
    MySql(Secret),
}

impl Database {
    pub(super) fn build(written: Option<&SecretRef>, data_dir: &Path, source: &mut Source) -> Result<Database> {
        let Some(written) = written else { return Ok(Database::Sqlite(source.path(data_dir).join("ledger.db"))) };
        let url = source.secret("ledger", written, 1)?;
        match url.reveal().split_once("://") {
            Some(("sqlite", path)) => Ok(Database::Sqlite(source.path(Path::new(path)))),
            _ if reqwest::Url::parse(url.reveal()).is_err() => bail!("ledger: not a URL"),
            Some(("postgres" | "postgresql", _)) => Ok(Database::Postgres(url)),
            Some(("mysql" | "mariadb", _)) => Ok(Database::MySql(url)),
            _ => bail!("ledger: the URL must start with postgres://, mysql:// or sqlite://"),
        }
    }
}
