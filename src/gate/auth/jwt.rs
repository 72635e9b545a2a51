//! Verifies the signature of a JWT. Shared secrets are keyed once, not for each token, and a token that a
//! public key has verified is remembered.

use std::cell::RefCell;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::NO_PAD;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, Mac};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use sha2::{Sha256, Sha384, Sha512};
use siphasher::sip128::SipHasher13;

use super::key_set::KeySet;
use super::signer::keyed;
use crate::config::Config;
use crate::config::auth::Auth;
use crate::config::keys::PublicKey;
use crate::telemetry::counts::LoginFailure;

const BYTES_PER_TOKEN: usize = 60;
const MOST_REMEMBERED: usize = 2_000_000;
/// `{"alg":"HS256","typ":"JWT"}` in both orders: most tokens start with one, which then needs no parsing.
const USUAL_HEADERS: [&[u8]; 2] = [b"eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9", b"eyJ0eXAiOiJKV1QiLCJhbGciOiJIUzI1NiJ9"];

/// A SIMD decoder, which is faster than the plain one on text as long as a token's claims.
static WIDE_BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::url_safe(NO_PAD));

#[derive(Clone, Copy)]
pub struct Jwt<'a> {
    whole: &'a [u8],
    header: &'a [u8],
    payload: &'a [u8],
    /// The header and payload, with their dot.
    signed: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Jwt<'a> {
    pub fn split(token: &'a [u8]) -> Option<Jwt<'a>> {
        let (first, last) = (memchr::memchr(b'.', token)?, memchr::memrchr(b'.', token)?);
        Some(Jwt {
            whole: token,
            header: &token[..first],
            payload: token.get(first + 1..last)?,
            signed: &token[..last],
            signature: &token[last + 1..],
        })
    }

    /// Calls `read` with the claims' JSON. It must not be trusted until the signature is verified.
    pub fn with_claims<T>(&self, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        decoded(self.payload, read)
    }

    pub fn is_signed_by(&self, hs256_secret: &[u8]) -> bool {
        self.is_signed_with(&keyed::<Hmac<Sha256>>(hs256_secret))
    }

    fn is_signed_with(&self, key: &(impl Mac + Clone)) -> bool {
        let mut tag = [0; 66];
        let length = BASE64.decode_slice(self.signature, &mut tag);
        let mut mac = key.clone();
        mac.update(self.signed);
        length.is_ok_and(|length| mac.verify_slice(&tag[..length]).is_ok())
    }
}

fn decoded<T>(base64: &[u8], read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.resize(scratch.len().max(base64.len() + 3), 0);
        let length = WIDE_BASE64.decode_slice(base64, scratch).ok()?;
        read(&scratch[..length])
    })
}

/// The shared secrets of one configuration.
pub struct JwtSecrets {
    shop: Vec<(Hmac<Sha256>, Hmac<Sha384>, Hmac<Sha512>)>,
    rehearsal: Hmac<Sha256>,
}

impl JwtSecrets {
    pub fn new(config: &Config) -> JwtSecrets {
        let secrets = config.auth.secrets.iter().map(AsRef::as_ref);
        JwtSecrets {
            shop: secrets.map(|secret| (keyed(secret), keyed(secret), keyed(secret))).collect(),
            rehearsal: keyed(&rehearsal_key(config.secrets[0].as_ref())),
        }
    }

    #[inline]
    fn have_signed(&self, jwt: &Jwt<'_>, algorithm: Algorithm) -> Result<(), LoginFailure> {
        let is_signed = self.shop.iter().any(|keys| match algorithm {
            Algorithm::HS256 => jwt.is_signed_with(&keys.0),
            Algorithm::HS384 => jwt.is_signed_with(&keys.1),
            _ => jwt.is_signed_with(&keys.2),
        });
        is_signed.then_some(()).ok_or(if self.shop.is_empty() {
            LoginFailure::UnknownKey
        } else {
            LoginFailure::Signature
        })
    }

