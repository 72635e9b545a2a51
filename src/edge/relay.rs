//! Moves an HTTP/2 connection's bytes in [waves](super::wave). The protocol's library reads and writes
//! only memory, and the system calls happen before and after it runs.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::conn::{Socket, Stall, pingora_stream};
use super::{send, spares};

/// The library waits while this much is unsent.
const MOST_UNSENT: usize = 64 << 10;
/// Task polls between looks at the sockets, so that a wave is not cut up by the next.
pub const POLLS_PER_WAVE: u32 = 1024;

#[derive(Debug, Default)]
struct Bytes {
    unread: Vec<u8>,
    unsent: Vec<u8>,
    /// The library has more to write than there was room for.
    is_blocked: bool,
}

/// The library's end. It keeps no waker, as [`run`] polls it whenever it can go on.
#[derive(Debug)]
pub struct Relay(Arc<Mutex<Bytes>>);

/// Tells the wakes that are meant for the library from those of the socket.
struct Knock {
    heard: AtomicBool,
    task: Waker,
}

impl Wake for Knock {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.heard.swap(true, Ordering::AcqRel) {
            self.task.wake_by_ref();
        }
    }
}

/// Ends with `speak`, or when the client has gone or has taken no bytes for `patience`.
pub async fn run<Done: Future>(
    mut socket: Socket,
    patience: Duration,
    speak: impl FnOnce(Relay) -> Done,
) -> Option<()> {
    let shared = Arc::new(Mutex::new(Bytes::default()));
    let mut speaking = pin!(speak(Relay(shared.clone())));
    let knock = Arc::new(Knock { heard: true.into(), task: poll_fn(|cx| Poll::Ready(cx.waker().clone())).await });
    let knocker = Waker::from(knock.clone());
    let (mut stall, mut needs_flush) = (Stall::new(patience), false);
    let relayed = poll_fn(|cx| {
        let mut bytes = shared.lock();
        while !bytes.unsent.is_empty() {
            let Poll::Ready(sent) = stall.watch(cx, |cx| Pin::new(&mut socket).poll_write(cx, &bytes.unsent)) else {
                break;
            };
            spares::consume(&mut bytes.unsent, sent?);
            needs_flush = true;
        }
        if bytes.unsent.is_empty() && needs_flush {
            needs_flush = stall.watch(cx, |cx| Pin::new(&mut socket).poll_flush(cx))?.is_pending();
        }
        let is_stalled = !bytes.unsent.is_empty();
        if bytes.unread.is_empty() && spares::poll_read(&mut socket, cx, &mut bytes.unread)?.is_ready() {
            knock.heard.store(true, Ordering::Release);
            return again(cx);
        }
        let can_resume = !is_stalled && std::mem::take(&mut bytes.is_blocked);
        if !knock.heard.swap(false, Ordering::AcqRel) && !can_resume {
            return Poll::Pending;
        }
        let had_input = !bytes.unread.is_empty();
        drop(bytes);
        if speaking.as_mut().poll(&mut Context::from_waker(&knocker)).is_ready() {
            return Poll::Ready(io::Result::Ok(()));
        }
        let bytes = shared.lock();
        let has_more = (!is_stalled && !bytes.unsent.is_empty()) || (had_input && bytes.unread.is_empty());
        if has_more { again(cx) } else { Poll::Pending }
    });
    relayed.await.ok()?;
    let last = std::mem::take(&mut shared.lock().unsent);
    send::all(&mut socket, &last, None, patience).await.ok()?;
    futures_util::FutureExt::now_or_never(socket.shutdown())?.ok()
}

/// Goes to the back of the thread's queue. Tokio's `yield_now` would also poll the sockets.
fn again<T>(cx: &Context<'_>) -> Poll<T> {
    cx.waker().wake_by_ref();
    Poll::Pending
}

impl AsyncRead for Relay {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let unread = &mut self.0.lock().unread;
        let count = unread.len().min(buffer.remaining());
        if unread.is_empty() {
            return Poll::Pending;
        }
        buffer.put_slice(&unread[..count]);
        spares::consume(unread, count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Relay {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let mut bytes = self.0.lock();
        if bytes.unsent.len() >= MOST_UNSENT {
            bytes.is_blocked = true;
            return Poll::Pending;
        }
        spares::borrow(&mut bytes.unsent).extend_from_slice(data);
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

pingora_stream!(Relay);
