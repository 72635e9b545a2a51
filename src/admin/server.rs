//! The admin port's connections, within their bounds.

use std::time::Duration;

use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::{Api, tls};
use crate::edge::Gateway;
use crate::semaphore::Semaphore;
use crate::tasks::{AFTER_FAILURE, Task, report};

const MOST_CONNECTIONS: usize = 1024;
/// A client that takes no bytes, or that has vanished, for this long loses its connection.
const UNACKNOWLEDGED: Duration = Duration::from_secs(300);

pub struct Server {
    accepting: Task,
    /// Each connection holds a receiver until it ends.
    stop: watch::Sender<()>,
}

impl Server {
    /// The admin port starts last, so any answer from it means that the process is ready.
    pub fn start(socket: std::net::TcpListener, gateway: &'static Gateway, Api(router): Api) -> anyhow::Result<Server> {
        socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(UNACKNOWLEDGED))?;
        let listener = TcpListener::from_std(socket)?;
        let (stop, connections) = (watch::Sender::new(()), Semaphore::default());
        let stopping = stop.clone();
        let accepting = Task::spawn(async move {
            loop {
                let Some((stream, _)) =
                    report("accepting on the admin port", listener.accept().await.map_err(Into::into))
                else {
                    tokio::time::sleep(AFTER_FAILURE).await;
                    continue;
                };
                let Some(permit) = connections.try_acquire(MOST_CONNECTIONS) else {
                    tracing::warn!("the admin port has {MOST_CONNECTIONS} connections, and refuses more");
                    continue;
                };
                let rules = gateway.rules.load();
                let (timeout, certificate) = (rules.config.timeouts.idle.0, rules.config.admin.certificate.clone());
                let (router, stop) = (router.clone(), stopping.subscribe());
                tokio::spawn(async move {
                    match certificate {
                        None => serve(stream, router, timeout, stop).await,
                        Some(certificate) => {
                            if let Ok(Ok(stream)) =
                                tokio::time::timeout(timeout, tls::accept(stream, certificate)).await
                            {
                                serve(stream, router, timeout, stop).await;
                            }
                        }
                    }
                    drop(permit);
                });
            }
        });
        Ok(Server { accepting, stop })
    }

    pub async fn drain(self, timeout: Duration) {
        drop(self.accepting);
        self.stop.send_replace(());
        let _ = tokio::time::timeout(timeout, self.stop.closed()).await;
    }
}

/// `timeout` covers the wait for a request and its whole header.
async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    router: axum::Router,
    timeout: Duration,
    mut stop: watch::Receiver<()>,
) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(timeout);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = stop.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
