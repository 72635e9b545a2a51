//! Starts, watches and drains the worker threads. Each has its own runtime, proxy and connections.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::accept::{self, ThreadHandle};
use super::handshake::Handshakes;
use super::{overload, tls};
use crate::edge::http1::batch;
use crate::edge::http1::inbox::Inbox;
use crate::edge::proxy::Proxy;
use crate::edge::worker_thread::{Evictions, WorkerThread};
use crate::edge::{Gateway, assets, http2};
use crate::tasks::{Task, supervise};
use crate::telemetry::counts::LAG_NS;
use crate::telemetry::metrics::METRICS;
use crate::{clock, health};

const PING_EVERY: Duration = Duration::from_millis(200);
/// A shorter wait is not lag, but the time that an idle thread takes to wake.
const LEAST_LAG_NS: u64 = 1_000_000;
/// The kernel holds no more than this of a reply that a slow client has not been sent yet.
const MOST_UNSENT_IN_KERNEL: u32 = 256 << 10;
/// A thread that runs no new task for this long is stuck. A merely busy one takes milliseconds.
const STUCK_AFTER: Duration = Duration::from_secs(5);

pub struct Listener {
    pub socket: TcpListener,
    pub tls: bool,
}

pub struct Threads {
    gateway: &'static Gateway,
    handles: Arc<[&'static ThreadHandle]>,
    acceptors: Vec<Task>,
    accepting: Option<Handle>,
}

impl Threads {
    pub fn start(gateway: &'static Gateway, listeners: &[Listener]) -> Result<Threads> {
        let config = gateway.rules.load().config.clone();
        let tls = tls::configs(gateway)?;
        assets::prepare_all();
        let mut handles = Vec::new();
        for number in 0..if listeners.is_empty() { 0 } else { config.threads } {
            let thread = &*Box::leak(Box::new(ThreadHandle {
                worker: WorkerThread {
                    gateway,
                    proxy: Proxy::new(gateway),
                    http2_notice: Notify::new(),
                    evictions: Evictions::default(),
                },
                runtime: start_runtime(format!("edge-{number}"))?,
                inbox: Inbox::new(),
                handshakes: Handshakes::new(gateway, &tls),
            }));
            // It limits its own work between yields. Tokio's budget would stop it after 128 sockets.
            thread.runtime.spawn(tokio::task::coop::unconstrained(batch::run(&thread.worker, &thread.inbox)));
            handles.push(thread);
        }
        let mut threads = Threads { gateway, handles: handles.into(), acceptors: Vec::new(), accepting: None };
        let accepting = match &threads.handles[..] {
            [] => return Ok(threads),
            [only] => only.runtime.clone(),
            _ => start_runtime("accept".into())?,
        };
        for listener in listeners {
            socket2::SockRef::from(&listener.socket).set_tcp_notsent_lowat(MOST_UNSENT_IN_KERNEL)?;
            let _on_that_thread = accepting.enter();
            let socket = tokio::net::TcpStream::from_std(OwnedFd::from(listener.socket.try_clone()?).into())?;
            threads.acceptors.push(Task::spawn(accept::run(socket, listener.tls, threads.handles.clone())));
        }
        threads.accepting = Some(accepting);
        let handles = threads.handles.clone();
        tokio::spawn(report_stuck_threads(handles.clone()));
        tokio::spawn(supervise("watching the memory", move || overload::watch(gateway, handles.clone())));
        Ok(threads)
    }

    /// Returns once every thread has run a task.
    pub fn ping(&self) -> impl Future<Output = ()> + Send + use<> {
        futures_util::FutureExt::map(ping(&self.handles), drop)
    }

    /// Accepts no more, and waits for the open connections to end, for at most `timeout`.
    pub async fn drain(mut self, timeout: Duration) {
        self.acceptors.clear();
        let emptied = async {
            // Once this has run, no connection is still being accepted. A stuck thread must not hold up the others.
            if let Some(accepting) = &self.accepting {
                let _ = tokio::time::timeout(Duration::from_secs(1), accepting.spawn(async {})).await;
            }
            self.gateway.start_draining();
            self.handles.iter().for_each(|thread| thread.worker.http2_notice.notify_waiters());
            while self.gateway.connections.count() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(timeout, emptied).await;
    }
}

fn start_runtime(thread_name: String) -> Result<Handle> {
    let (started, handle) = std::sync::mpsc::channel();
    std::thread::Builder::new().name(thread_name).spawn(move || match tokio::runtime::Builder::new_current_thread()
        .event_interval(http2::POLLS_PER_BATCH)
        .enable_all()
        .build()
    {
        Ok(runtime) => runtime.block_on(async {
            let _ = started.send(Ok(Handle::current()));
            std::future::pending::<()>().await;
        }),
        Err(error) => _ = started.send(Err(error)),
    })?;
    Ok(handle.recv()??)
}

/// Tells each thread how long a task waits for it, and returns the longest of those waits.
fn ping(handles: &[&'static ThreadHandle]) -> impl Future<Output = u64> + Send + use<> {
    let sent_ns = clock::steady_ns();
    let measure = async move || {
        // Yielding lets the thread poll its sockets first, so this measures the wait that a request would have.
        tokio::task::yield_now().await;
        LAG_NS.set(Some(clock::steady_ns() - sent_ns).filter(|lag_ns| *lag_ns >= LEAST_LAG_NS).unwrap_or(0));
        LAG_NS.get()
    };
    let pings: Vec<_> = handles.iter().map(|thread| thread.runtime.spawn(async move { measure().await })).collect();
    async { futures_util::future::join_all(pings).await.into_iter().flatten().max().unwrap_or(0) }
}

async fn report_stuck_threads(handles: Arc<[&'static ThreadHandle]>) {
    loop {
        tokio::time::sleep(PING_EVERY).await;
        let mut answered = std::pin::pin!(ping(&handles));
        if let Ok(lag_ns) = tokio::time::timeout(STUCK_AFTER, &mut answered).await {
            METRICS.thread_lag.set(lag_ns as f64 / 1e9);
            continue;
        }
        tracing::error!("a serving thread is stuck");
        health::report(health::SERVING_THREADS, "one is stuck");
        answered.await;
        health::clear(health::SERVING_THREADS);
    }
}
