//! The folder that holds an authority's account, the certificate, the open challenges and the failures.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use instant_acme::AccountCredentials;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::challenge::AcmeChallenge;
use super::failures::Failures;
use crate::config::https::{self, Acme};

/// The chain and its key in one file, so that both change at once.
const CERTIFICATE: &str = "certificate.pem";
const ACCOUNT: &str = "account.json";
const CHALLENGES: &str = "challenges.json";
const FAILURES: &str = "failures.json";
const LOCK: &str = "lock";

#[derive(Serialize, Deserialize)]
pub(super) struct StoredAccount {
    pub email: Option<String>,
    pub credentials: AccountCredentials,
}

pub struct Storage(PathBuf);

impl Storage {
    pub fn of(acme: &Acme) -> Storage {
        Storage(acme.folder.clone())
    }

    pub async fn certificate(&self) -> Result<Option<Arc<CertifiedKey>>> {
        self.read(CERTIFICATE).await?.map(|pem| parse(&pem)).transpose()
    }

    pub(super) async fn save_certificate(&self, pem: &str) -> Result<()> {
        self.write(CERTIFICATE, pem.into()).await
    }

    /// A damaged account counts as none, as a new one costs nothing.
    pub(super) async fn account(&self) -> Result<Option<StoredAccount>> {
        Ok(self.read(ACCOUNT).await?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub(super) async fn save_account(&self, account: Option<&StoredAccount>) -> Result<()> {
        self.write(ACCOUNT, serde_json::to_vec(&account)?).await
    }

    pub(super) async fn challenges(&self) -> Option<Vec<AcmeChallenge>> {
        serde_json::from_slice(&self.read(CHALLENGES).await.ok()??).ok()
    }

    pub(super) async fn save_challenges(&self, challenges: &[AcmeChallenge]) -> Result<()> {
        self.write(CHALLENGES, serde_json::to_vec(challenges)?).await
    }

    pub(super) async fn failures(&self) -> Failures {
        let json = self.read(FAILURES).await.ok().flatten();
        json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub(super) async fn save_failures(&self, failures: &Failures) -> Result<()> {
        self.write(FAILURES, serde_json::to_vec(failures)?).await
    }

    /// `None` while another process has the lock. It is released when the file is dropped or the process ends.
    pub(super) async fn try_lock(&self) -> Result<Option<File>> {
        let folder = self.0.clone();
        let locking = spawn_blocking(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(folder.join(LOCK))?;
            match file.try_lock() {
                Ok(()) => Ok(Some(file)),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        });
        locking.await?.with_context(|| format!("cannot write to {}", self.0.display()))
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.0.join(name);
        match tokio::fs::read(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Replaces the file atomically. The temporary file has mode 600.
    async fn write(&self, name: &'static str, content: Vec<u8>) -> Result<()> {
        let folder = self.0.clone();
        let writing = spawn_blocking(move || {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&content)?;
            file.as_file().sync_all()?;
            file.persist(folder.join(name))?;
            File::open(folder)?.sync_all()
        });
        writing.await?.with_context(|| format!("cannot write {}", self.0.join(name).display()))
    }
}

pub(super) fn parse(pem: &[u8]) -> Result<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().ok().context("the chain is damaged")?;
    let signer = PrivateKeyDer::from_pem_slice(pem).ok().and_then(https::signer).context("the key is damaged")?;
    let pair = CertifiedKey::new(chain, signer);
    pair.keys_match()?;
    Ok(Arc::new(pair))
}
