//! `origin` as a folder, and the files that it must not hold.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

use crate::config::routes::Routes;
use crate::config::source::Source;

/// Pages that visitors are shown anyway.
const PUBLIC_FILES: [&str; 2] = ["site.fallback", "site.room.page"];

#[derive(Debug)]
pub struct Folder {
    /// The path as written. It may be a link that each deployment points elsewhere.
    pub path: PathBuf,
    /// The files that must stay outside the folder: a description of each, and its path with links resolved.
    private: Vec<(String, PathBuf)>,
}

impl Folder {
    /// `None` if the origins are meant as URLs.
    pub(in crate::config) fn named_by(origins: &[String], source: &Source) -> Result<Option<Folder>> {
        let is_folder = |text: &&String| {
            text.starts_with(['.', '/'])
                || (!text.is_empty() && !text.contains(':') && source.path(text.as_ref()).is_dir())
        };
        let Some(text) = origins.iter().find(is_folder) else { return Ok(None) };
        ensure!(origins.len() == 1, "origin: a folder must be the only origin");
        Ok(Some(Folder { path: source.path(text.as_ref()), private: Vec::new() }))
    }

    /// Refuses a folder that holds one of `own`, or a file that the configuration has read.
    pub(in crate::config) fn keep_out(&mut self, own: &[(&str, Option<&Path>)], source: &Source) -> Result<()> {
        let own = own.iter().filter_map(|(what, path)| Some((what.to_string(), resolved((*path)?))));
        let read = source.files.iter().filter(|(key, _)| !PUBLIC_FILES.contains(&key.as_str()));
        self.private = own.chain(read.map(|(key, path)| (format!("the file of `{key}`"), resolved(path)))).collect();
        self.root().map(drop).context("origin")
    }

    /// Where the folder is now. This reads the disk.
    pub fn root(&self) -> Result<PathBuf> {
        let shown = self.path.display();
        let root = self.path.canonicalize().with_context(|| format!("cannot open the folder {shown}"))?;
        ensure!(root.is_dir(), "{shown} is a file, not a folder");
        if let Some((what, path)) = self.private.iter().find(|(_, path)| path.starts_with(&root)) {
            bail!(
                "the folder holds {what}, {}, which anyone could download; give the site a folder of its own",
                path.display()
            );
        }
        Ok(root)
    }
}

pub(in crate::config) fn check_missing_pages(folder: Option<&Folder>, routes: &Routes) -> Result<()> {
    for (route, page) in routes.iter().filter_map(|route| Some((route, route.missing.as_ref()?))) {
        let key = format!("site.routes: `missing: {page}`");
        let folder =
            folder.filter(|_| route.origin.is_none()).with_context(|| format!("{key} needs a folder as `origin`"))?;
        let is_path = page.parse::<http::Uri>().is_ok_and(|uri| uri.path() == page) && page.starts_with('/');
        ensure!(is_path && !page.contains("/."), "{key} is not the address of a page, such as /index.html");
        let file = folder
            .root()
            .context("origin")?
            .join(&*percent_decode_str(page.trim_start_matches('/')).decode_utf8_lossy());
        ensure!(file.is_file(), "{key}: there is no such file in {}", folder.path.display());
        let own = routes.find(page.as_bytes());
        ensure!(!own.holders_only || std::ptr::eq(own, route), "{key}: that page is only for holders");
    }
    Ok(())
}

/// Resolves the links in a path whose last parts need not exist yet.
fn resolved(path: &Path) -> PathBuf {
    let through = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(through).unwrap_or_else(|| path.into())
}
