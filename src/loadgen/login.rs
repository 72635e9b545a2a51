//! Mints HS256 logins by the million, as a shop with a shared secret would.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

#[derive(Clone)]
pub struct Logins {
    key: hmac::Key,
}

impl Logins {
    pub fn new(secret: &[u8]) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, secret) }
    }

    /// A JWT for `user` that expires at `expires_s`, in Unix seconds.
    pub fn mint(&self, user: &str, expires_s: u64) -> String {
        self.sign(&serde_json::json!({ "sub": user, "exp": expires_s }).to_string())
    }

    /// A JWT with these claims, a JSON object.
    pub fn sign(&self, claims: &str) -> String {
        let mut jwt = URL_SAFE_NO_PAD.encode(r#"{"alg":"HS256","typ":"JWT"}"#);
        jwt.push('.');
        URL_SAFE_NO_PAD.encode_string(claims, &mut jwt);
        let signature = hmac::sign(&self.key, jwt.as_bytes());
        jwt.push('.');
        URL_SAFE_NO_PAD.encode_string(signature, &mut jwt);
        jwt
    }
}
