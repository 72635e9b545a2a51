//! The users whom an operator has banned. They are known by the hash of their id, so a ban outlasts an erasure.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Acquire, Ordering::Release};

use arc_swap::ArcSwap;

use crate::domain::time::Millis;

pub const MOST_BANS: usize = 100_000;

#[derive(Default)]
pub struct Bans {
    users: ArcSwap<foldhash::HashSet<u64>>,
    /// The time of the last change, or 0 before the first.
    version: AtomicI64,
}

impl Bans {
    pub fn contains(&self, user: u64) -> bool {
        self.version() != 0 && self.users.load().contains(&user)
    }

    pub fn version(&self) -> Millis {
        self.version.load(Acquire)
    }

    pub fn replace(&self, version: Millis, users: impl IntoIterator<Item = u64>) {
        self.users.store(Arc::new(users.into_iter().collect()));
        self.version.store(version, Release);
    }
}
