//! Pages in bounded memory. A fresh page is answered directly. Whatever is stale, absent, partial or oddly
//! conditional goes through Pingora's cache logic, which reads the same pages through `storage`.

pub(super) mod byte_budget;
mod compressor;
pub(super) mod headers;
mod hot_pages;
pub(super) mod lookup;
mod page;
pub(super) mod policy;
mod storage;
pub(super) mod verdicts;

use std::hash::{Hash, Hasher};
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release, SeqCst},
};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use pingora::cache::CacheKey;
use pingora::cache::key::{CacheHashKey, HashBinary};
use pingora::cache::lock::CacheLock;
use siphasher::sip128::{Hasher128, SipHasher13};

use self::byte_budget::ByteBudget;
use self::compressor::Compressor;
use self::lookup::{Lookup, Url};
use self::page::Page;
use self::verdicts::{Verdict, Verdicts};
use super::reply::encodings::Wanted;
use super::reply::prepared::PreparedReply;
use crate::clock;
use crate::config::Config;
use crate::domain::time::Now;
use crate::gate::request::facts::folded;
use crate::telemetry::counts::CacheResult;

/// Addresses share these counters, so a change at one address may cost another a needless fetch.
const CHANGE_SLOTS: usize = 16_384;

/// A page's key and, for all variants but the first stored, its variance.
type Slot = (HashBinary, Option<HashBinary>);

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<Slot, Arc<Page>> for BySize {
    fn weight(&self, _: &Slot, page: &Arc<Page>) -> u64 {
        page.weight as u64
    }
}

/// The two are the same for a request without credentials.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub own: HashBinary,
    pub anonymous: HashBinary,
}

/// When the origin was asked for a reply. It travels with the reply's `CacheMeta`.
#[derive(Clone, Copy)]
pub(super) struct AskedAt(pub u64);

/// Gives the body of a page that has just been stored to the request that fetched it. It travels like [`AskedAt`].
#[derive(Clone, Default)]
pub(super) struct StoredBody(Arc<OnceLock<Bytes>>);

impl StoredBody {
    pub fn get(&self) -> Option<Bytes> {
        self.0.get().cloned()
    }
}

pub struct Cache {
    pages: quick_cache::sync::Cache<Slot, Arc<Page>, BySize>,
    /// Keyed, so that nobody can craft two requests with one key.
    hasher: SipHasher13,
    /// Makes concurrent requests for a page wait for the first.
    pub(super) lock: CacheLock,
    pub(super) verdicts: Verdicts,
    /// When a POST or the like last succeeded at an address. Pages fetched before that are void, in every variant.
    changed_ns: Box<[AtomicU64]>,
    /// Counts purges, after which no thread may use the pages that it has at hand.
    removals: AtomicU64,
    /// When the last purge began. A page that was asked for before that is not kept.
    purged_ns: AtomicU64,
    /// For bodies on their way in.
    pub(super) fill_room: ByteBudget,
    /// For stored bodies. A slow client keeps its page in memory after the cache has dropped it.
    body_room: ByteBudget,
    compressor: Compressor,
}

impl Cache {
    pub(super) fn new(config: &Config) -> Cache {
        // Each shard takes an equal part of the size, and must have room for the largest pages.
        let shards = 1 << (config.cache.size.0 / config.cache.max_object.0.max(1) / 2).clamp(1, 64).ilog2();
        let mut options = quick_cache::OptionsBuilder::new();
        options.shards(shards).estimated_items_capacity(4096).weight_capacity(config.cache.size.0 as u64);
        let options = options.build().expect("both capacities are set");
        Cache {
            pages: quick_cache::sync::Cache::with_options(options, BySize, Default::default(), Default::default()),
            hasher: SipHasher13::new_with_key(&crate::domain::ids::random()),
            verdicts: Verdicts::default(),
            compressor: Compressor::new(config.threads),
            removals: 0.into(),
            purged_ns: 0.into(),
            changed_ns: (0..CHANGE_SLOTS).map(|_| 0.into()).collect(),
            fill_room: ByteBudget::new(config.cache.size.0.min(config.memory / 8)),
            body_room: ByteBudget::new(
                config.cache.size.0 + config.cache.size.0.saturating_mul(2).min(config.memory / 8),
            ),
            lock: CacheLock::new(config.timeouts.origin.0.max(Duration::from_secs(1))),
        }
    }

    /// Whether the largest pages of a reloaded configuration would still be kept.
    pub fn has_room_for(&self, config: &Config) -> bool {
        let shards = self.pages.num_shards();
        shards == 1 || config.cache.max_object.0 <= config.cache.size.0 / shards / 8 * 7
    }

    fn key(&self, url: &Url<'_>) -> HashBinary {
        let mut hasher = self.hasher;
        url.hash(&mut hasher);
        hasher.finish128().as_bytes()
    }

    pub(super) fn keys(&self, lookup: &Lookup<'_>) -> Keys {
        let anonymous = self.key(&lookup.url);
        let mut own = anonymous;
        own[15] ^= u8::from(lookup.has_credentials);
        Keys { own, anonymous }
    }

