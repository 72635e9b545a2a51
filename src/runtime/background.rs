//! Periodic work that needs both the rules and the store: the audit, the fleet's heartbeat, and sending
//! tallies for reports. Also the return of freed memory, and the alarm for an unlisted proxy.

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
use crate::telemetry::counts::REQUESTS;
use crate::telemetry::tally::TallySheet;

const TALLY_EVERY: Duration = Duration::from_secs(2);
const RETURN_MEMORY_EVERY: Duration = Duration::from_millis(500);
/// Few enough that an operator who tries the site sees the alarm.
const REQUESTS_TO_JUDGE: u64 = 20;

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
    tokio::spawn(watch_for_unlisted_proxy(fleet.clone()));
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

/// Behind such a proxy all buyers have one address, and so share its limits. Only the operator can say whom to trust.
async fn watch_for_unlisted_proxy(fleet: Arc<Fleet>) {
    let (mut all_before, mut proxied_before) = (0, 0);
    loop {
        tokio::time::sleep(TALLY_EVERY).await;
        let proxied = REQUESTS.total(|counts| &counts.by_unlisted_proxies);
        let all: u64 = REQUESTS.summary().codes.values().sum();
        if all - all_before >= REQUESTS_TO_JUDGE {
            let notice = "most requests come through a proxy that is not in `trusted_proxies`, so all its buyers share \
                          one address's limits";
            fleet.set_notice("proxy", (2 * (proxied - proxied_before) > all - all_before).then(|| notice.into()));
            (all_before, proxied_before) = (all, proxied);
        }
    }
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
