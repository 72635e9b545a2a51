//! The state that all worker threads share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;

use super::cache::Cache;
use super::connections::Connections;
use super::origins::Origins;
use crate::deduct::Store;
use crate::fleet::Channel;
use crate::gate::Rules;
use crate::service::Service;
use crate::service::acme::Certificates;

pub struct Gateway {
    pub rules: ArcSwap<Rules>,
    pub service: Service,
    pub cache: Cache,
    pub origins: Origins,
    pub certificates: Certificates,
    pub connections: Connections,
    draining: AtomicBool,
}

impl Gateway {
    /// It lives as long as the process, so connections need not count references to it.
    pub fn new(rules: Rules, store: Store, channel: Arc<Channel>) -> anyhow::Result<&'static Gateway> {
        Ok(Box::leak(Box::new(Gateway {
            cache: Cache::new(&rules.config),
            service: Service::new(store, channel, &rules.config)?,
            origins: Origins::default(),
            certificates: Certificates::default(),
            connections: Connections::new(rules.config.memory),
            rules: ArcSwap::new(Arc::new(rules)),
            draining: false.into(),
        })))
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    pub(super) fn start_draining(&self) {
        self.draining.store(true, Ordering::SeqCst);
    }
}
