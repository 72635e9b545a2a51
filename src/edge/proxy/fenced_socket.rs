//! The socket as Pingora gets it for one HTTP/1 request: it cannot read past that request's end.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

use crate::edge::socket::{Socket, WriteTimeout, pingora_stream};

#[derive(Debug)]
pub struct FencedSocket {
    socket: BufWriter<Socket>,
    write_timeout: WriteTimeout,
    /// How many more bytes Pingora may read, and those that arrived beyond them.
    fence: Option<(usize, Vec<u8>)>,
}

impl FencedSocket {
    pub fn new(socket: Socket, buffer: usize, timeout: Duration) -> FencedSocket {
        FencedSocket {
            socket: BufWriter::with_capacity(buffer, socket),
            write_timeout: WriteTimeout::new(timeout),
            fence: None,
        }
    }

    pub fn fence(&mut self, allowed: usize, beyond: Vec<u8>) {
        self.fence = Some((allowed, beyond));
    }

    /// The socket and the bytes beyond the fence, if Pingora read up to it. Flush first.
    pub fn into_inner(self) -> Option<(Socket, Vec<u8>)> {
        let (allowed, beyond) = self.fence?;
        (allowed == 0).then(|| (self.socket.into_inner(), beyond))
    }

    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut BufWriter<Socket>>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.write_timeout.watch(cx, |cx| write(Pin::new(&mut self.socket), cx))
    }
}

impl AsyncRead for FencedSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let FencedSocket { socket, fence, .. } = self.get_mut();
        let Some((allowed, beyond)) = fence else { return Pin::new(socket).poll_read(cx, buffer) };
        // One read past the fence lets Pingora notice a client that has left.
        if beyond.is_empty() {
            let start = buffer.filled().len();
            ready!(Pin::new(socket).poll_read(cx, buffer))?;
            let own = (buffer.filled().len() - start).min(*allowed);
            beyond.extend_from_slice(&buffer.filled()[start + own..]);
            buffer.set_filled(start + own);
            *allowed -= own;
            if own > 0 || beyond.is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
        Poll::Pending
    }
}

impl AsyncWrite for FencedSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.watch(cx, |socket, cx| socket.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watch(cx, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watch(cx, AsyncWrite::poll_shutdown)
    }
}

pingora_stream!(FencedSocket);
