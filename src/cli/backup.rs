//! `backup` and `restore`, which work on the ledger itself and need no running process.

use std::path::{Path, absolute};

use anyhow::{Context, Result, bail, ensure};

use super::say;
use crate::config::database::Database;
use crate::config::{Config, Secrets};
use crate::ledger::backup;

pub async fn back_up(config: &Path, to: &Path) -> Result<()> {
    let Database::Sqlite(ledger) = Config::load_with(config, Secrets::OfWorker)?.0.database else {
        bail!("the ledger is on a server; back it up with `pg_dump` or `mysqldump --single-transaction`");
    };
    backup::back_up(&ledger, &absolute(to)?).await?;
    say(format_args!("Backed up {} to {}.", ledger.display(), to.display()))
}

pub async fn restore(config: &Path, from: Option<&Path>) -> Result<()> {
    let database = Config::load_with(config, Secrets::OfWorker)?.0.database;
    let Database::Sqlite(ledger) = &database else {
        ensure!(
            from.is_none(),
            "the ledger is on a server; load the backup with its tools, then run this with no file"
        );
        backup::mark_restored(&database).await?;
        return say("The ledger is marked as restored. Start Dropgate.");
    };
    let from = from.context("name the backup to restore")?;
    let kept = backup::restore(ledger, &absolute(from)?).await?;
    say(format_args!("Restored {} from {}.", ledger.display(), from.display()))?;
    kept.map_or(Ok(()), |kept| say(format_args!("The ledger that it replaced is {}.", kept.display())))
}
