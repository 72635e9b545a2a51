//! Counts a crowd's connections and the bytes on them, TLS included.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

#[derive(Debug, Default)]
pub struct Traffic {
    sent: AtomicU64,
    received: AtomicU64,
    open: AtomicU64,
    most_open: AtomicU64,
}

impl Traffic {
    pub fn bytes_sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub fn bytes_received(&self) -> u64 {
        self.received.load(Relaxed)
    }

    /// The most connections that were open at once.
    pub fn most_open(&self) -> u64 {
        self.most_open.load(Relaxed)
    }

    /// The connection will close with a reset, because a crowd would use up the machine's ports in TIME_WAIT.
    pub fn meter(self: &Arc<Self>, socket: TcpStream) -> io::Result<Metered> {
        SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        self.most_open.fetch_max(self.open.fetch_add(1, Relaxed) + 1, Relaxed);
        Ok(Metered { socket, traffic: self.clone() })
    }
}

pub struct Metered {
    socket: TcpStream,
    traffic: Arc<Traffic>,
}

impl Drop for Metered {
    fn drop(&mut self) {
        self.traffic.open.fetch_sub(1, Relaxed);
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.traffic.received.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(Pin::new(&mut self.socket).poll_write_vectored(cx, parts))?;
        self.traffic.sent.fetch_add(length as u64, Relaxed);
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Dropping the socket closes it. A FIN before that could still leave the port in TIME_WAIT.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
