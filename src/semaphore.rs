//! Semaphores that refuse instead of waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

const SHARDS: usize = 64;

type Shard = Mutex<foldhash::HashMap<u128, usize>>;

/// Counts things in progress against a bound that a reload may change.
#[derive(Default)]
pub struct Semaphore(Arc<AtomicUsize>);

pub struct Permit(Arc<AtomicUsize>);

impl Semaphore {
    pub fn try_acquire(&self, bound: usize) -> Option<Permit> {
        // A refusal only reads, so overload adds no traffic between cores.
        self.0.fetch_update(Relaxed, Relaxed, |count| (count < bound).then_some(count + 1)).ok()?;
        Some(Permit(self.0.clone()))
    }

    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Counts for each key, such as a client's address. It holds an entry only for a key that has a permit.
pub struct KeyedSemaphore([Arc<Shard>; SHARDS]);

pub struct KeyedPermit {
    shard: Arc<Shard>,
    key: u128,
}

impl Default for KeyedSemaphore {
    fn default() -> KeyedSemaphore {
        KeyedSemaphore(std::array::from_fn(|_| Arc::default()))
    }
}

impl KeyedSemaphore {
    pub fn try_acquire(&self, key: u128, bound: usize) -> Option<KeyedPermit> {
        let shard = &self.0[(key ^ key >> 64) as usize % SHARDS];
        let mut counts = shard.lock();
        let count = counts.get(&key).copied().unwrap_or(0);
        (count < bound).then(|| {
            counts.insert(key, count + 1);
            KeyedPermit { shard: shard.clone(), key }
        })
    }
}

impl Drop for KeyedPermit {
    fn drop(&mut self) {
        let mut counts = self.shard.lock();
        match counts.get_mut(&self.key) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(&self.key),
        }
    }
}

/// A key gets a permit only while it holds fewer than are free. So one key takes at most half of them, two take a
/// third each, and some are always left for a newcomer.
pub struct FairSemaphore {
    permits: usize,
    all: Semaphore,
    by_key: KeyedSemaphore,
}

pub struct FairPermit {
    _in_all: Permit,
    _of_key: KeyedPermit,
}

impl FairSemaphore {
    pub fn new(permits: usize) -> FairSemaphore {
        FairSemaphore { permits, all: Semaphore::default(), by_key: KeyedSemaphore::default() }
    }

    pub fn free(&self) -> usize {
        self.permits.saturating_sub(self.all.count())
    }

    pub fn try_acquire(&self, key: u128) -> Option<FairPermit> {
        let _of_key = self.by_key.try_acquire(key, self.free())?;
        Some(FairPermit { _in_all: self.all.try_acquire(self.permits)?, _of_key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_keys_leave_room_for_a_newcomer() {
        let semaphore = FairSemaphore::new(1000);
        let take_all = |key| std::iter::from_fn(|| semaphore.try_acquire(key)).collect::<Vec<_>>();
        let held = [1, 2, 3].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [500, 250, 125]);
        assert!(semaphore.try_acquire(4).is_some());
        drop(held);
        assert_eq!(take_all(1).len(), 500);
    }
}
