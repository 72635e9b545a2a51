//! Sends what the lane could not write at once: the rest of its replies, and a large page.

use std::fs::File;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Buf;
use rustix::fs::MemfdFlags;
use rustix::net::SendFlags;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::time::timeout;

use super::conn::Socket;
use super::page::Prepared;
use crate::tasks::{Gauge, Permit};

/// Pages that also have a copy in a memory file: at most 64 MiB beside the cache.
const MOST_FILES: usize = 64;
const LARGEST_FILE: usize = 1 << 20;

/// A body that the kernel can send without copying it for each client.
pub struct BodyFile {
    file: File,
    _counted: Permit,
}

impl BodyFile {
    fn of(body: &[u8]) -> Option<BodyFile> {
        static FILES: LazyLock<Gauge> = LazyLock::new(Gauge::default);
        let _counted = FILES.try_enter(if body.len() <= LARGEST_FILE { MOST_FILES } else { 0 })?;
        let mut file = File::from(rustix::fs::memfd_create("page", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(body).ok().map(|()| BodyFile { file, _counted })
    }
}

/// Fails when the client takes no bytes for `patience`.
pub async fn all(socket: &mut Socket, mut head: &[u8], page: Option<&Prepared>, patience: Duration) -> io::Result<()> {
    let body = page.map_or(&[][..], |page| &page.body);
    if let (Socket::Plain(stream), Some(page)) = (&*socket, page)
        && let Some(BodyFile { file, .. }) = page.file.get_or_init(|| BodyFile::of(body))
    {
        let mut offset = 0;
        while offset < body.len() as u64 {
            let step = || match head {
                [] => Ok(rustix::fs::sendfile(stream, file, Some(&mut offset), body.len())?),
                _ => Ok(rustix::net::send(stream, head, SendFlags::MORE)?),
            };
            let sent = progress(timeout(patience, stream.async_io(Interest::WRITABLE, step)).await??)?;
            head = &head[sent.min(head.len())..];
        }
        return Ok(());
    }
    let mut rest = Buf::chain(head, body);
    while rest.has_remaining() {
        progress(timeout(patience, socket.write_buf(&mut rest)).await??)?;
    }
    timeout(patience, socket.flush()).await?
}

fn progress(sent: usize) -> io::Result<usize> {
    if sent == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(sent) }
}
