//! Runs one request through Pingora's proxy: its cache logic, the origin, and API requests that have a body.

mod admission;
mod buffers;
mod cache_hooks;
mod context;
mod fenced_socket;
mod fill;
mod forward;
mod hooks;
mod scope;
mod upload;

use std::sync::Arc;

use pingora::apps::{HttpServerApp, ReusedHttpStream};
use pingora::protocols::http::ServerSession;
use pingora::server::configuration::ServerConf;
use pingora_proxy::HttpProxy;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use self::fenced_socket::FencedSocket;
use self::hooks::Hooks;
use self::scope::{SCOPE, Scope};
use super::Gateway;
use super::memory_budget::CloseSignal;
use super::reply::exchange::Exchange;
use super::socket::Socket;
use crate::gate::request::facts::Peer;

/// Lets a header and a small body leave in one packet.
const WRITE_BUFFER: usize = 16 << 10;
const IDLE_ORIGIN_CONNECTIONS: usize = 256;
const ORIGIN_TRIES: usize = 4;

/// Each worker thread has one, with its own pool of connections to the origins.
pub struct Proxy {
    gateway: &'static Gateway,
    pingora: Arc<HttpProxy<Hooks>>,
    /// Stays false, as we close connections ourselves.
    shutdown: watch::Sender<bool>,
}

/// An HTTP/1 request that the lane passes on.
pub struct Handoff {
    /// The length of the whole request, where that is beyond doubt.
    pub extent: Option<usize>,
    /// Set if the lane has run the pre-check already.
    pub checked: Option<Exchange>,
}

pub struct Served {
    reusable: Option<ReusedHttpStream>,
    pub client_failed: bool,
}

impl Proxy {
    pub fn new(gateway: &'static Gateway) -> Proxy {
        let conf = Arc::new(ServerConf {
            ca_file: gateway.rules.load().config.site.ca.as_ref().map(|path| path.display().to_string()),
            upstream_keepalive_pool_size: IDLE_ORIGIN_CONNECTIONS,
            max_retries: ORIGIN_TRIES,
            ..ServerConf::default()
        });
        let pingora = Arc::new(pingora_proxy::http_proxy(&conf, Hooks(gateway)));
        Proxy { gateway, pingora, shutdown: watch::Sender::new(false) }
    }

    /// `unread` starts with a whole header. Returns the socket, if it stays open, and what follows the request.
    ///
    /// Pingora is shown the request's extent and no more. Without one it is shown everything, and the
    /// connection ends with this request. So the lane never has to agree with it on where a body ends.
    pub async fn serve_http1(
        &self,
        socket: Socket,
        peer: Peer,
        close: CloseSignal,
        mut unread: Vec<u8>,
        Handoff { extent, checked }: Handoff,
    ) -> Option<(Socket, Vec<u8>)> {
        let mut socket = FencedSocket::new(socket, WRITE_BUFFER, self.gateway.rules.load().config.timeouts.write.0);
        if let Some(extent) = extent {
            socket.fence(extent.saturating_sub(unread.len()), unread.split_off(extent.min(unread.len())));
        }
        let mut session = ServerSession::new_http1(Box::new(socket));
        session.set_pipelined_prefix(bytes::Bytes::from(unread).into());
        let (stream, _) = self.serve(session, peer, close, extent.is_none(), checked).await.reusable?.consume();
        let mut socket = stream.into_any().downcast::<FencedSocket>().ok()?;
        socket.flush().await.ok()?;
        socket.into_inner()
    }

    pub async fn serve(
        &self,
        mut session: ServerSession,
        peer: Peer,
        close: CloseSignal,
        is_last: bool,
        checked: Option<Exchange>,
    ) -> Served {
        let timeouts = self.gateway.rules.load().config.timeouts;
        // Pingora's timeout spans a whole write. On HTTP/1 the socket's own looks at progress.
        session.set_write_timeout(session.is_http2().then_some(timeouts.write.0));
        session.set_read_timeout(Some(timeouts.body.0));
        let shutdown = self.shutdown.subscribe();
        let serving = async {
            let reusable = tokio::select! {
                biased;
                reusable = self.pingora.process_new_http(session, &shutdown) => reusable,
                () = scope::deadline() => None,
            };
            Served { reusable, client_failed: SCOPE.with(|scope| scope.client_failed.get()) }
        };
        let scope = Scope {
            peer,
            close,
            is_last,
            checked: checked.into(),
            deadline_ns: None.into(),
            client_failed: false.into(),
        };
        SCOPE.scope(scope, serving).await
    }
}
