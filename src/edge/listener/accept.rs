//! Accepts connections within their bounds, spreads them over the threads, and opens each one.

use std::io::{self, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::handshake::Handshakes;
use super::proxy_protocol;
use crate::config::Config;
use crate::edge::connections::ConnectionPermit;
use crate::edge::http1::inbox::Inbox;
use crate::edge::http1::lane::Lane;
use crate::edge::http2;
use crate::edge::socket::Socket;
use crate::edge::worker_thread::WorkerThread;
use crate::gate::request::facts::Peer;
use crate::telemetry::metrics::METRICS;
use crate::{clock, tasks};

const OVERLOADED: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\n\
    connection: close\r\ncontent-length: 22\r\n\r\n{\"code\":\"unavailable\"}";

const ACCEPTING: &str = "accepting connections";

/// What it takes to give a worker thread a connection.
pub struct ThreadHandle {
    pub worker: WorkerThread,
    pub runtime: Handle,
    pub inbox: Inbox<Lane>,
    pub handshakes: Handshakes,
}

/// One of these runs for each listener, so a new connection wakes only this thread and the one that gets it. The
/// listener is wrapped as a `TcpStream` only to learn when it is ready: Tokio's own `accept` would tie each connection
/// to this thread.
pub async fn run(listener: TcpStream, tls: bool, threads: Arc<[&'static ThreadHandle]>) {
    let mut has_failed = false;
    for thread in threads.iter().cycle().skip(fastrand::usize(..threads.len())) {
        let (stream, address) = match listener.async_io(tokio::io::Interest::READABLE, || accept(&listener)).await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                has_failed = tasks::report::<()>(ACCEPTING, Err(error.into())).is_none();
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            }
        };
        if std::mem::take(&mut has_failed) {
            tasks::report(ACCEPTING, Ok(()));
        }
        let rules = thread.worker.gateway.rules.load();
        let config = &*rules.config;
        match thread.worker.gateway.connections.try_acquire(config, address) {
            Some(permit) => _ = hand_over(thread, stream, Peer { address, tls }, permit, config),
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

fn hand_over(
    thread: &'static ThreadHandle,
    stream: std::net::TcpStream,
    peer: Peer,
    permit: ConnectionPermit,
    config: &Config,
) -> Option<()> {
    let _on_its_thread = thread.runtime.enter();
    let (stream, timeout) = (TcpStream::from_std(stream).ok()?, config.timeouts.header);
    let proxied = config.listen.proxy_protocol && config.policy.trusted_proxies.contains(peer.address);
    let into_lane = move |socket, peer, permit| {
        thread.inbox.push(Lane::new(
            &thread.worker,
            &thread.inbox,
            socket,
            peer,
            permit,
            clock::steady_ns() + timeout.nanos(),
        ));
    };
    if proxied || peer.tls {
        tokio::spawn(async move {
            let opening = async { tokio::time::timeout(timeout.0, open(thread, stream, peer, proxied)).await.ok()? };
            match Box::pin(thread.worker.evictions.unless_chosen(false, opening)).await {
                Some((socket, peer)) if socket.speaks_h2() => {
                    _ = Box::pin(http2::serve(&thread.worker, socket, peer)).await
                }
                Some((socket, peer)) => into_lane(socket, peer, permit),
                _ => {}
            }
        });
    } else {
        into_lane(Socket::Plain(stream), peer, permit);
    }
    Some(())
}

async fn open(thread: &ThreadHandle, mut stream: TcpStream, mut peer: Peer, proxied: bool) -> Option<(Socket, Peer)> {
    if proxied {
        peer.address = proxy_protocol::read(&mut stream).await?.unwrap_or(peer.address);
    }
    let socket = if peer.tls {
        thread.handshakes.accept(&thread.worker.gateway.connections, stream).await?
    } else {
        Socket::Plain(stream)
    };
    Some((socket, peer))
}
