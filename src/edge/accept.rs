//! Accepts connections within their bounds, deals them out to the threads, and opens each one.

use std::io::{self, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::conn::Socket;
use super::lane::Lane;
use super::ration::Rationed;
use super::threads::Shift;
use super::{h2, proxy_protocol};
use crate::clock;
use crate::config::Config;
use crate::gate::facts::Peer;
use crate::tasks::{Gauge, Permit};
use crate::telemetry::metrics::METRICS;

const SHARDS: usize = 64;
/// Descriptors kept for stores, origins and files: a sixteenth of the limit, and at least this.
const LEAST_RESERVE: u64 = 256;
const OVERLOADED: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\n\
    connection: close\r\ncontent-length: 22\r\n\r\n{\"code\":\"unavailable\"}";

type ByAddress = Mutex<foldhash::HashMap<u128, usize>>;

pub struct Connections {
    all: Gauge,
    by_address: [ByAddress; SHARDS],
    descriptors: usize,
    to_origins: Gauge,
    most_to_origins: usize,
}

/// A connection's place in the counts, given back when it ends.
pub struct Seat {
    _in_all: Permit,
    address: Option<(&'static ByAddress, u128)>,
}

impl Connections {
    pub(super) fn new() -> Connections {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let reserve = (limit / 16).max(LEAST_RESERVE).min(limit / 2);
        Connections {
            all: Gauge::default(),
            by_address: std::array::from_fn(|_| ByAddress::default()),
            descriptors: (limit - reserve) as usize,
            to_origins: Gauge::default(),
            most_to_origins: (reserve / 2) as usize,
        }
    }

    pub fn count(&self) -> usize {
        self.all.count()
    }

    /// Each request at an origin takes a descriptor, and a hanging origin must leave some for the stores.
    pub(super) fn to_origin(&self) -> Option<Permit> {
        self.to_origins.try_enter(self.most_to_origins)
    }

    fn seat(&'static self, config: &Config, peer: IpAddr) -> Option<Seat> {
        let mut seat =
            Seat { _in_all: self.all.try_enter(config.bounds.connections.min(self.descriptors))?, address: None };
        if !config.policy.trusted_proxies.contains(peer) {
            let key = config.policy.address_key(peer);
            let shard = &self.by_address[(key ^ key >> 64) as usize % SHARDS];
            let mut counts = shard.lock();
            let count = counts.entry(key).or_default();
            if *count >= config.bounds.connections_per_address {
                return None;
            }
            *count += 1;
            seat.address = Some((shard, key));
        }
        Some(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Some((shard, key)) = self.address else { return };
        let mut counts = shard.lock();
        match counts.get_mut(&key) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(&key),
        }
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
