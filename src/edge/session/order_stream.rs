//! Server-sent events: the caller's orders, whenever they change, until none can change by itself.

use std::time::{Duration, Instant};

use pingora::Result;
use pingora::http::ResponseHeader;
use pingora::protocols::http::ServerSession;

use super::{head, write};
use crate::domain::order::Status;
use crate::edge::Gateway;
use crate::edge::reply::exchange::Exchange;
use crate::gate::StoreRequest;
use crate::gate::reply::{Kind, Reply};
use crate::telemetry::counts::Path;

const STREAM_LIFE: Duration = Duration::from_secs(300);
/// How often a stream looks at an order that is about to be confirmed, and at one that awaits payment.
const QUEUED_POLL: Duration = Duration::from_millis(100);
const HELD_POLL: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(15);

pub async fn send(
    gateway: &Gateway,
    exchange: &Exchange,
    request: StoreRequest,
    session: &mut ServerSession,
) -> Result<()> {
    let (config, mut body) = (&request.rules.config, Vec::new());
    let (reply, mut orders) = match gateway.service.write_orders(&request, &mut body).await {
        Ok(found) => found,
        Err(refusal) => return write(exchange, exchange.refuse(refusal, &mut body), config, body, session).await,
    };
    exchange.end(reply, Path::Store, Some(&request.live));
    let mut header = ResponseHeader::from(head(exchange, Reply { kind: Kind::EventStream, ..reply }, config));
    if session.req_header().version == http::Version::HTTP_11 {
        header.insert_header(http::header::TRANSFER_ENCODING, "chunked")?;
    }
    session.write_response_header(Box::new(header)).await?;
    let (started, mut sent, mut sent_at) = (Instant::now(), Vec::new(), Instant::now());
    loop {
        if body != sent || sent_at.elapsed() > HEARTBEAT {
            let event = if body == sent { b":\n\n".to_vec() } else { [b"data: ", &body[..], b"\n\n"].concat() };
            session.write_response_body(event.into(), false).await?;
            sent.clone_from(&body);
            sent_at = Instant::now();
        }
        if !orders.iter().any(|order| order.status.is_unsettled())
            || started.elapsed() > STREAM_LIFE
            || gateway.is_draining()
        {
            return session.finish_body().await;
        }
        let is_fresh =
            started.elapsed() < 20 * QUEUED_POLL && orders.iter().any(|order| order.status == Status::Queued);
        if let Ok(read) =
            tokio::time::timeout(if is_fresh { QUEUED_POLL } else { HELD_POLL }, session.read_body_or_idle(true)).await
        {
            // The client has left.
            return read.map(drop);
        }
        if let Ok((_, now)) = gateway.service.write_orders(&request, &mut body).await {
            orders = now;
        }
    }
}
