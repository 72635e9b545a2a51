//! The socket under TLS, which yields after many reads in a row. rustls reads until it has plaintext, so a client
//! that sends only empty records would otherwise keep the thread from its other connections.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

const MOST_IN_A_ROW: u8 = 16;

#[derive(Debug)]
pub struct ReadBudget {
    socket: TcpStream,
    /// What was read before TLS took over.
    first_bytes: Vec<u8>,
    reads_in_a_row: u8,
}

impl ReadBudget {
    pub fn new(socket: TcpStream, first_bytes: Vec<u8>) -> ReadBudget {
        ReadBudget { socket, first_bytes, reads_in_a_row: 0 }
    }

    fn socket(self: Pin<&mut Self>) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.get_mut().socket)
    }
}

impl AsyncRead for ReadBudget {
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

impl AsyncWrite for ReadBudget {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.socket().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // `send` takes a shorter way through the kernel than `writev`.
        match parts {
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
        let (mut socket, mut cx) = (ReadBudget::new(socket, Vec::new()), Context::from_waker(Waker::noop()));
        let mut read = || Pin::new(&mut socket).poll_read(&mut cx, &mut ReadBuf::new(&mut [0])).is_ready();
        for _ in 0..3 {
            assert_eq!((0..100).take_while(|_| read()).count(), usize::from(MOST_IN_A_ROW));
        }
    }
}
