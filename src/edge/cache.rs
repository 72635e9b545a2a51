//! Pages in bounded memory: the storage behind pingora-cache, which [`Fresh`](super::page::Fresh) also reads directly.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use pingora::cache::key::{CacheHashKey, HashBinary};
use pingora::cache::lock::CacheLock;
use pingora::cache::storage::{HandleHit, HandleMiss, MissFinishType, PurgeOutcome, PurgeTarget};
use pingora::cache::trace::SpanHandle;
use pingora::cache::{CacheKey, CacheMeta, HitHandler, MissHandler, PurgeType, Storage};
use pingora::{ErrorType, OkOrErr, Result};
use siphasher::sip128::{Hasher128, SipHasher13};

use super::cache_policy::{Lookup, Url};
use super::fill::{ByteBudget, Reserved};
use super::page::Page;
use super::session::MOST_PER_WRITE;
use crate::clock::{self, Now};
use crate::config::Config;

const MOST_VERDICTS: usize = 16_384;
/// Addresses share these counters, so a change at one address may cost another a needless fetch.
const CHANGE_SLOTS: usize = 16_384;

/// A page's key and, for all variants but the first stored, its variance.
type Slot = (HashBinary, Option<HashBinary>);

fn copy(meta: &CacheMeta) -> CacheMeta {
    let (while_revalidating, if_error) = (meta.stale_while_revalidate_sec(), meta.stale_if_error_sec());
    let mut copy =
        CacheMeta::new(meta.fresh_until(), meta.updated(), while_revalidating, if_error, meta.response_header_copy());
    meta.variance().into_iter().for_each(|variance| copy.set_variance(variance));
    copy
}

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<Slot, Arc<Page>> for BySize {
    fn weight(&self, _: &Slot, page: &Arc<Page>) -> u64 {
        page.weight() as u64
    }
}

pub struct Cache {
    pages: quick_cache::sync::Cache<Slot, Arc<Page>, BySize>,
    /// Keyed, so that nobody can craft two requests with one key.
    hasher: SipHasher13,
    /// Makes concurrent requests for a page wait for the first.
    pub(super) lock: CacheLock,
    /// Whether a page's last reply could be stored. If not, it is not worth waiting for.
    pub(super) storable: quick_cache::sync::Cache<HashBinary, bool>,
    /// When a POST or the like last succeeded at an address. Pages fetched before that are void, in every variant.
    changed_ns: Box<[AtomicU64]>,
    /// For bodies on their way in.
    pub(super) fill_room: ByteBudget,
    /// For stored bodies. A slow client keeps its page in memory after the cache has dropped it.
    body_room: ByteBudget,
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
            hasher: SipHasher13::new_with_key(&crate::ids::random()),
            storable: quick_cache::sync::Cache::new(MOST_VERDICTS),
            changed_ns: (0..CHANGE_SLOTS).map(|_| 0.into()).collect(),
            fill_room: ByteBudget::new(config.cache.size.0),
            body_room: ByteBudget::new(config.cache.size.0.saturating_mul(3)),
            lock: CacheLock::new(config.timeouts.origin.0.max(Duration::from_secs(1))),
        }
    }

    /// Whether the largest pages of a reloaded configuration would still be kept.
    pub fn has_room_for(&self, config: &Config) -> bool {
        let shards = self.pages.num_shards();
        shards == 1 || config.cache.max_object.0 <= config.cache.size.0 / shards / 8 * 7
    }

    pub(super) fn key(&self, lookup: &Lookup<'_>) -> HashBinary {
        let mut hasher = self.hasher;
        lookup.url.hash(&mut hasher);
        let mut key = hasher.finish128().as_bytes();
        key[15] ^= u8::from(lookup.has_credentials);
        key
    }

    /// Any other key of that address gives the same counter.
    fn changed_ns(&self, key: &HashBinary) -> &AtomicU64 {
        &self.changed_ns[usize::from(u16::from_le_bytes([key[0], key[1]])) % CHANGE_SLOTS]
    }

    /// Voids what is stored for the address (RFC 9111, section 4.4).
    pub(super) fn invalidate(&self, url: Url<'_>) {
        self.changed_ns(&self.key(&Lookup { url, has_credentials: false })).store(clock::steady_ns(), Relaxed);
    }

    fn get(&self, slot: &Slot) -> Option<Arc<Page>> {
        self.pages.get(slot).filter(|page| page.fetched_ns > self.changed_ns(&slot.0).load(Relaxed))
    }

    pub(super) fn has(&self, key: HashBinary) -> bool {
        self.get(&(key, None)).is_some()
    }

    pub(super) fn is_storable(&self, key: HashBinary) -> bool {
        self.storable.get(&key).unwrap_or_else(|| self.has(key))
    }

    pub(super) fn variance<'h, Fields>(&self, names: &[String], fields: impl Fn() -> Fields) -> Option<HashBinary>
    where
        Fields: Iterator<Item = (&'h str, &'h [u8])>,
    {
        let mut hasher = self.hasher;
        for wanted in names {
            wanted.hash(&mut hasher);
            fields()
                .filter(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .for_each(|(_, value)| value.hash(&mut hasher));
            hasher.write_usize(usize::MAX);
        }
        (!names.is_empty()).then(|| hasher.finish128().as_bytes())
    }

    pub(super) fn fresh<'h, Fields: Iterator<Item = (&'h str, &'h [u8])>>(
        &self,
        key: HashBinary,
        fields: impl Fn() -> Fields,
        now: Now,
    ) -> Option<Arc<Page>> {
        let first = self.get(&(key, None))?;
        let variance = self.variance(&first.varies_on, fields);
        let page = if variance == first.meta.variance() { first } else { self.get(&(key, variance))? };
        (now.wall < page.fresh_until && page.meta.variance() == variance && page.meta.response_header().status == 200)
            .then_some(page)
    }

    /// For a page whose successor could not be stored. Left in place, it would go on being served stale.
    pub(super) fn forget_if_expired(&self, key: &CacheKey) {
        if self.pages.peek(&slot(key)).is_some_and(|page| page.fresh_until <= clock::wall()) {
            self.pages.remove(&slot(key));
        }
    }

    fn counted(&'static self, body: Vec<u8>) -> Option<Bytes> {
        let mut _room = Reserved::default();
        self.body_room.grow(&mut _room, body.len()).then(|| Bytes::from_owner(Counted { body: body.into(), _room }))
    }

    /// Returns how many pages had a path that starts with `prefix`.
    pub fn purge_under(&self, prefix: &str) -> usize {
        let before = self.pages.len();
        self.pages.retain(|_, page| !page.target.starts_with(prefix.as_bytes()));
        before.saturating_sub(self.pages.len())
    }
}

