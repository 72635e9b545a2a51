//! Bounds the bytes of stored bodies, with those that slow clients still read after the cache has dropped them.

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A permit for each byte.
pub struct ByteBudget(Semaphore);

impl ByteBudget {
    pub fn new(bytes: usize) -> ByteBudget {
        ByteBudget(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS)))
    }

    /// Makes a body of `length` bytes, which counts until its last reference is dropped. One body may take only as
    /// much as it leaves free, so large files cannot keep small pages out.
    pub fn count(&'static self, length: usize, make: impl FnOnce() -> Vec<u8>) -> Option<Bytes> {
        let permits = u32::try_from(length).ok().filter(|_| 2 * length <= self.0.available_permits())?;
        let _permit = self.0.try_acquire_many(permits).ok()?;
        Some(Bytes::from_owner(Counted { body: make().into(), _permit }))
    }
}

struct Counted {
    body: Box<[u8]>,
    _permit: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
