//! The lane's work on one request: from its bytes to its reply's, with no I/O and no allocation.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::head::{self, MOST_HEADERS, Parsed};
use crate::config::Config;
use crate::domain::time::Now;
use crate::edge::Gateway;
use crate::edge::precheck::{self, Outcome};
use crate::edge::proxy::Handoff;
use crate::edge::reply::exchange::Exchange;
use crate::edge::reply::prepared::{Prepared, PreparedReply, write_field, write_status};
use crate::gate::reply::{Kind, Reply};
use crate::gate::request::facts::{Facts, Peer};
use crate::gate::request::route;
use crate::gate::{Rules, StoreRequest};

/// A larger page is sent from the cache's own memory.
const MOST_COPIED: usize = 16 << 10;

pub struct Buffers<'a> {
    /// Replies not yet written to the socket.
    pub out: &'a mut Vec<u8>,
    pub body: &'a mut Vec<u8>,
}

/// How the reply is to be framed.
#[derive(Clone, Copy)]
pub struct Framing {
    pub head_only: bool,
    pub close: bool,
}

/// A request that waits for the store.
pub struct Waiting {
    pub exchange: Exchange,
    pub request: StoreRequest,
    pub framing: Framing,
}

pub enum Answer {
    NeedMore,
    /// The reply is in `out`. If there is a `page`, its body must be sent next.
    Written {
        used: usize,
        close: bool,
        page: Option<Arc<Prepared>>,
    },
    /// The refusal is in `out`, and nothing more can be read from this connection.
    Broken,
    Waiting {
        used: usize,
        waiting: Box<Waiting>,
    },
    ForProxy(Box<Handoff>),
}

pub fn answer(
    gateway: &'static Gateway,
    rules: &Arc<Rules>,
    peer: Peer,
    input: &[u8],
    now: Now,
    buffers: &mut Buffers<'_>,
) -> Answer {
    let config = &*rules.config;
    let mut room = [const { MaybeUninit::uninit() }; MOST_HEADERS];
    let head = match head::parse(input, config.bounds.header.0, &mut room) {
        Parsed::Plain(head) if !route::may_be_stream(head.method, head.target) => head,
        Parsed::Plain(head) => return for_proxy(Some(head.length), None),
        Parsed::Other { extent } => return for_proxy(extent, None),
        Parsed::Partial => return Answer::NeedMore,
        Parsed::Bad(refusal) => {
            let exchange = Exchange::start(now);
            let reply = exchange.refuse(refusal, buffers.body);
            write_reply(&exchange, reply, config, Framing { head_only: false, close: true }, buffers);
            return Answer::Broken;
        }
    };
    let facts = Facts::gather(config, peer, head.method, head.target, head.fields());
    let mut exchange = Exchange::start(now);
    let framing = Framing { head_only: head.method == "HEAD", close: head.close || gateway.is_draining() };
    let (used, close, mut large) = (head.length, framing.close, None);
    match precheck::run(gateway, rules, &facts, || head.fields(), false, &mut exchange, buffers.body) {
        Outcome::Reply(reply) => write_reply(&exchange, reply, config, framing, buffers),
        Outcome::Prepared(reply) => large = write_prepared(&exchange, reply, framing, buffers.out),
        Outcome::Store(request) => {
            return Answer::Waiting { used, waiting: Box::new(Waiting { exchange, request, framing }) };
        }
        Outcome::UnknownSession(_) => return for_proxy(Some(used), None),
        Outcome::Proxy => return for_proxy(Some(used), Some(exchange)),
    }
    Answer::Written { used, close, page: large }
}

fn for_proxy(extent: Option<usize>, checked: Option<Exchange>) -> Answer {
    Answer::ForProxy(Box::new(Handoff { extent, checked }))
}

pub fn write_reply(
    exchange: &Exchange,
    reply: Reply,
    config: &Config,
    framing: Framing,
    Buffers { out, body }: &mut Buffers<'_>,
) {
    write_status(reply.status, out);
    exchange.headers(
        reply,
        config,
        #[inline(always)]
        |name, value| write_field(name, value.bytes(), out),
    );
    if matches!(reply.kind, Kind::Html { .. }) {
        config.site.headers.iter().for_each(|(name, value)| write_field(name.as_str(), value.as_bytes(), out));
    }
    head::write_end((reply.kind != Kind::Preflight).then_some(body.len()), framing.close, exchange.started, out);
    if !framing.head_only {
        out.extend_from_slice(body);
    }
}

/// Returns the reply if its body is too large to copy, and must be sent after `out`.
fn write_prepared(
    exchange: &Exchange,
    reply: PreparedReply,
    framing: Framing,
    out: &mut Vec<u8>,
) -> Option<Arc<Prepared>> {
    out.extend_from_slice(&reply.head().http1);
    reply.age_seconds.iter().for_each(|age| write_field("age", itoa::Buffer::new().format(*age).as_bytes(), out));
    write_field("x-request-id", &exchange.id, out);
    head::write_end(reply.length(), framing.close, exchange.started, out);
    match reply.length()? {
        _ if framing.head_only => None,
        ..=MOST_COPIED => {
            out.extend_from_slice(&reply.prepared.body);
            None
        }
        _ => Some(reply.prepared),
    }
}
