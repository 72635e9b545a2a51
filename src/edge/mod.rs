//! Bytes in, bytes out: listeners, TLS, the fast lane, HTTP/2, and Pingora's proxy and cache.
//! Each transport asks the same gate and takes its headers from the same table, in `exchange`.

mod accept;
pub mod answer;
mod assets;
pub mod cache;
mod cache_headers;
mod cache_policy;
mod conn;
mod exchange;
mod fill;
mod forward;
mod h2;
mod handover;
pub mod head;
mod lane;
mod lobby;
pub mod origins;
mod page;
mod proxy;
pub mod proxy_protocol;
mod ration;
mod relay;
mod send;
mod session;
mod spares;
mod threads;
mod tls;
mod upload;
mod wave;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;

pub use self::threads::{Listener, Threads};
use crate::deduct::Store;
use crate::gate::{Gate, Rules};

/// All that the serving threads share.
pub struct Gateway {
    pub rules: ArcSwap<Rules>,
    pub gate: Gate,
    pub store: Store,
    pub cache: cache::Cache,
    pub origins: origins::Origins,
    pub connections: accept::Connections,
    draining: AtomicBool,
}

impl Gateway {
    /// It lives as long as the process, so connections need not count references to it.
    pub fn new(rules: Rules, store: Store) -> anyhow::Result<&'static Gateway> {
        Ok(Box::leak(Box::new(Gateway {
            cache: cache::Cache::new(&rules.config),
            rules: ArcSwap::new(Arc::new(rules)),
            gate: Gate::new()?,
            store,
            origins: origins::Origins::default(),
            connections: accept::Connections::new(),
            draining: false.into(),
        })))
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }
}
