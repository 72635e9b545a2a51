//! The keys and expectations with which the shop's logins are checked.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use crate::config::keys::PublicKey;
use crate::config::source::Source;
use crate::config::values::{Secret, Span};
use crate::config::{file, keys, pem};
use crate::domain::ids::stable_hash;

/// These sign the logins of every app under one name, so only the audience tells ours from a stranger's.
const SHARED_ISSUERS: [&str; 4] =
    ["accounts.google.com", "appleid.apple.com", "login.microsoftonline.com", "www.facebook.com"];

#[derive(Default)]
pub struct Auth {
    pub secrets: Vec<Secret>,
    pub keys: Vec<PublicKey>,
    pub jwks_url: Option<reqwest::Url>,
    pub jwks_refresh: Duration,
    pub issuers: Vec<String>,
    pub audience: Option<String>,
    pub cookie: Option<String>,
    pub session: Option<SessionSettings>,
    pub user_claim: String,
    pub leeway_seconds: f64,
}

pub struct SessionSettings {
    pub url: reqwest::Url,
    /// Each is a name, or the start of one followed by `*`.
    pub cookies: Vec<String>,
    pub host: Option<http::HeaderValue>,
    pub ttl: Span,
    /// Changes with the page that is asked, so that a reload forgets another page's answers.
    pub page_hash: u64,
}

impl SessionSettings {
    fn build(written: file::Session) -> Result<SessionSettings> {
        let ttl = written.ttl.unwrap_or(Span::seconds(1800));
        ensure!(ttl.millis() >= 1000, "auth.session.ttl: must be at least 1s");
        ensure!(
            written.cookie.0.iter().all(|name| is_cookie_name(name.strip_suffix('*').unwrap_or(name))),
            "auth.session.cookie: expected the name of one cookie, such as sessionid, or a list of names"
        );
        let host = written.host.as_deref().map(str::parse::<http::uri::Authority>).transpose();
        let host = host.ok().context("auth.session.host: expected a host, such as shop.example")?;
        Ok(SessionSettings {
            url: crate::config::http_url(&written.url).context("auth.session.url")?,
            cookies: written.cookie.0,
            host: host.map(|host| host.as_str().parse()).transpose()?,
            ttl,
            page_hash: stable_hash(&format!("{} {}", written.url, written.host.unwrap_or_default())),
        })
    }

    /// For `name=value`. An empty value is what a sign-out leaves. A name also covers `name.0`, `name.sig` and the like.
    pub fn is_session(&self, pair: &[u8]) -> bool {
        let Some(equals) = memchr::memchr(b'=', pair).filter(|at| at + 1 < pair.len()) else { return false };
        self.cookies.iter().any(|wanted| match wanted.strip_suffix('*') {
            Some(start) => pair[..equals].starts_with(start.as_bytes()),
            None => matches!(pair[..equals].strip_prefix(wanted.as_bytes()), Some([] | [b'.', ..])),
        })
    }
}

fn is_cookie_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"=;".contains(&byte))
}

impl Auth {
    pub fn cookie_names(&self) -> impl Iterator<Item = &str> {
        self.cookie.iter().chain(self.session.iter().flat_map(|session| &session.cookies)).map(String::as_str)
    }

    pub fn checks_jwts(&self) -> bool {
        !self.secrets.is_empty() || !self.keys.is_empty() || self.jwks_url.is_some()
    }

    /// Without logins, only guests can buy.
    pub fn checks_logins(&self) -> bool {
        self.checks_jwts() || self.session.is_some()
    }

    pub(in crate::config) fn build(written: file::Auth, sales: &[file::Sale], source: &mut Source) -> Result<Auth> {
        let mut keys = Vec::new();
        for path in &written.keys.0 {
            for block in pem::read(source, "auth.keys", path)? {
                keys.push(keys::from_pem(&block).with_context(|| format!("auth.keys: {}", path.display()))?);
            }
        }
        let mut jwks_url = None;
        match &written.jwks {
            Some(url) if url.contains("://") => jwks_url = Some(crate::config::http_url(url).context("auth.jwks")?),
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
            jwks_url.is_none() || !written.issuer.0.is_empty() || written.audience.is_some(),
            "auth.jwks: a URL needs `auth.issuer` or `auth.audience`, best both; \
             a provider may sign the logins of all its customers with the same keys"
        );
        let mut issuer_hosts =
            written.issuer.0.iter().filter_map(|url| url.0.trim_start_matches("https://").split('/').next());
        ensure!(
            written.audience.is_some() || !issuer_hosts.any(|host| SHARED_ISSUERS.contains(&host)),
            "auth.audience: required, as this issuer also signs the logins of other apps"
        );
        ensure!(
            written.cookie.as_deref().is_none_or(is_cookie_name),
            "auth.cookie: expected the name of one cookie, such as session"
        );
        ensure!(!written.user_claim.is_empty(), "auth.user_claim: expected the name of a claim, such as sub");
        let has_key = !secrets.is_empty() || !keys.is_empty() || jwks_url.is_some();
        ensure!(
            has_key || written.session.is_some() || (written.cookie.is_none() && sales.iter().all(|sale| sale.guests)),
            "auth: set `secret`, `keys`, `jwks` or `session`, so that logins can be checked; \
             or leave it out, and give every sale `guests: true`"
        );
        ensure!(written.jwks_refresh.millis() >= 1000, "auth.jwks_refresh: must be at least 1s");
        Ok(Auth {
            secrets,
            keys,
            jwks_url,
            jwks_refresh: written.jwks_refresh.0,
            issuers: written.issuer.0.into_iter().map(|text| text.0).collect(),
            audience: written.audience.map(|text| text.0),
            cookie: written.cookie,
            session: written.session.map(SessionSettings::build).transpose()?,
            user_claim: written.user_claim,
            leeway_seconds: written.leeway.0.as_secs_f64(),
        })
    }
}
