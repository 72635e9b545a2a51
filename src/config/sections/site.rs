//! The site behind the gateway.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::config::Secrets;
use crate::config::folder::{Folder, check_missing_pages};
use crate::config::origin::{self, Origin};
use crate::config::routes::{Route, Routes};
use crate::config::source::Source;
use crate::config::template::Template;
use crate::config::values::AutoOr;
use crate::config::{file, pem};
use crate::domain::admission::{Admit, Concurrency, Settings};

/// Carries `site.secret`.
pub const SECRET_HEADER: &str = "x-drop-origin-secret";

pub struct Site {
    /// The file's own, unless that is a folder, and those of routes.
    pub origins: Vec<Arc<Origin>>,
    pub folder: Option<Arc<Folder>>,
    /// `site.headers`, for pages of our own. A route has them too.
    pub headers: HeaderMap,
    pub ca: Option<PathBuf>,
    pub secret: Option<HeaderValue>,
    pub fallback: Option<Bytes>,
    pub maintenance: bool,
    pub admission: Settings,
    /// The shop's own waiting page.
    pub waiting_page: Option<Template>,
    pub routes: Routes,
}

fn admission(written: &file::Site) -> Result<Settings> {
    ensure!(written.room.session.millis() >= 1000, "site.room.session: must be at least 1s");
    Ok(Settings {
        concurrency: match written.concurrency {
            AutoOr::Auto => Concurrency::Auto,
            AutoOr::Fixed(limit) => Concurrency::Fixed(limit),
            AutoOr::Off => Concurrency::Off,
        },
        admit: match written.room.admit {
            AutoOr::Auto => Admit::Auto,
            AutoOr::Fixed(rate) => Admit::PerSecond(rate.per_second()),
            AutoOr::Off => Admit::Off,
        },
        session: written.room.session.millis(),
    })
}

impl Site {
    pub fn has_origin(&self) -> bool {
        !self.origins.is_empty() || self.folder.is_some()
    }

    /// The origin that serves this URL, if any does.
    pub fn origin_at(&self, url: &reqwest::Url) -> Option<&Arc<Origin>> {
        self.origins.iter().find(|origin| origin.urls.iter().any(|own| own.origin() == url.origin()))
    }

    pub(in crate::config) fn build(
        origins: &[String],
        written: file::Site,
        sales: &[file::Sale],
        source: &mut Source,
    ) -> Result<Site> {
        let admission = admission(&written)?;
        let header = |key: &str, text: &str| {
            HeaderValue::from_str(text).ok().context(format!("{key}: cannot be sent in a header"))
        };
        let secret = written.secret.map(|secret| source.secret("site.secret", &secret, 16)).transpose()?;
        ensure!(written.health_path.iter().all(|path| path.starts_with('/')), "site.health_path: must start with /");
        // It was checked when this process read its own file, and may have changed on the disk since.
        if let Some(path) = written.ca.as_ref().filter(|_| !source.contents.is_from_revision) {
            check_authorities(source, path)?;
        }
        let folder = Folder::named_by(origins, source)?;
        let main = Origin {
            id: Origin::MAIN,
            urls: origin::urls(if folder.is_some() { &[] } else { origins }, ", or a folder such as ./public")
                .context("origin")?,
            host: written.host.map(|host| header("site.host", &host)).transpose()?,
            health_path: written.health_path,
        };
        let mut headers = origin::headers(&written.headers).context("site.headers")?;
        let main = Some(Arc::new(main)).filter(|main| !main.urls.is_empty());
        let routes = Routes::build(Route::root(main, folder.is_some(), headers.clone()), written.routes, sales)?;
        // Rules that travel by themselves are also read where there is no folder.
        if folder.is_some() || !(source.contents.is_from_revision || source.readable == Secrets::None) {
            check_missing_pages(folder.as_ref(), &routes)?;
        }
        // Our pages are never cached, and have their styles and scripts inline.
        ["cache-control", "content-security-policy", "content-type"]
            .into_iter()
            .for_each(|name| _ = headers.remove(name));
        Ok(Site {
            origins: routes.origins(),
            folder: folder.map(Arc::new),
            headers,
            ca: written.ca.map(|path| source.path(&path)),
            secret: secret.map(|secret| header("site.secret", secret.reveal())).transpose()?,
            fallback: written.fallback.map(|path| source.text("site.fallback", &path).map(Bytes::from)).transpose()?,
            maintenance: written.maintenance,
            admission,
            waiting_page: (written.room.page)
                .map(|path| Template::new(&source.text("site.room.page", &path)?).context("site.room.page"))
                .transpose()?,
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
