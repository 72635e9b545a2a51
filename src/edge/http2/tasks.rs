//! The requests of one HTTP/2 connection that have to wait, and the memory that they hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use pingora::http::RequestHeader;

use crate::clock;
use crate::edge::memory_budget::{ClientKey, CloseSignal, FOR_CLIENT, FOR_SERVER, Reservation};
use crate::edge::{Gateway, precheck, session};
use crate::gate::request::facts::Peer;

/// A connection's tasks may hold this much without a reservation, and its first task needs none. So a browser's
/// purchases and polls touch no shared memory, and are never refused for lack of it.
const UNRESERVED_BYTES: usize = 48 << 10;
/// A task and its stream, without the request's header.
const BYTES_PER_REPLY: usize = 6 << 10;
const BYTES_PER_PROXIED: usize = 24 << 10;
/// The most of a body that is kept before the request has reserved for the proxy: a form for the waiting page.
const MOST_BODY_BYTES: usize = 256 << 10;

/// Shared between a connection and its tasks. The reference count tells how many tasks are running.
#[derive(Default)]
pub struct Tasks {
    pub abandoned: AtomicUsize,
    pub last_end_ns: AtomicU64,
    /// It has been shown a held order, and is not evicted.
    pub is_holder: AtomicBool,
    pub close: CloseSignal,
    unreserved_bytes: AtomicUsize,
}

#[derive(Clone, Copy)]
pub enum WaitsFor {
    Client,
    Store,
    Proxy,
}

/// The memory of one task.
pub enum TaskMemory {
    Unreserved(usize),
    Reserved { _reservation: Reservation },
}

/// How a task ended.
pub struct Ending {
    /// The client gave up a request for the site.
    pub is_abandoned: bool,
    pub is_holder: bool,
}

pub type Work = std::pin::Pin<Box<dyn Future<Output = Ending> + Send>>;

impl Tasks {
    /// `None` if there is no memory for another task.
    pub fn reserve(
        &self,
        gateway: &'static Gateway,
        peer: Peer,
        request: &RequestHeader,
        has_body: bool,
        waits_for: WaitsFor,
    ) -> Option<TaskMemory> {
        let body = if has_body { session::declared_length(request).unwrap_or(usize::MAX) } else { 0 };
        let (fixed, safe_for) = match waits_for {
            WaitsFor::Client => (BYTES_PER_REPLY, FOR_CLIENT),
            WaitsFor::Store => (BYTES_PER_REPLY, FOR_SERVER),
            WaitsFor::Proxy => (BYTES_PER_PROXIED + body.min(MOST_BODY_BYTES), FOR_SERVER),
        };
        let held = self.unreserved_bytes.load(Relaxed);
        if held == 0 {
            return Some(TaskMemory::Unreserved(fixed));
        }
        let bytes = fixed + session::header_bytes(request);
        if held + bytes <= UNRESERVED_BYTES {
            return Some(TaskMemory::Unreserved(bytes));
        }
        let rules = gateway.rules.load();
        let facts = session::facts(&rules.config, peer, request);
        let is_holder = precheck::may_be_holder(gateway, &rules, &facts, session::fields(request), clock::now());
        let client = ClientKey::new(&rules.config, facts.client, is_holder);
        let _reservation = gateway.connections.stream_memory.reserve(client, &self.close, bytes, safe_for)?;
        Some(TaskMemory::Reserved { _reservation })
    }

    pub fn spawn(self: Arc<Self>, work: Work, memory: TaskMemory) {
        let unreserved = if let TaskMemory::Unreserved(bytes) = memory { bytes } else { 0 };
        self.unreserved_bytes.fetch_add(unreserved, Relaxed);
        tokio::spawn(async move {
            let ending = work.await;
            drop(memory);
            self.unreserved_bytes.fetch_sub(unreserved, Relaxed);
            self.abandoned.fetch_add(ending.is_abandoned.into(), Relaxed);
            self.is_holder.fetch_or(ending.is_holder, Relaxed);
            self.last_end_ns.store(clock::steady_ns(), Relaxed);
        });
    }
}
