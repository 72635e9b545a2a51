//! The cache as the storage behind pingora-cache.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use pingora::cache::storage::{HandleHit, HandleMiss, MissFinishType, PurgeOutcome, PurgeTarget};
use pingora::cache::trace::SpanHandle;
use pingora::cache::{CacheKey, CacheMeta, HitHandler, MissHandler, PurgeType, Storage};
use pingora::{ErrorType, OkOrErr, Result};

use super::page::Page;
use super::{AskedAt, Cache, Slot, StoredBody, slot};
use crate::edge::reply::encodings;
use crate::edge::reply::prepared::MOST_PER_WRITE;

fn copy(meta: &CacheMeta) -> CacheMeta {
    let (while_revalidating, if_error) = (meta.stale_while_revalidate_sec(), meta.stale_if_error_sec());
    let mut copy =
        CacheMeta::new(meta.fresh_until(), meta.updated(), while_revalidating, if_error, meta.response_header_copy());
    meta.variance().into_iter().for_each(|variance| copy.set_variance(variance));
    copy
}

fn asked_ns(meta: &CacheMeta) -> u64 {
    meta.extensions().get().map_or(0, |AskedAt(asked_ns)| *asked_ns)
}

#[async_trait]
impl Storage for Cache {
    async fn lookup(&'static self, key: &CacheKey, _: &SpanHandle) -> Result<Option<(CacheMeta, HitHandler)>> {
        let hit = |page: Arc<Page>| {
            let body = page.body.clone();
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
            chunks: Vec::new(),
            stored: meta.extensions().get().cloned().unwrap_or_default(),
            fetched_ns: asked_ns(meta),
        }))
    }

    async fn purge(&'static self, target: PurgeTarget<'_>, _: PurgeType, _: &SpanHandle) -> Result<PurgeOutcome> {
        Ok(self.pages.remove(&slot(target.key())).map_or(PurgeOutcome::NotFound, |_| PurgeOutcome::Purged(None)))
    }

    async fn update_meta(&'static self, key: &CacheKey, meta: &CacheMeta, _: &SpanHandle) -> Result<bool> {
        let renew = |page: Arc<Page>| self.insert(slot(key), page.renewed(copy(meta)), asked_ns(meta));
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
    chunks: Vec<Bytes>,
    stored: StoredBody,
    fetched_ns: u64,
}

#[async_trait]
impl HandleMiss for Miss {
    async fn write_body(&mut self, data: Bytes, _: bool) -> Result<()> {
        self.chunks.push(data);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<MissFinishType> {
        let size = self.chunks.iter().map(Bytes::len).sum();
        let body = self.cache.body_room.count(size, || self.chunks.concat());
        let body = body.or_err(ErrorType::InternalError, "too much is being sent")?;
        self.stored.0.get_or_init(|| body.clone());
        let mut compressed = None;
        if encodings::is_worth_compressing(self.meta.response_header(), size) {
            compressed = self.cache.compressor.compress(body.clone(), &self.cache.body_room).await;
        }
        let page = Page::new(self.meta, &self.target, body, compressed, self.fetched_ns);
        self.cache.insert(self.slot, page, self.fetched_ns);
        Ok(MissFinishType::Created(size))
    }
}
