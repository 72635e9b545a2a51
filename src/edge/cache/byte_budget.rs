//! Bounds the bytes of bodies that are in memory.

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A permit for each byte.
pub struct ByteBudget(Semaphore);

#[derive(Default)]
pub struct Reserved(Option<SemaphorePermit<'static>>);

impl ByteBudget {
    pub fn new(bytes: usize) -> ByteBudget {
        ByteBudget(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS)))
    }

    /// One body may take only as much as it leaves free, so large files cannot keep small pages out.
    pub fn grow(&'static self, reserved: &mut Reserved, more: usize) -> bool {
        let held = reserved.0.as_ref().map_or(0, SemaphorePermit::num_permits);
        let more = u32::try_from(more).ok().filter(|_| held + 2 * more <= self.0.available_permits());
        let Some(permit) = more.and_then(|more| self.0.try_acquire_many(more).ok()) else { return false };
        match &mut reserved.0 {
            Some(held) => held.merge(permit),
            none => *none = Some(permit),
        }
        true
    }

    /// Makes a body of `length` bytes, if there is room for it.
    pub fn count(&'static self, length: usize, make: impl FnOnce() -> Vec<u8>) -> Option<Bytes> {
        let mut room = Reserved::default();
        self.grow(&mut room, length).then(|| room.attach(make()))
    }
}

impl Reserved {
    /// The room stays taken until the body's last reference is dropped.
    pub fn attach(self, body: Vec<u8>) -> Bytes {
        Bytes::from_owner(Counted { body: body.into(), _room: self })
    }
}

struct Counted {
    body: Box<[u8]>,
    _room: Reserved,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
