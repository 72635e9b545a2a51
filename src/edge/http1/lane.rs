//! The lane: one HTTP/1.1 connection on the fast path. A refusal is one read, one decision and one write.
//!
//! A [batch](super::batch) takes it through those steps with the thread's buffers, so an idle connection has
//! neither a buffer nor a task. A request that must wait gets a task, which returns the lane to the thread's inbox.
//! The lane reads every request's header itself, and hands the socket to the proxy for whatever is not plain.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::answer::{self, Answer, Buffers, Waiting};
use super::inbox::Inbox;
use crate::clock;
use crate::config::file::Timeouts;
use crate::domain::time::Now;
use crate::edge::connections::ConnectionPermit;
use crate::edge::memory_budget::CloseSignal;
use crate::edge::proxy::Handoff;
use crate::edge::reply::prepared::Prepared;
use crate::edge::socket::{Socket, send};
use crate::edge::worker_thread::{WorkerThread, reclaimed};
use crate::gate::Rules;
use crate::gate::request::facts::Peer;

/// Pipelined requests wait while this much is unsent.
const MOST_UNSENT: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(1);

pub struct Lane {
    thread: &'static WorkerThread,
    inbox: &'static Inbox<Lane>,
    pub socket: Socket,
    peer: Peer,
    _permit: ConnectionPermit,
    /// Bytes read and not yet answered.
    unread: Vec<u8>,
    /// `unread` may start with a whole request.
    unread_is_new: bool,
    /// Replies that a task has written, or that the socket had no room for.
    unsent: Vec<u8>,
    /// A large page whose body must be sent after those replies.
    page: Option<Arc<Prepared>>,
    next: NextStep,
    pub deadline_ns: u64,
    /// The deadline is the header timeout, which further bytes do not extend.
    in_header: bool,
    /// It has been shown a held order, and is not evicted.
    pub is_holder: bool,
}

/// What follows once the replies so far are sent.
#[derive(Default)]
enum NextStep {
    #[default]
    Read,
    Close,
    Linger,
    Store(Box<Waiting>),
    Proxy(Box<Handoff>),
}

impl Lane {
    pub fn new(
        thread: &'static WorkerThread,
        inbox: &'static Inbox<Lane>,
        socket: Socket,
        peer: Peer,
        _permit: ConnectionPermit,
        deadline_ns: u64,
    ) -> Box<Lane> {
        Box::new(Lane {
            thread,
            inbox,
            socket,
            peer,
            _permit,
            unread: Vec::new(),
            unread_is_new: false,
            unsent: Vec::new(),
            page: None,
            next: NextStep::Read,
            deadline_ns,
            in_header: true,
            is_holder: false,
        })
    }

    /// Whether there is something to answer or send, whatever the client does next.
    pub fn has_work(&self) -> bool {
        self.unread_is_new || !self.unsent.is_empty()
    }

    pub fn idle_since_ns(&self, timeouts: &Timeouts) -> u64 {
        self.deadline_ns.saturating_sub(if self.in_header { timeouts.header } else { timeouts.idle }.nanos())
    }

    pub fn is_between_requests(&self) -> bool {
        self.unread.is_empty()
    }

