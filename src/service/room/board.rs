//! Where the line is shared: in Redis, or without that in a file, which the next process finds.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};

use crate::clock;
use crate::config::Config;
use crate::domain::admission::Post;
use crate::domain::time::Millis;
use crate::service::Service;

const FILE: &str = "line.json";
/// An older post is from a crowd that has gone.
const FILE_KEPT: Millis = 600_000;

impl Service {
    /// Posts this process's state, and hears the others'.
    pub async fn share_room(&self, config: &Config) -> Result<()> {
        if config.site.origins.is_empty() {
            return Ok(());
        }
        let (own, is_open) = self.room.with(|admission| (admission.post(clock::now()), admission.waiting() > 0));
        let text = serde_json::to_string(&own)?;
        let others = if self.store.has_redis() {
            self.store.post("line", &own.name.to_string(), &text).await?
        } else {
            let (folder, is_due) = (config.data_dir.clone(), self.room.is_saved.swap(is_open, Relaxed) || is_open);
            let swap = move || swap_file(&folder, own.name, is_due.then_some(text));
            tokio::task::spawn_blocking(swap).await?.with_context(|| format!("{FILE} in `data_dir`"))?
        };
        let read = |(posted, text): (Millis, String)| Some((posted, serde_json::from_str::<Post>(&text).ok()?));
        for (posted, post) in others.into_iter().filter_map(read).filter(|(_, post)| post.name != own.name) {
            let now = clock::now();
            self.room.with(|admission| admission.hear(post, (now.wall - posted) as f64 / 1000.0, now));
        }
        Ok(())
    }

    /// Leaves the last places to the next process.
    pub async fn leave_room(&self, config: &Config) {
        if self.room.is_crowded()
            && let Err(error) = self.share_room(config).await
        {
            tracing::warn!("saving the waiting line: {error:#}");
        }
    }
}

/// Returns the recent posts in the file, with their times. During an upgrade both processes write it.
fn swap_file(folder: &Path, name: u64, text: Option<String>) -> Result<Vec<(Millis, String)>> {
    let old = match std::fs::read(folder.join(FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    // It is not synced, so a power cut may leave it empty.
    let mut posts: BTreeMap<u64, (Millis, String)> = serde_json::from_slice(&old).unwrap_or_default();
    posts.retain(|_, (written, _)| clock::wall() - *written < FILE_KEPT);
    if let Some(text) = text {
        posts.insert(name, (clock::wall(), text));
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(&posts)?)?;
        file.persist(folder.join(FILE))?;
    }
    Ok(posts.into_values().collect())
}
