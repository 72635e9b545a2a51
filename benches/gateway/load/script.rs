//! Requests built before the clock starts, and the one reply that each must get.

use std::rc::Rc;

use anyhow::{Result, ensure};
use dropgate::loadgen::wire;
use memchr::memmem::Finder;

use super::h2;

pub const HOST: &str = "shop.example";
/// What a browser adds to every request. Asking for no compression makes every server send the same bytes.
pub const BROWSER: [(&str, &str); 5] = [
    ("user-agent", "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 Chrome/130.0.0.0 Mobile Safari/537.36"),
    ("accept", "*/*"),
    ("accept-language", "en-GB,en;q=0.9"),
    ("accept-encoding", "identity"),
    ("sec-fetch-site", "same-origin"),
];

#[derive(Clone)]
pub struct Request {
    pub method: &'static str,
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
}

impl Request {
    /// Sets a header, replacing an earlier value.
    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.retain(|header| header.0 != name);
        self.headers.push((name, value.into()));
        self
    }

    pub fn header_refs(&self) -> Vec<(&str, &str)> {
        let usual = BROWSER.into_iter().filter(|usual| self.headers.iter().all(|own| own.0 != usual.0));
        usual.chain(self.headers.iter().map(|(name, value)| (*name, value.as_str()))).collect()
    }
}

#[derive(Clone)]
pub struct Expect {
    /// `None` for any that says what became of the request.
    status: Option<u16>,
    text: Finder<'static>,
    least_bytes: usize,
}

impl Expect {
    pub fn text(status: u16, text: &str, least_bytes: usize) -> Self {
        Self { status: Some(status), text: Finder::new(text).into_owned(), least_bytes }
    }

    pub fn any() -> Self {
        Self { status: None, ..Self::text(0, "", 0) }
    }

    pub fn code(status: u16, code: &str) -> Self {
        Self::text(status, &format!(r#""code":"{code}""#), 0)
    }

    pub fn check(&self, status: u16, body: &[u8]) -> Result<()> {
        ensure!(
            self.status.map_or(status < 500, |wanted| wanted == status)
                && body.len() >= self.least_bytes
                && self.text.find(body).is_some(),
            "expected {:?} with {}, got {status} {}",
            self.status,
            String::from_utf8_lossy(self.text.needle()),
            String::from_utf8_lossy(&body[..body.len().min(200)]),
        );
        Ok(())
    }
}

pub struct Script {
    bytes: Vec<u8>,
    /// Request `n` lies between offsets `n` and `n + 1`.
    offsets: Vec<usize>,
    pub expect: Expect,
    pub http2: bool,
}

impl Script {
    pub fn http1(expect: Expect, requests: impl Iterator<Item = Request>) -> Rc<Self> {
        Self::build(expect, requests, false)
    }

    pub fn build(expect: Expect, requests: impl Iterator<Item = Request>, http2: bool) -> Rc<Self> {
        let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
        for request in requests {
            if http2 {
                h2::write_own_headers(&mut bytes, &request);
            } else {
                wire::write_request(&mut bytes, request.method, &request.path, HOST, &request.header_refs());
            }
            offsets.push(bytes.len());
        }
        Rc::new(Self { bytes, offsets, expect, http2 })
    }

    /// A POST for each path and body.
    pub fn posts(expect: Expect, token: &str, calls: impl Iterator<Item = (String, String)>) -> Rc<Self> {
        let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
        for (path, body) in calls {
            let head = format!("POST {path} HTTP/1.1\r\nHost: {HOST}\r\nAuthorization: Bearer {token}\r\n");
            bytes.extend(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).into_bytes());
            offsets.push(bytes.len());
        }
        Rc::new(Self { bytes, offsets, expect, http2: false })
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn request(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }
}
