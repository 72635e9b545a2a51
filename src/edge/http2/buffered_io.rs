//! Lets the h2 crate read and write only memory. The system calls happen before and after it runs, so a thread's
//! connections read, decide and write in batches, as HTTP/1 lanes do.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::buffer_pool;
use super::own_waker::OwnWaker;
use crate::edge::socket::{Socket, WriteTimeout, pingora_stream, send};

/// h2 waits while this much is unsent.
const MOST_UNSENT: usize = 64 << 10;
/// Task polls between two checks of the sockets. A high number keeps new events from splitting a batch.
pub const POLLS_PER_BATCH: u32 = 1024;

#[derive(Debug, Default)]
struct SocketBuffers {
    unread: Vec<u8>,
    unsent: Vec<u8>,
    /// h2 has more to write than there was room for.
    is_blocked: bool,
}

/// The stream that h2 is given. It keeps no waker, as [`run`] polls it whenever it can go on.
#[derive(Debug)]
pub struct BufferedIo(Arc<Mutex<SocketBuffers>>);

/// Ends with `serve`, or when the client has gone or has taken no bytes for `timeout`.
pub async fn run<Done: Future>(
    mut socket: Socket,
    timeout: Duration,
    serve: impl FnOnce(BufferedIo) -> Done,
) -> Option<()> {
    let shared = Arc::new(Mutex::new(SocketBuffers::default()));
    let mut serving = pin!(serve(BufferedIo(shared.clone())));
    let (codec_waker, waker) = OwnWaker::of_this_task().await;
    let (mut write_timeout, mut needs_flush) = (WriteTimeout::new(timeout), false);
    // The client speaks without waiting for our settings, so they share a packet with the first reply.
    let mut has_spoken = false;
    let pumped = poll_fn(|cx| {
        let mut bytes = shared.lock();
        while has_spoken && !bytes.unsent.is_empty() {
            let Poll::Ready(sent) = write_timeout.watch(cx, |cx| Pin::new(&mut socket).poll_write(cx, &bytes.unsent))
            else {
                break;
            };
            buffer_pool::consume(&mut bytes.unsent, sent?);
            needs_flush = true;
        }
        if bytes.unsent.is_empty() && needs_flush {
            needs_flush = write_timeout.watch(cx, |cx| Pin::new(&mut socket).poll_flush(cx))?.is_pending();
        }
        let is_socket_full = has_spoken && !bytes.unsent.is_empty();
        if bytes.unread.is_empty() && buffer_pool::poll_read(&mut socket, cx, &mut bytes.unread)?.is_ready() {
            codec_waker.mark_woken();
            if std::mem::replace(&mut has_spoken, true) {
                return again(cx);
            }
        }
        let can_resume = !is_socket_full && std::mem::take(&mut bytes.is_blocked);
        if !codec_waker.take_woken() && !can_resume {
            return Poll::Pending;
        }
        let had_input = !bytes.unread.is_empty();
        drop(bytes);
        if serving.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            return Poll::Ready(io::Result::Ok(()));
        }
        let bytes = shared.lock();
        let has_more =
            (has_spoken && !is_socket_full && !bytes.unsent.is_empty()) || (had_input && bytes.unread.is_empty());
        if has_more { again(cx) } else { Poll::Pending }
    });
    pumped.await.ok()?;
    let last = std::mem::take(&mut shared.lock().unsent);
    send::all(&mut socket, &last, None, timeout).await.ok()?;
    futures_util::FutureExt::now_or_never(socket.shutdown())?.ok()
}

/// Goes to the back of the thread's queue. Tokio's `yield_now` would also poll the sockets.
fn again<T>(cx: &Context<'_>) -> Poll<T> {
    cx.waker().wake_by_ref();
    Poll::Pending
}

impl AsyncRead for BufferedIo {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let unread = &mut self.0.lock().unread;
        let count = unread.len().min(buffer.remaining());
        if unread.is_empty() {
            return Poll::Pending;
        }
        buffer.put_slice(&unread[..count]);
        buffer_pool::consume(unread, count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for BufferedIo {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut bytes = self.0.lock();
        if bytes.unsent.len() >= MOST_UNSENT {
            bytes.is_blocked = true;
            return Poll::Pending;
        }
        let (unsent, length) = (buffer_pool::borrow(&mut bytes.unsent), parts.iter().map(|part| part.len()).sum());
        unsent.reserve(length);
        parts.iter().for_each(|part| unsent.extend_from_slice(part));
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

pingora_stream!(BufferedIo);
