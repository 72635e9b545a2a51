//! What tells one version of a file from another. Its date does not: Nix and Bazel give every build the same one.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};

const MOST_BYTES_READ: u64 = 8 << 20;
const MOST_REMEMBERED: usize = 10_000;

/// Versions by the file's path, its inode and the time of the inode's last change.
static KNOWN: LazyLock<Cache<[u8; 32], Version>> = LazyLock::new(|| Cache::new(MOST_REMEMBERED));

#[derive(Clone)]
pub struct Version {
    pub etag: String,
    /// When the file came to this disk, which no build tool can set.
    pub changed: SystemTime,
    pub is_utf8: bool,
}

impl Version {
    pub async fn of(path: PathBuf, metadata: &Metadata) -> io::Result<Version> {
        let inode = (metadata.dev(), metadata.ino(), metadata.ctime(), metadata.ctime_nsec(), metadata.len());
        let identity: [u8; 32] = Sha256::digest(format!("{} {inode:?}", path.display())).into();
        let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(metadata.ctime().try_into().unwrap_or(0));
        let is_whole = metadata.len() <= MOST_BYTES_READ;
        let read = move || {
            let mut start = Vec::new();
            File::open(path)?.take(MOST_BYTES_READ).read_to_end(&mut start)?;
            // The tag is made from the content, so that every gateway of a fleet gives the same one.
            let digest = if is_whole { Sha256::digest(&start).into() } else { identity };
            let is_cut_short = |error: std::str::Utf8Error| !is_whole && error.error_len().is_none();
            let is_utf8 = std::str::from_utf8(&start).err().is_none_or(is_cut_short);
            Ok(Version { etag: format!("\"{}\"", hex::encode(&digest[..12])), changed, is_utf8 })
        };
        KNOWN.get_or_insert_async(&identity, async { tokio::task::spawn_blocking(read).await? }).await
    }
}
