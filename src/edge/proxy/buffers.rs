//! Reserves memory for what Pingora and h2 can buffer between the origin and a client that does not read.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header;
use pingora::http::ResponseHeader;
use pingora_proxy::Session;

use super::scope::SCOPE;
use crate::domain::ids::decimal;
use crate::edge::memory_budget::{ClientKey, FOR_CLIENT, FOR_SERVER, MemoryBudget, Reservation};
use crate::edge::session;

/// Pingora reads at most this much of a body at a time.
const CHUNK: usize = 64 << 10;
/// Its channel holds four chunks, and the sender one more.
const BATCH: usize = 5 * CHUNK;
/// Two read buffers, and the chunks that no hook has seen yet.
const FROM_ORIGIN: usize = 2 * CHUNK + BATCH;
/// The same in the other direction, with the copy that is kept for a retry.
const UPLOAD: usize = 2 * CHUNK + BATCH;
/// h2's default bound on the unsent bytes of one stream.
const HTTP2_UNSENT: usize = 400 << 10;
/// The reply's header, and the state of the connection to the origin.
const FIXED: usize = 16 << 10;
/// Longer than `FOR_CLIENT`, so that stalled clients are closed before a request gives up.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct ProxyBuffers {
    reservation: Option<Arc<Reservation>>,
    /// The parts of the reservation: the request and its body, what comes from the origin, and what goes to the client.
    request: usize,
    incoming: usize,
    outgoing: usize,
    /// A WebSocket or an event stream. Most are idle, so each is counted by its largest chunk.
    is_stream: bool,
    is_http2: bool,
    declared: Option<usize>,
    received: usize,
}

/// A chunk in h2's send buffer can outlive its request.
struct UnsentChunk {
    chunk: Bytes,
    _reservation: Arc<Reservation>,
}

impl AsRef<[u8]> for UnsentChunk {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}

impl ProxyBuffers {
    /// Before the origin is asked. Returns false if no memory came free in time, or the client left.
    pub async fn reserve(&mut self, budget: &'static MemoryBudget, client: ClientKey, session: &mut Session) -> bool {
        let (is_empty, close) = (session.is_body_empty(), SCOPE.with(|scope| scope.close.clone()));
        let upload = if is_empty { 0 } else { session::declared_length(session.req_header()).unwrap_or(UPLOAD) };
        self.request = FIXED + session::header_bytes(session.req_header()) + upload.saturating_mul(2).min(UPLOAD);
        (self.incoming, self.is_http2) = (FROM_ORIGIN, session.is_http2());
        let bytes = self.total();
        self.reservation = tokio::select! {
            biased;
            reserved = retry(|| budget.reserve(client, &close, bytes, FOR_SERVER)) => reserved.map(Arc::new),
            _ = session.read_body_or_idle(true), if is_empty => None,
        };
        self.reservation.is_some()
    }

    pub fn note_upload(&self) {
        self.reservation.iter().for_each(|reservation| reservation.renew(FOR_SERVER));
    }

    /// Reserves for the whole reply before its first byte is sent, so that it need not be cut off later.
    pub async fn reserve_for_reply(&mut self, reply: &ResponseHeader) -> bool {
        let Some(reservation) = self.reservation.clone() else { return true };
        let value = |name| reply.headers.get(name).map_or(&[][..], http::HeaderValue::as_bytes);
        self.is_stream = reply.status == 101 || value(header::CONTENT_TYPE).starts_with(b"text/event-stream");
        self.declared = match reply.status.as_u16() {
            204 | 304 => Some(0),
            _ => decimal(value(header::CONTENT_LENGTH)),
        };
        let length = if self.is_stream { 0 } else { self.declared.unwrap_or(usize::MAX) };
        (self.incoming, self.outgoing) = (length.saturating_mul(3).min(FROM_ORIGIN), length.min(self.most_outgoing()));
        let bytes = self.total();
        reservation.renew(FOR_SERVER);
        let fits = retry(|| reservation.try_resize(bytes).then_some(())).await.is_some();
        reservation.renew(self.safe_for());
        fits
    }

    /// Pingora takes a chunk only once the client has taken the batch before it, so each chunk is progress.
    /// Returns false if a stream's chunks have grown and there is no memory for that.
    pub fn note_chunk(&mut self, length: usize) -> bool {
        self.received += length;
        let Some(reservation) = &self.reservation else { return true };
        reservation.renew(self.safe_for());
        let incoming = (length * (FROM_ORIGIN / CHUNK)).min(FROM_ORIGIN);
        if !self.is_stream || incoming <= self.incoming {
            return true;
        }
        (self.incoming, self.outgoing) = (incoming, (2 * incoming).min(self.most_outgoing()));
        reservation.try_resize(self.total())
    }

    /// The origin has sent all. `is_stored` says that what is left to send is in the cache's memory.
    pub fn note_end(&mut self, is_stored: bool) {
        (self.incoming, self.outgoing) = (0, if is_stored { 0 } else { self.outgoing.min(self.received) });
        self.reservation.iter().for_each(|reservation| _ = reservation.try_resize(self.total()));
    }

    /// Keeps the reservation until `chunk` has been sent.
    pub fn attach(&self, chunk: Bytes) -> Bytes {
        match self.reservation.clone().filter(|_| self.is_http2 && !chunk.is_empty()) {
            Some(_reservation) => Bytes::from_owner(UnsentChunk { chunk, _reservation }),
            None => chunk,
        }
    }

    fn most_outgoing(&self) -> usize {
        BATCH + if self.is_http2 { HTTP2_UNSENT } else { 0 }
    }

    fn safe_for(&self) -> Duration {
        if self.is_stream { FOR_SERVER } else { FOR_CLIENT }
    }

    fn total(&self) -> usize {
        self.request + self.incoming + self.outgoing
    }
}

/// Each try also reclaims what is overdue, which a queue of waiters would not.
async fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut waited = Duration::ZERO;
    loop {
        let done = attempt();
        if done.is_some() || waited >= LONGEST_WAIT {
            return done;
        }
        let pause = (waited / 4).clamp(Duration::from_millis(5), Duration::from_millis(250));
        Box::pin(tokio::time::sleep(pause)).await;
        waited += pause;
    }
}
