//! What the transport and Pingora's hooks tell each other during one request. Pingora has no parameter for it.

use std::cell::Cell;
use std::task::Poll;
use std::time::Duration;

use crate::clock;
use crate::edge::memory_budget::CloseSignal;
use crate::edge::reply::exchange::Exchange;
use crate::gate::request::facts::Peer;

/// Lets a timeout that can still answer the client come first.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);

pub struct Scope {
    pub peer: Peer,
    pub close: CloseSignal,
    /// The connection closes after this request.
    pub is_last: bool,
    /// Set if the transport has run the pre-check already.
    pub checked: Cell<Option<Exchange>>,
    /// Set while a hook waits for something that Pingora has no timeout for. Past it the request is dropped.
    pub deadline_ns: Cell<Option<u64>>,
    /// The client left, or its request could not be read.
    pub client_failed: Cell<bool>,
}

tokio::task_local! {
    pub static SCOPE: Scope;
}

pub fn set_deadline(deadline_ns: Option<u64>) {
    SCOPE.with(|scope| scope.deadline_ns.set(deadline_ns));
}

/// Poll this after the proxy, so that it sees every change of the deadline. Most requests never need a timer.
pub async fn deadline() {
    let mut timer = None;
    std::future::poll_fn(|cx| {
        let Some(deadline_ns) = SCOPE.with(|scope| scope.deadline_ns.get()) else { return Poll::Pending };
        let at = (clock::instant(deadline_ns) + DEADLINE_SLACK).into();
        let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)));
        timer.as_mut().reset(at);
        timer.as_mut().poll(cx)
    })
    .await;
}
