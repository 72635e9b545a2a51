//! HTTP/1.1 bytes of a client: requests out, replies in. No I/O.

use std::io;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const MAX_HEADERS: usize = 32;
const MAX_HEAD_BYTES: usize = 16 << 10;
pub(super) const MAX_BODY_BYTES: usize = 16 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The path of a sale in the buyer API.
pub fn sale_path(prefix: &str, sale: &str) -> String {
    format!("{prefix}/sales/{sale}")
}

/// The path of a product in the buyer API.
pub fn product_path(prefix: &str, sale: &str, product: &str) -> String {
    format!("{}/products/{}", sale_path(prefix, sale), utf8_percent_encode(product, RESERVED))
}

/// Appends a request without a body.
pub fn write_request(out: &mut Vec<u8>, method: &str, path: &str, host: &str, headers: &[(&str, &str)]) {
    let mut put = |parts: &[&str]| parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    put(&[method, " ", path, " HTTP/1.1\r\nHost: ", host, "\r\n"]);
    for (name, value) in headers {
        put(&[name, ": ", value, "\r\n"]);
    }
    put(&[if method == "POST" { "Content-Length: 0\r\n\r\n" } else { "\r\n" }]);
}

/// What a client needs from a reply's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub status: u16,
    /// Offset of the body.
    pub body_at: usize,
    /// Offset of the first byte after the reply.
    pub end: usize,
    pub retry_after_s: Option<u32>,
    pub close: bool,
}

/// Reads the header at the start of `bytes`; `None` until all of it is there. The reply must state its length.
pub fn parse_head(bytes: &[u8]) -> io::Result<Option<Head>> {
    let invalid = |why: &str| io::Error::new(io::ErrorKind::InvalidData, why.to_owned());
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut reply = httparse::Response::new(&mut headers);
    let body_at = match reply.parse(bytes).map_err(|_| invalid("the reply is not HTTP/1.1"))? {
        httparse::Status::Complete(at) => at,
        httparse::Status::Partial if bytes.len() > MAX_HEAD_BYTES => return Err(invalid("the header is too long")),
        httparse::Status::Partial => return Ok(None),
    };
    let value = |name: &str| {
        let header = reply.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(header.value).ok()
    };
    let status = reply.code.unwrap_or_default();
    let length = match value("content-length").map(str::parse::<usize>) {
        _ if matches!(status, 204 | 304) => 0,
        Some(Ok(length)) if length <= MAX_BODY_BYTES => length,
        _ => return Err(invalid("the reply has no usable Content-Length")),
    };
    Ok(Some(Head {
        status,
        body_at,
        end: body_at + length,
        retry_after_s: value("retry-after").and_then(|seconds| seconds.parse().ok()),
        close: value("connection").is_some_and(|value| value.eq_ignore_ascii_case("close")),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_read_only_once_it_is_whole() {
        let reply = b"HTTP/1.1 429 Too Many Requests\r\nretry-after: 5\r\nContent-Length: 2\r\n\r\n{}";
        let body_at = reply.len() - 2;
        for cut in 0..body_at {
            assert_eq!(parse_head(&reply[..cut]).unwrap(), None);
        }
        let whole = Head { status: 429, body_at, end: reply.len(), retry_after_s: Some(5), close: false };
        assert_eq!(parse_head(reply).unwrap(), Some(whole));
    }

    #[test]
    fn a_reply_of_unknown_or_absurd_length_is_an_error() {
        assert!(parse_head(b"HTTP/1.1 200 OK\r\n\r\n").is_err());
        assert!(parse_head(b"HTTP/1.1 200 OK\r\nContent-Length: 18446744073709551615\r\n\r\n").is_err());
    }

    #[test]
    fn a_product_id_stays_one_path_segment() {
        assert_eq!(product_path("/drop", "s~test", "a/b c"), "/drop/sales/s~test/products/a%2Fb%20c");
    }
}
