//! Holds back a page's body from its first visitor until the cache has all of it. Otherwise that client
//! would set the pace of the fetch, and with it how long everyone else waits for the page.

use std::time::Duration;

use bytes::Bytes;
use pingora::cache::{CachePhase, NoCacheReason};
use pingora::protocols::http::{ServerSession, v2};
use pingora_proxy::Session;

use crate::edge::cache::byte_budget::{ByteBudget, Reserved};

#[derive(Default)]
pub struct Fill {
    held: Vec<u8>,
    /// Kept until the request ends, as the client may be slow to take what was held.
    room: Reserved,
    /// Taken from Pingora, whose write timeout would span all of the held body.
    http2_stream: Option<h2::SendStream<Bytes>>,
}

impl Fill {
    /// Takes `chunk`, or puts in its place all that may now be sent.
    pub fn pace(&mut self, session: &mut Session, room: &'static ByteBudget, chunk: &mut Option<Bytes>, is_last: bool) {
        if !is_last && matches!(session.cache.phase(), CachePhase::Miss | CachePhase::Expired) {
            if room.grow(&mut self.room, chunk.as_ref().map_or(0, Bytes::len)) {
                return self.held.extend_from_slice(&chunk.take().unwrap_or_default());
            }
            session.cache.disable(NoCacheReason::StorageError);
        }
        if self.held.is_empty() {
            return;
        }
        self.held.extend_from_slice(&chunk.take().unwrap_or_default());
        if let (true, ServerSession::H2(stream)) = (is_last, &mut *session.downstream_session) {
            self.http2_stream = stream.take_response_body_writer();
        }
        if self.http2_stream.is_none() {
            *chunk = Some(std::mem::take(&mut self.held).into());
        }
    }

    /// Sends what Pingora was not given. Dropping the stream after a failure resets it.
    pub async fn finish(&mut self, write_timeout: Duration) {
        if let Some(mut stream) = self.http2_stream.take() {
            let _ = v2::write_body(&mut stream, std::mem::take(&mut self.held).into(), true, Some(write_timeout)).await;
        }
    }
}
