//! The audit that every process with the ledger repeats in the background.

use std::sync::Arc;
use std::time::Duration;

use crate::admin::Fleet;
use crate::deduct::Store;
use crate::domain::ids::SaleId;
use crate::ledger::Ledger;
use crate::ledger::sales::SaleRow;
use crate::tasks::report;
use crate::telemetry::metrics::METRICS;

pub const AUDITING: &str = "auditing the sales";
/// Also the wait after a failure.
const FIRST: Duration = Duration::from_secs(2);
const EVERY: Duration = Duration::from_secs(60);
/// Of the sales that have not changed since a clean audit, so many are audited again in a round.
const UNCHANGED_PER_ROUND: usize = 4;

struct Audited {
    sale: SaleId,
    version: u64,
    is_clean: bool,
}

impl Audited {
    fn is_of(&self, sale: &SaleRow) -> bool {
        self.sale == sale.id && self.version == sale.state.version
    }
}

pub async fn run(store: &Store, fleet: Arc<Fleet>) {
    let Some(ledger) = store.ledger() else { return };
    tokio::time::sleep(FIRST).await;
    let mut latest = Vec::new();
    loop {
        let is_done = report(AUDITING, round(store, ledger, &fleet, &mut latest).await).is_some();
        METRICS.audit_ok.reset();
        for Audited { sale, is_clean, .. } in latest.iter().filter(|audited| !audited.sale.is_practice()) {
            METRICS.audit_ok.with_label_values(&[sale.as_str()]).set((*is_clean).into());
        }
        tokio::time::sleep(if is_done { EVERY } else { FIRST }).await;
    }
}

/// `latest` has each sale's last audit, oldest first.
async fn round(store: &Store, ledger: &Ledger, fleet: &Fleet, latest: &mut Vec<Audited>) -> anyhow::Result<()> {
    let sales = ledger.active_sales().await?;
    latest.retain(|audited| audited.is_clean && sales.iter().any(|sale| audited.is_of(sale)));
    latest.drain(..UNCHANGED_PER_ROUND.min(latest.len()));
    let mut result = Ok(());
    for sale in &sales {
        if latest.iter().any(|audited| audited.is_of(sale)) {
            continue;
        }
        match crate::worker::audit(store, ledger, &sale.id).await {
            Ok(Some(audit)) => {
                fleet.note_audit(&audit);
                audit
                    .problems
                    .iter()
                    .for_each(|problem| tracing::error!("the audit of `{}` failed: {problem}", sale.id));
                latest.push(Audited { sale: sale.id.clone(), version: sale.state.version, is_clean: audit.ok });
            }
            Ok(None) => {}
            Err(error) => result = Err(error.context(format!("`{}`", sale.id))),
        }
    }
    result
}
