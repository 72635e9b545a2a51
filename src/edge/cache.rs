//! Pages in bounded memory: the storage behind pingora-cache, which [`Fresh`](super::page::Fresh) also reads directly.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use pingora::Result;
use pingora::cache::key::{CacheHashKey, HashBinary};
use pingora::cache::lock::CacheLock;
use pingora::cache::storage::{HandleHit, HandleMiss, MissFinishType, PurgeOutcome, PurgeTarget};
use pingora::cache::trace::SpanHandle;
use pingora::cache::{CacheKey, CacheMeta, HitHandler, MissHandler, PurgeType, Storage};
use siphasher::sip128::{Hasher128, SipHasher13};
use tokio::sync::Semaphore;

use super::cache_policy::Lookup;
use super::page::Page;
use crate::clock::{self, Now};
use crate::config::Config;

const MOST_UNSHARED: usize = 16_384;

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
    /// Pages whose last reply could not be stored, and which are therefore not worth waiting for.
    pub(super) unshared: quick_cache::sync::Cache<HashBinary, ()>,
    /// A permit for each byte that may be on its way in.
    pub(super) fill_room: Semaphore,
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
            unshared: quick_cache::sync::Cache::new(MOST_UNSHARED),
            fill_room: Semaphore::new(config.cache.size.0.min(Semaphore::MAX_PERMITS)),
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
        lookup.hash(&mut hasher);
        hasher.finish128().as_bytes()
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
        let first = self.pages.get(&(key, None))?;
        let variance = self.variance(&first.varies_on, fields);
        let page = if variance == first.meta.variance() { first } else { self.pages.get(&(key, variance))? };
        (now.wall < page.fresh_until && page.meta.variance() == variance && page.meta.response_header().status == 200)
            .then_some(page)
    }

    /// For a page whose successor could not be stored. Left in place, it would go on being served stale.
    pub(super) fn forget_if_expired(&self, key: &CacheKey) {
        if self.pages.peek(&slot(key)).is_some_and(|page| page.fresh_until <= clock::wall()) {
            self.pages.remove(&slot(key));
        }
    }

    /// Returns how many pages had a path that starts with `prefix`.
    pub fn purge_under(&self, prefix: &str) -> usize {
        let before = self.pages.len();
        self.pages.retain(|_, page| !page.target.starts_with(prefix.as_bytes()));
        before.saturating_sub(self.pages.len())
    }
}

fn slot(key: &impl CacheHashKey) -> Slot {
    (key.primary_bin(), key.variance_bin())
}

#[async_trait]
impl Storage for Cache {
    async fn lookup(&'static self, key: &CacheKey, _: &SpanHandle) -> Result<Option<(CacheMeta, HitHandler)>> {
        let hit = |page: Arc<Page>| {
            (copy(&page.meta), Box::new(Hit { range: 0..page.body.len(), body: page.body.clone() }) as HitHandler)
        };
        Ok(self.pages.get(&slot(key)).map(hit))
    }

    async fn get_miss_handler(&'static self, key: &CacheKey, meta: &CacheMeta, _: &SpanHandle) -> Result<MissHandler> {
        Ok(Box::new(Miss {
            cache: self,
            slot: slot(key),
            meta: copy(meta),
            target: key.primary_key().into(),
            body: Vec::new(),
        }))
    }

    async fn purge(&'static self, target: PurgeTarget<'_>, _: PurgeType, _: &SpanHandle) -> Result<PurgeOutcome> {
        Ok(self.pages.remove(&slot(target.key())).map_or(PurgeOutcome::NotFound, |_| PurgeOutcome::Purged(None)))
    }

    async fn update_meta(&'static self, key: &CacheKey, meta: &CacheMeta, _: &SpanHandle) -> Result<bool> {
        let renew =
            |page: Arc<Page>| self.pages.insert(slot(key), Page::new(copy(meta), &page.target, page.body.clone()));
        Ok(self.pages.get(&slot(key)).map(renew).is_some())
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
        Ok(Some(std::mem::take(&mut self.range)).filter(|range| !range.is_empty()).map(|range| self.body.slice(range)))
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
}

#[async_trait]
impl HandleMiss for Miss {
    async fn write_body(&mut self, data: Bytes, _: bool) -> Result<()> {
        self.body.extend_from_slice(&data);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<MissFinishType> {
        let size = self.body.len();
        self.cache.pages.insert(self.slot, Page::new(self.meta, &self.target, self.body.into_boxed_slice().into()));
        Ok(MissFinishType::Created(size))
    }
}
