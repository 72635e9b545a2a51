//! A cached page, and the short way to it that the lane and HTTP/2 share. Whatever is stale, absent, partial or
//! oddly conditional is left to Pingora's cache logic.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use bytes::Bytes;
use http::header;
use pingora::cache::CacheMeta;
use pingora::http::ResponseHeader;
use pingora::protocols::http::conditional_filter::{to_304, weak_validate_etag};

use super::cache_policy::{Lookup, varies_on};
use super::send::BodyFile;
use super::{Gateway, head};
use crate::clock::{self, Millis, Now};
use crate::config::Config;
use crate::gate::facts::{Facts, is_named};

/// What a page costs beside its body, headers and target, roughly.
const OVERHEAD: usize = 2048;
/// Each transport writes these for itself.
const PER_REPLY: [&str; 7] =
    ["age", "connection", "content-length", "date", "keep-alive", "transfer-encoding", "x-request-id"];

pub struct Page {
    pub(super) meta: CacheMeta,
    pub(super) varies_on: Vec<String>,
    pub(super) target: Box<[u8]>,
    /// When the origin made it, which is earlier than `fetched_ns` by its `Age`.
    made_at: Millis,
    pub(super) fetched_ns: u64,
    pub(super) fresh_until: Millis,
    pub(super) reply: Arc<Prepared>,
}

/// A reply that all its clients are sent from the same memory.
pub struct Prepared {
    whole: Top,
    not_modified: Top,
    pub body: Bytes,
    pub(super) file: OnceLock<Option<BodyFile>>,
}

impl Prepared {
    pub(super) fn new(header: &ResponseHeader, body: Bytes) -> Arc<Prepared> {
        let mut not_modified = header.clone();
        to_304(&mut not_modified);
        Arc::new(Prepared { whole: Top::of(header), not_modified: Top::of(&not_modified), body, file: OnceLock::new() })
    }
}

/// A reply's status and headers, ready for each transport.
pub struct Top {
    pub http1: Vec<u8>,
    pub http2: http::response::Parts,
}

impl Top {
    fn of(reply: &ResponseHeader) -> Top {
        let (mut http1, (mut http2, ())) = (Vec::new(), http::Response::new(()).into_parts());
        head::write_status(reply.status.as_u16(), &mut http1);
        http2.status = reply.status;
        for (name, value) in reply.headers.iter().filter(|(name, _)| !PER_REPLY.contains(&name.as_str())) {
            head::write_field(name.as_str(), value.as_bytes(), &mut http1);
            http2.headers.append(name, value.clone());
        }
        Top { http1, http2 }
    }
}

impl Page {
    pub(super) fn new(meta: CacheMeta, target: &[u8], body: Bytes, fetched_ns: u64) -> Arc<Page> {
        let wall = |at: SystemTime| at.duration_since(SystemTime::UNIX_EPOCH).map_or(0, clock::millis);
        Arc::new(Page {
            varies_on: varies_on(meta.response_header()),
            target: target.into(),
            made_at: wall(meta.updated()),
            fetched_ns,
            fresh_until: wall(meta.fresh_until()),
            reply: Prepared::new(meta.response_header(), body),
            meta,
        })
    }

    pub(super) fn weight(&self) -> usize {
        self.reply.body.len() + 10 * self.reply.whole.http1.len() + self.target.len() + OVERHEAD
    }
}

/// A prepared reply that answers a request as it is.
pub struct Fresh {
    pub reply: Arc<Prepared>,
    /// The client has it already.
    pub(super) is_known: bool,
    /// `None` for a file of our own.
    pub age_seconds: Option<Millis>,
}

impl Fresh {
    pub fn find<'h, Fields: Iterator<Item = (&'h str, &'h [u8])>>(
        gateway: &Gateway,
        config: &Config,
        facts: &Facts<'_>,
        fields: impl Fn() -> Fields,
        now: Now,
    ) -> Option<Fresh> {
        if config.site.maintenance || config.site.origins.is_empty() || (config.listen.redirect && !facts.https) {
            return None;
        }
        let (mut tags, mut since) = (None, None);
        for (name, value) in fields() {
            if is_named(name, "range") || name.get(..3).is_some_and(|start| is_named(start, "if-")) {
                let condition = match name {
                    _ if is_named(name, "if-none-match") => &mut tags,
                    _ if is_named(name, "if-modified-since") => &mut since,
                    _ => return None,
                };
                condition.replace(value).is_none().then_some(())?;
            }
        }
        let page = gateway.cache.fresh(gateway.cache.key(&Lookup::of(config, facts, fields())?), fields, now)?;
        let own = |name| page.reply.whole.http2.headers.get(name).map(http::HeaderValue::as_bytes);
        // Tags take precedence (RFC 9110, section 13.2.2). Browsers send the date back as they got it.
        let is_known = match (tags, since) {
            (Some(tags), _) => own(header::ETAG).is_some_and(|tag| weak_validate_etag(tags, tag)),
            (None, Some(_)) if since != own(header::LAST_MODIFIED) => return None,
            (None, since) => since.is_some(),
        };
        Some(Fresh { reply: page.reply.clone(), is_known, age_seconds: Some((now.wall - page.made_at).max(0) / 1000) })
    }

    pub fn top(&self) -> &Top {
        if self.is_known { &self.reply.not_modified } else { &self.reply.whole }
    }

    /// `None` for a reply that has no body, even for a GET.
    pub fn length(&self) -> Option<usize> {
        (!self.is_known).then_some(self.reply.body.len())
    }
}
