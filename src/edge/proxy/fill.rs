//! Holds back a page's body from its first visitor until the cache has all of it. Otherwise that client
//! would set the pace of the fetch, and with it how long everyone else waits for the page.

use std::time::Duration;

use bytes::Bytes;
use pingora::cache::{CachePhase, NoCacheReason};
use pingora::protocols::http::{ServerSession, v2};
use pingora_proxy::Session;

use super::buffers::ProxyBuffers;
use crate::edge::cache::StoredBody;
use crate::edge::cache::byte_budget::{ByteBudget, Reserved};

/// What a chunk costs beside its bytes, here and in the cache's list.
const BYTES_PER_CHUNK: usize = 192;

#[derive(Default)]
pub struct Fill {
    /// They share their memory with the chunks that the cache is collecting.
    held: Vec<Bytes>,
    length: usize,
    room: Reserved,
    stored: Option<StoredBody>,
    /// Taken from Pingora, whose write timeout would span all of the held body.
    http2_rest: Option<(h2::SendStream<Bytes>, Bytes)>,
}

impl Fill {
    /// Takes `chunk`, or puts in its place all that may now be sent.
    pub fn pace(
        &mut self,
        session: &mut Session,
        budget: &'static ByteBudget,
        buffers: &mut ProxyBuffers,
        chunk: &mut Option<Bytes>,
        is_last: bool,
    ) {
        let length = chunk.as_ref().map_or(0, Bytes::len);
        self.length += length;
        if !is_last && matches!(session.cache.phase(), CachePhase::Miss | CachePhase::Expired) {
            if self.stored.is_none() {
                self.stored = session.cache.maybe_cache_meta().and_then(|meta| meta.extensions().get().cloned());
            }
            if budget.grow(&mut self.room, length + BYTES_PER_CHUNK) {
                return self.held.extend(chunk.take());
            }
            session.cache.disable(NoCacheReason::StorageError);
        }
        // The lengths differ if the client asked for a range.
        let stored = self.stored.take().and_then(|stored| stored.get()).filter(|body| body.len() == self.length);
        if is_last {
            buffers.note_end(stored.is_some());
        }
        let (mut held, room) = (std::mem::take(&mut self.held), std::mem::take(&mut self.room));
        if held.is_empty() {
            *chunk = chunk.take().map(|chunk| buffers.attach(chunk));
            return;
        }
        held.extend(chunk.take());
        let body = buffers.attach(stored.unwrap_or_else(|| room.attach(held.concat())));
        let writer = match &mut *session.downstream_session {
            ServerSession::H2(stream) if is_last => stream.take_response_body_writer(),
            _ => None,
        };
        match writer {
            Some(writer) => self.http2_rest = Some((writer, body)),
            None => *chunk = Some(body),
        }
    }

    /// Sends what Pingora was not given. Dropping the stream after a failure resets it.
    pub async fn finish(&mut self, write_timeout: Duration) {
        if let Some((mut stream, body)) = self.http2_rest.take() {
            let _ = v2::write_body(&mut stream, body, true, Some(write_timeout)).await;
        }
    }
}
