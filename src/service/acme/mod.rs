//! Gets and renews the certificate of `listen.https.acme` (RFC 8555).
//!
//! The certificate and any open challenges are files, which each process reads every second. So gateways that share
//! the folder all answer a challenge, while the one that holds its lock places the order.

mod challenge;
mod order;
pub mod storage;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::{ArcSwap, ArcSwapOption};
use instant_acme::ChallengeType;
use rustls::sign::CertifiedKey;
use tokio::time::Instant;

use self::challenge::{Answer, Challenge};
use self::storage::Storage;
use crate::clock;
use crate::config::Config;
use crate::config::https::{self, Acme, Validity};
use crate::domain::time::Stamp;
use crate::gate::Rules;

const READ_EVERY: Duration = Duration::from_secs(1);
const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
/// Authorities allow only a few failures an hour, so the wait grows quickly.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const RETRY_GROWTH: u32 = 5;
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
const HTTP_CHALLENGES: &[u8] = b"/.well-known/acme-challenge/";

/// What the listeners present.
#[derive(Default)]
pub struct Certificates {
    current: ArcSwapOption<CertifiedKey>,
    answers: ArcSwap<Vec<Answer>>,
}

impl Certificates {
    pub fn current(&self) -> Option<Arc<CertifiedKey>> {
        self.current.load_full()
    }

    pub fn tls_alpn_answer(&self, domain: &str) -> Option<Arc<CertifiedKey>> {
        let answers = self.answers.load();
        answers.iter().find(|answer| answer.challenge.domain == domain).map(|answer| answer.certificate.clone())
    }

    pub fn http_answer(&self, target: &[u8]) -> Option<String> {
        let (token, answers) = (target.strip_prefix(HTTP_CHALLENGES)?, self.answers.load());
        let answer = answers.iter().find(|answer| answer.challenge.token.as_bytes() == token)?;
        Some(answer.challenge.key_authorization.clone())
    }

    /// Of every certificate in use. One that has still to be issued expired at time zero.
    pub fn validities(&self, config: &Config) -> Vec<Validity> {
        let ordered = config.listen.acme.as_ref().map(|acme| {
            let issued = self.covering(acme).unwrap_or_default();
            Validity { name: acme.domains[0].clone(), ..issued }
        });
        let from_files = config.listen.certificates.iter().chain(&config.admin.certificate);
        ordered.into_iter().chain(from_files.filter_map(|pair| Validity::of(pair))).collect()
    }

    fn covering(&self, acme: &Acme) -> Option<Validity> {
        let pair = self.current().filter(|pair| covers_all(pair, acme))?;
        Validity::of(&pair)
    }

    /// When a third of its life is left.
    fn is_due(&self, acme: &Acme) -> bool {
        self.covering(acme).is_none_or(|life| clock::wall() / 1000 >= life.expires - (life.expires - life.starts) / 3)
    }

    fn answer(&self, challenges: Vec<Challenge>) -> Result<()> {
        if !self.answers.load().iter().map(|answer| &answer.challenge).eq(&challenges) {
            self.answers.store(Arc::new(challenges.into_iter().map(Answer::to).collect::<Result<_>>()?));
        }
        Ok(())
    }

    /// Called before the listeners start, so that a restart fails no handshake.
    pub async fn load(&self, config: &Config) {
        let Some(acme) = &config.listen.acme else { return };
        self.current.store(Storage::of(acme).certificate().await.ok().flatten());
    }

    pub async fn keep_fresh(&self, rules: &ArcSwap<Rules>) {
        let mut renewal = Renewal::new(self, rules.load().config.clone());
        loop {
            // After a reload the cause of a failure may be gone.
            let config = rules.load().config.clone();
            if !Arc::ptr_eq(&config, &renewal.config) {
                renewal = Renewal::new(self, config.clone());
            }
            match &config.listen.acme {
                Some(acme) => renewal.step(acme).await,
                None => self.current.store(None),
            }
            tokio::time::sleep(READ_EVERY).await;
        }
    }
}

