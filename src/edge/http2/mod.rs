//! An HTTP/2 connection's loop. Pingora checks each stream. A refusal or a cached page is then answered in the loop,
//! and only a request that has to wait gets a task.

mod buffer_pool;
mod buffered_io;
mod own_waker;
mod tasks;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};

use pingora::protocols::Digest;
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::{self, H2Accept, HttpSession};
use tokio::time::Instant;

use self::buffered_io::BufferedIo;
pub use self::buffered_io::POLLS_PER_BATCH;
use self::own_waker::only_when_woken;
use self::tasks::{Ending, TaskMemory, Tasks, WaitsFor, Work};
use super::precheck::{self, Outcome};
use super::reply::exchange::Exchange;
use super::session;
use super::socket::Socket;
use super::worker_thread::{SAFE_FOR, WorkerThread, reclaimed};
use crate::clock;
use crate::domain::codes::Check;
use crate::domain::time::Now;
use crate::gate::reply::Refusal;
use crate::gate::request::facts::Peer;

const MOST_STREAMS: u32 = 100;
/// A reset frees a stream at once, but our task for it may go on. This bounds a flood of resets.
const MOST_TASKS: usize = 2 * MOST_STREAMS as usize;
/// Pingora's own loop allows as many.
const MOST_MALFORMED: usize = 32;

/// Lets an upload run at 10 MB/s over a round trip of 200 ms. A connection gets it only when it has a large body to
/// send, because the client can make us buffer a whole window.
const LARGE_WINDOW: u32 = 2 << 20;
const DEFAULT_WINDOW: usize = 65_535;

/// A connection that has asked for nothing of the site for this long has loaded its page.
const LOADING_NS: u64 = 1_000_000_000;

/// A reset request may already have cost the origin work. Past this many, a client may abandon only half of its requests.
const MOST_ABANDONED: usize = 200;

pub async fn serve(thread: &'static WorkerThread, socket: Socket, peer: Peer) -> Option<()> {
    let timeout = thread.gateway.rules.load().config.timeouts.write.0;
    let (_counted, tasks) = (thread.gateway.connections.http2.try_acquire(usize::MAX), Arc::new(Tasks::default()));
    let (opened, own_tasks, close) = (Instant::now(), Arc::downgrade(&tasks), tasks.close.clone());
    let is_holder = || own_tasks.upgrade().is_some_and(|tasks| tasks.is_holder.load(Relaxed));
    let is_spared = || opened.elapsed() < SAFE_FOR || is_holder();
    let evicted = async {
        tokio::select! {
            () = thread.evictions.chosen(is_spared) => {}
            () = reclaimed(&close, is_holder) => {}
        }
    };
    tokio::select! {
        biased;
        served = buffered_io::run(socket, timeout, |io| accept_streams(thread, io, peer, tasks)) => served,
        () = only_when_woken(evicted) => None,
    }
}

