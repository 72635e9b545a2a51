//! The lane's work on one request: from its bytes to its reply's, with no I/O and no allocation.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::Gateway;
use super::exchange::{Exchange, Next};
use super::head::{self, MOST_HEADERS, Parsed};
use super::page::{Fresh, Prepared};
use crate::clock::Now;
use crate::config::Config;
use crate::gate::facts::{Facts, Peer};
use crate::gate::reply::{Kind, Reply};
use crate::gate::{Errand, Rules, route};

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

pub struct Waiting {
    pub exchange: Exchange,
    pub errand: Errand,
    pub framing: Framing,
}

pub enum Answer {
    NeedMore,
    /// The reply is in `out`, but for the body of `page`, which must follow it.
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
    ForProxy {
        extent: Option<usize>,
    },
}

pub fn answer(
    gateway: &Gateway,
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
        Parsed::Plain(head) => return Answer::ForProxy { extent: Some(head.length) },
        Parsed::Other { extent } => return Answer::ForProxy { extent },
        Parsed::Partial => return Answer::NeedMore,
        Parsed::Bad(refusal) => {
            let exchange = Exchange::start(now);
            let reply = exchange.refuse(refusal, buffers.body);
            write_reply(&exchange, reply, config, Framing { head_only: false, close: true }, buffers);
            return Answer::Broken;
        }
    };
    let facts = Facts::gather(config, peer, head.method, head.target, head.fields());
    let is_api = route::under_prefix(head.target, &config.prefix).is_some();
    let page = if is_api { None } else { Fresh::find(gateway, config, &facts, || head.fields(), now) };
    if (!is_api && page.is_none()) || (config.listen.redirect && !facts.https) {
        return Answer::ForProxy { extent: Some(head.length) };
    }

    let mut exchange = Exchange::start(now);
    let framing = Framing { head_only: head.method == "HEAD", close: head.close || gateway.is_draining() };
    let (used, close, mut large) = (head.length, framing.close, None);
    match (exchange.ask_gate(gateway, rules, &facts, buffers.body), page) {
        (Next::Reply(reply), _) => write_reply(&exchange, reply, config, framing, buffers),
        (Next::Errand(errand), _) => {
            return Answer::Waiting { used, waiting: Box::new(Waiting { exchange, errand, framing }) };
        }
        (Next::Asset(asset), _) => large = write_page(&exchange, asset, framing, buffers.out),
        (Next::Site, Some(page)) => {
            exchange.end_with_hit(&page);
            large = write_page(&exchange, page, framing, buffers.out);
        }
        (Next::Site, None) => return Answer::ForProxy { extent: Some(used) },
    }
    Answer::Written { used, close, page: large }
}

pub fn write_reply(
    exchange: &Exchange,
    reply: Reply,
    config: &Config,
    framing: Framing,
    Buffers { out, body }: &mut Buffers<'_>,
) {
    head::write_status(reply.status, out);
    exchange.headers(
        reply,
        config,
        #[inline(always)]
        |name, value| head::write_field(name, value, out),
    );
    head::write_end((reply.kind != Kind::Preflight).then_some(body.len()), framing.close, exchange.started, out);
    if !framing.head_only {
        out.extend_from_slice(body);
    }
}

fn write_page(exchange: &Exchange, fresh: Fresh, framing: Framing, out: &mut Vec<u8>) -> Option<Arc<Prepared>> {
    out.extend_from_slice(&fresh.top().http1);
    fresh.age_seconds.iter().for_each(|age| head::write_field("age", itoa::Buffer::new().format(*age).as_bytes(), out));
    head::write_field("x-request-id", &exchange.id, out);
    head::write_end(fresh.length(), framing.close, exchange.started, out);
    match fresh.length()? {
        _ if framing.head_only => None,
        ..=MOST_COPIED => {
            out.extend_from_slice(&fresh.reply.body);
            None
        }
        _ => Some(fresh.reply),
    }
}
