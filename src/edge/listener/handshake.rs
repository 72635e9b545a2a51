//! A thread's TLS handshakes. They take turns with its open connections, and are refused when too many wait.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::maybe_done;
use rustls::ServerConfig;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::client_hello::{ClientHello, RECORD_HEADER};
use super::tickets::FleetTickets;
use super::turns::Turns;
use crate::edge::Gateway;
use crate::edge::connections::{Connections, Pressure};
use crate::edge::socket::{Socket, TlsTransport};
use crate::telemetry::metrics::METRICS;

/// Room for a post-quantum key share and a ticket.
const HELLO_BYTES: usize = 2560;
const LONGEST_RECORD: usize = 16 << 10;

pub struct Handshakes {
    /// By whether the client needs P-384, whether it offers TLS 1.3, and whether it may have HTTP/2.
    acceptors: [[[TlsAcceptor; 2]; 2]; 2],
    turns: Turns,
}

impl Handshakes {
    pub fn new(gateway: &'static Gateway, bases: &[ServerConfig; 2]) -> Handshakes {
        let acceptor = |base: &ServerConfig, is_tls13: bool, has_http2: bool| {
            let mut config = base.clone();
            config.alpn_protocols.retain(|protocol| has_http2 || protocol != b"h2");
            if is_tls13 {
                config.ticketer = Arc::new(FleetTickets(gateway));
            }
            Arc::new(config).into()
        };
        Handshakes {
            acceptors: bases.each_ref().map(|base| {
                [false, true].map(|is_tls13| [false, true].map(|has_http2| acceptor(base, is_tls13, has_http2)))
            }),
            turns: Turns::new(),
        }
    }

    pub async fn accept(&self, connections: &Connections, mut stream: TcpStream) -> Option<Socket> {
        let hello = read_first_record(&mut stream).await?;
        let Some(turn) = self.turns.wait().await else {
            METRICS.handshakes_refused.inc();
            return None;
        };
        let ClientHello { is_tls13, resumes, needs_p384 } = ClientHello::read(&hello);
        let is_sent_to_http1 =
            (resumes && connections.pressure() != Pressure::None) || !connections.has_room_for_http2();
        let has_http2 = !is_sent_to_http1 || memchr::memmem::find(&hello, b"\x08http/1.1").is_none();
        let acceptor = &self.acceptors[usize::from(needs_p384)][usize::from(is_tls13)][usize::from(has_http2)];
        let mut accepting = pin!(maybe_done(acceptor.accept(TlsTransport::new(stream, hello))));
        // The first poll does the key exchange and signs. The turn ends once the thread has polled its sockets.
        let _ = futures_util::poll!(accepting.as_mut());
        tokio::task::yield_now().await;
        drop(turn);
        accepting.as_mut().await;
        let mut stream = accepting.take_output()?.ok()?;
        stream.get_mut().0.end_handshake();
        METRICS.handshakes[usize::from(stream.get_ref().1.handshake_kind() == Some(rustls::HandshakeKind::Resumed))]
            .inc();
        Some(Socket::Tls(Box::new(stream)))
    }
}

/// Returns early for bytes that are not a handshake, which rustls then refuses.
async fn read_first_record(stream: &mut TcpStream) -> Option<Vec<u8>> {
    stream.readable().await.ok()?;
    let mut bytes = Vec::with_capacity(HELLO_BYTES);
    loop {
        stream.read_buf(&mut bytes).await.ok().filter(|length| *length > 0)?;
        let length = match bytes[..] {
            [22, _, _, high, low, ..] => usize::from(u16::from_be_bytes([high, low])).min(LONGEST_RECORD),
            _ => 0,
        };
        if bytes.len() >= RECORD_HEADER + length {
            return Some(bytes);
        }
    }
}
