//! Shares out the process's descriptors and memory between clients and origins.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use super::memory_budget::MemoryBudget;
use crate::config::Config;
use crate::semaphore::{FairSemaphore, KeyedPermit, KeyedSemaphore, Permit, Semaphore};

/// Descriptors kept for stores and files: a thirty-second of the limit, and at least this.
const LEAST_RESERVE: usize = 128;
/// Descriptors kept for connections to the origins: an eighth of the limit, within these.
const LEAST_TO_ORIGINS: usize = 256;
const MOST_TO_ORIGINS: usize = 32_768;
/// HTTP/2 connections that may have a large receive window at once: one for each 32 MiB of memory, and at most 256.
const MEMORY_PER_LARGE_WINDOW: usize = 32 << 20;
const MOST_LARGE_WINDOWS: usize = 256;

/// How far the process gives way to stay within its memory. `listener::overload` has the steps.
#[derive(Clone, Copy, PartialEq)]
pub enum Pressure {
    None,
    Short,
    Full,
    Critical,
}

pub struct Connections {
    all: Semaphore,
    by_address: KeyedSemaphore,
    descriptors: usize,
    pressure: AtomicU8,
    /// How many connections, and how many of HTTP/2, the memory has room for.
    most_in_memory: AtomicUsize,
    most_http2: AtomicUsize,
    pub(super) http2: Semaphore,
    /// By client. A slow client holds one for as long as its upload, download or WebSocket lasts.
    pub(super) to_origins: FairSemaphore,
    /// By path, for requests that the origin has not answered yet.
    pub(super) unanswered: KeyedSemaphore,
    /// By client.
    pub(super) large_windows: FairSemaphore,
    /// For HTTP/2 requests that have a task.
    pub(super) stream_memory: MemoryBudget,
    /// For bodies between an origin and a client.
    pub(super) proxy_memory: MemoryBudget,
}

/// Counts a client's connection until it is dropped.
pub struct ConnectionPermit {
    _in_all: Permit,
    _of_address: Option<KeyedPermit>,
}

impl Connections {
    pub(super) fn new(memory: usize) -> Connections {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
        let reserve = (limit / 32).max(LEAST_RESERVE).min(limit / 4);
        let to_origins = (limit / 8).clamp(LEAST_TO_ORIGINS, MOST_TO_ORIGINS).min(limit / 4);
        Connections {
            all: Semaphore::default(),
            by_address: KeyedSemaphore::default(),
            pressure: 0.into(),
            most_in_memory: usize::MAX.into(),
            most_http2: usize::MAX.into(),
            http2: Semaphore::default(),
            descriptors: limit - reserve - to_origins,
            to_origins: FairSemaphore::new(to_origins),
            unanswered: KeyedSemaphore::default(),
            large_windows: FairSemaphore::new((memory / MEMORY_PER_LARGE_WINDOW).min(MOST_LARGE_WINDOWS)),
            stream_memory: MemoryBudget::new(memory / 10),
            proxy_memory: MemoryBudget::new(memory / 4),
        }
    }

    pub fn count(&self) -> usize {
        self.all.count()
    }

    /// What requests in progress have reserved.
    pub fn reserved_bytes(&self) -> usize {
        self.stream_memory.used() + self.proxy_memory.used()
    }

    pub(super) fn set_pressure(&self, pressure: Pressure, most: Option<usize>, most_http2: usize) {
        self.pressure.store(pressure as u8, Relaxed);
        self.most_in_memory.store(most.unwrap_or(usize::MAX), Relaxed);
        self.most_http2.store(most_http2, Relaxed);
    }

    pub(super) fn pressure(&self) -> Pressure {
        [Pressure::None, Pressure::Short, Pressure::Full, Pressure::Critical][usize::from(self.pressure.load(Relaxed))]
    }

    pub(super) fn has_room_for_http2(&self) -> bool {
        self.http2.count() < self.most_http2.load(Relaxed)
            && matches!(self.pressure(), Pressure::None | Pressure::Short)
    }

    pub(super) fn try_acquire(&self, config: &Config, peer: IpAddr) -> Option<ConnectionPermit> {
        let _in_all = self
            .all
            .try_acquire(config.bounds.connections.min(self.descriptors).min(self.most_in_memory.load(Relaxed)))?;
        if config.policy.trusted_proxies.contains(peer) {
            return Some(ConnectionPermit { _in_all, _of_address: None });
        }
        let of_address =
            self.by_address.try_acquire(config.policy.address_key(peer), config.bounds.connections_per_address)?;
        Some(ConnectionPermit { _in_all, _of_address: Some(of_address) })
    }
}
