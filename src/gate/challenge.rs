//! What a caller must solve before a token or an entry: ALTCHA's SHA-256 proof of work, or a captcha.
//!
//! A proof's salt is the id of the order that it can buy, so a solution that is replayed buys nothing more.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

use super::reply::{Json, Refusal, Reply};
use super::signer::Signer;
use crate::clock::Now;
use crate::codes::{Check, Code};
use crate::config::sale::Captcha;
use crate::ids::{self, OrderId};
use crate::tasks;

pub const REQUIRED: Refusal = Refusal::new(Code::ChallengeRequired, Check::Challenge);
const LIFE_SECONDS: i64 = 600;
const MOST_SOLUTION_BYTES: usize = 1024;
const MOST_CAPTCHA_BYTES: usize = 8192;
const CAPTCHA_TIMEOUT: Duration = Duration::from_secs(5);
pub const MOST_CAPTCHAS_IN_FLIGHT: usize = 2000;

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

fn hash(salt: &str, number: u64) -> String {
    hex::encode(Sha256::new().chain_update(salt).chain_update(itoa::Buffer::new().format(number)).finalize())
}

pub fn write_work(signer: &Signer, scope: Scope<'_>, difficulty: u32, now: Now, body: &mut Vec<u8>) -> Reply {
    let salt = format!("{}?expires={}&", OrderId::generate(now.wall), now.unix_seconds() + LIFE_SECONDS);
    let challenge = hash(&salt, u64::from_le_bytes(ids::random()) % (u64::from(difficulty) + 1));
    Json::new(body, Code::Ok)
        .plain("algorithm", b"SHA-256")
        .plain("challenge", challenge.as_bytes())
        .number("maxnumber", Some(difficulty))
        .plain("salt", salt.as_bytes())
        .plain("signature", hex::encode(signer.sign(&scope.fields(&salt), challenge.as_bytes())).as_bytes())
        .end()
}

/// One hash and one HMAC, whatever was sent.
pub fn check_work(signer: &Signer, scope: Scope<'_>, payload: &[u8], now: Now) -> Option<OrderId> {
    #[derive(serde::Deserialize)]
    struct Solution {
        number: u64,
        salt: String,
        signature: String,
    }
    let json = BASE64_STANDARD.decode(Some(payload).filter(|payload| payload.len() <= MOST_SOLUTION_BYTES)?).ok()?;
    let Solution { number, salt, signature } = serde_json::from_slice(&json).ok()?;
    let (order, expires) = salt.strip_suffix('&')?.split_once("?expires=")?;
    let in_date = now.unix_seconds() < expires.parse().ok()?;
    let solved =
        signer.verify(&scope.fields(&salt), hash(&salt, number).as_bytes(), &hex::decode(signature).ok()?, now.wall);
    OrderId::parse(order).filter(|_| in_date && solved)
}

pub fn captcha_response(header: &[u8]) -> Option<String> {
    std::str::from_utf8(header).ok().filter(|text| (1..=MOST_CAPTCHA_BYTES).contains(&text.len())).map(str::to_owned)
}

pub fn captcha_client() -> reqwest::Result<reqwest::Client> {
    tasks::http_client(CAPTCHA_TIMEOUT).build()
}

/// The `siteverify` call of Turnstile, hCaptcha and reCAPTCHA. Each accepts a response once.
pub async fn check_captcha(
    client: &reqwest::Client,
    captcha: &Captcha,
    response: &str,
    client_address: &str,
) -> Result<(), Refusal> {
    #[derive(serde::Deserialize)]
    struct Verdict {
        success: bool,
    }
    let mut form = vec![("secret", captcha.secret.reveal()), ("response", response), ("remoteip", client_address)];
    form.extend(captcha.site_key.as_deref().map(|key| ("sitekey", key)));
    let verdict = async {
        anyhow::Ok(serde_json::from_slice(
            &tasks::fetch(client.post(captcha.verify_url.clone()).form(&form), 1 << 16).await?,
        )?)
    };
    match verdict.await {
        Ok(Verdict { success: true }) => Ok(()),
        Ok(Verdict { success: false }) => Err(REQUIRED),
        Err(error) => {
            tracing::warn!("the captcha cannot be checked, so nobody passes: {error:#}");
            Err(Refusal::unavailable(Check::Challenge))
        }
    }
}
