//! The serving threads. Each has a runtime, a proxy and connections of its own, and shares no lock.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use pingora::server::configuration::ServerConf;
use pingora_proxy::HttpProxy;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use super::lobby::Door;
use super::proxy::SiteProxy;
use super::{Gateway, accept, relay, tls, wave};
use crate::health;
use crate::tasks::Task;

const IDLE_ORIGIN_CONNECTIONS: usize = 256;
const ORIGIN_TRIES: usize = 4;
const PING_EVERY: Duration = Duration::from_secs(1);
/// A thread that runs no new task for this long is stuck. A merely busy one takes milliseconds.
const STUCK_AFTER: Duration = Duration::from_secs(5);

pub struct Listener {
    pub socket: TcpListener,
    pub tls: bool,
}

/// What one thread's connections share.
pub struct Shift {
    pub gateway: &'static Gateway,
    pub runtime: Handle,
    pub proxy: Arc<HttpProxy<SiteProxy>>,
    pub tls: tokio_rustls::TlsAcceptor,
    pub door: Door,
    /// Wakes idle HTTP/2 connections when draining starts.
    pub drain: Notify,
    /// Pingora's view of the same; it stays false, as we close connections ourselves.
    pub shutdown: watch::Sender<bool>,
}

pub struct Threads {
    gateway: &'static Gateway,
    shifts: Arc<[&'static Shift]>,
    acceptors: Vec<Task>,
}

impl Threads {
    pub fn start(gateway: &'static Gateway, listeners: &[Listener]) -> Result<Threads> {
        let config = gateway.rules.load().config.clone();
        let conf = Arc::new(ServerConf {
            ca_file: config.site.ca.as_ref().map(|path| path.display().to_string()),
            upstream_keepalive_pool_size: IDLE_ORIGIN_CONNECTIONS,
            max_retries: ORIGIN_TRIES,
            ..ServerConf::default()
        });
        let tls = tls::acceptor(gateway)?;
        let mut shifts = Vec::new();
        for number in 0..if listeners.is_empty() { 0 } else { config.threads } {
            let (started, handle) = std::sync::mpsc::channel();
            std::thread::Builder::new().name(format!("edge-{number}")).spawn(move || {
                match tokio::runtime::Builder::new_current_thread()
                    .event_interval(relay::POLLS_PER_WAVE)
                    .enable_all()
                    .build()
                {
                    Ok(runtime) => runtime.block_on(async {
                        let _ = started.send(Ok(Handle::current()));
                        std::future::pending::<()>().await;
                    }),
                    Err(error) => _ = started.send(Err(error)),
                }
            })?;
            let shift = &*Box::leak(Box::new(Shift {
                gateway,
                runtime: handle.recv()??,
                proxy: Arc::new(pingora_proxy::http_proxy(&conf, SiteProxy(gateway))),
                tls: tls.clone(),
                door: Door::default(),
                drain: Notify::new(),
                shutdown: watch::Sender::new(false),
            }));
            // It bounds its own turns, and Tokio's budget would end them after 128 sockets.
            shift.runtime.spawn(tokio::task::coop::unconstrained(wave::run(shift)));
            shifts.push(shift);
        }
        let mut threads = Threads { gateway, shifts: shifts.into(), acceptors: Vec::new() };
        for (shift, listener) in
            threads.shifts.iter().flat_map(|shift| listeners.iter().map(move |listener| (shift, listener)))
        {
            let _on_that_thread = shift.runtime.enter();
            let socket = tokio::net::TcpStream::from_std(OwnedFd::from(listener.socket.try_clone()?).into())?;
            threads.acceptors.push(Task::spawn(accept::run(socket, listener.tls, threads.shifts.clone())));
        }
        tokio::spawn(report_stuck_threads(threads.shifts.clone()));
        Ok(threads)
    }

    /// Returns once every thread has run a task.
    pub fn ping(&self) -> impl Future<Output = ()> + Send + use<> {
        ping(&self.shifts)
    }

    /// Accepts no more, and waits for the open connections to end, for at most `patience`.
    pub async fn drain(mut self, patience: Duration) {
        self.acceptors.clear();
        let emptied = async {
            // A stuck thread must not keep the others from draining.
            let _ = tokio::time::timeout(PING_EVERY, self.ping()).await;
            self.gateway.draining.store(true, SeqCst);
            self.shifts.iter().for_each(|shift| shift.drain.notify_waiters());
            while self.gateway.connections.count() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(patience, emptied).await;
    }
}

fn ping(shifts: &[&'static Shift]) -> impl Future<Output = ()> + Send + use<> {
    let pings: Vec<_> = shifts.iter().map(|shift| shift.runtime.spawn(async {})).collect();
    async { _ = futures_util::future::join_all(pings).await }
}

async fn report_stuck_threads(shifts: Arc<[&'static Shift]>) {
    loop {
        tokio::time::sleep(PING_EVERY).await;
        let mut answered = std::pin::pin!(ping(&shifts));
        if tokio::time::timeout(STUCK_AFTER, &mut answered).await.is_err() {
            tracing::error!("a serving thread is stuck");
            health::report(health::SERVING_THREADS, "one is stuck");
            answered.await;
            health::clear(health::SERVING_THREADS);
        }
    }
}
