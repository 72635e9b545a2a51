//! The public listeners' certificates, and the site behind them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::HeaderValue;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::file;
use super::source::Source;

pub struct Site {
    pub origins: Vec<reqwest::Url>,
    pub host: Option<HeaderValue>,
    pub ca: Option<PathBuf>,
    pub health_path: Option<String>,
    pub secret: Option<HeaderValue>,
    pub fallback: Option<Bytes>,
    pub maintenance: bool,
}

impl Site {
    pub(super) fn build(origins: &[String], written: file::Site, source: &mut Source) -> Result<Site> {
        let origin = |text: &String| {
            let url = super::http_url(text)?;
            let bare = url.path() == "/" && url.query().is_none() && url.username().is_empty();
            ensure!(bare, "give only the scheme, host and port");
            Ok(url)
        };
        let header = |key: &str, text: &str| {
            HeaderValue::from_str(text).ok().context(format!("{key}: cannot be sent in a header"))
        };
        let secret = written.secret.map(|secret| source.secret("site.secret", &secret, 16)).transpose()?;
        ensure!(written.health_path.iter().all(|path| path.starts_with('/')), "site.health_path: must start with /");
        if let Some(path) = &written.ca {
            let mut roots = rustls::RootCertStore::empty();
            let (_, unusable) = roots.add_parsable_certificates(chain(source, "site.ca", path)?);
            ensure!(unusable == 0, "site.ca: {} holds a certificate that cannot be read", path.display());
        }
        Ok(Site {
            origins: origins.iter().map(origin).collect::<Result<_>>().context("origin")?,
            host: written.host.map(|host| header("site.host", &host)).transpose()?,
            ca: written.ca.map(|path| source.path(&path)),
            health_path: written.health_path,
            secret: secret.map(|secret| header("site.secret", secret.reveal())).transpose()?,
            fallback: written.fallback.map(|path| source.text("site.fallback", &path).map(Bytes::from)).transpose()?,
            maintenance: written.maintenance,
        })
    }
}

/// The default certificate comes first.
pub(super) fn certificates(https: &file::Https, source: &mut Source) -> Result<Vec<Arc<CertifiedKey>>> {
    let more = https.more.iter().map(|pair| ("listen.https.more", &pair.cert, &pair.key));
    let pairs = std::iter::once(("listen.https", &https.cert, &https.key)).chain(more);
    let load = |(section, cert, key): (&str, &PathBuf, &PathBuf)| {
        let chain = chain(source, &format!("{section}.cert"), cert)?;
        let pem = source.text(&format!("{section}.key"), key)?;
        let private = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
        let private =
            private.with_context(|| format!("{section}.key: {} holds no private key in PEM", key.display()))?;
        CertifiedKey::from_der(chain, private, &rustls::crypto::aws_lc_rs::default_provider())
            .with_context(|| format!("{section}: {} and {} are not a pair", cert.display(), key.display()))
            .map(Arc::new)
    };
    pairs.map(load).collect()
}

fn chain(source: &mut Source, key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(source.text(key, path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    chain.with_context(|| format!("{key}: {} holds no certificate in PEM", path.display()))
}