struct Counted {
    body: Box<[u8]>,
    _room: Reserved,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

fn slot(key: &impl CacheHashKey) -> Slot {
    (key.primary_bin(), key.variance_bin())
}

#[async_trait]
impl Storage for Cache {
    async fn lookup(&'static self, key: &CacheKey, _: &SpanHandle) -> Result<Option<(CacheMeta, HitHandler)>> {
        let hit = |page: Arc<Page>| {
            let body = page.reply.body.clone();
            (copy(&page.meta), Box::new(Hit { range: 0..body.len(), body }) as HitHandler)
        };
        Ok(self.get(&slot(key)).map(hit))
    }

    async fn get_miss_handler(&'static self, key: &CacheKey, meta: &CacheMeta, _: &SpanHandle) -> Result<MissHandler> {
        Ok(Box::new(Miss {
            cache: self,
            slot: slot(key),
            meta: copy(meta),
            target: key.primary_key().into(),
            body: Vec::new(),
            fetched_ns: clock::steady_ns(),
        }))
    }

    async fn purge(&'static self, target: PurgeTarget<'_>, _: PurgeType, _: &SpanHandle) -> Result<PurgeOutcome> {
        Ok(self.pages.remove(&slot(target.key())).map_or(PurgeOutcome::NotFound, |_| PurgeOutcome::Purged(None)))
    }

    async fn update_meta(&'static self, key: &CacheKey, meta: &CacheMeta, _: &SpanHandle) -> Result<bool> {
        let renew = |page: Arc<Page>| {
            self.pages.insert(slot(key), Page::new(copy(meta), &page.target, page.reply.body.clone(), page.fetched_ns));
        };
        Ok(self.get(&slot(key)).map(renew).is_some())
    }

    fn as_any(&self) -> &(dyn Any + Send + Sync + 'static) {
        self
    }
}

struct Hit {
    body: Bytes,
    range: Range<usize>,
}

#[async_trait]
impl HandleHit for Hit {
    async fn read_body(&mut self) -> Result<Option<Bytes>> {
        let piece = self.range.start..self.range.end.min(self.range.start.saturating_add(MOST_PER_WRITE));
        self.range.start = piece.end;
        Ok((!piece.is_empty()).then(|| self.body.slice(piece)))
    }

    async fn finish(self: Box<Self>, _: &'static (dyn Storage + Sync), _: &CacheKey, _: &SpanHandle) -> Result<()> {
        Ok(())
    }

    fn can_seek(&self) -> bool {
        true
    }

    fn seek(&mut self, start: usize, end: Option<usize>) -> Result<()> {
        self.range = start..end.unwrap_or(usize::MAX).min(self.body.len());
        Ok(())
    }

    fn as_any(&self) -> &(dyn Any + Send + Sync) {
        self
    }

    fn as_any_mut(&mut self) -> &mut (dyn Any + Send + Sync) {
        self
    }
}

struct Miss {
    cache: &'static Cache,
    slot: Slot,
    meta: CacheMeta,
    target: Box<[u8]>,
    body: Vec<u8>,
    fetched_ns: u64,
}

#[async_trait]
impl HandleMiss for Miss {
    async fn write_body(&mut self, data: Bytes, _: bool) -> Result<()> {
        self.body.extend_from_slice(&data);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<MissFinishType> {
        let size = self.body.len();
        let body = self.cache.counted(self.body).or_err(ErrorType::InternalError, "too much is being sent")?;
        self.cache.pages.insert(self.slot, Page::new(self.meta, &self.target, body, self.fetched_ns));
        Ok(MissFinishType::Created(size))
    }
}
