//! Lends one request to Pingora's proxy, with the deadline for its body that Pingora lacks.

use std::cell::Cell;

use pingora::apps::{HttpServerApp, ReusedHttpStream};
use pingora::protocols::http::ServerSession;
use tokio::io::AsyncWriteExt;

use super::conn::{Lent, Socket};
use super::threads::Shift;
use crate::gate::facts::Peer;

/// Lets a header and a small body leave in one packet.
const WRITE_BUFFER: usize = 16 << 10;

pub struct Loan {
    pub peer: Peer,
    /// The connection closes after this request.
    pub is_last: bool,
    pub body_is_read: Cell<bool>,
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
    session.set_write_timeout(Some(timeouts.write.0));
    session.set_read_timeout(None);
    let body_is_late = async {
        // First polled after the proxy, which by then knows of a request without a body.
        let is_read = || LOAN.with(|loan| loan.body_is_read.get());
        if !is_read() {
            tokio::time::sleep(timeouts.body.0).await;
        }
        if is_read() {
            std::future::pending::<()>().await;
        }
    };
    let shutdown = shift.shutdown.subscribe();
    let served = async {
        let reused = tokio::select! {
            biased;
            reused = shift.proxy.process_new_http(session, &shutdown) => reused,
            () = body_is_late => None,
        };
        (reused, LOAN.with(|loan| loan.client_failed.get()))
    };
    LOAN.scope(Loan { peer, is_last, body_is_read: false.into(), client_failed: false.into() }, served).await
}
