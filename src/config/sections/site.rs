//! The site behind the gateway.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::HeaderValue;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::config::folder::{Folder, check_missing_pages};
use crate::config::routes::Routes;
use crate::config::source::Source;
use crate::config::template::Template;
use crate::config::values::{Admit, Concurrency, Span};
use crate::config::{file, pem};

/// Carries `site.secret`.
pub const SECRET_HEADER: &str = "x-drop-origin-secret";

pub struct Site {
    /// Empty if the origin is a folder.
    pub origins: Vec<reqwest::Url>,
    pub folder: Option<Arc<Folder>>,
    pub host: Option<HeaderValue>,
    pub ca: Option<PathBuf>,
    pub health_path: Option<String>,
    pub secret: Option<HeaderValue>,
    pub fallback: Option<Bytes>,
    pub maintenance: bool,
    pub concurrency: Concurrency,
    pub room: Room,
    pub routes: Routes,
}

pub struct Room {
    pub admit: Admit,
    pub session: Span,
    /// The shop's own waiting page.
    pub page: Option<Template>,
}

impl Room {
    fn build(written: file::Room, source: &mut Source) -> Result<Room> {
        ensure!(written.session.millis() >= 1000, "site.room.session: must be at least 1s");
        let read = |path: PathBuf| Template::new(&source.text("site.room.page", &path)?).context("site.room.page");
        Ok(Room { admit: written.admit, session: written.session, page: written.page.map(read).transpose()? })
    }
}

impl Site {
    pub fn has_origin(&self) -> bool {
        !self.origins.is_empty() || self.folder.is_some()
    }

    pub(in crate::config) fn build(
        origins: &[String],
        written: file::Site,
        sales: &[file::Sale],
        source: &mut Source,
    ) -> Result<Site> {
        let origin = |text: &String| {
            let url = crate::config::http_url(text)
                .map_err(|error| anyhow::anyhow!("{error}, or a folder such as ./public"))?;
            let bare =
                url.path() == "/" && url.query().is_none() && url.username().is_empty() && url.password().is_none();
            ensure!(bare, "give only the scheme, host and port");
            Ok(url)
        };
        let header = |key: &str, text: &str| {
            HeaderValue::from_str(text).ok().context(format!("{key}: cannot be sent in a header"))
        };
        let secret = written.secret.map(|secret| source.secret("site.secret", &secret, 16)).transpose()?;
        ensure!(written.health_path.iter().all(|path| path.starts_with('/')), "site.health_path: must start with /");
        // It was checked when this process read its own file, and may have changed on the disk since.
        if let Some(path) = written.ca.as_ref().filter(|_| !source.contents.is_from_revision) {
            check_authorities(source, path)?;
        }
        let (folder, mut routes) = (Folder::named_by(origins, source)?, Routes::build(written.routes, sales)?);
        if folder.is_some() {
            routes.share_unguarded();
        }
        check_missing_pages(folder.as_ref(), &routes)?;
        let urls = origins.iter().filter(|_| folder.is_none());
        Ok(Site {
            origins: urls.map(origin).collect::<Result<_>>().context("origin")?,
            folder: folder.map(Arc::new),
            host: written.host.map(|host| header("site.host", &host)).transpose()?,
            ca: written.ca.map(|path| source.path(&path)),
            health_path: written.health_path,
            secret: secret.map(|secret| header("site.secret", secret.reveal())).transpose()?,
            fallback: written.fallback.map(|path| source.text("site.fallback", &path).map(Bytes::from)).transpose()?,
            maintenance: written.maintenance,
            concurrency: written.concurrency,
            room: Room::build(written.room, source)?,
            routes,
        })
    }
}

/// The proxy reads this file itself, so it must find every certificate that we do.
fn check_authorities(source: &mut Source, path: &Path) -> Result<()> {
    let certificates = pem::certificates(source, "site.ca", path)?;
    let found = CertificateDer::pem_file_iter(source.path(path)).map_or(0, |found| found.map_while(Result::ok).count());
    ensure!(
        found == certificates.len(),
        "site.ca: in {}, each -----BEGIN must start a line, with no byte-order mark before it",
        path.display()
    );
    let (_, unusable) = rustls::RootCertStore::empty().add_parsable_certificates(certificates);
    ensure!(unusable == 0, "site.ca: {} holds a certificate that cannot be read", path.display());
    Ok(())
}
