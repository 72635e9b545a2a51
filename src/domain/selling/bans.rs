//! The users whom an operator has banned. They are known by the hash of their id, so a ban outlasts an erasure.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Acquire, Ordering::Release};

use arc_swap::ArcSwap;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::domain::time::Millis;

pub const MOST_BANS: usize = 100_000;
/// The set is split into this many parts. Readers take no lock, so a change copies one whole part.
const PARTS: usize = 256;

pub struct Bans {
    parts: Box<[ArcSwap<HashSet<u64>>]>,
    /// The time of the last change, or 0 before the first.
    version: AtomicI64,
    changing: Mutex<()>,
}

impl Default for Bans {
    fn default() -> Bans {
        Bans { parts: (0..PARTS).map(|_| ArcSwap::default()).collect(), version: 0.into(), changing: Mutex::new(()) }
    }
}

impl Bans {
    pub fn contains(&self, user: u64) -> bool {
        self.version() != 0 && self.parts[user as usize % PARTS].load().contains(&user)
    }

    pub fn version(&self) -> Millis {
        self.version.load(Acquire)
    }

    pub fn count(&self) -> usize {
        self.parts.iter().map(|part| part.load().len()).sum()
    }

    /// The version, and all who are banned in it.
    pub fn snapshot(&self) -> (Millis, Vec<u64>) {
        let (_changing, mut users) = (self.changing.lock(), Vec::new());
        self.parts.iter().for_each(|part| users.extend(part.load().iter()));
        (self.version(), users)
    }

    pub fn replace(&self, version: Millis, users: impl IntoIterator<Item = u64>) {
        let mut parts = vec![HashSet::default(); PARTS];
        users.into_iter().for_each(|user| _ = parts[user as usize % PARTS].insert(user));
        let _changing = self.changing.lock();
        self.parts.iter().zip(parts).for_each(|(part, users)| part.store(Arc::new(users)));
        self.version.store(version, Release);
    }

    /// `changes` has each user who changed since a version that this set has had, and whether they are now banned.
    pub fn update(&self, version: Millis, changes: impl IntoIterator<Item = (u64, bool)>) {
        let (_changing, mut changed) = (self.changing.lock(), HashMap::default());
        if version <= self.version() {
            return;
        }
        for (user, is_banned) in changes {
            let at = user as usize % PARTS;
            let users = changed.entry(at).or_insert_with(|| HashSet::clone(&self.parts[at].load()));
            _ = if is_banned { users.insert(user) } else { users.remove(&user) };
        }
        changed.into_iter().for_each(|(at, users)| self.parts[at].store(Arc::new(users)));
        self.version.store(version, Release);
    }
}
