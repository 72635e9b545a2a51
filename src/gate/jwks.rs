//! The keys fetched from the shop's JWKS URL. The last good set outlasts any outage.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arc_swap::{ArcSwap, Guard};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::config::keys::{PublicKey, parse_jwks};
use crate::tasks;

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_BYTES: usize = 1 << 20;
/// However many unknown keys are named, they cause one fetch in this time.
const LEAST_GAP: Duration = Duration::from_secs(10);
const WITHOUT_KEYS: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Jwks {
    keys: Arc<ArcSwap<Vec<PublicKey>>>,
    wanted: Arc<Notify>,
}

impl Jwks {
    pub fn keys(&self) -> Guard<Arc<Vec<PublicKey>>> {
        self.keys.load()
    }

    pub fn ask_for_refresh(&self) {
        self.wanted.notify_one();
    }

    pub fn set(&self, keys: Vec<PublicKey>) {
        self.keys.store(Arc::new(keys));
    }

    pub async fn fetch(url: &reqwest::Url) -> Result<Vec<PublicKey>> {
        let client = tasks::http_client(TIMEOUT).build()?;
        let set = parse_jwks(&tasks::fetch(client.get(url.clone()), MOST_BYTES).await?)?;
        set.unusable.iter().for_each(|line| tracing::warn!("auth.jwks: {line}"));
        Ok(set.keys)
    }

    pub async fn keep_fresh(self, url: reqwest::Url, every: Duration) {
        let mut may_ask_at = Instant::now();
        loop {
            let asked = async {
                self.wanted.notified().await;
                tokio::time::sleep_until(may_ask_at).await;
            };
            let rest = if self.keys().is_empty() { WITHOUT_KEYS } else { every };
            if tokio::time::timeout(rest, asked).await.is_ok() {
                may_ask_at = Instant::now() + LEAST_GAP;
            }
            match Jwks::fetch(&url).await {
                Ok(keys) => self.set(keys),
                Err(error) => tracing::warn!("auth.jwks: the keys stay as they were: {error:#}"),
            }
        }
    }
}
