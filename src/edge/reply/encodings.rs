//! A reply in each content coding. It is compressed once, and never for a request.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use http::header;
use pingora::http::ResponseHeader;
use pingora::protocols::http::conditional_filter::weak_validate_etag;

use super::prepared::{Prepared, PreparedReply};
use crate::gate::request::facts::is_named;

/// Best first.
const CODINGS: [&str; 2] = ["br", "gzip"];
const SMALLEST: usize = 512;
/// Above this, Brotli's better levels take too long for a page that may live only seconds.
const LARGEST_FOR_EFFORT: usize = 256 << 10;
const TEXT_TYPES: [&str; 6] = ["text/", "json", "javascript", "xml", "font/ttf", "wasm"];

/// A body in each of [`CODINGS`].
pub type Compressed<Body> = [Body; 2];

pub fn is_worth_compressing(reply: &ResponseHeader, length: usize) -> bool {
    let text = |name| reply.headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    length >= SMALLEST
        && !reply.headers.contains_key(header::CONTENT_ENCODING)
        && text(header::CONTENT_TYPE).any(|kind| TEXT_TYPES.iter().any(|part| kind.contains(part)))
        && !text(header::CACHE_CONTROL).any(|control| control.contains("no-transform"))
}

#[derive(Clone, Copy)]
pub enum Effort {
    /// About a millisecond for 20 kB.
    Usual,
    /// Thirty times that, for a tenth fewer bytes.
    Most,
}

/// `None` if it saves too little.
pub fn compress(body: &[u8], effort: Effort) -> Option<Compressed<Vec<u8>>> {
    let (level, gzip_level) = match effort {
        Effort::Most => (11, 9),
        // Level 9 would clear a table of 32 MiB for each page.
        Effort::Usual if body.len() <= LARGEST_FOR_EFFORT => (6, 6),
        Effort::Usual => (4, 6),
    };
    let mut brotli = Vec::new();
    // A window no larger than the body spares the encoder megabytes of tables. Below 17 bits it takes 32 MiB again.
    let window_bits = body.len().next_power_of_two().ilog2().clamp(17, 22);
    brotli::CompressorWriter::new(&mut brotli, 4096, level, window_bits).write_all(body).ok()?;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(gzip_level));
    gzip.write_all(body).ok()?;
    Some([brotli, gzip.finish().ok()?]).filter(|[brotli, _]| brotli.len() < body.len() / 10 * 9)
}

pub struct Encodings {
    pub identity: Arc<Prepared>,
    compressed: Option<Compressed<Arc<Prepared>>>,
}

impl Encodings {
    pub fn new(mut header: ResponseHeader, body: Bytes, compressed: Option<Compressed<Bytes>>) -> Encodings {
        let Some(compressed) = compressed else {
            return Encodings { identity: Prepared::new(&header, body), compressed: None };
        };
        let _ = header.append_header(header::VARY, "Accept-Encoding");
        let identity = Prepared::new(&header, body);
        // A strong tag and a range would stand for the uncompressed bytes (RFC 9110, section 8.8.3.3).
        header.remove_header(&header::ACCEPT_RANGES);
        if let Some(tag) = header.headers.get(header::ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/")) {
            let _ = header.insert_header(header::ETAG, [b"W/", tag.as_bytes()].concat());
        }
        let prepare = |at: usize| {
            let _ = header.insert_header(header::CONTENT_ENCODING, CODINGS[at]);
            Prepared::new(&header, compressed[at].clone())
        };
        Encodings { identity, compressed: Some(std::array::from_fn(prepare)) }
    }

    pub fn compressed_bodies(&self) -> Option<Compressed<Bytes>> {
        self.compressed.as_ref().map(|each| each.each_ref().map(|prepared| prepared.body.clone()))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Prepared>> {
        [&self.identity].into_iter().chain(self.compressed.iter().flatten())
    }

    /// The whole reply, in the best coding that the client takes.
    pub fn whole(&self, wanted: &Wanted<'_>) -> PreparedReply {
        let mut offered = self.compressed.iter().flatten().zip(CODINGS);
        let best = offered.find(|(_, coding)| accepts(wanted.codings, coding)).map(|(prepared, _)| prepared);
        PreparedReply::whole(best.unwrap_or(&self.identity).clone())
    }

    /// The same, or a 304. `None` for a condition that only Pingora's cache logic can judge.
    pub fn answer(&self, wanted: &Wanted<'_>) -> Option<PreparedReply> {
        let own = |name| self.identity.whole.http2.headers.get(name).map(http::HeaderValue::as_bytes);
        // Tags take precedence (RFC 9110, section 13.2.2). Browsers send the date back as they got it.
        let not_modified = match (wanted.tags, wanted.since) {
            _ if wanted.is_unusual => return None,
            (Some(tags), _) => own(header::ETAG).is_some_and(|tag| weak_validate_etag(tags, tag)),
            (None, Some(_)) if wanted.since != own(header::LAST_MODIFIED) => return None,
            (None, since) => since.is_some(),
        };
        Some(PreparedReply { not_modified, ..self.whole(wanted) })
    }
}

/// Which form of a reply a request asks for.
#[derive(Default)]
pub struct Wanted<'h> {
    codings: &'h [u8],
    tags: Option<&'h [u8]>,
    since: Option<&'h [u8]>,
    /// The request has a range, a condition that is not handled here, or one of these headers twice.
    is_unusual: bool,
}

impl<'h> Wanted<'h> {
    pub fn of(fields: impl Iterator<Item = (&'h str, &'h [u8])>) -> Wanted<'h> {
        let mut wanted = Wanted::default();
        for (name, value) in fields {
            match name.len() {
                15 if is_named(name, "accept-encoding") => wanted.codings = value,
                13 if is_named(name, "if-none-match") => wanted.is_unusual |= wanted.tags.replace(value).is_some(),
                17 if is_named(name, "if-modified-since") => wanted.is_unusual |= wanted.since.replace(value).is_some(),
                _ => {
                    wanted.is_unusual |=
                        is_named(name, "range") || name.get(..3).is_some_and(|start| is_named(start, "if-"))
                }
            }
        }
        wanted
    }
}

fn accepts(header: &[u8], coding: &str) -> bool {
    header.split(|byte| *byte == b',').any(|item| {
        let (name, weight) = item.split_at(memchr::memchr(b';', item).unwrap_or(item.len()));
        // A weight whose digits are all zero refuses the coding.
        let is_refused = !weight.is_empty() && !weight.iter().any(|digit| matches!(digit, b'1'..=b'9'));
        name.trim_ascii().eq_ignore_ascii_case(coding.as_bytes()) && !is_refused
    })
}
