//! Applies the setting `retention`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::clock;
use crate::ledger::Ledger;
use crate::tasks::repeat;

const CHECK_EVERY: Duration = Duration::from_secs(5);
/// A pause that lets other processes take the write lock.
const BETWEEN_BATCHES: Duration = Duration::from_millis(20);

pub fn spawn(ledger: &Arc<Ledger>) {
    let ledger = ledger.clone();
    tokio::spawn(repeat("applying `retention`", CHECK_EVERY, move || apply(ledger.clone())));
}

async fn apply(ledger: Arc<Ledger>) -> Result<()> {
    // Read anew for each batch, so that removing the setting stops the work.
    let before = || ledger.config.load().as_ref()?.retention.map(|span| clock::wall() - span.millis());
    let Some(at_start) = before() else { return Ok(()) };
    for sale in ledger.sales_past_retention(at_start).await? {
        tracing::info!("`{sale}` is past `retention`, so its users are being erased");
        while let Some(before) = before()
            && ledger.erase_batch_of_sale(&sale, before).await?
        {
            tokio::time::sleep(BETWEEN_BATCHES).await;
        }
    }
    while let Some(before) = before()
        && ledger.erase_batch_of_actions(before).await?
    {
        tokio::time::sleep(BETWEEN_BATCHES).await;
    }
    Ok(())
}