async fn accept_streams(thread: &'static WorkerThread, io: BufferedIo, peer: Peer, tasks: Arc<Tasks>) -> Option<()> {
    let (timeouts, header_size) = {
        let config = &thread.gateway.rules.load().config;
        (config.timeouts, config.bounds.header.0)
    };
    let mut options = server::default_h2_options();
    options.max_concurrent_streams(MOST_STREAMS).max_header_list_size(header_size as u32);
    // A browser that leaves a page cancels all its requests at once.
    options.max_pending_accept_reset_streams(MOST_TASKS).initial_window_size(LARGE_WINDOW);
    let mut deadline = Instant::now() + timeouts.header.0;
    let handshake = server::handshake(Box::new(io), Some(options));
    let mut connection = tokio::time::timeout_at(deadline, handshake).await.ok()?.ok()?;

    let digest = Arc::new(Digest::default());
    let mut timer = pin!(tokio::time::sleep_until(deadline));
    let mut notice = pin!(only_when_woken(thread.http2_notice.notified()));
    let (mut streams, mut malformed, mut closing) = (0, 0, false);
    let (mut large_window, mut loaded_ns) = (None, clock::steady_ns());
    loop {
        if !closing && thread.gateway.is_draining() {
            connection.graceful_shutdown();
            closing = true;
        }
        let accepted = tokio::select! {
            biased;
            accepted = HttpSession::from_h2_conn(&mut connection, digest.clone()) => accepted.ok()??,
            () = &mut notice, if !closing => {
                notice.set(only_when_woken(thread.http2_notice.notified()));
                // Memory is short, or the process drains. The browser resumes its session at its next poll.
                let only_polls = streams > 0 && Arc::strong_count(&tasks) == 1 && clock::steady_ns() > loaded_ns + LOADING_NS;
                if only_polls && !tasks.is_holder.load(Relaxed) {
                    connection.graceful_shutdown();
                    closing = true;
                }
                continue;
            }
            () = &mut timer => {
                // The end of a task's reply may still be on its way out.
                if let ended_ns @ 1.. = tasks.last_end_ns.load(Relaxed) {
                    deadline = deadline.max(Instant::from(clock::instant(ended_ns)) + timeouts.idle.0);
                }
                if Arc::strong_count(&tasks) > 1 {
                    deadline = Instant::now() + timeouts.idle.0;
                } else if deadline <= timer.deadline() {
                    // GOAWAY tells the client which requests it may safely send again.
                    connection.abrupt_shutdown(h2::Reason::NO_ERROR);
                    return futures_util::FutureExt::now_or_never(connection.accept()).map(drop);
                }
                timer.as_mut().reset(deadline);
                continue;
            }
        };
        let H2Accept::Session(stream) = accepted else {
            malformed = Some(malformed + 1).filter(|count| *count < MOST_MALFORMED)?;
            continue;
        };
        streams += 1;
        if tasks.abandoned.load(Relaxed) > MOST_ABANDONED.max(streams / 2) {
            return None;
        }
        if large_window.is_none() && has_large_body(&stream) {
            let config = &thread.gateway.rules.load().config;
            let client = config.policy.address_key(session::facts(config, peer, stream.req_header()).client);
            large_window = thread.gateway.connections.large_windows.try_acquire(client);
            large_window.iter().for_each(|_| connection.set_target_window_size(LARGE_WINDOW));
        }
        let now = clock::now();
        deadline = Instant::from(clock::instant(now.steady_ns)) + timeouts.idle.0;
        if deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        if !stream.req_header().raw_path().starts_with(thread.gateway.rules.load().config.prefix.as_bytes()) {
            loaded_ns = now.steady_ns;
        }
        let Some((work, memory)) = start(thread, &tasks, stream, peer, now) else { continue };
        Some(tasks.clone()).filter(|tasks| Arc::strong_count(tasks) <= MOST_TASKS)?.spawn(work, memory);
    }
}

fn has_large_body(stream: &HttpSession) -> bool {
    !stream.is_body_done() && session::declared_length(stream.req_header()).is_none_or(|length| length > DEFAULT_WINDOW)
}

/// Returns what is left to do, if anything.
fn start(
    thread: &'static WorkerThread,
    tasks: &Tasks,
    stream: HttpSession,
    peer: Peer,
    now: Now,
) -> Option<(Work, TaskMemory)> {
    let (gateway, mut stream) = (thread.gateway, ServerSession::new_http2(stream));
    let has_body = !stream.is_body_done();
    let (rules, request) = (gateway.rules.load(), stream.req_header());
    let (mut exchange, mut body) = (Exchange::start(now), Vec::with_capacity(192));
    let mut outcome = Outcome::Proxy;
    if !has_body {
        let facts = session::facts(&rules.config, peer, request);
        outcome = precheck::run(gateway, &rules, &facts, || session::fields(request), false, &mut exchange, &mut body);
    }
    let waits_for = match outcome {
        Outcome::Proxy | Outcome::UnknownSession(_) => WaitsFor::Proxy,
        Outcome::Store(_) => WaitsFor::Store,
        Outcome::Reply(_) | Outcome::Prepared(_) => WaitsFor::Client,
    };
    let memory = tasks.reserve(gateway, peer, request, has_body, waits_for);
    let memory = match (waits_for, memory) {
        (WaitsFor::Proxy, Some(memory)) => {
            let checked = (!has_body && matches!(outcome, Outcome::Proxy)).then_some(exchange);
            let close = tasks.close.clone();
            let work = Box::pin(async move {
                let served = thread.proxy.serve(stream, peer, close, false, checked).await;
                Ending { is_abandoned: served.client_failed, is_holder: false }
            });
            return Some((work, memory));
        }
        (WaitsFor::Proxy | WaitsFor::Store, None) => {
            outcome = Outcome::Reply(exchange.refuse(Refusal::unavailable(Check::InFlight), &mut body));
            None
        }
        (_, memory) => memory,
    };
    let mut work: Work = Box::pin(async move {
        stream.set_write_timeout(Some(rules.config.timeouts.write.0));
        // A failure means that the client has gone.
        let _ = session::respond(gateway, &rules, &mut exchange, outcome, body, &mut stream).await;
        Ending { is_abandoned: false, is_holder: exchange.is_for_holder }
    });
    // Without memory, a reply that cannot leave at once is dropped, which resets its stream.
    work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending().then_some(work).zip(memory)
}
