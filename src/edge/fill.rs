//! Holds back a page's body from its first visitor until the cache has all of it. Otherwise that client
//! would set the pace of the fetch, and with it how long everyone else waits for the page.

use bytes::Bytes;
use pingora::cache::{CachePhase, HttpCache, NoCacheReason};
use tokio::sync::{Semaphore, SemaphorePermit};

#[derive(Default)]
pub struct Fill {
    held: Vec<u8>,
    /// Kept until the request ends, as the client may be slow to take what was held.
    room: Option<SemaphorePermit<'static>>,
}

impl Fill {
    /// Takes `chunk`, or puts in its place all that may now be sent. `room` has a permit for each byte.
    pub fn pace(&mut self, cache: &mut HttpCache, room: &'static Semaphore, chunk: &mut Option<Bytes>, is_last: bool) {
        if !is_last && matches!(cache.phase(), CachePhase::Miss | CachePhase::Expired) {
            let length = chunk.as_ref().map_or(0, Bytes::len);
            match u32::try_from(length).ok().and_then(|length| room.try_acquire_many(length).ok()) {
                Some(more) => {
                    match &mut self.room {
                        Some(room) => room.merge(more),
                        none => *none = Some(more),
                    }
                    return self.held.extend_from_slice(&chunk.take().unwrap_or_default());
                }
                None => cache.disable(NoCacheReason::StorageError),
            }
        }
        if !self.held.is_empty() {
            self.held.extend_from_slice(chunk.as_deref().unwrap_or_default());
            *chunk = Some(std::mem::take(&mut self.held).into());
        }
    }
}