fn covers_all(pair: &CertifiedKey, acme: &Acme) -> bool {
    acme.domains.iter().all(|domain| https::covers(pair, domain))
}

struct Renewal<'a> {
    certificates: &'a Certificates,
    config: Arc<Config>,
    /// The certificate that was last found in the folder.
    stored: Option<Arc<CertifiedKey>>,
    /// A certificate from another authority is still served, until this one has issued its own.
    is_from_authority: bool,
    challenge: ChallengeType,
    retry_at: Instant,
    retry_after: Duration,
}

impl<'a> Renewal<'a> {
    fn new(certificates: &'a Certificates, config: Arc<Config>) -> Self {
        Renewal {
            certificates,
            config,
            stored: None,
            is_from_authority: false,
            challenge: ChallengeType::TlsAlpn01,
            retry_at: Instant::now(),
            retry_after: FIRST_RETRY,
        }
    }

    async fn step(&mut self, acme: &Acme) {
        let storage = Storage::of(acme);
        self.read(acme, &storage).await;
        if !self.is_due(acme) {
            self.retry_after = FIRST_RETRY;
        } else if Instant::now() >= self.retry_at
            && let Err(error) = self.renew(acme, &storage).await
        {
            tracing::error!(
                "cannot get a certificate for {}, and will try again in {}s: {error:#}",
                acme.domains.join(", "),
                self.retry_after.as_secs()
            );
            self.retry_at = Instant::now() + self.retry_after;
            self.retry_after = (self.retry_after * RETRY_GROWTH).min(LONGEST_RETRY);
            // A balancer or CDN that ends TLS lets only the other kind through.
            let has_http = self.challenge == ChallengeType::TlsAlpn01 && self.config.listen.http.is_some();
            self.challenge = if has_http { ChallengeType::Http01 } else { ChallengeType::TlsAlpn01 };
        }
    }

    fn is_due(&self, acme: &Acme) -> bool {
        !self.is_from_authority || self.certificates.is_due(acme)
    }

    /// A file that cannot be read counts as missing. The order that follows replaces it, or says why it cannot.
    async fn read(&mut self, acme: &Acme, storage: &Storage) {
        if let Ok(Some(pair)) = storage.certificate().await
            && self.stored.as_ref().is_none_or(|stored| stored.cert != pair.cert)
        {
            // Gateways are reloaded one at a time. Taking one for other names would have them order in turn for ever.
            if covers_all(&pair, acme) || self.certificates.covering(acme).is_none() {
                self.certificates.current.store(Some(pair.clone()));
            }
            (self.stored, self.is_from_authority) = (Some(pair), true);
        }
        let _ = self.certificates.answer(storage.challenges().await.unwrap_or_default());
    }

    async fn renew(&mut self, acme: &Acme, storage: &Storage) -> Result<()> {
        let Some(_lock) = storage.try_lock().await? else { return Ok(()) };
        // The lock's last holder may just have renewed it.
        self.read(acme, storage).await;
        if !self.is_due(acme) {
            return Ok(());
        }
        let ordering = order::place(acme, storage, self.challenge.clone(), self.certificates);
        let ordered = tokio::time::timeout(ORDER_TIMEOUT, ordering).await;
        let _ = storage.save_challenges(&[]).await;
        let pem = ordered.context("the authority did not finish in time")??;
        let pair = storage::parse(pem.as_bytes()).context("the authority's certificate cannot be used")?;
        self.certificates.current.store(Some(pair));
        self.is_from_authority = true;
        storage.save_certificate(&pem).await?;
        ensure!(!self.is_due(acme), "the new certificate is already due for renewal; check this machine's clock");
        let expires = Stamp(self.certificates.covering(acme).unwrap_or_default().expires * 1000);
        tracing::info!("got a certificate for {}, valid until {expires}", acme.domains.join(", "));
        Ok(())
    }
}
