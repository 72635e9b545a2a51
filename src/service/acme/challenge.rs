//! The proofs that an authority asks for.

use std::sync::Arc;

use anyhow::{Context, Result};
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::config::https;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct AcmeChallenge {
    pub domain: String,
    pub token: String,
    /// The whole answer to HTTP-01.
    pub key_authorization: String,
}

pub struct ChallengeResponse {
    pub challenge: AcmeChallenge,
    /// For TLS-ALPN-01 (RFC 8737, section 3).
    pub certificate: Arc<CertifiedKey>,
}

impl ChallengeResponse {
    pub fn to(challenge: AcmeChallenge) -> Result<ChallengeResponse> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([challenge.domain.clone()])?);
        params.custom_extensions =
            vec![CustomExtension::new_acme_identifier(&Sha256::digest(&challenge.key_authorization))];
        let signer = https::signer(PrivatePkcs8KeyDer::from(key.serialize_der()).into()).context("unusable key")?;
        let certificate = Arc::new(CertifiedKey::new(vec![params.self_signed(&key)?.der().clone()], signer));
        Ok(ChallengeResponse { challenge, certificate })
    }
}
