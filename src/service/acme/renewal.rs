//! Decides when to order, and for which domains. One that fails is left out, so that the others are served.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use instant_acme::ChallengeType;
use rustls::sign::CertifiedKey;

use super::Certificates;
use super::client::Client;
use super::failures::Failures;
use super::order::{self, RefusedDomains};
use super::storage::{self, Storage};
use crate::clock;
use crate::config::Config;
use crate::config::https::{self, Acme};
use crate::domain::time::{Millis, Stamp};

const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
/// For a fault that may be this gateway's own, and so must not hold up the others.
const FIRST_RETRY: Millis = 2_000;
const RETRY_GROWTH: Millis = 5;
const LONGEST_RETRY: Millis = 3_600_000;
/// A certificate is renewed with a third of its life left. With a tenth, it is renewed without domains that fail.
const DUE: i64 = 3;
const LAST_CHANCE: i64 = 10;

pub struct Renewal<'a> {
    certificates: &'a Certificates,
    pub config: Arc<Config>,
    reloaded: Millis,
    /// The certificate that was last found in the folder.
    stored: Option<Arc<CertifiedKey>>,
    /// A certificate from another authority is still served, until this one has issued its own.
    is_from_authority: bool,
    retry_at: Millis,
    retry_after: Millis,
}

impl<'a> Renewal<'a> {
    pub fn new(certificates: &'a Certificates, config: Arc<Config>, reloaded: Millis) -> Self {
        Renewal {
            certificates,
            config,
            reloaded,
            stored: None,
            is_from_authority: false,
            retry_at: 0,
            retry_after: FIRST_RETRY,
        }
    }

    /// Fails for as long as a domain is left without a fresh certificate after a try.
    pub async fn step(&mut self, acme: &Acme) -> Result<()> {
        let storage = Storage::of(acme);
        self.read(acme, &storage).await;
        let failures = storage.failures().await;
        if clock::wall() >= self.retry_at && !self.to_order(acme, &failures).is_empty() {
            match self.renew(acme, &storage).await {
                Ok(()) => (self.retry_at, self.retry_after) = (0, FIRST_RETRY),
                Err(error) => {
                    tracing::error!("{error:#}");
                    if !error.is::<RefusedDomains>() {
                        self.retry_at = clock::wall() + self.retry_after;
                        self.retry_after = (self.retry_after * RETRY_GROWTH).min(LONGEST_RETRY);
                    }
                }
            }
            return Ok(());
        }
        let next_try = |domain: &str| failures.next_try(domain, self.reloaded).max(self.retry_at);
        let waiting: Vec<&str> = acme
            .domains
            .iter()
            .map(String::as_str)
            .filter(|domain| self.is_due(domain) && next_try(domain) > clock::wall())
            .collect();
        let Some(next) = waiting.iter().map(|domain| next_try(domain)).min() else { return Ok(()) };
        Err(anyhow!("failed for {}; the log has the cause, and the next try is at {}", waiting.join(", "), Stamp(next)))
    }

    /// Whether the domain is served with more than one part in `parts` of its certificate's life left.
    fn lasts(&self, domain: &str, parts: i64) -> bool {
        let life = self.certificates.covering(domain);
        life.is_some_and(|life| clock::wall() / 1000 < life.expires - (life.expires - life.starts) / parts)
    }

    fn is_due(&self, domain: &str) -> bool {
        !self.is_from_authority || !self.lasts(domain, DUE)
    }

    /// Empty if an order would gain nothing now, or take HTTPS away from a domain that has it.
    fn to_order(&self, acme: &Acme, failures: &Failures) -> Vec<String> {
        let may_try = |domain: &String| failures.next_try(domain, self.reloaded) <= clock::wall();
        let (ready, waiting): (Vec<_>, Vec<_>) = acme.domains.iter().cloned().partition(may_try);
        let loses_one = self.is_from_authority && waiting.iter().any(|domain| self.lasts(domain, LAST_CHANCE));
        if ready.iter().any(|domain| self.is_due(domain)) && !loses_one { ready } else { Vec::new() }
    }

    /// A file that cannot be read counts as missing. The order that follows replaces it, or says why it cannot.
    async fn read(&mut self, acme: &Acme, storage: &Storage) {
        if let Ok(Some(pair)) = storage.certificate().await
            && self.stored.as_ref().is_none_or(|stored| stored.cert != pair.cert)
        {
            // Gateways are reloaded one at a time. Taking one for other names would have them order in turn for ever.
            let is_lost = |domain: &String| self.lasts(domain, LAST_CHANCE) && !https::covers(&pair, domain);
            if !self.is_from_authority || !acme.domains.iter().any(is_lost) {
                self.certificates.current.store(Some(pair.clone()));
            }
            (self.stored, self.is_from_authority) = (Some(pair), true);
        }
        let _ = self.certificates.answer(storage.challenges().await.unwrap_or_default());
    }

    async fn renew(&mut self, acme: &Acme, storage: &Storage) -> Result<()> {
        let Some(_lock) = storage.try_lock().await.context("cannot get a certificate")? else { return Ok(()) };
        // The lock's last holder may just have renewed it, or failed to.
        self.read(acme, storage).await;
        let mut failures = storage.failures().await;
        let domains = self.to_order(acme, &failures);
        let Some(most_failures) = domains.iter().map(|domain| failures.count(domain)).max() else { return Ok(()) };
        // A balancer or CDN that ends TLS lets only HTTP-01 through, so the two kinds take turns.
        let is_http = most_failures % 2 == 1 && self.config.listen.http.is_some();
        let kind = if is_http { ChallengeType::Http01 } else { ChallengeType::TlsAlpn01 };
        let client = Client::new(acme).await.context("cannot get a certificate")?;
        let ordered = self.order(acme, storage, &client, &domains, kind).await;
        failures.not_before = client.not_before();
        match ordered.as_ref().map_err(anyhow::Error::downcast_ref::<RefusedDomains>) {
            Ok(()) => domains.iter().for_each(|domain| failures.clear(domain)),
            Err(Some(refused)) => refused.domains.iter().for_each(|domain| failures.add(domain, clock::wall())),
            Err(None) => {}
        }
        let saved = storage.save_failures(&failures).await;
        saved.and(ordered).with_context(|| format!("cannot get a certificate for {}", domains.join(", ")))
    }

    async fn order(
        &mut self,
        acme: &Acme,
        storage: &Storage,
        client: &Client,
        domains: &[String],
        kind: ChallengeType,
    ) -> Result<()> {
        let ordering = order::place(acme, storage, client, domains, kind, self.certificates);
        let ordered = tokio::time::timeout(ORDER_TIMEOUT, ordering).await;
        let _ = storage.save_challenges(&[]).await;
        let pem = ordered.context("the authority did not finish in time")??;
        let pair = storage::parse(pem.as_bytes()).context("the authority's certificate cannot be used")?;
        self.certificates.current.store(Some(pair));
        self.is_from_authority = true;
        storage.save_certificate(&pem).await?;
        ensure!(
            !domains.iter().any(|domain| self.is_due(domain)),
            "the new certificate is already due for renewal; check this machine's clock"
        );
        let expires = Stamp(self.certificates.covering(&domains[0]).unwrap_or_default().expires * 1000);
        tracing::info!("got a certificate for {}, valid until {expires}", domains.join(", "));
        Ok(())
    }
}
