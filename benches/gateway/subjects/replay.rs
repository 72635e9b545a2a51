//! The floor of a visit: rustls on a bare epoll loop, which answers each request with the bytes that Dropgate sent.

use std::convert::Infallible;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use mio::net::TcpStream;
use rustls::ServerConnection;

use super::floor::{rustls_config, serve};
use super::{Role, Subject};
use crate::machine::Core;
use crate::shop::Certificate;

pub const VISIT_FLOOR: &str = "Bare loop with rustls, replaying Dropgate's bytes";
const REPLIES_FILE: &str = "replies.json";
const PREFACE_BYTES: usize = 24;
const FRAME_HEAD: usize = 9;
const HEADERS: u8 = 1;

/// `replies` has all that an HTTP/2 connection received after each of its requests.
pub fn visit_floor(certificate: Certificate, replies: &[Vec<u8>]) -> Result<Subject> {
    let mut subject = Subject::new(VISIT_FLOOR, Role::Aside)?.with_certificate(certificate)?;
    subject.write(REPLIES_FILE, &serde_json::to_string(replies)?)?;
    let (mut command, address) = (Command::new(std::env::current_exe()?), subject.https);
    command.args([format!("--floor={address}"), "--floor-replay".into()]);
    subject.spawn(Core::Server, command).await_ready(|| std::net::TcpStream::connect(address).is_ok());
    Ok(subject)
}

pub fn serve_replay(address: SocketAddr) -> Result<Infallible> {
    let replies: Vec<Vec<u8>> = serde_json::from_slice(&std::fs::read(REPLIES_FILE)?)?;
    let mut config = rustls_config()?;
    config.alpn_protocols = vec![b"h2".into()];
    let (config, mut input) = (Arc::new(config), vec![0; 16 << 10]);
    let open =
        |socket| Ok(Replay { socket, tls: ServerConnection::new(config.clone())?, skip: PREFACE_BYTES, sent: 0 });
    serve(address, open, |replay| replay.step(&mut input, &replies).is_err_and(|e| e.kind() != ErrorKind::WouldBlock))
}

struct Replay {
    socket: TcpStream,
    tls: ServerConnection,
    /// Bytes until the next frame starts.
    skip: usize,
    sent: usize,
}

impl Replay {
    /// One read, and at most one write. The end of the stream is an error.
    fn step(&mut self, input: &mut [u8], replies: &[Vec<u8>]) -> io::Result<()> {
        let length = self.socket.read(input)?;
        let (mut fresh, mut requests) = (&input[..length], 0);
        if fresh.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        while !fresh.is_empty() && self.tls.read_tls(&mut fresh)? > 0 {
            self.tls.process_new_packets().map_err(io::Error::other)?;
            requests += self.count_requests();
        }
        for reply in replies.iter().skip(self.sent).take(requests) {
            self.tls.writer().write_all(reply)?;
        }
        self.sent += requests;
        // The session ticket waits for the first reply, as Dropgate's does.
        while (requests > 0 || self.tls.is_handshaking()) && self.tls.wants_write() {
            self.tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }

    /// The benchmark's browser never splits a frame's header between records.
    fn count_requests(&mut self) -> usize {
        let (mut reader, mut requests) = (self.tls.reader(), 0);
        while let Ok(plain @ [_, ..]) = reader.fill_buf() {
            while let Some(&[high, middle, low, kind, ..]) = plain.get(self.skip..) {
                requests += usize::from(kind == HEADERS);
                self.skip += FRAME_HEAD + u32::from_be_bytes([0, high, middle, low]) as usize;
            }
            let length = plain.len();
            self.skip = self.skip.saturating_sub(length);
            reader.consume(length);
        }
        requests
    }
}
