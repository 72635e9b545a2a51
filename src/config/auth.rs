//! The keys and expectations with which the shop's logins are checked.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use super::keys::PublicKey;
use super::source::Source;
use super::values::Secret;
use super::{file, keys, pem};

/// These sign the logins of every app under one name, so only the audience tells ours from a stranger's.
const SHARED_ISSUERS: [&str; 4] =
    ["accounts.google.com", "appleid.apple.com", "login.microsoftonline.com", "www.facebook.com"];

#[derive(Default)]
pub struct Auth {
    pub secrets: Vec<Secret>,
    pub keys: Vec<PublicKey>,
    pub jwks_url: Option<reqwest::Url>,
    pub jwks_refresh: Duration,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    pub cookie: Option<String>,
    pub user_claim: String,
    pub leeway_seconds: f64,
}

impl Auth {
    pub(super) fn build(written: file::Auth, source: &mut Source) -> Result<Auth> {
        let mut keys = Vec::new();
        for path in &written.keys.0 {
            for block in pem::read(source, "auth.keys", path)? {
                keys.push(keys::from_pem(&block).with_context(|| format!("auth.keys: {}", path.display()))?);
            }
        }
        let mut jwks_url = None;
        match &written.jwks {
            Some(url) if url.contains("://") => jwks_url = Some(super::http_url(url).context("auth.jwks")?),
            Some(path) => {
                let json = source.read("auth.jwks", Path::new(path))?;
                let set = keys::parse_jwks(json.as_bytes()).with_context(|| format!("auth.jwks: {path}"))?;
                set.keys.iter().for_each(|key| source.hide("auth.jwks", &key.fingerprint.to_le_bytes()));
                keys.extend(set.keys);
                source.unused.extend(set.unusable.iter().map(|line| format!("auth.jwks: {line}")));
            }
            None => {}
        }
        let secrets = source.secrets("auth.secret", &written.secret.0, 32)?;
        ensure!(
            !secrets
                .iter()
                .any(|secret| secret.reveal().contains("PUBLIC KEY-----")
                    || secret.reveal().contains("CERTIFICATE-----")),
            "auth.secret: this is a public key, with which anyone could sign logins; list its file under `auth.keys`"
        );
        ensure!(
            jwks_url.is_none() || written.issuer.is_some() || written.audience.is_some(),
            "auth.jwks: a URL needs `auth.issuer` or `auth.audience`, best both; \
             a provider may sign the logins of all its customers with the same keys"
        );
        let issuer_host =
            written.issuer.as_ref().and_then(|url| url.0.trim_start_matches("https://").split('/').next());
        ensure!(
            written.audience.is_some() || issuer_host.is_none_or(|host| !SHARED_ISSUERS.contains(&host)),
            "auth.audience: required, as this issuer also signs the logins of other apps"
        );
        let is_name = |name: &String| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"=;".contains(&byte))
        };
        ensure!(written.cookie.iter().all(is_name), "auth.cookie: expected the name of one cookie, such as session");
        ensure!(!written.user_claim.is_empty(), "auth.user_claim: expected the name of a claim, such as sub");
        let has_key = !secrets.is_empty() || !keys.is_empty() || jwks_url.is_some();
        ensure!(has_key, "auth: set `secret`, `keys` or `jwks`, so that logins can be checked");
        ensure!(written.jwks_refresh.millis() >= 1000, "auth.jwks_refresh: must be at least 1s");
        Ok(Auth {
            secrets,
            keys,
            jwks_url,
            jwks_refresh: written.jwks_refresh.0,
            issuer: written.issuer.map(|text| text.0),
            audience: written.audience.map(|text| text.0),
            cookie: written.cookie,
            user_claim: written.user_claim,
            leeway_seconds: written.leeway.0.as_secs_f64(),
        })
    }
}
