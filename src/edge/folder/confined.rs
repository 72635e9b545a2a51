//! The view of the disk that `ServeDir` gets: the folder's plain files, and nothing else.

use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tower_http::services::fs::{Backend, TokioBackend, TokioFile};

/// The folder's path, with its links resolved.
#[derive(Clone)]
pub struct Confined(pub Arc<Path>);

impl Confined {
    /// What the path of a URL names.
    pub async fn find(&self, path: &str) -> Option<(PathBuf, Metadata)> {
        let name = percent_encoding::percent_decode_str(path).decode_utf8().ok()?;
        self.resolve(&self.0.join(name.trim_start_matches('/'))).await.ok()
    }

    /// Both the name and what its links lead to must be public.
    async fn resolve(&self, path: &Path) -> io::Result<(PathBuf, Metadata)> {
        let missing = || io::Error::from(io::ErrorKind::NotFound);
        if !self.is_public(path) {
            return Err(missing());
        }
        // A name that is too long, or a loop of links, is no failure of ours.
        let real = tokio::fs::canonicalize(path).await.ok().filter(|real| self.is_public(real)).ok_or_else(missing)?;
        let metadata = tokio::fs::metadata(&real).await?;
        // Opening a named pipe or a device could block.
        if metadata.is_file() || metadata.is_dir() { Ok((real, metadata)) } else { Err(missing()) }
    }

    fn is_public(&self, path: &Path) -> bool {
        let is_shown = |(depth, name): (usize, &std::ffi::OsStr)| {
            !name.as_bytes().starts_with(b".") || (depth == 0 && name == ".well-known")
        };
        path.strip_prefix(&self.0).is_ok_and(|inside| inside.iter().enumerate().all(is_shown))
    }
}

impl Backend for Confined {
    type File = TokioFile;
    type Metadata = Metadata;
    type OpenFuture = BoxFuture<'static, io::Result<TokioFile>>;
    type MetadataFuture = BoxFuture<'static, io::Result<Metadata>>;

    fn open(&self, path: PathBuf) -> Self::OpenFuture {
        let this = self.clone();
        Box::pin(async move {
            match this.resolve(&path).await? {
                (real, metadata) if metadata.is_file() => TokioBackend.open(real).await,
                _ => Err(io::ErrorKind::NotFound.into()),
            }
        })
    }

    fn metadata(&self, path: PathBuf) -> Self::MetadataFuture {
        let this = self.clone();
        Box::pin(async move { Ok(this.resolve(&path).await?.1) })
    }
}
