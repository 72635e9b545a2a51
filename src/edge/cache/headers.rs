//! Which of a reply's headers a cache keeps, and how a 304 updates them.

use http::{HeaderMap, HeaderName, header};
use pingora::Result;
use pingora::http::ResponseHeader;

pub const HIT: &str = "Dropgate; hit";
/// These describe the stored bytes, so neither `Connection` nor a 304 may change them.
const OF_THE_BODY: [HeaderName; 4] =
    [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONTENT_ENCODING, header::CONTENT_RANGE];

/// Removes the headers that were meant only for the hop from the origin (RFC 9110, section 7.6.1).
pub fn remove_hop_by_hop(reply: &mut ResponseHeader) {
    let lines = reply.headers.get_all(header::CONNECTION).iter();
    let named = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    let named: Vec<HeaderName> = named.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect();
    for name in named.iter().filter(|name| !OF_THE_BODY.contains(name) && **name != header::VARY) {
        reply.remove_header(name);
    }
    reply.remove_header(&header::CONNECTION);
    reply.remove_header("keep-alive");
}

/// Takes over the headers of a 304 (RFC 9111, section 3.2). Pingora itself takes only five.
pub fn update(reply: &mut ResponseHeader, not_modified: &HeaderMap) -> Result<()> {
    reply.remove_header(&header::AGE);
    for name in not_modified.keys().filter(|name| !OF_THE_BODY.contains(name) && **name != header::CONTENT_TYPE) {
        reply.remove_header(name);
        for value in not_modified.get_all(name) {
            reply.append_header(name, value)?;
        }
    }
    Ok(())
}

/// A copy that does not keep the buffer in which the reply was read.
pub fn detached(reply: &ResponseHeader) -> Result<ResponseHeader> {
    let mut copy = ResponseHeader::build_no_case(reply.status, Some(reply.headers.len()))?;
    reply.headers.iter().try_for_each(|(name, value)| copy.append_header(name, value.as_bytes()).map(drop))?;
    Ok(copy)
}
