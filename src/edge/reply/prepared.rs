//! Replies that are encoded once and sent to many clients from the same memory: cached pages and the widget's files.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use pingora::http::ResponseHeader;
use pingora::protocols::http::conditional_filter::to_304;
use rustix::fs::MemfdFlags;

use crate::domain::time::Millis;
use crate::semaphore::{Permit, Semaphore};

/// Pingora's HTTP/2 write timeout spans a whole write, so a large body goes out in pieces of this size.
pub const MOST_PER_WRITE: usize = 32 << 10;
/// The headers that each transport writes itself, for each reply.
const PER_REPLY: [&str; 7] =
    ["age", "connection", "content-length", "date", "keep-alive", "transfer-encoding", "x-request-id"];
/// Bodies that also have a copy in a memory file: at most 64 MiB beside the cache.
const MOST_FILES: usize = 64;
const LARGEST_FILE: usize = 1 << 20;

pub struct Prepared {
    pub whole: Head,
    not_modified: Head,
    pub body: Bytes,
    file: OnceLock<Option<(File, Permit)>>,
}

impl Prepared {
    pub fn new(header: &ResponseHeader, body: Bytes) -> Arc<Prepared> {
        let mut not_modified = header.clone();
        to_304(&mut not_modified);
        Arc::new(Prepared {
            whole: Head::of(header),
            not_modified: Head::of(&not_modified),
            body,
            file: OnceLock::new(),
        })
    }

    /// A reply that is sent once. It gets no memory file, which would cost more than it saves.
    pub fn for_one_client(header: &ResponseHeader, body: Bytes) -> Arc<Prepared> {
        let prepared = Prepared::new(header, body);
        prepared.file.get_or_init(|| None);
        prepared
    }

    /// The body as a file, which `sendfile` can send without a copy for each client.
    pub fn file(&self) -> Option<&File> {
        static FILES: LazyLock<Semaphore> = LazyLock::new(Semaphore::default);
        let create = || {
            let permit = FILES.try_acquire(if self.body.len() <= LARGEST_FILE { MOST_FILES } else { 0 })?;
            let mut file = File::from(rustix::fs::memfd_create("page", MemfdFlags::CLOEXEC).ok()?);
            file.write_all(&self.body).ok().map(|()| (file, permit))
        };
        self.file.get_or_init(create).as_ref().map(|(file, _)| file)
    }
}

/// A reply's status and headers, ready for each transport.
pub struct Head {
    pub http1: Vec<u8>,
    pub http2: http::response::Parts,
}

impl Head {
    fn of(reply: &ResponseHeader) -> Head {
        let (mut http1, (mut http2, ())) = (Vec::new(), http::Response::new(()).into_parts());
        write_status(reply.status.as_u16(), &mut http1);
        http2.status = reply.status;
        for (name, value) in reply.headers.iter().filter(|(name, _)| !PER_REPLY.contains(&name.as_str())) {
            write_field(name.as_str(), value.as_bytes(), &mut http1);
            http2.headers.append(name, value.clone());
        }
        Head { http1, http2 }
    }
}

/// A [`Prepared`] as the answer to one request.
pub struct PreparedReply {
    pub prepared: Arc<Prepared>,
    /// The client has this version already, and gets 304.
    pub not_modified: bool,
    /// `None` for a reply of our own.
    pub age_seconds: Option<Millis>,
}

impl PreparedReply {
    pub fn whole(prepared: Arc<Prepared>) -> PreparedReply {
        PreparedReply { prepared, not_modified: false, age_seconds: None }
    }

    pub fn head(&self) -> &Head {
        if self.not_modified { &self.prepared.not_modified } else { &self.prepared.whole }
    }

    pub fn status(&self) -> u16 {
        self.head().http2.status.as_u16()
    }

    /// `None` for a reply that has no body, even for a GET.
    pub fn length(&self) -> Option<usize> {
        (!self.not_modified).then_some(self.prepared.body.len())
    }
}

pub fn write_status(status: u16, out: &mut Vec<u8>) {
    let status = http::StatusCode::from_u16(status).unwrap_or_default();
    for part in ["HTTP/1.1 ", status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
}

/// Inlined, so that copying a constant needs no call.
#[inline(always)]
pub fn write_field(name: &str, value: &[u8], out: &mut Vec<u8>) {
    out.reserve(name.len() + value.len() + 4);
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}
