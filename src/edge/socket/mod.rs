//! A client's socket, plain or TLS.

pub mod send;
mod tls_transport;
mod write_timeout;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use rustix::net::{RecvFlags, SendFlags};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

pub use self::tls_transport::TlsTransport;
pub use self::write_timeout::WriteTimeout;

#[derive(Debug)]
pub enum Socket {
    Plain(TcpStream),
    Tls(Box<TlsStream<TlsTransport>>),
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
    /// This and `write_now` are inlined because the processor mispredicts each function return after a system call.
    #[inline]
    pub fn read_now(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let mut read = None;
        match self {
            Socket::Plain(stream) => {
                let tried = stream.try_io(Interest::READABLE, || {
                    let (length, _) = rustix::net::recv(&*stream, &mut *room, RecvFlags::empty())?;
                    read = Some(length);
                    // A short read has emptied the socket. Telling Tokio so saves a second system call.
                    if length < room.len() { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
                });
                tried.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Ok(()) } else { Err(error) })?;
            }
            Socket::Tls(stream) => {
                let mut room = ReadBuf::new(room);
                read = Pin::new(stream).poll_read(&mut no_waker(), &mut room)?.is_ready().then(|| room.filled().len());
            }
        }
        if read == Some(0) { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(read.unwrap_or(0)) }
    }

    /// Returns how many bytes were written without waiting. An error counts as 0, and shows when the rest is sent.
    #[inline]
    pub fn write_now(&mut self, bytes: &[u8]) -> usize {
        match self {
            Socket::Plain(stream) => rustix::net::send(stream, bytes, SendFlags::NOSIGNAL).unwrap_or(0),
            Socket::Tls(stream) => match Pin::new(stream).poll_write(&mut no_waker(), bytes) {
                Poll::Ready(Ok(taken)) => taken,
                _ => 0,
            },
        }
    }

    /// Whether everything written so far has reached the kernel.
    pub fn flush_now(&mut self) -> bool {
        matches!(Pin::new(self).poll_flush(&mut no_waker()), Poll::Ready(Ok(())))
    }
}

/// A context for a poll whose caller will not wait to be woken.
fn no_waker() -> Context<'static> {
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

/// Implements the traits that Pingora demands of a stream. The client's address reaches the proxy as a `Peer` instead.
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
