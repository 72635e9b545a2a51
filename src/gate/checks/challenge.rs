//! ALTCHA's SHA-256 proof of work, which a sale may ask for before a token or an entry.
//!
//! A proof's salt is the id of the order that it can buy, so a solution that is replayed buys nothing more.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

use crate::domain::codes::{Check, Code};
use crate::domain::ids::{self, OrderId};
use crate::domain::time::Now;
use crate::gate::auth::signer::Signer;
use crate::gate::reply::{Json, Refusal, Reply};

pub const REQUIRED: Refusal = Refusal::new(Code::ChallengeRequired, Check::Challenge);
const LIFE_SECONDS: i64 = 600;
const MOST_SOLUTION_BYTES: usize = 1024;

/// Who may use a solution, and for what. The product is empty for an entry.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub sale: &'a str,
    pub product: &'a str,
    pub user: &'a str,
}

impl<'a> Scope<'a> {
    fn fields(self, salt: &'a str) -> [&'a [u8]; 5] {
        ["challenge", self.sale, self.product, self.user, salt].map(str::as_bytes)
    }
}

/// In hex.
fn hash(salt: &str, number: u64) -> [u8; 64] {
    let digest = Sha256::new().chain_update(salt).chain_update(itoa::Buffer::new().format(number)).finalize();
    let mut text = [0; 64];
    let _ = hex::encode_to_slice(digest, &mut text);
    text
}

pub fn write_work(signer: &Signer, scope: Scope<'_>, difficulty: u32, now: Now, body: &mut Vec<u8>) -> Reply {
    let salt = format!("{}?expires={}&", OrderId::generate(now.wall), now.unix_seconds() + LIFE_SECONDS);
    let challenge = hash(&salt, u64::from_le_bytes(ids::random()) % (u64::from(difficulty) + 1));
    Json::new(body, Code::Ok)
        .plain("algorithm", b"SHA-256")
        .plain("challenge", &challenge)
        .number("maxnumber", Some(difficulty))
        .plain("salt", salt.as_bytes())
        .plain("signature", hex::encode(signer.sign(&scope.fields(&salt), &challenge)).as_bytes())
        .end()
}

/// Checking costs one hash and one HMAC, whatever the client sent.
pub fn check_work(signer: &Signer, scope: Scope<'_>, payload: &[u8], now: Now) -> Option<OrderId> {
    #[derive(serde::Deserialize)]
    struct Solution<'a> {
        number: u64,
        #[serde(borrow)]
        salt: Cow<'a, str>,
        signature: &'a str,
    }
    let (mut json, mut tag) = ([0; MOST_SOLUTION_BYTES], [0; 32]);
    let length = BASE64_STANDARD.decode_slice(payload, &mut json).ok()?;
    let Solution { number, salt, signature } = serde_json::from_slice(&json[..length]).ok()?;
    hex::decode_to_slice(signature, &mut tag).ok()?;
    // The `&` keeps a digit of the number from passing as part of the salt.
    let (order, expires) = salt.strip_suffix('&')?.split_once("?expires=")?;
    let in_date = now.unix_seconds() < expires.parse().ok()?;
    let solved = signer.verify(&scope.fields(&salt), &hash(&salt, number), &tag, now.wall);
    OrderId::parse(order).filter(|_| in_date && solved)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn solution_lasts_ten_minutes() {
        let (signer, scope) = (Signer::new(&["secret"]), Scope { sale: "launch", product: "phone", user: "ann" });
        let at = |seconds: i64| Now { wall: (1_800_000_000 + seconds) * 1000, steady_ns: 0 };
        let mut body = Vec::new();
        write_work(&signer, scope, 50, at(0), &mut body);
        let mut payload: Value = serde_json::from_slice(&body).unwrap();
        let [salt, challenge] = ["salt", "challenge"].map(|field| payload[field].as_str().unwrap());
        payload["number"] = (0..=50).find(|number| hash(salt, *number) == challenge.as_bytes()).into();
        // Go's JSON writer escapes the ampersand.
        let payload = BASE64_STANDARD.encode(payload.to_string().replace('&', "\\u0026"));
        assert!(check_work(&signer, scope, payload.as_bytes(), at(599)).is_some());
        assert!(check_work(&signer, scope, payload.as_bytes(), at(600)).is_none());
    }
}
