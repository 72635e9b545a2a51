//! The fast lane: an HTTP/1.1 connection's loop. A refusal is one read, one decision and one write.
//!
//! Buffers belong to the thread, so an idle connection holds none. The lane reads every request's header
//! itself, under a deadline, and lends the socket to Pingora for whatever is not plain.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Sleep, timeout};

use super::answer::{self, Answer, Buffers, Waiting};
use super::conn::Socket;
use super::handover;
use super::threads::Shift;
use crate::clock::{self, Now};
use crate::gate::facts::Peer;

const READ_SIZE: usize = 16 << 10;
/// Pipelined requests wait while this much is unsent.
const MOST_UNSENT: usize = 64 << 10;
/// A draining process keeps an idle connection this long, for a request that is already on its way.
const DRAIN_GRACE_NS: u64 = 1_000_000_000;
const LINGER: Duration = Duration::from_secs(1);

thread_local! {
    static SCRATCH: RefCell<(Box<[u8]>, Buffers)> = RefCell::new((vec![0; READ_SIZE].into(), Buffers::default()));
}

pub struct Lane {
    shift: &'static Shift,
    socket: Socket,
    peer: Peer,
    /// Bytes read and not yet answered.
    unread: Vec<u8>,
    /// `unread` may start with a whole request.
    unread_is_new: bool,
    deadline_ns: u64,
    /// The deadline is that of a header, which more bytes do not put off.
    in_header: bool,
}

/// What needs more than a moment.
enum Turn {
    Go,
    Close,
    Linger,
    Errand(Box<Waiting>),
    Proxy(Option<usize>),
    /// These bytes first, then the rest.
    Send(Box<(Vec<u8>, Bytes, Turn)>),
}

impl Lane {
    pub fn new(shift: &'static Shift, socket: Socket, peer: Peer, deadline_ns: u64) -> Lane {
        Lane { shift, socket, peer, unread: Vec::new(), unread_is_new: false, deadline_ns, in_header: true }
    }

    pub async fn run(mut self) -> Option<()> {
        let mut timer = pin!(tokio::time::sleep_until(clock::instant(self.deadline_ns).into()));
        let mut drain = pin!(self.shift.drain.notified());
        let mut drain_is_watched = false;
        let mut turn = Turn::Go;
        loop {
            turn = match turn {
                Turn::Go => {
                    let next = poll_fn(|cx| {
                        if let Poll::Ready(turn) =
                            SCRATCH.with_borrow_mut(|(input, buffers)| self.poll_requests(cx, input, buffers))
                        {
                            return Poll::Ready(turn);
                        }
                        // A task's waker never changes, so once is enough.
                        if !std::mem::replace(&mut drain_is_watched, true) {
                            let _ = drain.as_mut().poll(cx);
                        }
                        self.poll_deadline(cx, timer.as_mut()).map(|()| Turn::Close)
                    });
                    next.await
                }
                Turn::Errand(waiting) => Box::pin(self.finish(waiting)).await,
                Turn::Send(sending) => Box::pin(self.send(sending)).await,
                Turn::Proxy(extent) => {
                    let unread = std::mem::take(&mut self.unread);
                    (self.socket, self.unread) =
                        Box::pin(handover::serve_h1(self.shift, self.socket, self.peer, unread, extent)).await?;
                    self.start_idling(clock::steady_ns());
                    Turn::Go
                }
                Turn::Linger => return Box::pin(self.linger()).await,
                Turn::Close if self.peer.tls => return self.socket.shutdown().now_or_never()?.ok(),
                Turn::Close => return None,
            };
        }
    }

    fn poll_requests(&mut self, cx: &mut Context<'_>, input: &mut [u8], buffers: &mut Buffers) -> Poll<Turn> {
        loop {
            let mut read = ReadBuf::new(input);
            if !std::mem::take(&mut self.unread_is_new) {
                let result = std::task::ready!(Pin::new(&mut self.socket).poll_read(cx, &mut read));
                if result.is_err() || read.filled().is_empty() {
                    return Poll::Ready(Turn::Close);
                }
            }
            let mut held = std::mem::take(&mut self.unread);
            let (turn, page) = if held.is_empty() {
                let (used, turn, page) = self.answer_all(read.filled(), buffers);
                self.unread = read.filled()[used..].to_vec();
                (turn, page)
            } else {
                held.extend_from_slice(read.filled());
                let (used, turn, page) = self.answer_all(&held, buffers);
                held.drain(..used);
                self.unread = if held.is_empty() { Vec::new() } else { held };
                (turn, page)
            };
            match self.write(cx, &mut buffers.out, page, turn) {
                Turn::Go => {}
                turn => return Poll::Ready(turn),
            }
        }
    }

