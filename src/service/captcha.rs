//! The `siteverify` call of Turnstile, hCaptcha and reCAPTCHA. Each accepts a response once.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::config::sale::Captcha;
use crate::domain::codes::Check;
use crate::gate::checks::captcha::Attempt;
use crate::gate::checks::challenge::REQUIRED;
use crate::gate::reply::Refusal;
use crate::tasks;

const MOST_REPLY_BYTES: usize = 1 << 16;
const MOST_LOGGED_CHARS: usize = 200;
const TIMEOUT: Duration = Duration::from_secs(5);
/// The errors that a buyer can fix by solving the captcha again. Any other is the shop's or the provider's fault.
const BUYERS_ERRORS: [&str; 7] = [
    "missing-input-response",
    "invalid-input-response",
    "expired-input-response",
    "already-seen-response",
    "invalid-or-already-seen-response",
    "timeout-or-duplicate",
    "browser-error",
];
/// What providers give for a hostname that they do not know, and for their test keys.
const NO_HOSTNAME: [&str; 4] = ["", "not-provided", "dummy-key-pass", "testkey.google.com"];

#[derive(serde::Deserialize)]
struct ProviderReply {
    success: bool,
    #[serde(rename = "error-codes")]
    errors: Option<Vec<String>>,
    hostname: Option<String>,
    score: Option<f64>,
    /// Only hCaptcha sends this.
    score_reason: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    metadata: serde_json::Value,
}

impl ProviderReply {
    fn scores_enough(&self, captcha: &Captcha) -> bool {
        // hCaptcha scores the risk, so there 1 is a bot. Elsewhere 1 is a person.
        let is_risk = self.score_reason.is_some() || captcha.verify_url.domain().is_some_and(is_hcaptcha);
        self.score.is_none_or(|score| (if is_risk { 1.0 - score } else { score }) >= captcha.min_score)
    }

    fn is_for_our_page(&self, captcha: &Captcha, attempt: &Attempt) -> bool {
        let is_test = self.metadata["result_with_testing_key"] == true;
        let Some(solved_on) = self.hostname.as_deref().filter(|name| !is_test && !NO_HOSTNAME.contains(name)) else {
            return true;
        };
        let ours = if captcha.hostnames.is_empty() { attempt.page_host.as_slice() } else { &captcha.hostnames[..] };
        let is_ours = ours.iter().any(|name| name.eq_ignore_ascii_case(solved_on));
        if !is_ours {
            tracing::warn!("a captcha solved on {solved_on:?} is refused; if that is yours, set `challenge.hostnames`");
        }
        is_ours
    }
}

fn is_hcaptcha(domain: &str) -> bool {
    domain == "hcaptcha.com" || domain.ends_with(".hcaptcha.com")
}

pub fn client() -> reqwest::Result<reqwest::Client> {
    tasks::http_client(TIMEOUT).build()
}

pub async fn check(client: &reqwest::Client, captcha: &Captcha, attempt: &Attempt) -> Result<(), Refusal> {
    match ask(client, captcha, attempt).await {
        Ok(verdict)
            if verdict.success && verdict.scores_enough(captcha) && verdict.is_for_our_page(captcha, attempt) =>
        {
            Ok(())
        }
        Ok(_) => Err(REQUIRED),
        Err(error) => {
            tracing::warn!("the captcha cannot be checked, so nobody passes: {error:#}");
            Err(Refusal::unavailable(Check::Challenge))
        }
    }
}

/// An error is a failure that the buyer cannot fix.
async fn ask(client: &reqwest::Client, captcha: &Captcha, attempt: &Attempt) -> Result<ProviderReply> {
    let (secret, address) = (captcha.secret.reveal(), attempt.client.to_string());
    anyhow::ensure!(secret != crate::config::shared::NO_CAPTCHA_SECRET, "this process's file lacks its secret");
    let mut form = vec![("secret", secret), ("response", &attempt.response), ("remoteip", &address)];
    form.extend(captcha.site_key.as_deref().map(|key| ("sitekey", key)));
    let request = client.post(captcha.verify_url.clone()).form(&form);
    let reply = request.send().await.map_err(reqwest::Error::without_url)?;
    // Providers give the cause in the body whatever the status.
    let (status, body) = (reply.status(), tasks::read_body(reply, MOST_REPLY_BYTES).await?);
    let is_usable = |verdict: &ProviderReply| match verdict.errors.as_deref().unwrap_or_default() {
        errors @ [_, ..] if !verdict.success => errors.iter().all(|code| BUYERS_ERRORS.contains(&code.as_str())),
        _ => status.is_success(),
    };
    serde_json::from_slice(&body).ok().filter(is_usable).with_context(|| {
        // An error page may quote the form that we sent, and so the secret.
        let text = String::from_utf8_lossy(&body).replace(secret, "(secret)");
        let start: String = text.split("secret=").next().unwrap_or_default().chars().take(MOST_LOGGED_CHARS).collect();
        format!("the provider answers {status}: {start:?}")
    })
}
