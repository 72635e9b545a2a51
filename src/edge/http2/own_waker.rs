//! Tells which part of a connection's task a wake-up was meant for, so that the other parts need not be polled.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

pub struct OwnWaker {
    woken: AtomicBool,
    task: Waker,
}

impl OwnWaker {
    /// It starts as woken, so that its part is polled a first time.
    pub async fn of_this_task() -> (Arc<OwnWaker>, Waker) {
        let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let own = Arc::new(OwnWaker { woken: true.into(), task });
        (own.clone(), own.into())
    }

    pub fn mark_woken(&self) {
        self.woken.store(true, Ordering::Release);
    }

    pub fn take_woken(&self) -> bool {
        self.woken.load(Ordering::Acquire) && self.woken.swap(false, Ordering::AcqRel)
    }
}

impl Wake for OwnWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.woken.swap(true, Ordering::AcqRel) {
            self.task.wake_by_ref();
        }
    }
}

/// For a rare signal beside busy work. Each poll of a Tokio `Notify` takes its lock.
pub async fn only_when_woken<T>(signal: impl Future<Output = T>) -> T {
    let ((own, waker), mut signal) = (OwnWaker::of_this_task().await, pin!(signal));
    poll_fn(|_| if own.take_woken() { signal.as_mut().poll(&mut Context::from_waker(&waker)) } else { Poll::Pending })
        .await
}
