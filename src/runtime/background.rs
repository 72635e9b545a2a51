//! Periodic work that needs both the rules and the store: the audit, the fleet's heartbeat, and sending
//! tallies for reports. Also the return of freed memory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;

use crate::admin::Fleet;
use crate::deduct::bans;
use crate::deduct::redis::fleet_limits::{ALONE_FOR, HEARTBEAT_EVERY};
use crate::domain::ids::SaleId;
use crate::edge::Gateway;
use crate::tasks::{repeat, supervise};
use crate::telemetry::tally::TallySheet;

const TALLY_EVERY: Duration = Duration::from_secs(2);
const RETURN_MEMORY_EVERY: Duration = Duration::from_millis(500);

pub struct Tallies {
    sent: foldhash::HashMap<SaleId, TallySheet>,
}

/// Returns the tallies, to be sent once more at the end.
pub fn start(gateway: &'static Gateway, fleet: Arc<Fleet>) -> Arc<Mutex<Tallies>> {
    let tallies = Arc::new(Mutex::new(Tallies { sent: Default::default() }));
    let sending = tallies.clone();
    tokio::spawn(repeat("sending tallies", TALLY_EVERY, move || {
        let tallies = sending.clone();
        async move { tallies.lock().await.send(gateway).await }
    }));
    tokio::spawn(supervise(super::audits::AUDITING, move || super::audits::run(&gateway.service.store, fleet.clone())));
    tokio::spawn(repeat("following the bans", bans::POLL, move || {
        gateway.service.store.refresh_bans(&gateway.service.gate.bans)
    }));
    // The allocator would do it at a later free, and a thread that only refuses never frees anything.
    tokio::spawn(repeat("returning memory", RETURN_MEMORY_EVERY, || async {
        mimalloc::collect(false);
        Ok(())
    }));
    tallies
}

/// Returns once no other gateway can still think that it is alone.
pub async fn join_fleet(gateway: &'static Gateway) {
    let name = gateway.service.channel.id;
    let call = move || async move { gateway.service.store.heartbeat(&gateway.rules.load_full().config, name).await };
    let has_company = call().await.unwrap_or(false);
    tokio::spawn(repeat(
        "sending the fleet's heartbeat",
        HEARTBEAT_EVERY,
        move || async move { call().await.map(drop) },
    ));
    if has_company {
        tokio::time::sleep(ALONE_FOR).await;
    }
}

impl Tallies {
    pub async fn send(&mut self, gateway: &Gateway) -> Result<()> {
        let (rules, mut result) = (gateway.rules.load_full(), Ok(()));
        for (id, live) in &rules.live_sales {
            let sheet = live.tally.sheet();
            if sheet.requests.codes.is_empty() || self.sent.get(id) == Some(&sheet) {
                continue;
            }
            match gateway
                .service
                .store
                .send_tally(&live.sale, live.tally.source, &serde_json::json!(sheet).to_string())
                .await
            {
                Ok(()) => _ = self.sent.insert(id.clone(), sheet),
                Err(error) => result = Err(error.context(format!("`{id}`"))),
            }
        }
        self.sent.retain(|id, _| rules.live_sales.contains_key(id));
        result
    }
}
