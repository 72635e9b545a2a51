//! The keys and expectations with which the shop's logins are checked.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};

use super::file;
use super::source::Source;
use super::values::Secret;
use crate::ids::stable_hash;

const MOST_JWKS_KEYS: usize = 64;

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

pub struct PublicKey {
    pub key: DecodingKey,
    pub id: Option<String>,
    /// Set where the key set ties the key to one algorithm.
    pub algorithm: Option<Algorithm>,
    /// Tells whether the key that verified a token earlier is still trusted.
    pub fingerprint: u64,
}

impl Auth {
    pub(super) fn build(written: file::Auth, source: &mut Source) -> Result<Auth> {
        let mut keys = Vec::new();
        for path in &written.keys.0 {
            let pem = source.text("auth.keys", path)?;
            keys.push(from_pem(&pem).with_context(|| format!("auth.keys: {}", path.display()))?);
        }
        let mut jwks_url = None;
        match &written.jwks {
            Some(url) if url.contains("://") => jwks_url = Some(super::http_url(url).context("auth.jwks")?),
            Some(path) => {
                let json = source.read("auth.jwks", Path::new(path))?;
                let set = parse_jwks(json.as_bytes()).with_context(|| format!("auth.jwks: {path}"))?;
                set.iter().for_each(|key| source.hide("auth.jwks", &key.fingerprint.to_le_bytes()));
                keys.extend(set);
            }
            None => {}
        }
        let secrets = source.secrets("auth.secret", &written.secret.0, 32)?;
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

fn from_pem(pem: &str) -> Result<PublicKey> {
    ensure!(!pem.contains("PRIVATE KEY"), "this is a private key; give the public one");
    let readers = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
    let key = readers.iter().find_map(|read| read(pem.as_bytes()).ok());
    let key = key.context("not an RSA, EC or Ed25519 public key in PEM")?;
    Ok(PublicKey { key, id: None, algorithm: None, fingerprint: stable_hash(pem) })
}

/// Keys that we cannot use are skipped (RFC 7517, section 5), with a warning if they are meant for signing.
pub fn parse_jwks(json: &[u8]) -> Result<Vec<PublicKey>> {
    #[derive(serde::Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }
    let set: Set = serde_json::from_slice(json).context("not a JSON Web Key Set")?;
    let read = |json: &serde_json::Value| {
        let jwk: Jwk = serde::Deserialize::deserialize(json).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let algorithm = json["alg"].as_str().map(str::parse).transpose().ok()?;
        Some(PublicKey { key, id: jwk.common.key_id, algorithm, fingerprint: stable_hash(&json.to_string()) })
    };
    let mut keys = Vec::new();
    let signing = set.keys.iter().enumerate().filter(|(_, json)| json["use"].is_null() || json["use"] == "sig");
    for (at, json) in signing {
        match read(json) {
            Some(key) => keys.push(key),
            None => tracing::warn!(
                "auth.jwks: key {} (kid {}) is not a public key that can be read, so its logins are refused",
                at + 1,
                json["kid"]
            ),
        }
    }
    ensure!(!keys.is_empty(), "the key set holds no public signing key");
    ensure!(keys.len() <= MOST_JWKS_KEYS, "the key set holds more than {MOST_JWKS_KEYS} keys");
    Ok(keys)
}
