//! Buffers that a thread's HTTP/2 connections share, so that an idle one holds none.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use crate::edge::socket::Socket;

const READ_SIZE: usize = 16 << 10;
const MOST_POOLED: usize = 4096;
const LARGEST_POOLED: usize = 4 << 10;

thread_local! {
    static INPUT: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_SIZE].into());
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// If `buffer` has no memory, takes some from the pool.
pub fn borrow(buffer: &mut Vec<u8>) -> &mut Vec<u8> {
    if buffer.capacity() == 0 {
        *buffer = POOL.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(1024));
    }
    buffer
}

/// Drops the first `used` bytes. An emptied buffer goes back to the thread.
pub fn consume(buffer: &mut Vec<u8>, used: usize) {
    if used < buffer.len() {
        return drop(buffer.drain(..used));
    }
    let mut emptied = std::mem::take(buffer);
    emptied.clear();
    POOL.with_borrow_mut(|pool| {
        if (1..=LARGEST_POOLED).contains(&emptied.capacity()) && pool.len() < MOST_POOLED {
            pool.push(emptied);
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
