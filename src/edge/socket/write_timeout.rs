//! Fails a write when the client has taken no bytes for too long.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Sleep;

#[derive(Debug)]
pub struct WriteTimeout {
    timeout: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl WriteTimeout {
    pub fn new(timeout: Duration) -> WriteTimeout {
        WriteTimeout { timeout, timer: None }
    }

    pub fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(&mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let progress = write(cx);
        if progress.is_ready() {
            self.timer = None;
            return progress;
        }
        ready!(self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.timeout))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}