    /// Any other key of that address gives the same counter.
    fn changed_ns(&self, key: &HashBinary) -> &AtomicU64 {
        &self.changed_ns[usize::from(u16::from_le_bytes([key[0], key[1]])) % CHANGE_SLOTS]
    }

    /// Voids what is stored for the address (RFC 9111, section 4.4).
    pub(super) fn invalidate(&self, url: Url<'_>) {
        self.changed_ns(&self.key(&url)).store(clock::steady_ns(), Relaxed);
    }

    fn insert(&self, slot: Slot, page: Arc<Page>, asked_ns: u64) {
        self.pages.insert(slot, page);
        // Looked at afterwards, so that a purge either finds the page or is seen here.
        if self.purged_ns.load(SeqCst) >= asked_ns {
            self.pages.remove(&slot);
            self.removals.fetch_add(1, Release);
        }
    }

    fn get(&self, slot: &Slot) -> Option<Arc<Page>> {
        self.pages.get(slot).filter(|page| self.is_current(&slot.0, page))
    }

    fn is_current(&self, key: &HashBinary, page: &Page) -> bool {
        page.fetched_ns > self.changed_ns(key).load(Relaxed)
    }

    /// What to expect of the page. One that is stored, even if stale, outweighs what a probe said.
    pub(super) fn verdict(&self, keys: Keys) -> Option<Verdict> {
        let stored = |key| self.get(&(key, None));
        if stored(keys.own).is_some() {
            return Some(Verdict::Storable);
        }
        let is_asset = keys.own != keys.anonymous && stored(keys.anonymous).is_some_and(|page| page.is_public_asset);
        if is_asset { Some(Verdict::Asset) } else { self.verdicts.get(keys.own) }
    }

    pub(super) fn variance<'h, Fields>(&self, names: &[String], fields: impl Fn() -> Fields) -> Option<HashBinary>
    where
        Fields: Iterator<Item = (&'h str, &'h [u8])>,
    {
        let mut hasher = self.hasher;
        for wanted in names {
            wanted.hash(&mut hasher);
            fields().filter(|(name, _)| folded(name).eq(folded(wanted))).for_each(|(_, value)| value.hash(&mut hasher));
            hasher.write_usize(usize::MAX);
        }
        (!names.is_empty()).then(|| hasher.finish128().as_bytes())
    }

    /// The page's variant for this request, fresh or not.
    fn find<'h, Fields>(&self, key: HashBinary, fields: impl Fn() -> Fields, now: Now) -> Option<Arc<Page>>
    where
        Fields: Iterator<Item = (&'h str, &'h [u8])>,
    {
        let get = |slot| {
            let page = hot_pages::get(slot, self.removals.load(Acquire), now, || self.get(&slot));
            page.and_then(|page| if self.is_current(&key, &page) { Some(page) } else { self.get(&slot) })
        };
        let first = get((key, None))?;
        let variance = self.variance(&first.varies_on, fields);
        let page = if variance == first.meta.variance() { first } else { get((key, variance))? };
        (page.meta.variance() == variance && page.meta.response_header().status == 200).then_some(page)
    }

    pub(super) fn is_fresh<'h, Fields>(&self, key: HashBinary, fields: impl Fn() -> Fields, now: Now) -> bool
    where
        Fields: Iterator<Item = (&'h str, &'h [u8])>,
    {
        self.find(key, fields, now).is_some_and(|page| page.is_fresh(now))
    }

    /// A page that is fresh or being refreshed, or a 304 for it.
    pub(super) fn answer<'h, Fields: Iterator<Item = (&'h str, &'h [u8])>>(
        &'static self,
        keys: Keys,
        fields: impl Fn() -> Fields,
        now: Now,
    ) -> Option<(PreparedReply, CacheResult)> {
        let has_credentials = keys.own != keys.anonymous;
        let shared = self.find(keys.anonymous, &fields, now).filter(|page| page.is_public_asset || !has_credentials);
        let page = shared.or_else(|| has_credentials.then(|| self.find(keys.own, &fields, now))?)?;
        let reply = page.encodings.load().answer(&Wanted::of(fields()))?;
        if page.count_hit() {
            self.compressor.improve(&page, &self.body_room, now);
        }
        let result = if page.is_fresh(now) {
            CacheResult::Hit
        } else {
            page.is_being_refreshed(now).then_some(CacheResult::Stale)?
        };
        Some((PreparedReply { age_seconds: Some((now.wall - page.made_at).max(0) / 1000), ..reply }, result))
    }

    /// For a page whose successor could not be stored. Left in place, it would go on being served stale.
    pub(super) fn forget_if_expired(&self, key: &CacheKey) {
        if self.pages.peek(&slot(key)).is_some_and(|page| page.fresh_until <= clock::wall()) {
            self.pages.remove(&slot(key));
        }
    }

    /// Returns how many pages had a path that starts with `prefix`.
    pub fn purge_under(&self, prefix: &str) -> usize {
        self.purged_ns.store(clock::steady_ns(), SeqCst);
        let before = self.pages.len();
        self.pages.retain(|_, page| !page.target.starts_with(prefix.as_bytes()));
        self.removals.fetch_add(1, Release);
        before.saturating_sub(self.pages.len())
    }
}

fn slot(key: &impl CacheHashKey) -> Slot {
    (key.primary_bin(), key.variance_bin())
}
