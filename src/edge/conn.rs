//! A client's socket, plain or TLS, and the form in which Pingora borrows it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, BufWriter, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;
use tokio_rustls::server::TlsStream;

use super::ration::Rationed;

#[derive(Debug)]
pub enum Socket {
    Plain(TcpStream),
    Tls(Box<TlsStream<Rationed>>),
}

macro_rules! either {
    ($socket:expr, $method:ident($($argument:expr),*)) => {
        match $socket.get_mut() {
            Socket::Plain(stream) => Pin::new(stream).$method($($argument),*),
            Socket::Tls(stream) => Pin::new(&mut **stream).$method($($argument),*),
        }
    };
}

impl Socket {
    pub fn speaks_h2(&self) -> bool {
        matches!(self, Socket::Tls(stream) if stream.get_ref().1.alpn_protocol() == Some(b"h2"))
    }

    /// Ready once [`Socket::read_now`] would find something.
    pub fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Socket::Plain(stream) => stream.poll_read_ready(cx),
            Socket::Tls(stream) => Pin::new(&mut **stream).poll_fill_buf(cx).map_ok(drop),
        }
    }

    /// 0 if nothing has arrived. The end of the stream is an error.
    ///
    /// This and `write_now` make their system calls in line: each return after one is mispredicted.
    #[inline]
    pub fn read_now(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let mut read = None;
        match self {
            Socket::Plain(stream) => {
                let tried = stream.try_io(Interest::READABLE, || {
                    let (length, _) = rustix::net::recv(&*stream, &mut *room, RecvFlags::empty())?;
                    read = Some(length);
                    // A short read has emptied the socket, and saying so saves a second call.
                    if length < room.len() { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
                });
                tried.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(()) } else { Err(error) })?;
            }
            Socket::Tls(stream) => {
                let mut room = ReadBuf::new(room);
                read = Pin::new(stream).poll_read(&mut impatient(), &mut room)?.is_ready().then(|| room.filled().len());
            }
        }
        if read == Some(0) { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(read.unwrap_or(0)) }
    }

    /// How much was taken at once. An error comes back when the rest is sent.
    #[inline]
    pub fn write_now(&mut self, bytes: &[u8]) -> usize {
        match self {
            Socket::Plain(stream) => rustix::net::send(stream, bytes, SendFlags::NOSIGNAL).unwrap_or(0),
            Socket::Tls(stream) => match Pin::new(stream).poll_write(&mut impatient(), bytes) {
                Poll::Ready(Ok(taken)) => taken,
                _ => 0,
            },
        }
    }

    /// Whether all that was taken has left.
    pub fn flush_now(&mut self) -> bool {
        matches!(Pin::new(self).poll_flush(&mut impatient()), Poll::Ready(Ok(())))
    }
}

/// For a caller that will not wait.
fn impatient() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        either!(self, poll_read(cx, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        either!(self, poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self, poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self, poll_shutdown(cx))
    }
}

/// Fails a write when the client has taken no bytes for too long.
#[derive(Debug)]
pub struct Stall {
    patience: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Stall {
    pub fn new(patience: Duration) -> Stall {
        Stall { patience, timer: None }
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
        ready!(self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.patience))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

/// Gathers writes, and fails when the client takes no bytes for too long.
#[derive(Debug)]
pub struct Lent {
    socket: BufWriter<Socket>,
    stall: Stall,
    /// How many more bytes the borrower may read, and those read beyond them.
    fence: Option<(usize, Vec<u8>)>,
}

impl Lent {
    pub fn new(socket: Socket, buffer: usize, patience: Duration) -> Lent {
        Lent { socket: BufWriter::with_capacity(buffer, socket), stall: Stall::new(patience), fence: None }
    }

    pub fn fence(&mut self, allowed: usize, beyond: Vec<u8>) {
        self.fence = Some((allowed, beyond));
    }

    /// The socket and the bytes beyond the fence, if the borrower read up to it. Flush first.
    pub fn give_back(self) -> Option<(Socket, Vec<u8>)> {
        let (allowed, beyond) = self.fence?;
        (allowed == 0).then(|| (self.socket.into_inner(), beyond))
    }

    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut BufWriter<Socket>>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.stall.watch(cx, |cx| write(Pin::new(&mut self.socket), cx))
    }
}

impl AsyncRead for Lent {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Lent { socket, fence, .. } = self.get_mut();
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

impl AsyncWrite for Lent {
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

/// Pingora asks a stream for all this. What matters of it is passed as a `Peer`.
macro_rules! pingora_stream {
    ($stream:ty) => {
        #[async_trait::async_trait]
        impl pingora::protocols::Shutdown for $stream {
            async fn shutdown(&mut self) {
                let _ = tokio::io::AsyncWriteExt::shutdown(self).await;
            }
        }

        // Only the pool of connections to the origin tells streams apart.
        impl pingora::protocols::UniqueID for $stream {
            fn id(&self) -> pingora::protocols::UniqueIDType {
                0
            }
        }

        impl pingora::protocols::Ssl for $stream {}
        impl pingora::protocols::Peek for $stream {}

        impl pingora::protocols::GetTimingDigest for $stream {
            fn get_timing_digest(&self) -> Vec<Option<pingora::protocols::TimingDigest>> {
                Vec::new()
            }
        }

        impl pingora::protocols::GetProxyDigest for $stream {
            fn get_proxy_digest(&self) -> Option<std::sync::Arc<pingora::protocols::raw_connect::ProxyDigest>> {
                None
            }
        }

        impl pingora::protocols::GetSocketDigest for $stream {
            fn get_socket_digest(&self) -> Option<std::sync::Arc<pingora::protocols::SocketDigest>> {
                None
            }
        }
    };
}
pub(super) use pingora_stream;

pingora_stream!(Lent);
