//! The admin port: its address, its certificate, and the tokens that may call it.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use serde_yaml::Value;

use crate::config::file::{self, Scope};
use crate::config::source::Source;
use crate::config::values::{Secret, SecretRef};
use crate::config::{Secrets, https, pem, yaml};

/// The commands present the token in this variable, if it is set.
pub const TOKEN_VARIABLE: &str = "DROPGATE_TOKEN";
/// The commands call the admin port at this URL, if it is set, and then need no file.
const URL_VARIABLE: &str = "DROPGATE_ADMIN";
/// The name under which the history shows `admin.token`.
const MAIN_TOKEN_NAME: &str = "admin";
const LEAST_TOKEN_BYTES: usize = 16;
const MOST_TOKENS: usize = 100;

pub struct Admin {
    pub listen: SocketAddr,
    pub tokens: Vec<Token>,
    pub certificate: Option<Arc<CertifiedKey>>,
}

pub struct Token {
    pub name: String,
    secret: Secret,
    pub scopes: Vec<Scope>,
}

impl Admin {
    pub(in crate::config) fn build(written: &file::Admin, source: &mut Source) -> Result<Admin> {
        ensure!(written.token.is_some() || !written.tokens.is_empty(), "admin.token: required, or `admin.tokens`");
        ensure!(written.tokens.len() <= MOST_TOKENS, "admin.tokens: at most {MOST_TOKENS} are allowed");
        let mut tokens = Vec::new();
        if let Some(secret) = &written.token {
            let secret = source.secret("admin.token", secret, LEAST_TOKEN_BYTES)?;
            let scopes = vec![Scope::Read, Scope::Checkout, Scope::Support, Scope::Operate];
            tokens.push(Token { name: MAIN_TOKEN_NAME.into(), secret, scopes });
        }
        // The list as written may hold the secrets themselves.
        source.settings.remove("admin.tokens");
        for file::Token { name, secret, scopes } in &written.tokens {
            let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
            ensure!(
                is_plain && (1..=64).contains(&name.len()),
                "admin.tokens: a name is 1 to 64 of A-Z a-z 0-9 . _ - @"
            );
            let key = format!("admin.tokens[{name}]");
            ensure!(tokens.iter().all(|other| other.name != *name), "{key}: another token has this name");
            ensure!(!scopes.0.is_empty(), "{key}.scopes: list one or more of read, checkout, support and operate");
            let secret = source.secret(&key, secret, LEAST_TOKEN_BYTES)?;
            ensure!(tokens.iter().all(|other| other.secret != secret), "{key}: another token has the same secret");
            source.hide(&key, format!("{:?}", scopes.0).as_bytes());
            tokens.push(Token { name: name.clone(), secret, scopes: scopes.0.clone() });
        }
        let tls = written.tls.as_ref().filter(|_| source.readable.include("admin.tls"));
        let certificate = tls.map(|tls| https::certified_key(source, "admin.tls", &tls.cert, &tls.key));
        Ok(Admin { listen: written.listen, tokens, certificate: certificate.transpose()?.map(Arc::new) })
    }

    pub fn find_token(&self, given: &[u8]) -> Option<&Token> {
        let matches = |token: &&Token| aws_lc_rs::constant_time::verify_slices_are_equal(given, token.secret.as_ref());
        self.tokens.iter().find(|token| matches(token).is_ok())
    }
}

/// What a command needs to call the running process.
pub struct Access {
    pub address: SocketAddr,
    /// Takes the place of `address`.
    pub url: Option<reqwest::Url>,
    pub token: Secret,
    pub certificate: Option<CertificateDer<'static>>,
}

impl Access {
    /// Reads only the `admin` section, so that operators can act while the rest of the file is being edited.
    /// It reads neither the private key nor other people's tokens.
    pub fn load(path: &Path) -> Result<Access> {
        #[derive(serde::Deserialize)]
        struct Part {
            #[serde(default)]
            admin: file::Admin,
        }
        let url = std::env::var(URL_VARIABLE).ok().map(|url| crate::config::http_url(&url).context(URL_VARIABLE));
        let url = url.transpose()?;
        let load = || {
            let Part { admin } = match url {
                Some(_) if !path.exists() => Part { admin: file::Admin::default() },
                _ => yaml::typed(yaml::read(path)?.settings)?,
            };
            let source = &mut Source::new(path, &Value::Null, Secrets::All)?;
            let (key, token) = match std::env::var_os(TOKEN_VARIABLE) {
                Some(_) => (TOKEN_VARIABLE, Some(SecretRef::Env(TOKEN_VARIABLE.into()))),
                None => ("admin.token", admin.token),
            };
            let token = token.with_context(|| format!("admin.token: not set; put your token in {TOKEN_VARIABLE}"))?;
            let chain = admin.tls.map(|tls| pem::certificates(source, "admin.tls.cert", &tls.cert)).transpose()?;
            anyhow::Ok(Access {
                address: admin.listen,
                url,
                token: source.secret(key, &token, LEAST_TOKEN_BYTES)?,
                certificate: chain.and_then(|chain| chain.into_iter().next()),
            })
        };
        load().with_context(|| path.display().to_string())
    }
}
