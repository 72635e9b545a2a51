//! Buffers that a thread lends to its HTTP/2 connections, so that an idle one holds none.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use super::conn::Socket;

const READ_SIZE: usize = 16 << 10;
const MOST_SPARES: usize = 4096;
const LARGEST_SPARE: usize = 4 << 10;

thread_local! {
    static INPUT: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_SIZE].into());
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Gives a buffer that has no memory some of the thread's.
pub fn borrow(buffer: &mut Vec<u8>) -> &mut Vec<u8> {
    if buffer.capacity() == 0 {
        *buffer = SPARES.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(1024));
    }
    buffer
}

/// Drops the first `used` bytes. An emptied buffer goes back to the thread.
pub fn consume(buffer: &mut Vec<u8>, used: usize) {
    if used < buffer.len() {
        return drop(buffer.drain(..used));
    }
    let mut spare = std::mem::take(buffer);
    spare.clear();
    SPARES.with_borrow_mut(|spares| {
        if (1..=LARGEST_SPARE).contains(&spare.capacity()) && spares.len() < MOST_SPARES {
            spares.push(spare);
        }
    });
}

/// Appends to `buffer`. The end of the stream is an error.
pub fn poll_read(socket: &mut Socket, cx: &mut Context<'_>, buffer: &mut Vec<u8>) -> Poll<io::Result<()>> {
    INPUT.with_borrow_mut(|input| {
        let mut read = ReadBuf::new(input);
        ready!(Pin::new(socket).poll_read(cx, &mut read))?;
        borrow(buffer).extend_from_slice(read.filled());
        Poll::Ready(if read.filled().is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    })
}
