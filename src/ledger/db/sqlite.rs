//! A ledger that is a file: who has it open, and whether it is sound.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{FlockType, fcntl_getlk};

use crate::ledger::db::Row;
use crate::ledger::db::connection::Connection;
use crate::ledger::db::error::corrupt;

/// The full check also compares each index with its table, which would delay the start of a larger ledger.
const MOST_BYTES_FOR_FULL_CHECK: u64 = 64 << 20;

/// A lock on `FILE.lock`, which the kernel drops however the process ends.
pub struct Lock(File);

impl Lock {
    /// Takes the shared lock that each process holds while it has the ledger open. Creates the ledger's folder.
    pub fn shared(ledger: &Path) -> Result<Lock> {
        Lock::take(ledger, FlockOperation::NonBlockingLockShared, "it is being restored")
    }

    pub fn exclusive(ledger: &Path) -> Result<Lock> {
        Lock::take(ledger, FlockOperation::NonBlockingLockExclusive, "stop every Dropgate process that uses it first")
    }

    fn take(ledger: &Path, operation: FlockOperation, if_busy: &str) -> Result<Lock> {
        let (folder, path) = (folder_of(ledger), with_suffix(ledger, ".lock"));
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        give_to_owner(&file, ledger)?;
        match fcntl_lock(&file, operation) {
            Ok(()) => Ok(Lock(file)),
            Err(Errno::AGAIN | Errno::ACCESS) => bail!("{} is in use; {if_busy}", ledger.display()),
            Err(error) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    /// Whether another process holds it too.
    pub fn is_shared(&self) -> bool {
        !matches!(fcntl_getlk(&self.0, &FlockType::WriteLock.into()), Ok(None))
    }
}

pub fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

pub fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// A file that root makes for the ledger must stay writable by the service's user.
pub fn give_to_owner(file: &File, ledger: &Path) -> Result<()> {
    if rustix::process::geteuid().is_root() {
        let owner = ledger.metadata().or_else(|_| folder_of(ledger).metadata())?;
        // It fails where root lacks CAP_CHOWN, as in a container, and root is the service's user there.
        let _ = std::os::unix::fs::fchown(file, Some(owner.uid()), Some(owner.gid()));
    }
    Ok(())
}

/// Checks the integrity of the whole file, with no timeout.
pub async fn check(path: &Path) -> Result<()> {
    let is_large = path.metadata().is_ok_and(|file| file.len() > MOST_BYTES_FOR_FULL_CHECK);
    let sql = if is_large { "PRAGMA quick_check(1)" } else { "PRAGMA integrity_check(1)" };
    let mut connection = Connection::open_file(path, "rw").await?;
    let verdict = futures_util::TryStreamExt::try_collect::<Vec<Row>>(connection.fetch(sql, &[])).await;
    connection.close().await;
    match verdict?.first().context("the check gave no result")?.text(0)? {
        "ok" => Ok(()),
        finding => Err(corrupt(finding.replace('\n', " "))),
    }
}
