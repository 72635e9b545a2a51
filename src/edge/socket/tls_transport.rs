//! The socket under TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use rustix::net::SendFlags;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// It yields after this many reads. rustls reads until it has plaintext, so a client that sends only empty records
/// would otherwise keep the thread from its other connections.
const MOST_IN_A_ROW: u8 = 16;
const ENCRYPTED_RECORD: u8 = 23;

#[derive(Debug)]
pub struct TlsTransport {
    socket: TcpStream,
    /// What was read before TLS took over.
    first_bytes: Vec<u8>,
    reads_in_a_row: u8,
    is_handshaking: bool,
}

impl TlsTransport {
    pub fn new(socket: TcpStream, first_bytes: Vec<u8>) -> TlsTransport {
        TlsTransport { socket, first_bytes, reads_in_a_row: 0, is_handshaking: true }
    }

    pub fn end_handshake(&mut self) {
        self.is_handshaking = false;
    }

    fn socket(self: Pin<&mut Self>) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.get_mut().socket)
    }
}

impl AsyncRead for TlsTransport {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.first_bytes.is_empty() {
            let length = self.first_bytes.len().min(buffer.remaining());
            buffer.put_slice(&self.first_bytes[..length]);
            self.first_bytes = self.first_bytes[length..].to_vec();
            return Poll::Ready(Ok(()));
        }
        let read = if self.reads_in_a_row < MOST_IN_A_ROW {
            self.as_mut().socket().poll_read(cx, buffer)
        } else {
            cx.waker().wake_by_ref();
            Poll::Pending
        };
        self.reads_in_a_row = if read.is_ready() { self.reads_in_a_row + 1 } else { 0 };
        read
    }
}

impl AsyncWrite for TlsTransport {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.socket().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match parts {
            // Only a session ticket starts so. No client waits for it, so it may share the first reply's packet.
            // The kernel sends it alone after 200 ms.
            [ticket]
                if self.is_handshaking
                    && ticket.first() == Some(&ENCRYPTED_RECORD)
                    && let Ok(sent) =
                        rustix::net::send(&self.socket, ticket, SendFlags::MORE | SendFlags::NOSIGNAL) =>
            {
                Poll::Ready(Ok(sent))
            }
            // `send` takes a shorter way through the kernel than `writev`.
            [only] => self.socket().poll_write(cx, only),
            _ => self.socket().poll_write_vectored(cx, parts),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket().poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::task::Waker;

    use super::*;

    #[tokio::test]
    async fn socket_that_is_never_empty_still_steps_aside() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.write_all(&[0; 100]).unwrap();
        let socket = listener.accept().await.unwrap().0;
        socket.readable().await.unwrap();
        let (mut socket, mut cx) = (TlsTransport::new(socket, Vec::new()), Context::from_waker(Waker::noop()));
        let mut read = || Pin::new(&mut socket).poll_read(&mut cx, &mut ReadBuf::new(&mut [0])).is_ready();
        for _ in 0..3 {
            assert_eq!((0..100).take_while(|_| read()).count(), usize::from(MOST_IN_A_ROW));
        }
    }
}
