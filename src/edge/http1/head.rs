//! HTTP/1.1 for the lane: parses a request's header, and ends a reply's.

use std::cell::RefCell;
use std::io::Write;
use std::mem::MaybeUninit;
use std::time::{Duration, SystemTime};

use crate::domain::ids::decimal;
use crate::domain::time::Now;
use crate::edge::reply::exchange::HEADER_TOO_LARGE;
use crate::edge::reply::prepared::write_field;
use crate::gate::reply::Refusal;
use crate::gate::request::facts::is_named;

pub const MOST_HEADERS: usize = 128;

pub struct Head<'h, 'b> {
    pub length: usize,
    pub method: &'b str,
    pub target: &'b [u8],
    pub headers: &'h [httparse::Header<'b>],
    pub close: bool,
}

pub enum Parsed<'h, 'b> {
    Partial,
    Bad(Refusal),
    /// Certainly without a body, so the next request starts at `length`.
    Plain(Head<'h, 'b>),
    /// Complete, and for Pingora to judge. `extent` is the whole request's length, where that is beyond doubt.
    Other {
        extent: Option<usize>,
    },
}

impl<'b> Head<'_, 'b> {
    pub fn fields(&self) -> impl Iterator<Item = (&'b str, &'b [u8])> {
        self.headers.iter().map(|header| (header.name, header.value))
    }
}

pub fn parse<'h, 'b>(
    input: &'b [u8],
    most_bytes: usize,
    room: &'h mut [MaybeUninit<httparse::Header<'b>>],
) -> Parsed<'h, 'b> {
    let mut request = httparse::Request::new(&mut []);
    let length = match request.parse_with_uninit_headers(input, room) {
        Ok(httparse::Status::Complete(length)) if length <= most_bytes => length,
        Ok(httparse::Status::Partial) if input.len() <= most_bytes => return Parsed::Partial,
        Ok(_) | Err(httparse::Error::TooManyHeaders) => return Parsed::Bad(HEADER_TOO_LARGE),
        Err(_) => return Parsed::Bad(Refusal::bad_request("the request is not well-formed HTTP")),
    };
    let (mut hosts, mut close, mut is_plain) = (0, false, request.version == Some(1));
    let (mut lengths, mut body) = (0, Some(0));
    for &httparse::Header { name, value } in request.headers.iter() {
        match name.len() {
            4 if is_named(name, "host") => (hosts, is_plain) = (hosts + 1, is_plain && is_plain_host(value)),
            14 if is_named(name, "content-length") => (lengths, body) = (lengths + 1, body.and(decimal(value))),
            7 | 17 if is_named(name, "upgrade") || is_named(name, "transfer-encoding") => body = None,
            10 if is_named(name, "connection") && value.eq_ignore_ascii_case(b"close") => close = true,
            10 if is_named(name, "connection") => is_plain &= value.eq_ignore_ascii_case(b"keep-alive"),
            6 if is_named(name, "expect") => is_plain = false,
            _ => {}
        }
    }
    let extent = body.filter(|_| lengths <= 1).and_then(|body| length.checked_add(body));
    let target = request.path.unwrap_or_default().as_bytes();
    is_plain &= hosts == 1
        && extent == Some(length)
        && target.starts_with(b"/")
        && target.is_ascii()
        && !target.contains(&b'#');
    match request.method {
        Some(method @ ("GET" | "POST" | "HEAD" | "OPTIONS")) if is_plain => {
            Parsed::Plain(Head { length, method, target, headers: request.headers, close })
        }
        _ => Parsed::Other { extent },
    }
}

fn is_plain_host(host: &[u8]) -> bool {
    let (name, port) = host.split_at(host.iter().position(|byte| *byte == b':').unwrap_or(host.len()));
    !name.is_empty()
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'))
        && port.iter().skip(1).all(u8::is_ascii_digit)
}

/// The date, the framing and the empty line. A 204 has no length (RFC 9110, section 8.6).
pub fn write_end(length: Option<usize>, close: bool, now: Now, out: &mut Vec<u8>) {
    thread_local!(static DATE: RefCell<(i64, [u8; 29])> = const { RefCell::new((0, [0; 29])) });
    DATE.with_borrow_mut(|(second, text)| {
        if std::mem::replace(second, now.unix_seconds()) != *second {
            let date = httpdate::HttpDate::from(SystemTime::UNIX_EPOCH + Duration::from_secs(second.unsigned_abs()));
            let _ = write!(&mut text[..], "{date}");
        }
        write_field("date", text, out);
    });
    length.iter().for_each(|length| write_field("content-length", itoa::Buffer::new().format(*length).as_bytes(), out));
    if close {
        write_field("connection", b"close", out);
    }
    out.extend_from_slice(b"\r\n");
}
