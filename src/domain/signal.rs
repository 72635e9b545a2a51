//! Wakes one waiting task, on whatever runtime it runs.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::AcqRel};
use std::task::Poll;

use futures_util::task::AtomicWaker;

/// A signal that is raised while nobody waits is kept for the next wait.
#[derive(Default)]
pub struct Signal {
    is_raised: AtomicBool,
    waiter: AtomicWaker,
}

impl Signal {
    pub fn raise(&self) {
        if !self.is_raised.swap(true, AcqRel) {
            self.waiter.wake();
        }
    }

    pub fn raised(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            self.waiter.register(cx.waker());
            if self.is_raised.swap(false, AcqRel) { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}
