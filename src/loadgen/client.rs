//! One keep-alive HTTP/1.1 connection, plain or TLS, that reconnects when it has to.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::wire;

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that rested longer may have been closed as idle, which would read as a lost reply.
const MAX_REST: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 2048;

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
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

impl Reply {
    /// The body as JSON, or null if it is none.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Client {
    target: Target,
    host: String,
    timeout: Duration,
    resting: Option<(Box<dyn Stream>, Instant)>,
    buffer: Vec<u8>,
}

impl Client {
    /// Connects at the first request.
    pub fn new(target: Target) -> Self {
        Self { host: target.address.to_string(), target, timeout: REPLY_TIMEOUT, resting: None, buffer: Vec::new() }
    }

    /// Sets the time allowed for connecting, sending and reading one reply. The default is ten seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends a request once. After an error its outcome is unknown.
    pub async fn send(&mut self, method: &str, path: &str, headers: &[(&str, &str)]) -> io::Result<Reply> {
        self.buffer.clear();
        wire::write_request(&mut self.buffer, method, path, &self.host, headers);
        tokio::time::timeout(self.timeout, self.exchange()).await?
    }

    async fn exchange(&mut self) -> io::Result<Reply> {
        // Taken out, so that an error or a cancellation cannot leave half a reply for the next request.
        let mut stream = match self.resting.take() {
            Some((stream, since)) if since.elapsed() < MAX_REST => stream,
            _ => Box::pin(connect(&self.target)).await?,
        };
        stream.write_all(&self.buffer).await?;
        stream.flush().await?;
        self.buffer.clear();
        loop {
            self.buffer.reserve(READ_BYTES);
            if stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let Some(head) = wire::parse_head(&self.buffer)? else { continue };
            let Some(body) = self.buffer.get(head.body_at..head.end) else { continue };
            if !head.close {
                self.resting = Some((stream, Instant::now()));
            }
            let retry_after = head.retry_after_s.map(|seconds| Duration::from_secs(seconds.into()));
            return Ok(Reply { status: head.status, retry_after, body: body.to_vec() });
        }
    }
}

async fn connect(target: &Target) -> io::Result<Box<dyn Stream>> {
    let tcp = TcpStream::connect(target.address).await?;
    tcp.set_nodelay(true)?;
    Ok(match &target.tls {
        Some(config) => Box::new(TlsConnector::from(config.clone()).connect(target.address.ip().into(), tcp).await?),
        None => Box::new(tcp),
    })
}
