//! Gets and renews the certificate of `listen.https.acme` (RFC 8555).
//!
//! The certificate and any open challenges are files, which each process reads every second. So gateways that share
//! the folder all answer a challenge, while the one that holds its lock places the order.

mod challenge;
mod client;
mod failures;
mod order;
mod renewal;
pub mod storage;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arc_swap::{ArcSwap, ArcSwapOption};
use rustls::sign::CertifiedKey;

use self::challenge::{AcmeChallenge, ChallengeResponse};
use self::renewal::Renewal;
use self::storage::Storage;
use crate::config::Config;
use crate::config::https::{self, Validity};
use crate::gate::Rules;
use crate::{clock, tasks};

const READ_EVERY: Duration = Duration::from_secs(1);
const HTTP_CHALLENGES: &[u8] = b"/.well-known/acme-challenge/";

/// What the listeners present.
#[derive(Default)]
pub struct Certificates {
    current: ArcSwapOption<CertifiedKey>,
    answers: ArcSwap<Vec<ChallengeResponse>>,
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

    /// Of each ACME domain, and each certificate from a file. A domain that has none expired at time zero.
    pub fn validities(&self, config: &Config) -> Vec<Validity> {
        let domains = config.listen.acme.iter().flat_map(|acme| &acme.domains);
        let ordered =
            domains.map(|domain| Validity { name: domain.clone(), ..self.covering(domain).unwrap_or_default() });
        let from_files = config.listen.certificates.iter().chain(&config.admin.certificate);
        ordered.chain(from_files.filter_map(|pair| Validity::of(pair))).collect()
    }

    fn covering(&self, domain: &str) -> Option<Validity> {
        let pair = self.current().filter(|pair| https::covers(pair, domain))?;
        Validity::of(&pair)
    }

    fn answer(&self, challenges: Vec<AcmeChallenge>) -> Result<()> {
        if !self.answers.load().iter().map(|answer| &answer.challenge).eq(&challenges) {
            self.answers.store(Arc::new(challenges.into_iter().map(ChallengeResponse::to).collect::<Result<_>>()?));
        }
        Ok(())
    }

    /// Called before the listeners start, so that a restart fails no handshake.
    pub async fn load(&self, config: &Config) {
        let Some(acme) = &config.listen.acme else { return };
        self.current.store(Storage::of(acme).certificate().await.ok().flatten());
    }

    pub async fn keep_fresh(&self, rules: &ArcSwap<Rules>) {
        let mut renewal = Renewal::new(self, rules.load().config.clone(), 0);
        loop {
            let config = rules.load().config.clone();
            if !Arc::ptr_eq(&config, &renewal.config) {
                renewal = Renewal::new(self, config.clone(), clock::wall());
            }
            let stepped = match &config.listen.acme {
                Some(acme) => renewal.step(acme).await,
                None => {
                    self.current.store(None);
                    Ok(())
                }
            };
            tasks::report("getting a certificate", stepped);
            tokio::time::sleep(READ_EVERY).await;
        }
    }
}
