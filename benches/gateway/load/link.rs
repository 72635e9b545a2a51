//! One non-blocking connection of the load generator: a write for a request, a read for a reply.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use dropgate::loadgen::wire;
use mio::net::TcpStream;
use rustls::{ClientConfig, ClientConnection};
use socket2::SockRef;

use super::h2::Session;
use super::script::HOST;

pub struct Link {
    pub socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    h2: Option<Session>,
    unsent: Vec<u8>,
    unread: Vec<u8>,
}

/// `None` when the socket is not ready.
fn ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

impl Link {
    pub fn open(address: SocketAddr, tls: Option<&Arc<ClientConfig>>, http2: bool) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        // Closing with a reset leaves no TIME_WAIT, which would use up the loopback's ports in a second.
        SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        let tls = match tls {
            Some(config) => Some(Box::new(ClientConnection::new(config.clone(), HOST.try_into()?)?)),
            None => None,
        };
        let mut unsent = Vec::new();
        let h2 = http2.then(|| Session::open(&mut unsent));
        Ok(Self { socket, tls, h2, unsent, unread: Vec::new() })
    }

    pub fn queue(&mut self, request: &[u8]) {
        match &mut self.h2 {
            Some(session) => session.write_request(&mut self.unsent, request),
            None => self.unsent.extend_from_slice(request),
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        if let Some(tls) = &mut self.tls {
            if !self.unsent.is_empty() {
                tls.writer().write_all(&self.unsent)?;
                self.unsent.clear();
            }
            while tls.wants_write() && ready(tls.write_tls(&mut self.socket))?.is_some() {}
        } else if !self.unsent.is_empty() {
            let sent = ready(self.socket.write(&self.unsent))?.unwrap_or(0);
            self.unsent.drain(..sent);
        }
        Ok(())
    }

    /// Gives the status and body of each reply that is now whole.
    pub fn receive(&mut self, scratch: &mut [u8], mut on_reply: impl FnMut(u16, &[u8]) -> Result<()>) -> Result<()> {
        while let Some(length) = ready(self.socket.read(scratch))? {
            ensure!(length > 0, "the server closed a connection");
            self.take_in(&scratch[..length])?;
            // A short read emptied the socket; asking again would cost a system call.
            if length < scratch.len() {
                break;
            }
        }
        let mut input = &self.unread[..];
        if let Some(session) = &mut self.h2 {
            while let Some((status, body)) = session.read_reply(&mut input, &mut self.unsent)? {
                on_reply(status, body)?;
            }
        } else {
            while !input.is_empty()
                && let Some(head) = wire::parse_head(input)?
                && let Some(reply) = input.split_off(..head.end)
            {
                on_reply(head.status, &reply[head.body_at..])?;
            }
        }
        let used = self.unread.len() - input.len();
        self.unread.drain(..used);
        Ok(())
    }

    fn take_in(&mut self, mut bytes: &[u8]) -> Result<()> {
        let Some(tls) = &mut self.tls else {
            self.unread.extend_from_slice(bytes);
            return Ok(());
        };
        while !bytes.is_empty() {
            ensure!(tls.read_tls(&mut bytes)? > 0, "the server ended a TLS session");
            tls.process_new_packets()?;
            let mut reader = tls.reader();
            while let Some(plain @ [_, ..]) = ready(reader.fill_buf())? {
                let length = plain.len();
                self.unread.extend_from_slice(plain);
                reader.consume(length);
            }
        }
        Ok(())
    }
}
