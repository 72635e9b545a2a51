//! Fetches the keys at the shop's JWKS URL. The last good set outlasts any outage.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::Instant;

use crate::config::keys::{PublicKey, parse_jwks};
use crate::gate::auth::key_set::KeySet;
use crate::tasks;

pub const REFRESHING: &str = "refreshing the login keys";
const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_BYTES: usize = 1 << 20;
/// However many unknown keys are named, they cause one fetch in this time.
const LEAST_GAP: Duration = Duration::from_secs(10);
const WITHOUT_KEYS: Duration = Duration::from_secs(1);

pub async fn fetch(url: &reqwest::Url) -> Result<Vec<PublicKey>> {
    let client = tasks::http_client(TIMEOUT).build()?;
    let set = parse_jwks(&tasks::fetch(client.get(url.clone()), MOST_BYTES).await?)?;
    set.unusable.iter().for_each(|line| tracing::warn!("auth.jwks: {line}"));
    Ok(set.keys)
}

pub async fn keep_fresh(set: &KeySet, url: reqwest::Url, every: Duration) {
    let mut may_ask_at = Instant::now();
    loop {
        let asked = async {
            set.refresh_wanted.raised().await;
            tokio::time::sleep_until(may_ask_at).await;
        };
        let rest = if set.keys().is_empty() { WITHOUT_KEYS } else { every };
        if tokio::time::timeout(rest, asked).await.is_ok() {
            may_ask_at = Instant::now() + LEAST_GAP;
        }
        let fetched = fetch(&url).await.context("auth.jwks: the keys stay as they were");
        tasks::report(REFRESHING, fetched).into_iter().for_each(|keys| set.set(keys));
    }
}
