//! Exact rate limits (GCRA) in bounded memory.
//!
//! A key holds, for each meter, the time at which its allowance is whole again; after the last of these
//! the key says nothing and may go. How it fails: when a shard is full of live keys, those nearest their
//! end are forgotten early. So a limit may be lenient, but a newcomer is never refused.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use prefetch_index::prefetch_index;

use crate::config::values::Rate;

const SHARDS: usize = 1536;
/// Three quarters of 2,048 slots of 32 bytes. In all: 2,359,296 keys in 96 MiB.
const MOST_KEYS_PER_SHARD: usize = 1536;

/// The kinds of request that are counted separately.
#[derive(Clone, Copy)]
pub enum Meter {
    Token,
    Buy,
    Other,
}

/// Threads read the clock before they take their turn, so a due time may seem this far too late.
const CLOCK_SLACK_NS: u64 = 100_000_000;

/// The new due time, and how long to wait if the request is refused.
fn spend(due_ns: u64, rate: Rate, now_ns: u64) -> (u64, Result<(), u64>) {
    let limit = now_ns + rate.window_ns();
    // A due time beyond the limit is from a stricter rate, which a reload has replaced.
    let due_ns = if due_ns > limit + CLOCK_SLACK_NS { limit } else { due_ns };
    let next = due_ns.max(now_ns) + rate.interval_ns;
    if next <= limit { (next, Ok(())) } else { (due_ns, Err(next - limit)) }
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct KeySlot {
    /// 0 marks a free slot.
    hash: u64,
    due_ns: [u64; 3],
}

impl KeySlot {
    fn end_ns(&self) -> u64 {
        self.due_ns.into_iter().fold(0, u64::max)
    }
}

/// Open addressing, so that a key's place is known from its hash and can be fetched ahead of its use.
/// With a million keys, that cache miss would be the largest cost of a refusal.
#[derive(Default)]
struct Table {
    /// Their number is a power of two, and some are always free.
    slots: Box<[KeySlot]>,
    keys: usize,
}

fn home(hash: u64, slots: usize) -> usize {
    (hash >> 1) as usize & slots.saturating_sub(1)
}

impl Table {
    fn of(entries: &[KeySlot], room: usize) -> Table {
        let slots = vec![KeySlot::default(); (room * 4).div_ceil(3).next_power_of_two()].into();
        let mut table = Table { slots, keys: entries.len() };
        for entry in entries {
            table.slots[table.place(entry.hash)] = *entry;
        }
        table
    }

    /// Where the key is, or where it would go.
    fn place(&self, hash: u64) -> usize {
        let mut at = home(hash, self.slots.len());
        while self.slots.get(at).is_some_and(|entry| entry.hash != hash && entry.hash != 0) {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Table>);

pub struct Limiter {
    shards: Box<[Shard]>,
    /// For each shard, where its slots are and how many: a hint for prefetching, which needs no lock.
    hints: Box<[(AtomicUsize, AtomicUsize)]>,
    hasher: foldhash::quality::RandomState,
    keys_per_shard: usize,
    evictions: AtomicU64,
}

impl Limiter {
    /// Its tables grow as needed, to at most `bytes` or 96 MiB.
    pub fn within(bytes: usize) -> Limiter {
        let slots = 1 << (bytes / SHARDS / size_of::<KeySlot>()).max(16).ilog2();
        Limiter {
            keys_per_shard: (slots / 4 * 3).min(MOST_KEYS_PER_SHARD),
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            hints: (0..SHARDS).map(|_| Default::default()).collect(),
            hasher: Default::default(),
            evictions: 0.into(),
        }
    }

    /// The error is how long to wait, in nanoseconds.
    pub fn charge(&self, key: u64, meter: Meter, rate: Rate, now_ns: u64) -> Result<(), u64> {
        self.charge_for_wait(key, meter, rate, now_ns).map(drop)
    }

    /// Like [`Limiter::charge`], and a request that passes learns how long the next must wait.
    pub fn charge_for_wait(&self, key: u64, meter: Meter, rate: Rate, now_ns: u64) -> Result<u64, u64> {
        self.with_entry(key, now_ns, |entry| {
            let (due_ns, verdict) = spend(entry.due_ns[meter as usize], rate, now_ns);
            entry.due_ns[meter as usize] = due_ns;
            verdict.map(|()| (due_ns + rate.interval_ns).saturating_sub(now_ns + rate.window_ns()))
        })
    }

    /// Lets one request pass from `at_ns`, if the key would have to wait longer.
    pub fn allow_one_at(&self, key: u64, meter: Meter, rate: Rate, now_ns: u64, at_ns: u64) {
        self.with_entry(key, now_ns, |entry| {
            let due_ns = &mut entry.due_ns[meter as usize];
            *due_ns = (at_ns + rate.window_ns()).saturating_sub(rate.interval_ns).min(*due_ns);
        });
    }

    /// Starts loading the key's memory, for a charge that will follow soon.
    pub fn prefetch(&self, key: u64) {
        let (hash, shard) = self.locate(key);
        let (start, slots) = (self.hints[shard].0.load(Relaxed), self.hints[shard].1.load(Relaxed));
        prefetch_index(&self.shards, shard);
        // A prefetch never faults, whatever its address, so a stale hint does no harm.
        let address = start + home(hash, slots) * size_of::<KeySlot>();
        const ANCHOR: &[u8] = &[0];
        prefetch_index(ANCHOR, address.wrapping_sub(ANCHOR.as_ptr().addr()));
    }

    pub fn block(&self, key: u64, now_ns: u64, until_ns: u64) {
        self.with_entry(key, now_ns, |entry| entry.due_ns = [until_ns; 3]);
    }

    /// How much longer the key is blocked.
    pub fn blocked(&self, key: u64, now_ns: u64) -> Option<u64> {
        let (hash, shard) = self.locate(key);
        let table = self.shards[shard].0.lock();
        table.slots.get(table.place(hash)).filter(|entry| entry.hash == hash)?.end_ns().checked_sub(now_ns)
    }

    pub fn keys(&self) -> usize {
        self.shards.iter().map(|shard| shard.0.lock().keys).sum()
    }

    pub fn bytes(&self) -> usize {
        self.shards.iter().map(|shard| size_of::<Shard>() + size_of_val(&*shard.0.lock().slots)).sum()
    }

    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    /// A key's hash, which is never 0, and its shard.
    fn locate(&self, key: u64) -> (u64, usize) {
        let hash = self.hasher.hash_one(key) | 1;
        (hash, (hash >> 32) as usize % SHARDS)
    }

    fn with_entry<T>(&self, key: u64, now_ns: u64, work: impl FnOnce(&mut KeySlot) -> T) -> T {
        let (hash, shard) = self.locate(key);
        let mut table = self.shards[shard].0.lock();
        let mut at = table.place(hash);
        if table.slots.get(at).is_none_or(|entry| entry.hash == 0) {
            if table.keys >= table.slots.len() * 3 / 4 {
                *table = self.with_room(&table, now_ns);
                self.hints[shard].0.store(table.slots.as_ptr().addr(), Relaxed);
                self.hints[shard].1.store(table.slots.len(), Relaxed);
                at = table.place(hash);
            }
            table.slots[at].hash = hash;
            table.keys += 1;
        }
        work(&mut table.slots[at])
    }

    /// Leaves room for an eighth more keys, so that the cost is spread over many newcomers.
    #[cold]
    fn with_room(&self, full: &Table, now_ns: u64) -> Table {
        let mut live: Vec<KeySlot> = full.slots.iter().filter(|entry| entry.end_ns() > now_ns).copied().collect();
        let most = self.keys_per_shard * 7 / 8;
        if live.len() > most {
            live.select_nth_unstable_by_key(most, |entry| std::cmp::Reverse(entry.end_ns()));
            self.evictions.fetch_add((live.len() - most) as u64, Relaxed);
            live.truncate(most);
        }
        Table::of(&live, (live.len() * 8 / 7 + 6).min(self.keys_per_shard))
    }
}

/// One allowance for everyone. A refusal only reads it.
#[derive(Default)]
#[repr(align(128))]
pub struct Bucket(AtomicU64);

impl Bucket {
    pub fn charge(&self, rate: Rate, now_ns: u64) -> Result<(), u64> {
        let next = |due| Some(spend(due, rate, now_ns).0).filter(|next| *next != due);
        let (Ok(due) | Err(due)) = self.0.fetch_update(Relaxed, Relaxed, next);
        spend(due, rate, now_ns).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS_PER_SHARD: usize = MOST_KEYS_PER_SHARD;
    const SECOND: u64 = 1_000_000_000;
    const ONE_IN_FIVE_SECONDS: Rate = Rate { interval_ns: 5 * SECOND, burst: 1 };

    #[test]
    fn limiter_and_bucket_agree_with_a_plain_token_bucket() {
        let (mut random, limiter) = (fastrand::Rng::with_seed(1), Limiter::within(usize::MAX));
        for key in 0..300 {
            let rate = Rate { interval_ns: random.u64(1..SECOND), burst: random.u64(1..20) };
            let (bucket, mut now, mut saved_ns) = (Bucket::default(), 0, rate.window_ns());
            for _ in 0..200 {
                let gap = random.u64(..rate.interval_ns * 3) * u64::from(random.u8(..3) == 0);
                (now, saved_ns) = (now + gap, (saved_ns + gap).min(rate.window_ns()));
                let expected = saved_ns.checked_sub(rate.interval_ns).ok_or_else(|| rate.interval_ns - saved_ns);
                saved_ns = expected.unwrap_or(saved_ns);
                assert_eq!(limiter.charge(key, Meter::Buy, rate, now), expected.map(drop));
                assert_eq!(bucket.charge(rate, now), expected.map(drop));
            }
        }
    }

    #[test]
    fn million_users_each_pass_once() {
        let limiter = Limiter::within(usize::MAX);
        let passing = |now| {
            (0..1_000_000).filter(|user| limiter.charge(*user, Meter::Buy, ONE_IN_FIVE_SECONDS, now).is_ok()).count()
        };
        assert_eq!([passing(0), passing(SECOND)], [1_000_000, 0]);
    }

    #[test]
    fn full_table_admits_newcomers_and_forgets_expired_keys_first() {
        let limiter = Limiter::within(usize::MAX);
        let mut keys = (0..).filter(|key| limiter.locate(*key).1 == 0);
        let charge = |key, now| limiter.charge(key, Meter::Buy, ONE_IN_FIVE_SECONDS, now);
        let mut admit = |count, now| keys.by_ref().take(count).for_each(|key| assert_eq!(charge(key, now), Ok(())));
        admit(KEYS_PER_SHARD * 3 / 4, 0);
        admit(KEYS_PER_SHARD * 3 / 4, 6 * SECOND);
        assert_eq!(limiter.evictions(), 0);
        admit(KEYS_PER_SHARD / 2, 7 * SECOND);
        assert!(limiter.evictions() > 0 && limiter.keys() <= KEYS_PER_SHARD);
    }
}
