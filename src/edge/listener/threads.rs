//! Starts, watches and drains the worker threads. Each has its own runtime, proxy and connections.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::accept::{self, ThreadHandle};
use super::tls;
use crate::edge::http1::batch;
use crate::edge::http1::inbox::Inbox;
use crate::edge::proxy::Proxy;
use crate::edge::worker_thread::WorkerThread;
use crate::edge::{Gateway, http2};
use crate::health;
use crate::tasks::Task;

const PING_EVERY: Duration = Duration::from_secs(1);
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
}

impl Threads {
    pub fn start(gateway: &'static Gateway, listeners: &[Listener]) -> Result<Threads> {
        let config = gateway.rules.load().config.clone();
        let tls = tls::acceptor(gateway)?;
        let mut handles = Vec::new();
        for number in 0..if listeners.is_empty() { 0 } else { config.threads } {
            let (started, handle) = std::sync::mpsc::channel();
            std::thread::Builder::new().name(format!("edge-{number}")).spawn(move || {
                match tokio::runtime::Builder::new_current_thread()
                    .event_interval(http2::POLLS_PER_BATCH)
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
            let thread = &*Box::leak(Box::new(ThreadHandle {
                worker: WorkerThread { gateway, proxy: Proxy::new(gateway), drain: Notify::new() },
                runtime: handle.recv()??,
                inbox: Inbox::new(),
                tls: tls.clone(),
            }));
            // It limits its own work between yields. Tokio's budget would stop it after 128 sockets.
            thread.runtime.spawn(tokio::task::coop::unconstrained(batch::run(gateway, &thread.inbox)));
            handles.push(thread);
        }
        let mut threads = Threads { gateway, handles: handles.into(), acceptors: Vec::new() };
        for (thread, listener) in
            threads.handles.iter().flat_map(|thread| listeners.iter().map(move |listener| (thread, listener)))
        {
            let _on_that_thread = thread.runtime.enter();
            let socket = tokio::net::TcpStream::from_std(OwnedFd::from(listener.socket.try_clone()?).into())?;
            threads.acceptors.push(Task::spawn(accept::run(socket, listener.tls, threads.handles.clone())));
        }
        tokio::spawn(report_stuck_threads(threads.handles.clone()));
        Ok(threads)
    }

    /// Returns once every thread has run a task.
    pub fn ping(&self) -> impl Future<Output = ()> + Send + use<> {
        ping(&self.handles)
    }

    /// Accepts no more, and waits for the open connections to end, for at most `timeout`.
    pub async fn drain(mut self, timeout: Duration) {
        self.acceptors.clear();
        let emptied = async {
            // A stuck thread must not keep the others from draining.
            let _ = tokio::time::timeout(PING_EVERY, self.ping()).await;
            self.gateway.start_draining();
            self.handles.iter().for_each(|thread| thread.worker.drain.notify_waiters());
            while self.gateway.connections.count() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(timeout, emptied).await;
    }
}

fn ping(handles: &[&'static ThreadHandle]) -> impl Future<Output = ()> + Send + use<> {
    let pings: Vec<_> = handles.iter().map(|thread| thread.runtime.spawn(async {})).collect();
    async { _ = futures_util::future::join_all(pings).await }
}

async fn report_stuck_threads(handles: Arc<[&'static ThreadHandle]>) {
    loop {
        tokio::time::sleep(PING_EVERY).await;
        let mut answered = std::pin::pin!(ping(&handles));
        if tokio::time::timeout(STUCK_AFTER, &mut answered).await.is_err() {
            tracing::error!("a serving thread is stuck");
            health::report(health::SERVING_THREADS, "one is stuck");
            answered.await;
            health::clear(health::SERVING_THREADS);
        }
    }
}
