//! What the passing of time does to the ledger: expiry, waves, turns, and the end of a sale.
//! All of it follows from stored times, so a restart loses nothing and any worker may do it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::clock;
use crate::deduct::redis::link::Link;
use crate::domain::time::Millis;
use crate::ledger::HEARTBEAT;
use crate::ledger::Ledger;
use crate::tasks::repeat;

const EXPIRY_TICK: Duration = Duration::from_millis(100);
/// The time that a gateway has to note a payment in Redis.
const GATEWAY_TO_REDIS: Millis = 250;
const SALE_TICK: Duration = Duration::from_millis(200);

pub fn spawn(ledger: &Arc<Ledger>, link: Option<Arc<Link>>) {
    // With Redis, a finished sale is marked only once its keys are gone.
    let (expiring, retire) = (ledger.clone(), link.is_none());
    tokio::spawn(repeat("expiring orders", EXPIRY_TICK, move || expire(expiring.clone(), link.clone())));
    let beating = ledger.clone();
    tokio::spawn(repeat("the ledger's heartbeat", HEARTBEAT, move || beat(beating.clone())));
    let ticking = ledger.clone();
    tokio::spawn(repeat("moving sales on", SALE_TICK, move || tick(ticking.clone(), retire)));
}

async fn beat(ledger: Arc<Ledger>) -> Result<()> {
    ledger.heartbeat(clock::wall()).await
}

async fn expire(ledger: Arc<Ledger>, link: Option<Arc<Link>>) -> Result<()> {
    let by = clock::wall() - GATEWAY_TO_REDIS;
    // A payment that reached a gateway in time may still be on its way. While Redis is down, none is.
    let _in_transit = match link {
        Some(_) if !ledger.has_orders_due(by).await? => return Ok(()),
        Some(link) => Some(ledger.arrivals.add(link.oldest_in_transit(by).await.ok().flatten().unwrap_or(by))),
        None => None,
    };
    while ledger.expire_due(clock::wall()).await? {}
    Ok(())
}

async fn tick(ledger: Arc<Ledger>, retire: bool) -> Result<()> {
    for sale in ledger.active_sales().await? {
        let now = clock::wall();
        if now < sale.terms.closes && sale.terms.released_parts(now) > sale.state.released_parts {
            ledger.release_wave(&sale.id).await?;
        }
        if sale.state.line.is_due(&sale.terms, sale.is_selling() && !ledger.is_cut_off(now), now) {
            ledger.step_line(&sale.id).await?;
        }
        if retire && sale.is_finished(now) {
            ledger.retire(&sale.id).await?;
        }
    }
    Ok(())
}
