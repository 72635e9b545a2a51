//! What a process remembers across restarts: the last revision, for a start while the stores are down, and its file's
//! previous content.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::domain::history::Revision;
use crate::domain::ids::stable_hash;
use crate::runtime::Role;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Saved {
    /// The last revision that this process saw, with its body.
    pub published: Option<(Revision, Arc<str>)>,
    /// The file's rules when they were last seen in force.
    #[serde(rename = "base")]
    pub previous: Option<Content>,
    /// Other content has been offered since, and refused.
    #[serde(default)]
    pub was_refused: bool,
    /// A digest of the addresses of the stores that this process has reached.
    #[serde(default)]
    pub stores: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Content {
    pub digest: String,
}

pub struct Disk(PathBuf);

impl Disk {
    pub fn new(config: &Config, role: Role) -> Disk {
        // Several processes, of one fleet or more, may share a folder.
        let prefix = config.redis.as_ref().map_or("", |redis| &redis.prefix);
        let owner = stable_hash(&format!("{prefix} {}", config.path.display()));
        Disk(config.data_dir.join(format!("rules-{}-{owner:016x}.json", role.name())))
    }

    pub fn load(&self) -> Saved {
        let Ok(text) = std::fs::read_to_string(&self.0) else { return Saved::default() };
        serde_json::from_str(&text).unwrap_or_else(|error| {
            tracing::warn!("{} is damaged, and is ignored: {error}", self.0.display());
            Saved::default()
        })
    }

    pub async fn store(&self, saved: &Saved) -> Result<()> {
        let (path, saved) = (self.0.clone(), saved.clone());
        let write = move || {
            let folder = path.parent().context("it has no folder")?;
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec(&saved)?)?;
            file.as_file().sync_data()?;
            file.persist(&path)?;
            anyhow::Ok(())
        };
        tokio::task::spawn_blocking(write).await?.with_context(|| format!("cannot write {}", self.0.display()))
    }
}
