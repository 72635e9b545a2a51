//! Reads this process's file, and notices when it changes with no signal, as a mounted one does.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::clock;
use crate::config::{Config, FileRules, Secrets};
use crate::domain::time::Millis;

/// The kernel stamps files by a coarse clock.
const STAMP_PRECISION: Millis = 20;
/// What mends a file may be another that is not watched, such as a catalogue that was missing.
const RETRY_AFTER: Millis = 30_000;

/// For each file its inode and when that last changed, or `None` if it is not there.
type Stamps = Vec<Option<(u64, Millis)>>;

pub struct RulesFile {
    /// The configuration first, and then what its rules name.
    paths: Vec<PathBuf>,
    secrets: Secrets,
    /// As last read, without their body; or why they could not be.
    pub rules: Result<FileRules, String>,
    /// At the last reading, unless the files were changing just then.
    read: Option<Stamps>,
    read_at: Millis,
    /// At the last look.
    seen: Stamps,
}

impl RulesFile {
    pub fn new(path: &Path, secrets: Secrets) -> RulesFile {
        RulesFile {
            paths: vec![path.into()],
            secrets,
            rules: Err(String::new()),
            read: None,
            read_at: 0,
            seen: Vec::new(),
        }
    }

    /// Also returns the body of its rules.
    pub async fn load(&mut self) -> Result<(Arc<Config>, Arc<str>)> {
        let (path, secrets, began) = (self.paths[0].clone(), self.secrets, clock::wall() - STAMP_PRECISION);
        let mut loaded = tokio::task::spawn_blocking(move || Config::load_with(&path, secrets)).await?;
        let body = loaded.as_mut().map(|(_, rules)| std::mem::take(&mut rules.body)).unwrap_or_default();
        self.rules = loaded.as_ref().map(|(_, rules)| rules.clone()).map_err(|error| format!("{error:#}"));
        if let Ok(rules) = &self.rules {
            self.paths.splice(1.., rules.files.iter().cloned());
        }
        let (stamps, reading) = (self.stamps().await, began..=clock::wall());
        let is_settled = !stamps.iter().flatten().any(|(_, changed_at)| reading.contains(changed_at));
        (self.read, self.read_at) = (is_settled.then_some(stamps), clock::wall());
        Ok((Arc::new(loaded?.0), body))
    }

    /// Reads the file again if it has changed, and has been left alone since the last look.
    pub async fn look(&mut self) {
        let stamps = self.stamps().await;
        let is_stale =
            self.read.as_ref() != Some(&stamps) || (self.rules.is_err() && clock::wall() - self.read_at > RETRY_AFTER);
        if std::mem::replace(&mut self.seen, stamps) == self.seen && is_stale {
            // The result is in `rules`.
            let _ = self.load().await;
        }
    }

    async fn stamps(&self) -> Stamps {
        let stamp = async |path| {
            let file = tokio::fs::metadata(path).await.ok()?;
            Some((file.ino(), file.ctime() * 1000 + file.ctime_nsec() / 1_000_000))
        };
        futures_util::future::join_all(self.paths.iter().map(stamp)).await
    }
}
