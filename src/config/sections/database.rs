//! Which database holds the ledger.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::config::source::Source;
use crate::config::values::{Secret, SecretRef};

#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    /// A URL for each host.
    Postgres(Vec<Secret>),
    MySql(Vec<Secret>),
}

impl Database {
    pub(in crate::config) fn build(
        written: Option<&SecretRef>,
        data_dir: &Path,
        source: &mut Source,
    ) -> Result<Database> {
        let Some(written) = written else { return Ok(Database::Sqlite(source.path(data_dir).join("ledger.db"))) };
        let url = source.secret("ledger", written, 1)?;
        match url.reveal().split_once("://") {
            Some(("sqlite", path)) => Ok(Database::Sqlite(source.path(Path::new(path)))),
            Some((scheme @ ("postgres" | "postgresql"), rest)) => Ok(Database::Postgres(each_host(scheme, rest)?)),
            Some((scheme @ ("mysql" | "mariadb"), rest)) => Ok(Database::MySql(each_host(scheme, rest)?)),
            _ => bail!("ledger: the URL must start with postgres://, mysql:// or sqlite://"),
        }
    }
}

/// Splits `user@one:5432,two:5433/name`, the form that libpq takes.
fn each_host(scheme: &str, rest: &str) -> Result<Vec<Secret>> {
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let url = |host: &str| {
        ensure!(!host.is_empty() || hosts.is_empty(), "ledger: the URL's list of hosts has an empty one");
        let url = format!("{scheme}://{login}{host}{tail}");
        match reqwest::Url::parse(&url) {
            Ok(_) => Ok(Secret(url)),
            Err(why) => bail!("ledger: not a URL ({why}); in a password, write / ? # as %2F %3F %23"),
        }
    };
    hosts.split(',').map(url).collect()
}
