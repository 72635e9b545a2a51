//! The widget's files, compressed and prepared once for every client.

use std::sync::LazyLock;

use http::header;
use pingora::http::ResponseHeader;

use super::reply::encodings::{Effort, Encodings, Wanted, compress};
use super::reply::prepared::PreparedReply;
use crate::web::{JSON, WIDGET};

static PREPARED: LazyLock<Vec<Option<Encodings>>> =
    LazyLock::new(|| WIDGET.iter().map(|(_, content_type, text)| prepare(content_type, text).ok()).collect());

fn prepare(content_type: &'static str, text: &'static str) -> pingora::Result<Encodings> {
    let body = bytes::Bytes::from(text);
    let mut reply = ResponseHeader::build(200, Some(6))?;
    reply.insert_header(header::CONTENT_TYPE, content_type)?;
    reply.insert_header(header::CACHE_CONTROL, "public, max-age=300")?;
    reply.insert_header(header::ETAG, format!("\"{:08x}\"", crc32(&body)))?;
    // The files are public, so any site may load them and any cache may keep them.
    reply.insert_header(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")?;
    // The most effort for every language would add a fifth of a second to each start.
    let effort = if content_type == JSON { Effort::Usual } else { Effort::Most };
    let compressed = compress(&body, effort).map(|each| each.map(Into::into));
    Ok(Encodings::new(reply, body, compressed))
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut sum = flate2::Crc::new();
    sum.update(bytes);
    sum.sum()
}

/// Compresses the files now, so that no request waits for it.
pub fn prepare_all() {
    LazyLock::force(&PREPARED);
}

pub fn find(name: &str, wanted: &Wanted<'_>) -> Option<PreparedReply> {
    let file = PREPARED[WIDGET.iter().position(|(known, ..)| *known == name)?].as_ref()?;
    // A range or another unusual condition may always be answered with the whole file.
    Some(file.answer(wanted).unwrap_or_else(|| file.whole(wanted)))
}
