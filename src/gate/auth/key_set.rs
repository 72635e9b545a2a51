//! The keys last fetched from the shop's JWKS URL. `service::key_set` keeps them fresh.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use arc_swap::{ArcSwap, Guard};
use futures_util::task::AtomicWaker;

use crate::config::keys::PublicKey;

#[derive(Default)]
pub struct KeySet {
    keys: ArcSwap<Vec<PublicKey>>,
    is_refresh_wanted: AtomicBool,
    refresher: AtomicWaker,
}

impl KeySet {
    pub fn keys(&self) -> Guard<Arc<Vec<PublicKey>>> {
        self.keys.load()
    }

    pub fn set(&self, keys: Vec<PublicKey>) {
        self.keys.store(Arc::new(keys));
    }

    /// For a token that names a key which is not in the set.
    pub fn ask_for_refresh(&self) {
        if !self.is_refresh_wanted.swap(true, Ordering::AcqRel) {
            self.refresher.wake();
        }
    }

    pub fn refresh_wanted(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            self.refresher.register(cx.waker());
            if self.is_refresh_wanted.swap(false, Ordering::AcqRel) { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}
