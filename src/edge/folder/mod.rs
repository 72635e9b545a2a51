//! A folder as the origin. The proxy speaks HTTP to it through a pipe in memory, so the cache treats it like any other.

mod confined;
mod files;
mod send;
mod version;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use hyper_util::rt::TokioIo;
use pingora::connectors::L4Connect;
use pingora::protocols::l4::socket::SocketAddr;
use pingora::protocols::l4::stream::Stream;
use pingora::protocols::l4::virt::{VirtualSockOpt, VirtualSocket, VirtualSocketStream};
use pingora::upstreams::peer::HttpPeer;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

use crate::config::Config;
use crate::config::folder::Folder;

const PIPE_BYTES: usize = 32 << 10;

pub fn peer(config: &Arc<Config>, folder: &Arc<Folder>) -> Box<HttpPeer> {
    // The address is never dialled.
    let mut peer = HttpPeer::new(std::net::SocketAddr::from(([0, 0, 0, 0], 0)), false, String::new());
    peer.options.custom_l4 = Some(Arc::new(FolderServer { folder: folder.clone(), config: config.clone() }));
    peer.options.read_timeout = Some(config.timeouts.origin.0);
    peer.options.write_timeout = Some(config.timeouts.origin.0);
    Box::new(peer)
}

#[derive(Clone)]
struct FolderServer {
    folder: Arc<Folder>,
    config: Arc<Config>,
}

impl std::fmt::Debug for FolderServer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.folder.fmt(formatter)
    }
}

#[async_trait]
impl L4Connect for FolderServer {
    /// Each pipe carries one request, as Pingora can pool only real sockets.
    async fn connect(&self, _: &SocketAddr) -> pingora::Result<Stream> {
        let ((near, far), FolderServer { folder, config }) = (tokio::io::duplex(PIPE_BYTES), self.clone());
        let service = hyper::service::service_fn(move |request| files::reply(folder.clone(), config.clone(), request));
        let mut http = hyper::server::conn::http1::Builder::new();
        // Pingora accepts about as many headers.
        http.keep_alive(false).max_headers(300).max_buf_size(4 * PIPE_BYTES);
        tokio::spawn(http.serve_connection(TokioIo::new(far), service));
        Ok(VirtualSocketStream::new(Box::new(Pipe(near))).into())
    }
}

#[derive(Debug)]
struct Pipe(DuplexStream);

impl VirtualSocket for Pipe {
    fn set_socket_option(&self, _: VirtualSockOpt) -> io::Result<()> {
        Ok(())
    }
}

impl AsyncRead for Pipe {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, room: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, room)
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
