//! Shares out the process's descriptors between clients and origins.

use std::net::IpAddr;

use crate::config::Config;
use crate::semaphore::{FairSemaphore, KeyedPermit, KeyedSemaphore, Permit, Semaphore};

/// Descriptors kept for stores and files: a thirty-second of the limit, and at least this.
const LEAST_RESERVE: usize = 128;
/// Descriptors kept for connections to the origins: a quarter of the limit, and at most this.
const MOST_TO_ORIGINS: usize = 32_768;
/// HTTP/2 connections that may have a large receive window at once.
const MOST_LARGE_WINDOWS: usize = 256;

pub struct Connections {
    all: Semaphore,
    by_address: KeyedSemaphore,
    descriptors: usize,
    /// By client. A slow client holds one for as long as its upload, download or WebSocket lasts.
    pub(super) to_origins: FairSemaphore,
    /// By path, for requests that the origin has not answered yet.
    pub(super) unanswered: KeyedSemaphore,
    /// By client.
    pub(super) large_windows: FairSemaphore,
}

/// Counts a client's connection until it is dropped.
pub struct ConnectionPermit {
    _in_all: Permit,
    _of_address: Option<KeyedPermit>,
}

impl Connections {
    pub(super) fn new() -> Connections {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
        let (reserve, to_origins) = ((limit / 32).max(LEAST_RESERVE).min(limit / 4), (limit / 4).min(MOST_TO_ORIGINS));
        Connections {
            all: Semaphore::default(),
            by_address: KeyedSemaphore::default(),
            descriptors: limit - reserve - to_origins,
            to_origins: FairSemaphore::new(to_origins),
            unanswered: KeyedSemaphore::default(),
            large_windows: FairSemaphore::new(MOST_LARGE_WINDOWS),
        }
    }

    pub fn count(&self) -> usize {
        self.all.count()
    }

    pub(super) fn try_acquire(&self, config: &Config, peer: IpAddr) -> Option<ConnectionPermit> {
        let _in_all = self.all.try_acquire(config.bounds.connections.min(self.descriptors))?;
        if config.policy.trusted_proxies.contains(peer) {
            return Some(ConnectionPermit { _in_all, _of_address: None });
        }
        let of_address =
            self.by_address.try_acquire(config.policy.address_key(peer), config.bounds.connections_per_address)?;
        Some(ConnectionPermit { _in_all, _of_address: Some(of_address) })
    }
}
