//! The public keys that verify logins. A key that could never verify one is named when it is read.

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, ECDSA_P384_SHA384_FIXED, ParsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;
use x509_parser::prelude::FromDer;
use x509_parser::public_key::RSAPublicKey;

use crate::config::pem::Block;
use crate::domain::ids::stable_hash;

const MOST_JWKS_KEYS: usize = 64;
const CURVES: &str = "only the curves P-256, P-384 and Ed25519 are supported, not P-521 or others";

pub struct PublicKey {
    pub key: DecodingKey,
    pub id: Option<String>,
    /// Set where the key set ties the key to one algorithm.
    pub algorithm: Option<Algorithm>,
    /// Tells whether the key that verified a token earlier is still trusted.
    pub fingerprint: u64,
}

pub struct KeySet {
    pub keys: Vec<PublicKey>,
    /// A line for each signing key that is skipped (RFC 7517, section 5).
    pub unusable: Vec<String>,
}

pub(in crate::config) fn from_pem(Block { label, text }: &Block) -> Result<PublicKey> {
    ensure!(!label.contains("PRIVATE KEY"), "this is a private key; give the public one");
    let pem = text.as_bytes();
    let key = if let Ok(key) = DecodingKey::from_rsa_pem(pem) {
        let (_, parts) = RSAPublicKey::from_der(key.try_get_as_bytes()?).ok().context("the RSA key is damaged")?;
        rsa(parts.modulus, parts.exponent)?
    } else if let Ok(key) = DecodingKey::from_ec_pem(pem) {
        elliptic(key.try_get_as_bytes()?)?
    } else {
        let key = DecodingKey::from_ed_pem(pem).ok().context("not an RSA, EC or Ed25519 public key in PEM")?;
        edwards(key.try_get_as_bytes()?)?
    };
    Ok(PublicKey { key, id: None, algorithm: None, fingerprint: stable_hash(text) })
}

/// Java writes a sign byte before a number, and the verifier takes none.
fn unpadded(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|byte| **byte == 0).count()..]
}

fn rsa(modulus: &[u8], exponent: &[u8]) -> Result<DecodingKey> {
    let (modulus, exponent) = (unpadded(modulus), unpadded(exponent));
    let bits = modulus.len() * 8 - modulus.first().map_or(0, |byte| byte.leading_zeros() as usize);
    ensure!((2048..=8192).contains(&bits), "an RSA key must have 2048 to 8192 bits, and this has {bits}");
    ensure!(exponent.last().is_some_and(|byte| byte % 2 == 1), "the RSA key's exponent is damaged");
    Ok(DecodingKey::from_rsa_raw_components(modulus, exponent))
}

fn elliptic(point: &[u8]) -> Result<DecodingKey> {
    let curves = [&ECDSA_P256_SHA256_FIXED, &ECDSA_P384_SHA384_FIXED];
    ensure!(curves.into_iter().any(|curve| ParsedPublicKey::new(curve, point).is_ok()), CURVES);
    Ok(DecodingKey::from_ec_der(point))
}

fn edwards(point: &[u8]) -> Result<DecodingKey> {
    ensure!(point.len() == 32, CURVES);
    Ok(DecodingKey::from_ed_der(point))
}

fn from_jwk(jwk: &Value) -> Result<PublicKey> {
    let bytes = |name: &str| {
        // Some providers pad their base64, or use its other alphabet.
        let text = jwk[name].as_str().map(|text| text.trim_end_matches('=').replace('+', "-").replace('/', "_"));
        text.and_then(|text| BASE64.decode(text).ok()).with_context(|| format!("`{name}` is missing, or not base64"))
    };
    let point = |width: usize| {
        let mut point = vec![4];
        for name in ["x", "y"] {
            let number = bytes(name)?;
            point.extend(std::iter::repeat_n(0, width.saturating_sub(unpadded(&number).len())));
            point.extend(unpadded(&number));
        }
        elliptic(&point).context("its point is not on its curve")
    };
    let key = match (jwk["kty"].as_str(), jwk["crv"].as_str()) {
        (Some("RSA"), _) => rsa(&bytes("n")?, &bytes("e")?)?,
        (Some("EC"), Some("P-256")) => point(32)?,
        (Some("EC"), Some("P-384")) => point(48)?,
        (Some("OKP"), Some("Ed25519")) => edwards(&bytes("x")?)?,
        (Some("EC" | "OKP"), _) => bail!(CURVES),
        _ => bail!("its kind, {}, is not RSA, EC or OKP", jwk["kty"]),
    };
    let algorithm = jwk["alg"].as_str().map(|name| {
        let known = name.parse::<Algorithm>().ok().filter(|algorithm| key.family().algorithms().contains(algorithm));
        known.with_context(|| format!("its algorithm, {name:?}, is not supported for this kind of key"))
    });
    let (algorithm, id) = (algorithm.transpose()?, jwk["kid"].as_str().map(str::to_owned));
    Ok(PublicKey { key, id, algorithm, fingerprint: stable_hash(&jwk.to_string()) })
}

pub fn parse_jwks(json: &[u8]) -> Result<KeySet> {
    #[derive(serde::Deserialize)]
    struct Written {
        keys: Vec<Value>,
    }
    let written: Written = serde_json::from_slice(json).context("not a JSON Web Key Set")?;
    let mut set = KeySet { keys: Vec::new(), unusable: Vec::new() };
    for (number, jwk) in (1..).zip(&written.keys).filter(|(_, jwk)| jwk["use"].is_null() || jwk["use"] == "sig") {
        match from_jwk(jwk) {
            Ok(key) => set.keys.push(key),
            Err(cause) => set.unusable.push(format!("key {number} (kid {}) is unusable: {cause}", jwk["kid"])),
        }
    }
    let causes: String = set.unusable.iter().take(MOST_JWKS_KEYS).flat_map(|line| ["; ", line]).collect();
    ensure!(!set.keys.is_empty(), "the key set holds no public signing key{causes}");
    ensure!(set.keys.len() + set.unusable.len() <= MOST_JWKS_KEYS, "the key set holds more than {MOST_JWKS_KEYS} keys");
    Ok(set)
}
