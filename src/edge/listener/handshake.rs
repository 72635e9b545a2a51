//! A thread's TLS handshakes. They take turns with its open connections, and are refused when too many wait.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::maybe_done;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::tickets::FleetTickets;
use super::turns::Turns;
use crate::edge::Gateway;
use crate::edge::connections::{Connections, Pressure};
use crate::edge::socket::{Socket, TlsTransport};
use crate::telemetry::metrics::METRICS;

/// Room for a post-quantum key share and a ticket.
const HELLO_BYTES: usize = 2560;
const RECORD_HEADER: usize = 5;
const LONGEST_RECORD: usize = 16 << 10;
const PRE_SHARED_KEY: u16 = 41;
const SUPPORTED_VERSIONS: u16 = 43;

pub struct Handshakes {
    /// By whether the client offers TLS 1.3, and whether it may have HTTP/2.
    acceptors: [[TlsAcceptor; 2]; 2],
    turns: Turns,
}

impl Handshakes {
    pub fn new(gateway: &'static Gateway, base: &ServerConfig) -> Handshakes {
        let acceptor = |is_tls13: bool, has_http2: bool| {
            let mut config = base.clone();
            config.alpn_protocols.retain(|protocol| has_http2 || protocol != b"h2");
            if is_tls13 {
                config.ticketer = Arc::new(FleetTickets(gateway));
            }
            Arc::new(config).into()
        };
        Handshakes {
            acceptors: [false, true].map(|is_tls13| [false, true].map(|has_http2| acceptor(is_tls13, has_http2))),
            turns: Turns::new(),
        }
    }

    pub async fn accept(&self, connections: &Connections, mut stream: TcpStream) -> Option<Socket> {
        let hello = read_first_record(&mut stream).await?;
        let Some(turn) = self.turns.wait().await else {
            METRICS.handshakes_refused.inc();
            return None;
        };
        let (is_tls13, resumes) = (has_extension(&hello, SUPPORTED_VERSIONS), has_extension(&hello, PRE_SHARED_KEY));
        let is_sent_to_http1 =
            (resumes && connections.pressure() != Pressure::None) || !connections.has_room_for_http2();
        let has_http2 = !is_sent_to_http1 || memchr::memmem::find(&hello, b"\x08http/1.1").is_none();
        let acceptor = &self.acceptors[usize::from(is_tls13)][usize::from(has_http2)];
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

/// AES-128 is as safe as a connection needs, and with its SHA-256 the cheapest. The groups are in the order in which
/// browsers send key shares, since any other costs a round trip.
pub fn prefer_cheapest(provider: &mut rustls::crypto::CryptoProvider) {
    provider.kx_groups = vec![X25519MLKEM768, X25519, SECP256R1, SECP384R1];
    provider.cipher_suites.sort_by_key(|suite| *suite != TLS13_AES_128_GCM_SHA256);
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

/// rustls does not tell this of a ClientHello (RFC 8446, section 4.1.2). A wrong answer only picks other settings.
fn has_extension(record: &[u8], wanted: u16) -> bool {
    /// Splits off a field whose length is in its first `width` bytes.
    fn after_field(bytes: &[u8], width: usize) -> Option<&[u8]> {
        let (length, rest) = bytes.split_at_checked(width)?;
        rest.get(length.iter().fold(0, |length, byte| length << 8 | usize::from(*byte))..)
    }
    // The message's header, the version and the random bytes; then the session id, the suites and the compression.
    let fields = record.get(RECORD_HEADER + 4 + 2 + 32..);
    let extensions =
        [1, 2, 1].into_iter().fold(fields, |rest, width| after_field(rest?, width)).and_then(|rest| rest.get(2..));
    std::iter::successors(extensions, |rest| after_field(rest.get(2..)?, 2))
        .any(|rest| rest.starts_with(&wanted.to_be_bytes()))
}
