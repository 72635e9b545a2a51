//! A browser's connection: HTTP/2 or HTTP/1.1 as the server chooses, with one request at a time.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use dropgate::loadgen::{Stream, Target, Traffic, wire};
use rustls::NamedGroup;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio_rustls::TlsConnector;

use super::hpack::Encoder;
use super::recording::RECORDING;
use crate::load::HOST;
use crate::load::h2::Session;

const READ_BYTES: usize = 4096;

pub struct Reply {
    pub status: u16,
    /// The header of an HTTP/1.1 reply. Of an HTTP/2 reply, only the status is decoded.
    head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields.find(|field| field.0.eq_ignore_ascii_case(name)).map(|field| field.1.trim())
    }
}

pub struct Connection {
    stream: Box<dyn Stream>,
    http2: Option<(Session, Encoder)>,
    pub key_exchange: Option<NamedGroup>,
    /// If set, it gets every byte that is read.
    pub copy: Option<Vec<u8>>,
    unsent: Vec<u8>,
    unread: Vec<u8>,
    closing: bool,
}

impl Connection {
    pub async fn open(target: &Target, from: Ipv4Addr, traffic: &Arc<Traffic>) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        if from != Ipv4Addr::LOCALHOST {
            socket.bind(SocketAddr::from((from, 0)))?;
        }
        let tcp = socket.connect(target.address).await?;
        tcp.set_nodelay(true)?;
        let tcp = traffic.meter(tcp)?;
        let (stream, is_http2, key_exchange): (Box<dyn Stream>, _, _) = match &target.tls {
            Some(config) => {
                let tls = TlsConnector::from(config.clone()).connect(HOST.try_into()?, tcp).await?;
                let session = tls.get_ref().1;
                let group = session.negotiated_key_exchange_group().map(|group| group.name());
                let is_http2 = session.alpn_protocol() == Some(b"h2");
                (Box::new(tls), is_http2, group)
            }
            None => (Box::new(tcp), false, None),
        };
        let unsent = if is_http2 { RECORDING.preface.clone() } else { Vec::new() };
        let http2 = is_http2.then(Default::default);
        Ok(Self { stream, http2, key_exchange, copy: None, unsent, unread: Vec::new(), closing: false })
    }

    pub fn is_http2(&self) -> bool {
        self.http2.is_some()
    }

    /// The server has said that it takes no further request.
    pub fn is_closing(&self) -> bool {
        self.closing || self.http2.as_ref().is_some_and(|(session, _)| session.closing)
    }

    /// `fields` are in HTTP/2's form, with a field for each cookie.
    pub async fn exchange(&mut self, fields: &[(&'static str, &str)], weight: u8) -> Result<Reply> {
        match &mut self.http2 {
            Some((session, encoder)) => {
                let mut block = Vec::new();
                fields.iter().for_each(|(name, value)| encoder.write(&mut block, name, value));
                session.write_weighted(&mut self.unsent, weight, &block);
            }
            None => write_http1(&mut self.unsent, fields),
        }
        loop {
            self.flush().await?;
            if let Some(reply) = self.receive().await? {
                return Ok(reply);
            }
        }
    }

    /// Answers the server's frames between requests, and returns when the connection is of no further use.
    pub async fn until_closed(&mut self) {
        while !self.is_closing() && self.flush().await.is_ok() && self.receive().await.is_ok() {}
    }

    async fn flush(&mut self) -> Result<()> {
        while !self.unsent.is_empty() {
            let sent = self.stream.write(&self.unsent).await?;
            self.unsent.drain(..sent);
        }
        Ok(self.stream.flush().await?)
    }

    async fn receive(&mut self) -> Result<Option<Reply>> {
        self.unread.reserve(READ_BYTES);
        let length = self.stream.read_buf(&mut self.unread).await?;
        ensure!(length > 0, "the server closed the connection");
        self.copy.iter_mut().for_each(|copy| copy.extend_from_slice(&self.unread[self.unread.len() - length..]));
        let (mut input, mut reply) = (&self.unread[..], None);
        if let Some((session, _)) = &mut self.http2 {
            // A GOAWAY may follow the reply in the same read.
            while let Some((status, body)) = session.read_reply(&mut input, &mut self.unsent)? {
                reply = Some(Reply { status, head: String::new(), body: body.to_vec() });
            }
        } else if let Some(parsed) = wire::parse_head(input)?
            && let Some(whole) = input.split_off(..parsed.end)
        {
            let (head, body) = whole.split_at(parsed.body_at);
            self.closing = parsed.close;
            reply =
                Some(Reply { status: parsed.status, head: String::from_utf8_lossy(head).into(), body: body.into() });
        }
        let used = self.unread.len() - input.len();
        self.unread.drain(..used);
        Ok(reply)
    }
}

fn write_http1(out: &mut Vec<u8>, fields: &[(&str, &str)]) {
    let values = |name: &'static str| fields.iter().filter(move |field| field.0 == name).map(|field| field.1);
    let first = |name| values(name).next().unwrap_or_default();
    let cookies = values("cookie").collect::<Vec<_>>().join("; ");
    let is_kept = |name: &str| !name.starts_with(':') && !["cookie", "priority", "content-length"].contains(&name);
    let mut headers = vec![("connection", "keep-alive")];
    headers.extend(fields.iter().filter(|field| is_kept(field.0)));
    headers.extend((!cookies.is_empty()).then_some(("cookie", &*cookies)));
    wire::write_request(out, first(":method"), first(":path"), HOST, &headers);
}
