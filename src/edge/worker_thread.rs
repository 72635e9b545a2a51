//! What the connections of one worker thread share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

use super::Gateway;
use super::memory_budget::CloseSignal;
use super::proxy::Proxy;
use crate::telemetry::metrics::METRICS;

pub struct WorkerThread {
    pub gateway: &'static Gateway,
    pub proxy: Proxy,
    /// Wakes idle HTTP/2 connections when draining starts, or memory is short.
    pub http2_notice: Notify,
    pub evictions: Evictions,
}

/// Connections that the thread must close to free memory.
#[derive(Default)]
pub struct Evictions {
    owed: AtomicUsize,
    /// Wakes tasks in the order in which they began to wait.
    busy: Notify,
}

impl Evictions {
    /// Replaces the last order.
    pub fn order(&self, count: usize, includes_busy: bool) {
        self.owed.store(count, Relaxed);
        (0..if includes_busy { count } else { 0 }).for_each(|_| self.busy.notify_one());
    }

    pub fn owed(&self) -> usize {
        self.owed.load(Relaxed)
    }

    /// Whether the caller must close its connection.
    pub fn take(&self) -> bool {
        let is_owed = self.owed.fetch_update(Relaxed, Relaxed, |owed| owed.checked_sub(1)).is_ok();
        METRICS.connections_evicted.inc_by(is_owed.into());
        is_owed
    }

    /// Ends when the caller's task must close its connection. `is_spared` is asked first.
    pub async fn chosen(&self, is_spared: impl Fn() -> bool) {
        loop {
            self.busy.notified().await;
            if !is_spared() && self.take() {
                return;
            }
        }
    }

    /// `None` if the connection is evicted before `work` is done. Its first second is safe.
    pub async fn unless_chosen<T>(&self, is_holder: bool, work: impl Future<Output = Option<T>>) -> Option<T> {
        let started = std::time::Instant::now();
        tokio::select! {
            biased;
            done = work => done,
            () = self.chosen(|| is_holder || started.elapsed() < SAFE_FOR) => None,
        }
    }
}

/// Ends when a memory budget has chosen the caller's connection to be closed. A holder's never is.
pub async fn reclaimed(close: &CloseSignal, is_holder: impl Fn() -> bool) {
    loop {
        close.notified().await;
        if !is_holder() {
            return METRICS.connections_evicted.inc();
        }
    }
}

/// A connection that has just started something is not evicted, as it may be a holder's.
pub const SAFE_FOR: std::time::Duration = std::time::Duration::from_secs(1);
