//! Carries a draw through: fetches its beacon, and makes the offers that are owed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, select_ok};

use crate::clock;
use crate::domain::entries::beacon::{Beacon, CHAIN};
use crate::ledger::Ledger;
use crate::ledger::sales::SaleRow;
use crate::tasks::{self, repeat};

const OFFER_TICK: Duration = Duration::from_millis(100);
const BEACON_TICK: Duration = Duration::from_secs(1);
const RELAY_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_REPLY_BYTES: usize = 4096;

pub fn spawn(ledger: &Arc<Ledger>) {
    let (offering, fetching) = (ledger.clone(), ledger.clone());
    tokio::spawn(repeat("making offers", OFFER_TICK, move || make_offers(offering.clone())));
    tokio::spawn(repeat("fetching a draw's beacon", BEACON_TICK, move || fetch_beacons(fetching.clone())));
}

/// Each sale gets one step at a time, and one that fails does not stop the others.
async fn make_offers(ledger: Arc<Ledger>) -> Result<()> {
    loop {
        let sales = ledger.active_sales().await?;
        let owing = sales.iter().filter(|sale| sale.owes_offers(clock::wall()));
        let results = join_all(owing.map(|sale| ledger.make_offers(&sale.id))).await;
        if results.is_empty() {
            return Ok(());
        }
        results.into_iter().collect::<Result<()>>()?;
    }
}

async fn fetch_beacons(ledger: Arc<Ledger>) -> Result<()> {
    let Some(config) = ledger.config.load_full().filter(|config| config.sales.iter().any(|sale| sale.terms.beacon))
    else {
        return Ok(());
    };
    let fetch = async |SaleRow { id, terms, state, .. }: SaleRow| {
        let is_waiting = state.line.drawn.is_some() && state.line.draw(&terms).is_none();
        let due = state.line.beacon(&terms).filter(|beacon| is_waiting && beacon.time() <= clock::wall());
        let (Some(due), Some(sale)) = (due, config.sale(&id).filter(|sale| sale.terms.beacon)) else { return Ok(()) };
        let client = tasks::http_client(RELAY_TIMEOUT).build()?;
        // The relays need no trust, so the first genuine answer is taken.
        let asking = sale.relays.iter().map(|relay| Box::pin(ask_relay(&client, relay, due.round)));
        let (signed, _) = select_ok(asking).await.with_context(|| format!("round {} for `{id}`", due.round))?;
        ledger.mix_beacon(&id, signed).await
    };
    join_all(ledger.active_sales().await?.into_iter().map(fetch)).await.into_iter().collect()
}

async fn ask_relay(client: &reqwest::Client, relay: &reqwest::Url, round: u64) -> Result<Beacon> {
    let url = format!("{}/{CHAIN}/public/{round}", relay.as_str().trim_end_matches('/'));
    let signed: Beacon = serde_json::from_slice(&tasks::fetch(client.get(url), MOST_REPLY_BYTES).await?)?;
    ensure!(signed.round == round && signed.randomness().is_some(), "a relay's answer is not signed by the chain");
    Ok(signed)
}
