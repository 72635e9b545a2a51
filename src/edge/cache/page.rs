//! A page in the cache.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use pingora::cache::CacheMeta;

use super::{headers, policy};
use crate::domain::time::{self, Millis};
use crate::edge::prepared::Prepared;

/// What a page costs beside its body, headers and target, roughly.
const OVERHEAD: usize = 2048;

pub struct Page {
    pub meta: CacheMeta,
    pub varies_on: Vec<String>,
    pub target: Box<[u8]>,
    /// When the origin made it, which is earlier than `fetched_ns` by its `Age`.
    pub made_at: Millis,
    pub fetched_ns: u64,
    pub fresh_until: Millis,
    pub is_public_asset: bool,
    pub prepared: Arc<Prepared>,
}

impl Page {
    pub fn new(meta: CacheMeta, target: &[u8], body: Bytes, fetched_ns: u64) -> Arc<Page> {
        let wall = |at: SystemTime| at.duration_since(SystemTime::UNIX_EPOCH).map_or(0, time::millis);
        let mut header = meta.response_header_copy();
        let _ = header.append_header("cache-status", headers::HIT);
        Arc::new(Page {
            varies_on: policy::varies_on(meta.response_header()),
            target: target.into(),
            made_at: wall(meta.updated()),
            fetched_ns,
            fresh_until: wall(meta.fresh_until()),
            is_public_asset: policy::is_public_asset(&header),
            prepared: Prepared::new(&header, body),
            meta,
        })
    }

    pub fn weight(&self) -> usize {
        self.prepared.body.len() + 10 * self.prepared.whole.http1.len() + self.target.len() + OVERHEAD
    }
}
