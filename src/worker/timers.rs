//! What the passing of time does to the ledger: expiry, waves, turns, and the end of a sale.
//! All of it follows from stored times, so a restart loses nothing and any worker may do it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::clock;
use crate::ledger::HEARTBEAT;
use crate::ledger::Ledger;
use crate::tasks::repeat;

const EXPIRY_TICK: Duration = Duration::from_millis(100);
const SALE_TICK: Duration = Duration::from_millis(200);

/// With `retire`, finished sales are marked here; with Redis that waits until their keys are gone.
pub fn spawn(ledger: &Arc<Ledger>, retire: bool) {
    let expiring = ledger.clone();
    tokio::spawn(repeat("expiring orders", EXPIRY_TICK, move || expire(expiring.clone())));
    let beating = ledger.clone();
    tokio::spawn(repeat("the ledger's heartbeat", HEARTBEAT, move || beat(beating.clone())));
    let ticking = ledger.clone();
    tokio::spawn(repeat("moving sales on", SALE_TICK, move || tick(ticking.clone(), retire)));
}

async fn beat(ledger: Arc<Ledger>) -> Result<()> {
    ledger.heartbeat(clock::wall()).await
}

async fn expire(ledger: Arc<Ledger>) -> Result<()> {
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