    /// Reads what has arrived, which may be nothing. The end of the stream is an error.
    #[inline]
    pub fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        if self.has_work() { Ok(0) } else { self.socket.read_now(room) }
    }

    /// Adds to `buffers.out` all that is to be sent. `fresh` has just been read.
    pub fn answer(&mut self, rules: &Arc<Rules>, fresh: &[u8], now: Now, buffers: &mut Buffers<'_>) {
        let most_out = buffers.out.len() + MOST_UNSENT;
        if !self.unsent.is_empty() {
            buffers.out.extend_from_slice(&std::mem::take(&mut self.unsent));
        }
        if !matches!(self.next, NextStep::Read) || (fresh.is_empty() && !self.unread_is_new) {
            return;
        }
        if self.unread.is_empty() {
            let done = self.answer_all(rules, fresh, now, most_out, buffers);
            self.unread.extend_from_slice(&fresh[done..]);
        } else {
            let mut input = std::mem::take(&mut self.unread);
            input.extend_from_slice(fresh);
            let done = self.answer_all(rules, &input, now, most_out, buffers);
            if done < input.len() {
                input.drain(..done);
                self.unread = input;
            }
        }
    }

    /// Returns how much of `input` it has dealt with.
    fn answer_all(
        &mut self,
        rules: &Arc<Rules>,
        input: &[u8],
        now: Now,
        most_out: usize,
        buffers: &mut Buffers<'_>,
    ) -> usize {
        let mut done = 0;
        self.unread_is_new = false;
        self.next = loop {
            match answer::answer(self.thread.gateway, rules, self.peer, &input[done..], now, buffers) {
                Answer::Written { used, close, page } => {
                    done += used;
                    (self.in_header, self.deadline_ns) = (false, now.steady_ns + rules.config.timeouts.idle.nanos());
                    if done == input.len() || close || page.is_some() || buffers.out.len() > most_out {
                        (self.page, self.unread_is_new) = (page, done < input.len());
                        break if close { NextStep::Close } else { NextStep::Read };
                    }
                }
                Answer::NeedMore => {
                    if !std::mem::replace(&mut self.in_header, true) {
                        self.deadline_ns = now.steady_ns + rules.config.timeouts.header.nanos();
                    }
                    break NextStep::Read;
                }
                Answer::Waiting { used, waiting } => {
                    done += used;
                    break NextStep::Store(waiting);
                }
                Answer::ForProxy(handoff) => break NextStep::Proxy(handoff),
                Answer::Broken => break NextStep::Linger,
            }
        };
        done
    }

    /// Sends `replies`. Returns the lane if it is then ready for another request.
    #[inline]
    pub fn write(mut self: Box<Self>, replies: &[u8]) -> Option<Box<Lane>> {
        let sent = if replies.is_empty() || self.page.is_some() { 0 } else { self.socket.write_now(replies) };
        let is_sent = sent == replies.len() && (replies.is_empty() || self.socket.flush_now());
        if is_sent && matches!(self.next, NextStep::Read) {
            return Some(self);
        }
        self.move_to_task(&replies[sent..], is_sent);
        None
    }

    #[inline(never)]
    fn move_to_task(mut self: Box<Self>, unsent: &[u8], is_sent: bool) {
        self.unsent.extend_from_slice(unsent);
        match std::mem::take(&mut self.next) {
            NextStep::Close if is_sent => self.close(),
            next => _ = tokio::spawn(self.wait(is_sent, next)),
        }
    }

    /// Every purchase runs this future, so its large or rare parts are boxed to keep it small.
    async fn wait(mut self: Box<Self>, is_sent: bool, next: NextStep) -> Option<()> {
        let (evictions, is_holder) = (&self.thread.evictions, self.is_holder);
        if !is_sent {
            Box::pin(evictions.unless_chosen(is_holder, self.send())).await?;
        }
        match next {
            NextStep::Read => {}
            NextStep::Store(waiting) => self.finish(waiting).await,
            NextStep::Proxy(handoff) => {
                let (proxy, socket, peer, unread) = (&self.thread.proxy, self.socket, self.peer, self.unread);
                let served = async move {
                    let close = CloseSignal::default();
                    // An async function keeps a second copy of a future that it is given, and this one is large.
                    let serving = pin!(proxy.serve_http1(socket, peer, close.clone(), unread, *handoff));
                    tokio::select! {
                        biased;
                        served = evictions.unless_chosen(is_holder, serving) => served,
                        () = reclaimed(&close, || is_holder) => None,
                    }
                };
                (self.socket, self.unread) = Box::pin(served).await?;
                self.start_idling();
            }
            NextStep::Linger => return Box::pin(self.linger()).await,
            NextStep::Close => {
                self.close();
                return None;
            }
        }
        self.inbox.push(self);
        Some(())
    }

    async fn send(&mut self) -> Option<()> {
        let timeout = self.thread.gateway.rules.load().config.timeouts.write.0;
        send::all(&mut self.socket, &std::mem::take(&mut self.unsent), self.page.take().as_deref(), timeout)
            .await
            .ok()?;
        self.start_idling();
        Some(())
    }

    fn start_idling(&mut self) {
        self.deadline_ns = clock::steady_ns() + self.thread.gateway.rules.load().config.timeouts.idle.nanos();
        (self.in_header, self.unread_is_new) = (false, !self.unread.is_empty());
    }

    async fn finish(&mut self, mut waiting: Box<Waiting>) {
        let mut body = Vec::with_capacity(192);
        let reply = waiting.exchange.run(self.thread.gateway, &waiting.request, &mut body).await;
        self.is_holder |= waiting.exchange.is_for_holder;
        waiting.framing.close |= self.thread.gateway.is_draining();
        self.start_idling();
        self.unsent.reserve(512);
        let mut buffers = Buffers { out: &mut self.unsent, body: &mut body };
        answer::write_reply(&waiting.exchange, reply, &waiting.request.rules.config, waiting.framing, &mut buffers);
        self.next = if waiting.framing.close { NextStep::Close } else { NextStep::Read };
    }

    /// Sends TLS's `close_notify`, if that needs no waiting.
    pub fn close(&mut self) {
        if self.peer.tls {
            let _ = self.socket.shutdown().now_or_never();
        }
    }

    /// Closing with bytes unread resets the connection, and the client may never see why it was refused.
    async fn linger(&mut self) -> Option<()> {
        let discard = async {
            self.socket.shutdown().await.ok()?;
            let mut unwanted = (&mut self.socket).take(1 << 20);
            tokio::io::copy(&mut unwanted, &mut tokio::io::sink()).await.ok().map(drop)
        };
        tokio::time::timeout(LINGER, discard).await.ok()?
    }
}
