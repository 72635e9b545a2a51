//! Accepts connections within their bounds, deals them out to the threads, and opens each one.

use std::io::{self, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;

use super::conn::Socket;
use super::lane::Lane;
use super::ration::Rationed;
use super::threads::Shift;
use super::{h2, proxy_protocol};
use crate::clock;
use crate::config::Config;
use crate::gate::facts::Peer;
use crate::semaphore::{FairSemaphore, KeyedPermit, KeyedSemaphore};
use crate::tasks::{Gauge, Permit};
use crate::telemetry::metrics::METRICS;

/// Descriptors kept for stores and files: a thirty-second of the limit, and at least this.
const LEAST_RESERVE: usize = 128;
/// Descriptors kept for connections to the origins: a quarter of the limit, and at most this.
const MOST_TO_ORIGINS: usize = 32_768;
/// HTTP/2 connections that may have a large receive window at once.
const MOST_LARGE_WINDOWS: usize = 256;
const OVERLOADED: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\n\
    connection: close\r\ncontent-length: 22\r\n\r\n{\"code\":\"unavailable\"}";

pub struct Connections {
    all: Gauge,
    by_address: KeyedSemaphore,
    descriptors: usize,
    /// By client. A slow client holds one for as long as its upload, download or WebSocket lasts.
    pub(super) to_origins: FairSemaphore,
    /// By path, for requests that the origin has not answered yet.
    pub(super) unanswered: KeyedSemaphore,
    /// By client.
    pub(super) large_windows: FairSemaphore,
}

/// A connection's place in the counts, given back when it ends.
pub struct Seat {
    _in_all: Permit,
    _of_address: Option<KeyedPermit>,
}

impl Connections {
    pub(super) fn new() -> Connections {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
        let (reserve, to_origins) = ((limit / 32).max(LEAST_RESERVE).min(limit / 4), (limit / 4).min(MOST_TO_ORIGINS));
        Connections {
            all: Gauge::default(),
            by_address: KeyedSemaphore::default(),
            descriptors: limit - reserve - to_origins,
            to_origins: FairSemaphore::new(to_origins),
            unanswered: KeyedSemaphore::default(),
            large_windows: FairSemaphore::new(MOST_LARGE_WINDOWS),
        }
    }

    pub fn count(&self) -> usize {
        self.all.count()
    }

    fn seat(&'static self, config: &Config, peer: IpAddr) -> Option<Seat> {
        let _in_all = self.all.try_enter(config.bounds.connections.min(self.descriptors))?;
        if config.policy.trusted_proxies.contains(peer) {
            return Some(Seat { _in_all, _of_address: None });
        }
        let of_address =
            self.by_address.try_acquire(config.policy.address_key(peer), config.bounds.connections_per_address)?;
        Some(Seat { _in_all, _of_address: Some(of_address) })
    }
}

/// Every thread runs one of these for each listener. The listener poses as a stream, which tells when it is
/// ready: Tokio's own `accept` would tie each connection to this thread.
pub async fn run(listener: TcpStream, tls: bool, shifts: Arc<[&'static Shift]>) {
    for shift in shifts.iter().cycle().skip(fastrand::usize(..shifts.len())) {
        let (stream, address) = match listener.async_io(tokio::io::Interest::READABLE, || accept(&listener)).await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            }
        };
        let rules = shift.gateway.rules.load();
        let config = &*rules.config;
        match shift.gateway.connections.seat(config, address) {
            Some(seat) => _ = welcome(shift, stream, Peer { address, tls }, seat, config),
            None => refuse(stream, tls),
        }
        drop(rules);
        tokio::task::coop::consume_budget().await;
    }
}

fn accept(listener: &TcpStream) -> io::Result<(std::net::TcpStream, IpAddr)> {
    use rustix::net::SocketFlags;
    let (socket, address) = rustix::net::acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    let address = address.and_then(|address| std::net::SocketAddr::try_from(address).ok());
    Ok((socket.into(), address.ok_or(io::ErrorKind::ConnectionAborted)?.ip().to_canonical()))
}

fn refuse(mut stream: std::net::TcpStream, tls: bool) {
    METRICS.connections_refused.inc();
    if !tls {
        // Closing with the request unread would reset the connection, and lose the reply.
        let _ = io::Read::read(&mut stream, &mut [0; 4096]);
        let _ = stream.write(OVERLOADED);
    }
}

fn welcome(shift: &'static Shift, stream: std::net::TcpStream, peer: Peer, seat: Seat, config: &Config) -> Option<()> {
    let _on_its_thread = shift.runtime.enter();
    let (stream, patience) = (TcpStream::from_std(stream).ok()?, config.timeouts.header);
    let proxied = config.listen.proxy_protocol && config.policy.trusted_proxies.contains(peer.address);
    let into_lane = move |socket, peer, seat| {
        shift.door.admit(Lane::new(shift, socket, peer, seat, clock::steady_ns() + patience.nanos()));
    };
    if proxied || peer.tls {
        tokio::spawn(async move {
            let opening = Box::pin(tokio::time::timeout(patience.0, open(shift, stream, peer, proxied)));
            match opening.await {
                Ok(Some((socket, peer))) if socket.speaks_h2() => _ = Box::pin(h2::serve(shift, socket, peer)).await,
                Ok(Some((socket, peer))) => into_lane(socket, peer, seat),
                _ => {}
            }
        });
    } else {
        into_lane(Socket::Plain(stream), peer, seat);
    }
    Some(())
}

async fn open(shift: &Shift, mut stream: TcpStream, mut peer: Peer, proxied: bool) -> Option<(Socket, Peer)> {
    if proxied {
        peer.address = proxy_protocol::read(&mut stream).await?.unwrap_or(peer.address);
    }
    let socket = if peer.tls {
        Socket::Tls(Box::new(shift.tls.accept(Rationed::new(stream)).await.ok()?))
    } else {
        Socket::Plain(stream)
    };
    Some((socket, peer))
}
