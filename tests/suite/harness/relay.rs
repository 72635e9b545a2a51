//! A TCP relay to put between Dropgate and a server, which fails on command.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::watch,
};

use super::{Background, free_address};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Open,
    /// Present and new connections are closed.
    Cut,
    /// Bytes wait, in both directions, and arrive once the link is open again.
    Stalled,
    /// Requests reach the server, and its first reply closes the connection.
    DropReplies,
    /// As `DropReplies`, but only from a request that holds this text onwards.
    DropRepliesTo(&'static str),
}

pub struct Relay {
    pub address: SocketAddr,
    link: watch::Sender<Link>,
    _server: Background,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Self {
        let address = free_address();
        let (link, watcher) = watch::channel(Link::Open);
        let background = Background::serve(address, async move |listener| {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, server, watcher.clone()));
            }
        });
        Self { address, link, _server: background }
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn carry(client: TcpStream, server: SocketAddr, mut link: watch::Receiver<Link>) -> Option<()> {
    let server = TcpStream::connect(server).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    let doomed = std::sync::atomic::AtomicBool::new(false);
    let requests = pump(from_client, to_server, link.clone(), |link, bytes| {
        if matches!(link, Link::DropRepliesTo(text) if memchr::memmem::find(bytes, text.as_bytes()).is_some()) {
            doomed.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        true
    });
    let replies = pump(from_server, to_client, link.clone(), |link, _| {
        link != Link::DropReplies && !doomed.load(std::sync::atomic::Ordering::Relaxed)
    });
    tokio::select! {
        biased;
        _ = link.wait_for(|link| *link == Link::Cut) => None,
        end = requests => end,
        end = replies => end,
    }
}

/// Copies bytes until either side closes or `passes` says no.
async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut link: watch::Receiver<Link>,
    passes: impl Fn(Link, &[u8]) -> bool,
) -> Option<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await.ok()?;
        let now = *link.wait_for(|link| *link != Link::Stalled).await.ok()?;
        if length == 0 || !passes(now, &buffer[..length]) {
            return None;
        }
        to.write_all(&buffer[..length]).await.ok()?;
    }
}
