//! The keys last fetched from the shop's JWKS URL. `service::key_set` keeps them fresh.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

use crate::config::keys::PublicKey;
use crate::domain::signal::Signal;

#[derive(Default)]
pub struct KeySet {
    keys: ArcSwap<Vec<PublicKey>>,
    /// Raised for a token that names a key which is not in the set.
    pub refresh_wanted: Signal,
}

impl KeySet {
    pub fn keys(&self) -> Guard<Arc<Vec<PublicKey>>> {
        self.keys.load()
    }

    pub fn set(&self, keys: Vec<PublicKey>) {
        self.keys.store(Arc::new(keys));
    }
}