    /// Returns the bytes used, what comes next, and any page that must follow the replies.
    fn answer_all(&mut self, input: &[u8], buffers: &mut Buffers) -> (usize, Turn, Option<Bytes>) {
        let (gateway, now) = (self.shift.gateway, Now::read());
        let rules = gateway.rules.load();
        let mut done = 0;
        while done < input.len() {
            match answer::answer(gateway, &rules, self.peer, &input[done..], now, buffers) {
                Answer::Written { used, close, rest } => {
                    done += used;
                    (self.in_header, self.deadline_ns) = (false, now.steady_ns + rules.config.timeouts.idle.nanos());
                    if close || rest.is_some() || buffers.out.len() > MOST_UNSENT {
                        self.unread_is_new = done < input.len();
                        return (done, if close { Turn::Close } else { Turn::Go }, rest);
                    }
                }
                Answer::NeedMore => {
                    if !std::mem::replace(&mut self.in_header, true) {
                        self.deadline_ns = now.steady_ns + rules.config.timeouts.header.nanos();
                    }
                    break;
                }
                Answer::Waiting { used, waiting } => return (done + used, Turn::Errand(waiting), None),
                Answer::ForProxy { extent } => return (done, Turn::Proxy(extent), None),
                Answer::Broken => return (input.len(), Turn::Linger, None),
            }
        }
        (done, Turn::Go, None)
    }

    /// Empties `out`. What the socket does not take at once goes into a [`Turn::Send`].
    fn write(&mut self, cx: &mut Context<'_>, out: &mut Vec<u8>, page: Option<Bytes>, then: Turn) -> Turn {
        if out.is_empty() {
            return then;
        }
        let socket = Pin::new(&mut self.socket);
        let sent = match if page.is_none() { socket.poll_write(cx, out) } else { Poll::Pending } {
            Poll::Ready(Ok(sent)) => sent,
            // An error comes back when the rest is sent.
            _ => 0,
        };
        let is_done = sent == out.len() && matches!(Pin::new(&mut self.socket).poll_flush(cx), Poll::Ready(Ok(())));
        let turn =
            if is_done { then } else { Turn::Send(Box::new((out[sent..].to_vec(), page.unwrap_or_default(), then))) };
        out.clear();
        turn
    }

    /// The timer is left alone while requests come, and moved on when it fires.
    fn poll_deadline(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        if self.shift.gateway.is_draining() && self.unread.is_empty() {
            self.deadline_ns = self.deadline_ns.min(clock::steady_ns() + DRAIN_GRACE_NS);
        }
        let deadline = clock::instant(self.deadline_ns).into();
        if deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        while timer.as_mut().poll(cx).is_ready() {
            if deadline <= timer.deadline() {
                return Poll::Ready(());
            }
            timer.as_mut().reset(deadline);
        }
        Poll::Pending
    }

    fn start_idling(&mut self, now_ns: u64) {
        self.deadline_ns = now_ns + self.shift.gateway.rules.load().config.timeouts.idle.nanos();
        (self.in_header, self.unread_is_new) = (false, !self.unread.is_empty());
    }

    async fn finish(&mut self, mut waiting: Box<Waiting>) -> Turn {
        let mut body = Vec::with_capacity(192);
        let reply = waiting.exchange.run(self.shift.gateway, &waiting.errand, &mut body).await;
        waiting.framing.close |= self.shift.gateway.is_draining();
        self.start_idling(waiting.exchange.started.steady_ns);
        let mut write = |cx: &mut Context<'_>, buffers: &mut Buffers| {
            buffers.body.clone_from(&body);
            answer::write_reply(&waiting.exchange, reply, &waiting.errand.rules.config, waiting.framing, buffers);
            self.write(cx, &mut buffers.out, None, if waiting.framing.close { Turn::Close } else { Turn::Go })
        };
        poll_fn(|cx| Poll::Ready(SCRATCH.with_borrow_mut(|(_, buffers)| write(cx, buffers)))).await
    }

    async fn send(&mut self, sending: Box<(Vec<u8>, Bytes, Turn)>) -> Turn {
        let (head, page, then) = *sending;
        let patience = self.shift.gateway.rules.load().config.timeouts.write.0;
        let mut rest = Buf::chain(&head[..], page);
        while rest.has_remaining() {
            if !matches!(timeout(patience, self.socket.write_buf(&mut rest)).await, Ok(Ok(1..))) {
                return Turn::Close;
            }
        }
        if !matches!(timeout(patience, self.socket.flush()).await, Ok(Ok(()))) {
            return Turn::Close;
        }
        self.start_idling(clock::steady_ns());
        then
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
