//! HTTP/1 over a bare socket.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use crate::harness::*;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// The head of an HTTP/1.1 request: `head("GET /", &["Accept: */*"])`.
pub fn head(method_and_target: &str, headers: &[&str]) -> String {
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    format!("{method_and_target} HTTP/1.1\r\nHost: shop.test\r\n{headers}\r\n")
}

pub fn bearer(user: &str) -> String {
    format!("Authorization: Bearer {}", jwt(json!({"sub": user})))
}

pub fn reply_of(status: u16, headers: HeaderMap, body: &[u8]) -> Reply {
    let text = String::from_utf8_lossy(body).into_owned();
    Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
}

pub async fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

pub struct Wire {
    socket: Box<dyn Socket>,
    unread: Vec<u8>,
}

impl Wire {
    pub fn over(socket: impl Socket + 'static) -> Self {
        Self { socket: Box::new(socket), unread: Vec::new() }
    }

    pub async fn to(node: &Node) -> Self {
        Self::over(connect(node.address).await)
    }

    /// Connects from another loopback address, such as `127.0.0.2`.
    pub async fn from(source: &str, node: &Node) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((source.parse::<IpAddr>().unwrap(), 0).into()).unwrap();
        Self::over(socket.connect(node.address).await.unwrap())
    }

    /// One request on a connection of its own.
    pub async fn once(node: &Node, request: impl AsRef<[u8]>) -> Reply {
        Self::to(node).await.ask(request).await
    }

    /// False once the peer has closed.
    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        let write = async { self.socket.write_all(bytes.as_ref()).await.and(self.socket.flush().await) };
        tokio::time::timeout(TIMEOUT, write).await.expect("the peer neither reads nor closes").is_ok()
    }

    pub async fn ask(&mut self, request: impl AsRef<[u8]>) -> Reply {
        self.send(request).await;
        self.reply().await
    }

    /// The next reply, with status 0 if the connection closes first.
    pub async fn reply(&mut self) -> Reply {
        let whole = async {
            let (status, headers) = self.reply_head().await?;
            let body = self.body(status, &headers).await?;
            Some(reply_of(status, headers, &body))
        };
        whole.await.unwrap_or_else(|| reply_of(0, HeaderMap::new(), b"closed"))
    }

    /// Every reply until the peer closes.
    pub async fn replies(&mut self) -> Vec<Reply> {
        let mut replies = Vec::new();
        loop {
            match self.reply().await {
                Reply { status: 0, .. } => return replies,
                reply => replies.push(reply),
            }
        }
    }

    /// Waits until the peer closes, and returns what it had still sent.
    pub async fn closed(&mut self) -> Vec<u8> {
        while self.fill().await.is_some() {}
        std::mem::take(&mut self.unread)
    }

    pub async fn reply_head(&mut self) -> Option<(u16, HeaderMap)> {
        let bytes = self.through(b"\r\n\r\n").await?;
        let mut slots = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut slots);
        head.parse(&bytes).unwrap_or_else(|error| panic!("{error}: {}", bytes.escape_ascii()));
        let pair = |line: &httparse::Header| {
            (HeaderName::try_from(line.name).unwrap(), HeaderValue::from_bytes(line.value).unwrap())
        };
        Some((head.code?, head.headers.iter().map(pair).collect()))
    }

    pub async fn take(&mut self, length: usize) -> Option<Vec<u8>> {
        while self.unread.len() < length {
            self.fill().await?;
        }
        let rest = self.unread.split_off(length);
        Some(std::mem::replace(&mut self.unread, rest))
    }

    pub async fn through(&mut self, end: &[u8]) -> Option<Vec<u8>> {
        loop {
            match memchr::memmem::find(&self.unread, end) {
                Some(at) => return self.take(at + end.len()).await,
                None => self.fill().await?,
            }
        }
    }

    async fn body(&mut self, status: u16, headers: &HeaderMap) -> Option<Vec<u8>> {
        if matches!(status, 100..200 | 204 | 304) {
            return Some(Vec::new());
        }
        if let Some(length) = headers.get("content-length") {
            return self.take(length.to_str().unwrap().parse().unwrap()).await;
        }
        if !headers.contains_key("transfer-encoding") {
            return Some(self.closed().await);
        }
        let mut body = Vec::new();
        loop {
            let line = String::from_utf8(self.through(b"\r\n").await?).unwrap();
            let length = usize::from_str_radix(line.trim(), 16).unwrap();
            body.extend(&self.take(length + 2).await?[..length]);
            if length == 0 {
                return Some(body);
            }
        }
    }

    async fn fill(&mut self) -> Option<()> {
        self.unread.reserve(2048);
        let read = tokio::time::timeout(TIMEOUT, self.socket.read_buf(&mut self.unread)).await;
        read.expect("the peer neither sends nor closes").ok().filter(|length| *length > 0).map(drop)
    }
}
