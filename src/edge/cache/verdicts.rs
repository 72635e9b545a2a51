//! What the origin's last reply said of each page, and the first request that finds that out.

use parking_lot::Mutex;
use pingora::cache::key::HashBinary;
use tokio::sync::watch;

const MOST_VERDICTS: usize = 16_384;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Storable,
    NotStorable,
    /// A script, style, font or image that a signed-in visitor asked for. It is worth fetching without credentials.
    Asset,
    /// A file that was fetched without credentials, and whose reply could not be shared.
    PersonalAsset,
}

pub struct Verdicts {
    known: quick_cache::sync::Cache<HashBinary, Verdict>,
    /// Each entry belongs to a request in progress. Nothing is sent: dropping the sender wakes those who wait.
    probes: Mutex<foldhash::HashMap<HashBinary, watch::Sender<()>>>,
}

/// While this lives, other requests for the page wait for its verdict.
pub struct Probe {
    verdicts: &'static Verdicts,
    key: HashBinary,
}

impl Default for Verdicts {
    fn default() -> Verdicts {
        Verdicts { known: quick_cache::sync::Cache::new(MOST_VERDICTS), probes: Mutex::default() }
    }
}

impl Verdicts {
    pub fn get(&self, key: HashBinary) -> Option<Verdict> {
        self.known.get(&key)
    }

    pub fn set(&self, key: HashBinary, verdict: Verdict) {
        match self.get(key) {
            Some(old) if old == verdict || (old, verdict) == (Verdict::PersonalAsset, Verdict::Asset) => {}
            _ => self.known.insert(key, verdict),
        }
    }

    /// Returns the probe if no other request has it. Otherwise waits until that request has its reply.
    pub async fn probe_or_wait(&'static self, key: HashBinary) -> Option<Probe> {
        let mut ended = {
            let mut probes = self.probes.lock();
            let Some(running) = probes.get(&key) else {
                probes.insert(key, watch::Sender::new(()));
                return Some(Probe { verdicts: self, key });
            };
            running.subscribe()
        };
        let _ = ended.changed().await;
        None
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.verdicts.probes.lock().remove(&self.key);
    }
}
