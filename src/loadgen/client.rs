//! One keep-alive connection that reconnects when it has to. It speaks HTTP/2 if TLS agrees on that.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::client::SendRequest;
use rustls::ClientConfig;
use rustls::client::Resumption;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Traffic, wire};

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that was idle for longer may have been closed, which would read as a lost reply.
const MAX_IDLE: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 2048;
/// rustls keeps no session at all in a store for eight or fewer.
const SESSIONS: usize = 32;
const BROWSER_HEADERS: [(&str, &str); 4] = [
    ("user-agent", "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 Chrome/156.0.0.0 Mobile Safari/537.36"),
    ("accept", "*/*"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en;q=0.9"),
];

/// Where a gateway listens.
#[derive(Clone, Debug)]
pub struct Target {
    pub address: SocketAddr,
    pub tls: Option<Arc<ClientConfig>>,
}

impl Target {
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, tls: None }
    }

    /// The same target for one browser: it offers HTTP/2 and HTTP/1.1, and resumes only its own TLS sessions.
    pub fn for_one_browser(&self) -> Self {
        let tls = self.tls.as_deref().cloned().map(|mut config| {
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            config.resumption = Resumption::in_memory_sessions(SESSIONS);
            Arc::new(config)
        });
        Self { address: self.address, tls }
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

impl Reply {
    fn new(status: u16, retry_after_s: Option<u32>, body: Vec<u8>) -> Self {
        Self { status, retry_after: retry_after_s.map(|seconds| Duration::from_secs(seconds.into())), body }
    }

    /// The body as JSON, or null if it is none.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

enum Connection {
    Http1(Box<dyn Stream>),
    Http2(SendRequest<Bytes>),
}

pub struct Client {
    target: Target,
    host: String,
    timeout: Duration,
    /// Set only for a client that acts as a browser.
    traffic: Option<Arc<Traffic>>,
    idle: Option<(Connection, Instant)>,
    buffer: Vec<u8>,
}

impl Client {
    /// Connects at the first request.
    pub fn new(target: Target) -> Self {
        let host = target.address.to_string();
        Self { host, target, timeout: REPLY_TIMEOUT, traffic: None, idle: None, buffer: Vec::new() }
    }

    /// A client that sends a browser's headers and keeps its connection for as long as the server does. As a browser
    /// does, it repeats a request that failed on a connection that it had used before.
    pub fn browser(target: &Target, traffic: &Arc<Traffic>) -> Self {
        Self { traffic: Some(traffic.clone()), ..Self::new(target.for_one_browser()) }
    }

    /// Sets the time allowed for connecting, sending and reading one reply. The default is ten seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends a request, and only once unless this is a browser. After an error its outcome is unknown.
    pub async fn send(&mut self, method: &str, path: &str, headers: &[(&str, &str)]) -> io::Result<Reply> {
        let is_browser = self.traffic.is_some();
        let headers = [if is_browser { &BROWSER_HEADERS[..] } else { &[] }, headers].concat();
        let timeout = self.timeout;
        let attempts = async {
            // It is taken out, so that an error or a cancellation cannot leave half a reply for the next request.
            if let Some((connection, _)) = self.idle.take().filter(|idle| is_browser || idle.1.elapsed() < MAX_IDLE) {
                let reply = self.exchange(connection, method, path, &headers).await;
                if reply.is_ok() || !is_browser {
                    return reply;
                }
            }
            let connection = Box::pin(connect(&self.target, self.traffic.as_ref())).await?;
            self.exchange(connection, method, path, &headers).await
        };
        tokio::time::timeout(timeout, attempts).await?
    }

    async fn exchange(
        &mut self,
        connection: Connection,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
    ) -> io::Result<Reply> {
        match connection {
            Connection::Http1(stream) => {
                self.buffer.clear();
                wire::write_request(&mut self.buffer, method, path, &self.host, headers);
                self.exchange_http1(stream).await
            }
            Connection::Http2(sender) => {
                let request = http::Request::builder().method(method).uri(format!("https://{}{path}", self.host));
                let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
                let request = request.body(()).map_err(io::Error::other)?;
                Box::pin(self.exchange_http2(sender, request)).await.map_err(io::Error::other)
            }
        }
    }

    async fn exchange_http1(&mut self, mut stream: Box<dyn Stream>) -> io::Result<Reply> {
        stream.write_all(&self.buffer).await?;
        stream.flush().await?;
        self.buffer.clear();
        loop {
            self.buffer.reserve(READ_BYTES);
            if stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let Some(head) = wire::parse_head(&self.buffer)? else { continue };
            let Some(body) = self.buffer.get(head.body_at..head.end).map(<[u8]>::to_vec) else { continue };
            if !head.close {
                self.idle = Some((Connection::Http1(stream), Instant::now()));
            }
            self.buffer.clear();
            self.buffer.shrink_to(2 * READ_BYTES);
            return Ok(Reply::new(head.status, head.retry_after_s, body));
        }
    }

    async fn exchange_http2(
        &mut self,
        sender: SendRequest<Bytes>,
        request: http::Request<()>,
    ) -> anyhow::Result<Reply> {
        let mut sender = sender.ready().await?;
        let (head, mut stream) = sender.send_request(request, true)?.0.await?.into_parts();
        let mut body = Vec::new();
        while let Some(chunk) = stream.data().await.transpose()? {
            anyhow::ensure!(body.len() + chunk.len() <= wire::MAX_BODY_BYTES, "the reply is too long");
            stream.flow_control().release_capacity(chunk.len())?;
            body.extend_from_slice(&chunk);
        }
        self.idle = Some((Connection::Http2(sender), Instant::now()));
        let retry_after_s = head.headers.get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        Ok(Reply::new(head.status.as_u16(), retry_after_s, body))
    }
}

async fn connect(target: &Target, traffic: Option<&Arc<Traffic>>) -> io::Result<Connection> {
    let tcp = TcpStream::connect(target.address).await?;
    tcp.set_nodelay(true)?;
    let tcp: Box<dyn Stream> = match traffic {
        Some(traffic) => Box::new(traffic.meter(tcp)?),
        None => Box::new(tcp),
    };
    let Some(config) = &target.tls else { return Ok(Connection::Http1(tcp)) };
    let tls = TlsConnector::from(config.clone()).connect(target.address.ip().into(), tcp).await?;
    if tls.get_ref().1.alpn_protocol() != Some(b"h2") {
        return Ok(Connection::Http1(Box::new(tls)));
    }
    let (sender, connection) = h2::client::handshake(tls).await.map_err(io::Error::other)?;
    // The task ends when the sender is dropped or the server closes the connection.
    tokio::spawn(connection);
    Ok(Connection::Http2(sender))
}