    pub fn is_rehearsal(&self, jwt: &Jwt<'_>) -> bool {
        jwt.is_signed_with(&self.rehearsal)
    }
}

fn rehearsal_key(secret: &[u8]) -> [u8; 32] {
    keyed::<Hmac<Sha256>>(secret).chain_update("rehearsal").finalize().into_bytes().into()
}

/// A login that is good only for practice stock. `secret` is the gateway's, and `exp` in Unix seconds.
pub fn rehearsal_login(secret: &[u8], user: &str, exp: i64) -> String {
    hs256(&rehearsal_key(secret), &serde_json::json!({"sub": user, "exp": exp})).unwrap_or_default()
}

pub fn hs256(secret: &[u8], claims: &serde_json::Value) -> anyhow::Result<String> {
    Ok(jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(secret)?)?)
}

pub struct Verifier {
    pub jwks: KeySet,
    /// From a token's digest to the fingerprint of the key that verified it.
    remembered: quick_cache::sync::Cache<u128, u64>,
    /// Secretly keyed, so that nobody can craft a token with another's digest.
    hasher: SipHasher13,
}

impl Verifier {
    pub fn within(bytes: usize) -> Verifier {
        let hasher = SipHasher13::new_with_key(&crate::domain::ids::random());
        Verifier {
            jwks: KeySet::default(),
            remembered: quick_cache::sync::Cache::new(MOST_REMEMBERED.min(bytes / BYTES_PER_TOKEN)),
            hasher,
        }
    }
}

#[derive(serde::Deserialize)]
struct ParsedHeader {
    alg: Algorithm,
    kid: Option<compact_str::CompactString>,
    /// Names extensions that must be understood, and we know none (RFC 7515, section 4.1.11).
    crit: Option<serde::de::IgnoredAny>,
}

impl Verifier {
    /// The header chooses among keys of its own family only, so a public key never serves as a secret.
    pub fn verify(&self, jwt: &Jwt<'_>, secrets: &JwtSecrets, auth: &Auth) -> Result<(), LoginFailure> {
        if USUAL_HEADERS.contains(&jwt.header) {
            return secrets.have_signed(jwt, Algorithm::HS256);
        }
        let (fetched, digest) = (self.jwks.keys(), self.hasher.hash(jwt.whole).as_u128());
        let keys = || auth.keys.iter().chain(fetched.iter());
        if self.remembered.get(&digest).is_some_and(|by| keys().any(|key| key.fingerprint == by)) {
            return Ok(());
        }
        let header = decoded(jwt.header, |json| serde_json::from_slice::<ParsedHeader>(json).ok());
        let Some(header) = header.filter(|header| header.crit.is_none()) else { return Err(LoginFailure::Malformed) };
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return secrets.have_signed(jwt, header.alg);
        }
        let Ok(signature) = std::str::from_utf8(jwt.signature) else { return Err(LoginFailure::Malformed) };
        let is_named =
            |key: &PublicKey| key.id.is_none() || header.kid.is_none() || key.id.as_deref() == header.kid.as_deref();
        let suits = |key: &PublicKey| {
            key.key.family().algorithms().contains(&header.alg) && key.algorithm.is_none_or(|only| only == header.alg)
        };
        let verifies = |key: &PublicKey| {
            jsonwebtoken::crypto::verify(signature, jwt.signed, &key.key, header.alg).unwrap_or(false)
        };
        let signer = keys().find(|key| is_named(key) && suits(key) && verifies(key));
        match signer {
            Some(key) => self.remembered.insert(digest, key.fingerprint),
            None if !fetched.iter().any(is_named) => self.jwks.refresh_wanted.raise(),
            None => {}
        }
        let has_key = || keys().any(|key| is_named(key) && suits(key));
        signer.map(drop).ok_or_else(|| if has_key() { LoginFailure::Signature } else { LoginFailure::UnknownKey })
    }
}
