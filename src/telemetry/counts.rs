//! Request counters. Each thread writes its own, and a reader adds them up.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use thread_local::ThreadLocal;

use super::misses::NotStored;
use crate::domain::codes::{Check, Code};
use crate::named_enum;

/// This process's requests.
pub static REQUESTS: LazyLock<PerThread> = LazyLock::new(PerThread::default);

thread_local! {
    /// How long this thread's requests have lately waited before it read them. It counts towards their latency.
    pub static LAG_NS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// Upper bounds of the latency buckets; one more holds the rest.
pub const BOUNDS_US: [u64; 16] = [
    10, 50, 250, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
    10_000_000,
];

named_enum! {
    /// Where a request ended.
    Path { Gate = "gate", Store = "store", Site = "site" }
}

named_enum! {
    CacheResult { Hit = "hit", Miss = "miss", Stale = "stale", Pass = "pass" }
}

named_enum! {
    LoginFailure {
        Missing = "missing",
        Malformed = "malformed",
        NoExpiry = "no_expiry",
        Expired = "expired",
        NotYetValid = "not_yet_valid",
        Issuer = "issuer",
        Audience = "audience",
        NoUser = "no_user",
        UnknownKey = "unknown_key",
        Signature = "signature",
        SignedOut = "signed_out",
    }
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Only the owning thread adds, so this needs no locked instruction.
    pub fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

#[derive(Default)]
#[repr(align(128))]
pub struct Counts {
    pub codes: [Counter; Code::COUNT],
    pub checks: [Counter; Check::COUNT],
    pub latency: [[Counter; BOUNDS_US.len() + 1]; Path::COUNT],
    pub latency_ns: [Counter; Path::COUNT],
    pub shadow: [Counter; Check::COUNT],
    /// Replies of the site, by the first digit of their status.
    pub site_classes: [Counter; 6],
    pub cache: [Counter; CacheResult::COUNT],
    pub not_stored: [Counter; NotStored::COUNT],
    pub login_failures: [Counter; LoginFailure::COUNT],
    pub waiting_pages: Counter,
    pub visitors_let_in: Counter,
    pub by_unlisted_proxies: Counter,
}

impl Counts {
    pub fn record(&self, code: Code, check: Option<Check>, path: Path, took_ns: u64) {
        self.codes[code as usize].add(1);
        check.iter().for_each(|check| self.checks[*check as usize].add(1));
        let bucket = BOUNDS_US.iter().position(|bound| took_ns <= bound * 1000).unwrap_or(BOUNDS_US.len());
        self.latency[path as usize][bucket].add(1);
        self.latency_ns[path as usize].add(took_ns);
    }
}

#[derive(Default)]
pub struct PerThread(ThreadLocal<Counts>);

impl PerThread {
    pub fn own(&self) -> &Counts {
        self.0.get_or_default()
    }

    pub fn total(&self, counter: impl Fn(&Counts) -> &Counter) -> u64 {
        self.0.iter().map(|counts| counter(counts).0.load(Relaxed)).sum()
    }

    pub fn summary(&self) -> Summary {
        let seen = |(name, count): (&str, u64)| (count > 0).then(|| (name.to_owned(), count));
        let codes = Code::ALL.iter().map(|code| (code.name(), self.total(|counts| &counts.codes[*code as usize])));
        let checks =
            Check::ALL.iter().map(|check| (check.name(), self.total(|counts| &counts.checks[*check as usize])));
        let bucket = |at: usize| LatencyBucket {
            le: BOUNDS_US.get(at).map(|bound| *bound as f64 / 1e6),
            count: Path::ALL.iter().map(|path| self.total(|counts| &counts.latency[*path as usize][at])).sum(),
        };
        Summary {
            codes: codes.filter_map(seen).collect(),
            checks: checks.filter_map(seen).collect(),
            latency: (0..=BOUNDS_US.len()).map(bucket).collect(),
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub codes: BTreeMap<String, u64>,
    pub checks: BTreeMap<String, u64>,
    pub latency: Vec<LatencyBucket>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LatencyBucket {
    pub le: Option<f64>,
    pub count: u64,
}

impl Summary {
    pub fn merge(&mut self, other: &Summary) {
        for (own, theirs) in [(&mut self.codes, &other.codes), (&mut self.checks, &other.checks)] {
            theirs.iter().for_each(|(name, count)| *own.entry(name.clone()).or_default() += count);
        }
        for theirs in &other.latency {
            match self.latency.iter_mut().find(|own| own.le == theirs.le) {
                Some(own) => own.count += theirs.count,
                None => self.latency.push(theirs.clone()),
            }
        }
    }
}
