//! Periodic work that needs both the rules and the store: the audit, the fleet's heartbeat, and sending
//! tallies for reports. Also the return of freed memory.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::admin::Fleet;
use crate::deduct::redis::fleet_limits::{ALONE_FOR, HEARTBEAT_EVERY};
use crate::domain::ids::{OrderId, SaleId};
use crate::edge::Gateway;
use crate::tasks::{repeat, supervise};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::tally::TallySheet;

const TALLY_EVERY: Duration = Duration::from_secs(2);
const RETURN_MEMORY_EVERY: Duration = Duration::from_millis(500);
const FIRST_AUDIT: Duration = Duration::from_secs(2);
const AUDIT_EVERY: Duration = Duration::from_secs(60);

pub struct Tallies {
    sent: foldhash::HashMap<SaleId, TallySheet>,
}

/// Returns the tallies, to be sent once more at the end.
pub fn start(gateway: &'static Gateway, fleet: Arc<Fleet>) -> Arc<Mutex<Tallies>> {
    let tallies = Arc::new(Mutex::new(Tallies { sent: Default::default() }));
    let sending = tallies.clone();
    tokio::spawn(repeat("sending tallies", TALLY_EVERY, move || {
        let tallies = sending.clone();
        async move {
            tallies.lock().await.send(gateway).await;
            Ok(())
        }
    }));
    tokio::spawn(supervise("the audit", move || audit(gateway, fleet.clone())));
    // The allocator would do it at a later free, and a thread that only refuses never frees anything.
    tokio::spawn(repeat("returning memory", RETURN_MEMORY_EVERY, || async {
        mimalloc::collect(false);
        Ok(())
    }));
    tallies
}

/// Returns once no other gateway can still think that it is alone.
pub async fn join_fleet(gateway: &'static Gateway) {
    let name = OrderId::generate(crate::clock::wall());
    let call = move || async move { gateway.service.store.heartbeat(&gateway.rules.load_full().config, name).await };
    let has_company = call().await.unwrap_or(false);
    tokio::spawn(repeat("the fleet's heartbeat", HEARTBEAT_EVERY, move || async move { call().await.map(drop) }));
    if has_company {
        tokio::time::sleep(ALONE_FOR).await;
    }
}

impl Tallies {
    pub async fn send(&mut self, gateway: &Gateway) {
        let rules = gateway.rules.load_full();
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
                Err(error) => tracing::warn!("sending the tally of `{id}`: {error:#}"),
            }
        }
        self.sent.retain(|id, _| rules.live_sales.contains_key(id));
    }
}

async fn audit(gateway: &'static Gateway, fleet: Arc<Fleet>) {
    let Some(ledger) = gateway.service.store.ledger() else { return };
    tokio::time::sleep(FIRST_AUDIT).await;
    let audit_all = async || {
        let mut results = Vec::new();
        for sale in ledger.active_sales().await? {
            match crate::worker::audit(&gateway.service.store, ledger, &sale.id).await {
                Ok(audit) => results.extend(audit),
                Err(error) => tracing::warn!("cannot audit `{}`: {error:#}", sale.id),
            }
        }
        METRICS.audit_ok.reset();
        for audit in results {
            fleet.note_audit(&audit);
            audit
                .problems
                .iter()
                .for_each(|problem| tracing::error!("the audit of `{}` failed: {problem}", audit.sale.id));
            if !audit.sale.id.is_practice() {
                METRICS.audit_ok.with_label_values(&[audit.sale.id.as_str()]).set(audit.ok.into());
            }
        }
        anyhow::Ok(())
    };
    loop {
        audit_all().await.unwrap_or_else(|error| tracing::warn!("cannot audit: {error:#}"));
        tokio::time::sleep(AUDIT_EVERY).await;
    }
}
