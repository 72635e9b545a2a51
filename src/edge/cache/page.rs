//! A page in the cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use arc_swap::ArcSwap;
use bytes::Bytes;
use pingora::cache::CacheMeta;
use pingora::http::ResponseHeader;

use super::{headers, policy};
use crate::domain::time::{self, Millis, Now};
use crate::edge::reply::encodings::{Compressed, Encodings};

/// What a page costs beside its bodies, measured: once, and for each header in each of its copies of the headers.
const BYTES_PER_PAGE: usize = 1200;
const BYTES_PER_COPY: usize = 400;
const BYTES_PER_HEADER: usize = 220;
/// Of the requests that find a page expired, one in this time goes on to have it fetched.
const REFRESH_EVERY_NS: u64 = 100_000_000;
const POPULAR_HITS: u32 = 500;
/// Only one hit in this many is counted, so that the cores seldom write to the page.
const HITS_PER_SAMPLE: u32 = 16;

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
    pub body: Bytes,
    pub encodings: ArcSwap<Encodings>,
    /// The cache needs it to stay the same, so it does not fall when the page is compressed better.
    pub weight: usize,
    sampled_hits: AtomicU32,
    can_shrink: AtomicBool,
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
        let (header, can_shrink) = (header_of_hit(&meta), compressed.is_some());
        let (varies_on, is_public_asset) = (policy::varies_on(&header), policy::is_public_asset(&header));
        let encodings = Encodings::new(header, body.clone(), compressed);
        Arc::new(Page {
            varies_on,
            target: target.into(),
            made_at: wall(meta.updated()),
            fetched_ns,
            fresh_until: wall(meta.fresh_until()),
            next_refresh_ns: 0.into(),
            is_public_asset,
            body,
            weight: weight(&encodings) + target.len(),
            encodings: ArcSwap::from_pointee(encodings),
            sampled_hits: 0.into(),
            can_shrink: can_shrink.into(),
            meta,
        })
    }

    /// The same page after the origin has confirmed it.
    pub fn renewed(&self, meta: CacheMeta) -> Arc<Page> {
        let compressed = self.encodings.load().compressed_bodies();
        let page = Page::new(meta, &self.target, self.body.clone(), compressed, self.fetched_ns);
        page.can_shrink.store(self.can_shrink.load(Relaxed), Relaxed);
        page
    }

    /// Returns whether the page has become worth compressing better.
    pub fn count_hit(&self) -> bool {
        self.can_shrink.load(Relaxed)
            && fastrand::u32(..HITS_PER_SAMPLE) == 0
            && self.sampled_hits.fetch_add(1, Relaxed) >= POPULAR_HITS / HITS_PER_SAMPLE
    }

    pub fn set_best(&self, compressed: Option<Compressed<Bytes>>) {
        self.can_shrink.store(false, Relaxed);
        let current = self.encodings.load().compressed_bodies();
        if compressed.as_ref().zip(current).is_some_and(|([best, _], [current, _])| best.len() < current.len()) {
            self.encodings.store(Arc::new(Encodings::new(header_of_hit(&self.meta), self.body.clone(), compressed)));
        }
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
}

fn header_of_hit(meta: &CacheMeta) -> ResponseHeader {
    let mut header = meta.response_header_copy();
    let _ = header.append_header("cache-status", http::HeaderValue::from_static(headers::HIT));
    header
}

fn weight(encodings: &Encodings) -> usize {
    let head = &encodings.identity.whole;
    let copy = BYTES_PER_COPY + head.http1.len() + BYTES_PER_HEADER * head.http2.headers.len();
    // The allocator rounds each body up, by an eighth at most.
    BYTES_PER_PAGE + copy + encodings.all().map(|prepared| prepared.body.len() / 16 * 17 + 2 * copy).sum::<usize>()
}
