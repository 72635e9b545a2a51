//! Lends one request to Pingora's proxy, with a deadline that its hooks can move.

use std::cell::Cell;
use std::task::Poll;
use std::time::Duration;

use pingora::apps::{HttpServerApp, ReusedHttpStream};
use pingora::protocols::http::ServerSession;
use tokio::io::AsyncWriteExt;

use super::conn::{Lent, Socket};
use super::threads::Shift;
use crate::clock;
use crate::gate::facts::Peer;

/// Lets a header and a small body leave in one packet.
const WRITE_BUFFER: usize = 16 << 10;
/// Lets a timeout that can still answer the client come first.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);

pub struct Loan {
    pub peer: Peer,
    /// The connection closes after this request.
    pub is_last: bool,
    /// Set while a hook waits for something that Pingora has no timeout for. Past it the request is dropped.
    pub deadline_ns: Cell<Option<u64>>,
    /// The client left, or its request could not be read.
    pub client_failed: Cell<bool>,
}

tokio::task_local! {
    /// What the proxy's hooks know of the connection.
    pub static LOAN: Loan;
}

/// `unread` starts with a whole header. Returns the socket, if it stays open, and what follows the request.
///
/// Pingora is shown the request's `extent` and no more. Without one it is shown everything, and the
/// connection ends with this request. So the lane never has to agree with it on where a body ends.
pub async fn serve_h1(
    shift: &'static Shift,
    socket: Socket,
    peer: Peer,
    mut unread: Vec<u8>,
    extent: Option<usize>,
) -> Option<(Socket, Vec<u8>)> {
    let patience = shift.gateway.rules.load().config.timeouts.write.0;
    let mut lent = Lent::new(socket, WRITE_BUFFER, patience);
    if let Some(extent) = extent {
        lent.fence(extent.saturating_sub(unread.len()), unread.split_off(extent.min(unread.len())));
    }
    let mut session = ServerSession::new_http1(Box::new(lent));
    session.set_pipelined_prefix(bytes::Bytes::from(unread).into());
    let (stream, _) = serve(shift, session, peer, extent.is_none()).await.0?.consume();
    let mut lent = stream.into_any().downcast::<Lent>().ok()?;
    lent.flush().await.ok()?;
    lent.give_back()
}

/// Also tells whether the client failed.
pub async fn serve(
    shift: &'static Shift,
    mut session: ServerSession,
    peer: Peer,
    is_last: bool,
) -> (Option<ReusedHttpStream>, bool) {
    let timeouts = shift.gateway.rules.load().config.timeouts;
    // Pingora's timeout spans a whole write. On HTTP/1 the socket's own looks at progress.
    session.set_write_timeout(session.is_http2().then_some(timeouts.write.0));
    session.set_read_timeout(Some(timeouts.body.0));
    let shutdown = shift.shutdown.subscribe();
    let served = async {
        let reused = tokio::select! {
            biased;
            reused = shift.proxy.process_new_http(session, &shutdown) => reused,
            () = deadline() => None,
        };
        (reused, LOAN.with(|loan| loan.client_failed.get()))
    };
    LOAN.scope(Loan { peer, is_last, deadline_ns: None.into(), client_failed: false.into() }, served).await
}

/// Polled after the proxy each time, so it sees every change of the deadline. Most requests never need a timer.
async fn deadline() {
    let mut timer = None;
    std::future::poll_fn(|cx| {
        let Some(deadline_ns) = LOAN.with(|loan| loan.deadline_ns.get()) else { return Poll::Pending };
        let at = (clock::instant(deadline_ns) + DEADLINE_SLACK).into();
        let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)));
        timer.as_mut().reset(at);
        timer.as_mut().poll(cx)
    })
    .await;
}
