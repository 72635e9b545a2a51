//! Sends what could not be written at once: the rest of some replies, and a large body.

use std::io;
use std::time::Duration;

use bytes::Buf;
use rustix::net::SendFlags;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::time;

use super::Socket;
use crate::edge::reply::prepared::Prepared;

/// Fails when the client takes no bytes for `timeout`.
pub async fn all(socket: &mut Socket, mut head: &[u8], page: Option<&Prepared>, timeout: Duration) -> io::Result<()> {
    let body = page.map_or(&[][..], |page| &page.body);
    if let (Socket::Plain(stream), Some(page)) = (&*socket, page)
        && let Some(file) = page.file()
    {
        let mut offset = 0;
        while offset < body.len() as u64 {
            let step = || match head {
                [] => Ok(rustix::fs::sendfile(stream, file, Some(&mut offset), body.len())?),
                _ => Ok(rustix::net::send(stream, head, SendFlags::MORE)?),
            };
            let sent = progress(time::timeout(timeout, stream.async_io(Interest::WRITABLE, step)).await??)?;
            head = &head[sent.min(head.len())..];
        }
        return Ok(());
    }
    let mut rest = Buf::chain(head, body);
    while rest.has_remaining() {
        progress(time::timeout(timeout, socket.write_buf(&mut rest)).await??)?;
    }
    time::timeout(timeout, socket.flush()).await?
}

fn progress(sent: usize) -> io::Result<usize> {
    if sent == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(sent) }
}
