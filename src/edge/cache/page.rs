//! A page in the cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use bytes::Bytes;
use pingora::cache::CacheMeta;

use super::{headers, policy};
use crate::domain::time::{self, Millis, Now};
use crate::edge::reply::encodings::{Compressed, Encodings};

/// What a page costs beside its bodies, measured: once, and for each header in each of its copies of the headers.
const BYTES_PER_PAGE: usize = 1200;
const BYTES_PER_COPY: usize = 400;
const BYTES_PER_HEADER: usize = 220;
/// Of the requests that find a page expired, one in this time goes on to have it fetched.
const REFRESH_EVERY_NS: u64 = 100_000_000;

pub struct Page {
    pub meta: CacheMeta,
    pub varies_on: Vec<String>,
    pub target: Box<[u8]>,
    /// When the origin made it, which is earlier than `fetched_ns` by its `Age`.
    pub made_at: Millis,
    pub fetched_ns: u64,
    pub fresh_until: Millis,
    next_refresh_ns: AtomicU64,
    pub is_public_asset: bool,
    pub encodings: Encodings,
}

impl Page {
    pub fn new(
        meta: CacheMeta,
        target: &[u8],
        body: Bytes,
        compressed: Option<Compressed<Bytes>>,
        fetched_ns: u64,
    ) -> Arc<Page> {
        let wall = |at: SystemTime| at.duration_since(SystemTime::UNIX_EPOCH).map_or(0, time::millis);
        let mut header = meta.response_header_copy();
        let _ = header.append_header("cache-status", http::HeaderValue::from_static(headers::HIT));
        Arc::new(Page {
            varies_on: policy::varies_on(&header),
            target: target.into(),
            made_at: wall(meta.updated()),
            fetched_ns,
            fresh_until: wall(meta.fresh_until()),
            next_refresh_ns: 0.into(),
            is_public_asset: policy::is_public_asset(&header),
            encodings: Encodings::new(header, body, compressed),
            meta,
        })
    }

    pub fn is_fresh(&self, now: Now) -> bool {
        now.wall < self.fresh_until
    }

    /// Whether it may answer this request although it has expired, because another request is having it fetched.
    pub fn is_being_refreshed(&self, now: Now) -> bool {
        let claim = |next_ns| (next_ns <= now.steady_ns).then_some(now.steady_ns + REFRESH_EVERY_NS);
        now.wall < self.fresh_until + Millis::from(self.meta.stale_while_revalidate_sec()) * 1000
            && self.next_refresh_ns.fetch_update(Relaxed, Relaxed, claim).is_err()
    }

    pub fn weight(&self) -> usize {
        let head = &self.encodings.identity.whole;
        let copy = BYTES_PER_COPY + head.http1.len() + BYTES_PER_HEADER * head.http2.headers.len();
        // The allocator rounds each body up, by an eighth at most.
        let encodings: usize = self.encodings.all().map(|prepared| prepared.body.len() / 16 * 17 + 2 * copy).sum();
        BYTES_PER_PAGE + self.target.len() + copy + encodings
    }
}
