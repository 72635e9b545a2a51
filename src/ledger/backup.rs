//! Backs up and restores the ledger.
//!
//! A restored ledger uses the log's later numbers a second time. So a restore has Redis rebuilt, and gives
//! the events from there on ids that the shop has not seen.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;

use crate::clock;
use crate::config::database::Database;
use crate::ledger::db::connection::Connection;
use crate::ledger::db::schema::{self, RESTORED_AT};
use crate::ledger::db::sqlite::{self, Lock, folder_of, with_suffix};
use crate::ledger::db::{Int, Row, Text};
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::Ledger;

/// Safe while the ledger is in use. `to` appears only once it is whole, checked and on disk.
pub async fn back_up(ledger: &Path, to: &Path) -> Result<()> {
    ensure!(!to.exists(), "{} is already there; nothing was written", to.display());
    let (_scratch, copy) = checked_copy(ledger, folder_of(to)).await?;
    move_into_place(&copy, to)
}

/// Returns the path at which the replaced ledger is kept, if there was one.
pub async fn restore(ledger: &Path, from: &Path) -> Result<Option<PathBuf>> {
    let _lock = Lock::exclusive(ledger)?;
    let (_scratch, copy) = checked_copy(from, folder_of(ledger)).await?;
    mark_restored(&Database::Sqlite(copy.clone())).await?;
    ensure!(!with_suffix(&copy, "-wal").exists(), "the copy did not close cleanly; nothing was changed");
    sqlite::give_to_owner(&File::open(&copy)?, ledger)?;

    // Links, so that a crash never leaves the folder without a ledger, which would start an empty one.
    let kept = ledger.exists().then(|| with_suffix(ledger, &format!(".replaced-{}", clock::wall())));
    if let Some(kept) = &kept {
        for suffix in ["", "-wal"] {
            let linked = unless_missing(fs::hard_link(with_suffix(ledger, suffix), with_suffix(kept, suffix)));
            linked.with_context(|| format!("cannot keep the old ledger as {}", kept.display()))?;
        }
    }
    // SQLite would replay the old ledger's write-ahead log into the new file.
    for suffix in ["-wal", "-shm"] {
        unless_missing(fs::remove_file(with_suffix(ledger, suffix)))?;
    }
    move_into_place(&copy, ledger)?;
    Ok(kept)
}

/// Marks a database as restored from a backup, so that Redis is rebuilt from it.
pub async fn mark_restored(database: &Database) -> Result<()> {
    let ledger = Ledger::new(database)?;
    ledger.join().await?;
    let mut writer = ledger.write().await?;
    for row in writer.db.fetch("SELECT id FROM sales", &[]).await? {
        if let Some(mut sale) = SaleRow::find(&mut writer.db, row.text(0)?).await? {
            // The new epoch must be above any that Redis saw after the backup was taken.
            sale.state.epoch = (sale.state.epoch + 1).max(writer.now as u64 / 1000);
            writer.save(sale).await?;
        }
    }
    // Gateways ignore a list of bans that is older than theirs, so the restored list gets a change that bans nobody.
    writer.store_ban(0, false).await?;
    let (name, ending) = (format!("{RESTORED_AT}{}", writer.seq), writer.db.dialect.or_update("name", &["value"]));
    writer.db.insert("meta (name, value)", &[[Text(&name), Int(schema::new_id())]], &ending).await?;
    writer.commit().await?;
    ledger.close().await;
    Ok(())
}

/// The copy is in a private folder within `folder`, which goes away on drop.
async fn checked_copy(source: &Path, folder: &Path) -> Result<(tempfile::TempDir, PathBuf)> {
    ensure!(source.is_file(), "there is no file {}", source.display());
    let scratch =
        tempfile::Builder::new().prefix(".dropgate-").permissions(Permissions::from_mode(0o700)).tempdir_in(folder);
    let scratch = scratch.with_context(|| format!("cannot write in {}", folder.display()))?;
    let copy = scratch.path().join("ledger.db");
    let copying = async {
        let mut connection = Connection::open_file(source, "ro").await?;
        let sql = "SELECT 1 FROM sqlite_master WHERE name = 'stock_log'";
        let tables: Vec<Row> = connection.fetch(sql, &[]).try_collect().await?;
        ensure!(!tables.is_empty(), "it holds no ledger");
        connection.execute("VACUUM INTO ?", &[Text(copy.to_str().context("the path is not UTF-8")?)]).await?;
        connection.close().await;
        sqlite::check(&copy).await
    };
    copying.await.with_context(|| format!("cannot copy {}", source.display()))?;
    fs::set_permissions(&copy, Permissions::from_mode(0o600))?;
    Ok((scratch, copy))
}

fn move_into_place(from: &Path, to: &Path) -> Result<()> {
    let steps = || {
        File::open(from)?.sync_all()?;
        fs::rename(from, to)?;
        File::open(folder_of(to))?.sync_all()
    };
    steps().with_context(|| format!("cannot write {}", to.display()))
}

fn unless_missing(result: std::io::Result<()>) -> std::io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
