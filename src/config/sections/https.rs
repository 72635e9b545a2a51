//! `listen.https`: certificates from files, and the settings for getting one by ACME.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::{CertificateDer, DnsName, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};

use crate::config::source::Source;
use crate::config::{file, pem};

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
/// Let's Encrypt's bound for one certificate.
const MOST_DOMAINS: usize = 100;

pub struct Acme {
    /// In lower case.
    pub domains: Vec<String>,
    pub email: Option<String>,
    pub directory: reqwest::Url,
    pub ca: Option<PathBuf>,
    /// Each authority has its own, so a certificate from a staging server is never taken for a real one.
    pub folder: PathBuf,
    /// Other gateways may use the folder too.
    pub is_shared: bool,
}

impl Acme {
    pub(in crate::config) fn build(file: &file::File, is_sole: bool, source: &mut Source) -> Result<Option<Acme>> {
        const KEY: &str = "listen.https.acme";
        let Some(written) = file.listen.https.as_ref().and_then(|https| https.acme.as_ref()) else { return Ok(None) };
        let mut domains = Vec::new();
        for name in &written.domains.0 {
            let domain = name.trim_end_matches('.').to_ascii_lowercase();
            ensure!(!domain.contains('*'), "{KEY}.domains: `{name}` is a wildcard, which needs `cert` and `key`");
            ensure!(
                DnsName::try_from(domain.as_str()).is_ok(),
                "{KEY}.domains: `{name}` is not a host name such as shop.example; write other scripts as xn--…"
            );
            if !domains.contains(&domain) {
                domains.push(domain);
            }
        }
        ensure!((1..=MOST_DOMAINS).contains(&domains.len()), "{KEY}.domains: give 1 to {MOST_DOMAINS} names");
        let is_address = |email: &String| email.contains('@') && !email.contains([' ', ',', ':']);
        ensure!(written.email.iter().all(is_address), "{KEY}.email: expected one address such as ops@shop.example");
        let directory = crate::config::http_url(written.directory.as_deref().unwrap_or(LETS_ENCRYPT)).ok();
        let directory = directory.filter(|url| url.scheme() == "https");
        let directory = directory.context(format!("{KEY}.directory: expected a URL that starts with https://"))?;
        if let Some(path) = &written.ca {
            let count = pem::certificates(source, &format!("{KEY}.ca"), path)?.len();
            ensure!(count == 1, "{KEY}.ca: {} holds {count} certificates; keep only the root", path.display());
        }
        ensure!(
            written.storage.is_some() || is_sole,
            "{KEY}: with `redis` or a database server there may be several gateways, and each would fail the others' \
             challenges; set `{KEY}.storage` to a folder that all of them share, or to any folder if there is only one"
        );
        let storage = written.storage.clone().unwrap_or_else(|| file.data_dir.join("acme"));
        let digest = hex::encode(&Sha256::digest(directory.as_str())[..4]);
        Ok(Some(Acme {
            domains,
            email: written.email.clone(),
            folder: source.path(&storage).join(format!("{}-{digest}", directory.host_str().unwrap_or_default())),
            directory,
            ca: written.ca.as_ref().map(|path| source.path(path)),
            is_shared: written.storage.is_some(),
        }))
    }
}

/// The default certificate comes first, unless ACME provides it.
pub(in crate::config) fn certificates(https: &file::Https, source: &mut Source) -> Result<Vec<Arc<CertifiedKey>>> {
    let default = match (&https.cert, &https.key, &https.acme) {
        (Some(cert), Some(key), None) => Some(("listen.https", cert, key)),
        (None, None, Some(_)) => None,
        (_, _, Some(_)) => bail!("listen.https: `acme` replaces `cert` and `key`; list other certificates in `more`"),
        _ => bail!("listen.https: needs `cert` and `key`, or `acme`"),
    };
    let is_read = source.readable.include("listen.https");
    let more = https.more.iter().map(|pair| ("listen.https.more", &pair.cert, &pair.key));
    default
        .into_iter()
        .chain(more)
        .filter(|_| is_read)
        .map(|(section, cert, key)| certified_key(source, section, cert, key).map(Arc::new))
        .collect()
}

pub(in crate::config) fn certified_key(
    source: &mut Source,
    section: &str,
    cert: &Path,
    key: &Path,
) -> Result<CertifiedKey> {
    let chain = pem::certificates(source, &format!("{section}.cert"), cert)?;
    let private = pem::private_key(source, &format!("{section}.key"), key)?;
    let (cert, key) = (cert.display(), key.display());
    let signer = signer(private).with_context(|| {
        format!("{section}.key: {key} is not RSA of 2048 bits or more, ECDSA on a NIST curve, or Ed25519")
    })?;
    let matches = |one: &CertificateDer<'static>| CertifiedKey::new(vec![one.clone()], signer.clone()).keys_match();
    if let Err(cause) = matches(&chain[0]) {
        ensure!(
            !chain.iter().any(|one| matches(one).is_ok()),
            "{section}.cert: the chain in {cert} is reversed or out of order; \
             put the server's own certificate first, then each one's issuer"
        );
        bail!("{section}: {cert} and {key} are not a pair: {cause}");
    }
    Ok(CertifiedKey::new(chain, signer))
}

pub fn signer(key: PrivateKeyDer<'static>) -> Option<Arc<dyn rustls::sign::SigningKey>> {
    rustls::crypto::aws_lc_rs::default_provider().key_provider.load_private_key(key).ok()
}

/// Whether the certificate is good for the host name.
pub fn covers(pair: &CertifiedKey, name: &str) -> bool {
    let parsed = pair.cert.first().and_then(|leaf| rustls::server::ParsedCertificate::try_from(leaf).ok());
    parsed
        .zip(name.try_into().ok())
        .is_some_and(|(parsed, name)| rustls::client::verify_server_name(&parsed, &name).is_ok())
}

/// A certificate's first name and its life, in Unix seconds.
#[derive(Default)]
pub struct Validity {
    pub name: String,
    pub starts: i64,
    pub expires: i64,
}

impl Validity {
    pub fn of(pair: &CertifiedKey) -> Option<Validity> {
        let (_, leaf) = x509_parser::parse_x509_certificate(pair.cert.first()?).ok()?;
        let names = leaf.subject_alternative_name().ok().flatten().map(|names| &names.value.general_names);
        let name = names.into_iter().flatten().find_map(|name| match name {
            x509_parser::extensions::GeneralName::DNSName(name) => Some(name.to_string()),
            _ => None,
        });
        Some(Validity {
            name: name.unwrap_or_else(|| leaf.subject().to_string()),
            starts: leaf.validity().not_before.timestamp(),
            expires: leaf.validity().not_after.timestamp(),
        })
    }
}
