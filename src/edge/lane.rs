//! The fast lane: an HTTP/1.1 connection's loop. A refusal is one read, one decision and one write.
//!
//! Buffers belong to the thread, so an idle connection holds none. The lane reads every request's header
//! itself, under a deadline, and lends the socket to Pingora for whatever is not plain.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Sleep, timeout};

use super::answer::{self, Answer, Buffers, Waiting};
use super::cache::Page;
use super::conn::Socket;
use super::threads::Shift;
use super::{handover, send, wave};
use crate::clock::{self, Now};
use crate::gate::facts::Peer;

/// Pipelined requests wait while this much is unsent.
const MOST_UNSENT: usize = 64 << 10;
/// A draining process keeps an idle connection this long, for a request that is already on its way.
const DRAIN_GRACE_NS: u64 = 1_000_000_000;
const LINGER: Duration = Duration::from_secs(1);

thread_local!(static BODY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

pub struct Lane {
    shift: &'static Shift,
    socket: Socket,
    peer: Peer,
    /// Bytes read and not yet answered.
    unread: Vec<u8>,
    /// `unread` may start with a whole request.
    unread_is_new: bool,
    unsent: Vec<u8>,
    /// Its body follows `unsent`.
    page: Option<Arc<Page>>,
    deadline_ns: u64,
    /// When the timer will wake this task, once it is known to.
    armed_ns: Option<u64>,
    /// The deadline is that of a header, which more bytes do not put off.
    in_header: bool,
}

/// What follows once the replies so far are sent.
enum Turn {
    Read,
    Close,
    Linger,
    Errand(Box<Waiting>),
    Proxy(Option<usize>),
}

impl Lane {
    pub fn new(shift: &'static Shift, socket: Socket, peer: Peer, deadline_ns: u64) -> Lane {
        let (unread, unsent, page, armed_ns) = (Vec::new(), Vec::new(), None, None);
        Lane { shift, socket, peer, unread, unread_is_new: false, unsent, page, deadline_ns, armed_ns, in_header: true }
    }

    pub async fn run(mut self) -> Option<()> {
        let mut timer = pin!(tokio::time::sleep_until(clock::instant(self.deadline_ns).into()));
        let mut drain = pin!(self.shift.drain.notified());
        // A task's waker never changes, so one poll is enough.
        poll_fn(|cx| Poll::Ready(_ = drain.as_mut().poll(cx))).await;
        let mut turn = Turn::Read;
        loop {
            turn = match turn {
                Turn::Read => {
                    if !std::mem::take(&mut self.unread_is_new) {
                        poll_fn(|cx| self.poll_read(cx, timer.as_mut())).await?;
                    }
                    wave::next().await;
                    let turn = BODY.with_borrow_mut(|body| self.answer_all(body));
                    if !self.unsent.is_empty() {
                        wave::next().await;
                    }
                    turn
                }
                Turn::Errand(waiting) => Box::pin(self.finish(waiting)).await,
                Turn::Proxy(extent) => {
                    let unread = std::mem::take(&mut self.unread);
                    (self.socket, self.unread) =
                        Box::pin(handover::serve_h1(self.shift, self.socket, self.peer, unread, extent)).await?;
                    self.start_idling(clock::steady_ns());
                    Turn::Read
                }
                Turn::Linger => return Box::pin(self.linger()).await,
                Turn::Close => return self.close(),
            };
            if !poll_fn(|cx| Poll::Ready(self.write_at_once(cx))).await {
                Box::pin(self.send()).await?;
            }
        }
    }

    /// `None` when the client has gone or its time is up.
    fn poll_read(&mut self, cx: &mut Context<'_>, timer: Pin<&mut Sleep>) -> Poll<Option<()>> {
        match wave::poll_read(&mut self.socket, cx, &mut self.unread) {
            Poll::Ready(result) => Poll::Ready(result.ok()),
            Poll::Pending => self.poll_deadline(cx, timer).map(|()| self.close()),
        }
    }

    /// The timer is left alone while requests come, and moved on when it fires.
    fn poll_deadline(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        if self.shift.gateway.is_draining() && self.unread.is_empty() {
            self.deadline_ns = self.deadline_ns.min(clock::steady_ns() + DRAIN_GRACE_NS);
        }
        if self.armed_ns.is_some_and(|armed_ns| armed_ns <= self.deadline_ns) && !timer.is_elapsed() {
            return Poll::Pending;
        }
        if self.deadline_ns <= clock::steady_ns() {
            return Poll::Ready(());
        }
        timer.as_mut().reset(clock::instant(self.deadline_ns).into());
        self.armed_ns = Some(self.deadline_ns);
        // Out of budget, a timer would not take the waker.
        pin!(tokio::task::coop::unconstrained(timer)).poll(cx)
    }

    fn answer_all(&mut self, body: &mut Vec<u8>) -> Turn {
        let (gateway, now) = (self.shift.gateway, Now::read());
        let rules = gateway.rules.load();
        let mut buffers = Buffers { out: wave::borrow(&mut self.unsent), body };
        let mut done = 0;
        let turn = loop {
            match answer::answer(gateway, &rules, self.peer, &self.unread[done..], now, &mut buffers) {
                Answer::Written { used, close, page } => {
                    done += used;
                    (self.in_header, self.deadline_ns) = (false, now.steady_ns + rules.config.timeouts.idle.nanos());
                    if done == self.unread.len() || close || page.is_some() || buffers.out.len() > MOST_UNSENT {
                        (self.page, self.unread_is_new) = (page, done < self.unread.len());
                        break if close { Turn::Close } else { Turn::Read };
                    }
                }
                Answer::NeedMore => {
                    if !std::mem::replace(&mut self.in_header, true) {
                        self.deadline_ns = now.steady_ns + rules.config.timeouts.header.nanos();
                    }
                    // A client that never stops sending never lets the read wait for the timer.
                    break if now.steady_ns < self.deadline_ns { Turn::Read } else { Turn::Close };
                }
                Answer::Waiting { used, waiting } => {
                    done += used;
                    break Turn::Errand(waiting);
                }
                Answer::ForProxy { extent } => break Turn::Proxy(extent),
                Answer::Broken => break Turn::Linger,
            }
        };
        wave::consume(&mut self.unread, done);
        turn
    }

    /// Returns whether nothing is left to send. An error comes back when the rest is sent.
    fn write_at_once(&mut self, cx: &mut Context<'_>) -> bool {
        if self.page.is_some() {
            return false;
        }
        let written =
            if self.unsent.is_empty() { None } else { Some(Pin::new(&mut self.socket).poll_write(cx, &self.unsent)) };
        wave::consume(&mut self.unsent, if let Some(Poll::Ready(Ok(sent))) = written { sent } else { 0 });
        let mut is_flushed = || matches!(Pin::new(&mut self.socket).poll_flush(cx), Poll::Ready(Ok(())));
        self.unsent.is_empty() && (written.is_none() || !self.peer.tls || is_flushed())
    }

    async fn send(&mut self) -> Option<()> {
        let patience = self.shift.gateway.rules.load().config.timeouts.write.0;
        send::all(&mut self.socket, &self.unsent, self.page.take().as_deref(), patience).await.ok()?;
        wave::consume(&mut self.unsent, usize::MAX);
        self.start_idling(clock::steady_ns());
        Some(())
    }

    fn start_idling(&mut self, now_ns: u64) {
        self.deadline_ns = now_ns + self.shift.gateway.rules.load().config.timeouts.idle.nanos();
        (self.in_header, self.unread_is_new) = (false, !self.unread.is_empty());
    }

    async fn finish(&mut self, mut waiting: Box<Waiting>) -> Turn {
        let mut body = Vec::with_capacity(192);
        let reply = waiting.exchange.run(self.shift.gateway, &waiting.errand, &mut body).await;
        waiting.framing.close |= self.shift.gateway.is_draining();
        self.start_idling(clock::steady_ns());
        let mut buffers = Buffers { out: wave::borrow(&mut self.unsent), body: &mut body };
        answer::write_reply(&waiting.exchange, reply, &waiting.errand.rules.config, waiting.framing, &mut buffers);
        let turn = if waiting.framing.close { Turn::Close } else { Turn::Read };
        drop((waiting, body));
        wave::next().await;
        turn
    }

    /// TLS says goodbye, if that needs no waiting.
    fn close(&mut self) -> Option<()> {
        if self.peer.tls {
            let _ = self.socket.shutdown().now_or_never();
        }
        None
    }

    /// Closing with bytes unread resets the connection, and the client may never see why it was refused.
    async fn linger(&mut self) -> Option<()> {
        let discard = async {
            self.socket.shutdown().await.ok()?;
            let mut unwanted = (&mut self.socket).take(1 << 20);
            tokio::io::copy(&mut unwanted, &mut tokio::io::sink()).await.ok().map(drop)
        };
        timeout(LINGER, discard).await.ok()?
    }
}
