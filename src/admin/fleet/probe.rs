//! Asks the ledger for the order counts, which also shows whether it answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;

use super::board::TIMEOUT;
use crate::config::Config;
use crate::domain::ids::SaleId;
use crate::ledger::Ledger;
use crate::ledger::sales::OrderCounts;

/// A ledger that is merely slow counts as down once its last answer is this old.
const MOST_AGE: Duration = Duration::from_secs(5);

type Counts = BTreeMap<SaleId, OrderCounts>;

#[derive(Default)]
pub struct LedgerProbe {
    asking: tokio::sync::Mutex<()>,
    answer: Mutex<Option<(Instant, Counts)>>,
}

impl LedgerProbe {
    /// The query has a task of its own. Cancelling it would close its connection, and so slow a slow ledger further.
    pub async fn order_counts(self: &Arc<Self>, ledger: &Arc<Ledger>, config: &Arc<Config>) -> Option<Counts> {
        let (probe, ledger, config) = (self.clone(), ledger.clone(), config.clone());
        let asking = tokio::spawn(async move {
            let Ok(_asking) = timeout(TIMEOUT, probe.asking.lock()).await else { return };
            let sales: Vec<_> = config.real_sales().map(|sale| sale.id.as_str()).collect();
            let counts = ledger.order_counts(sales).await.ok().filter(|_| !ledger.is_unwritable());
            *probe.answer.lock() = counts.map(|counts| (Instant::now(), counts));
        });
        let _ = timeout(TIMEOUT, asking).await;
        self.answer.lock().clone().filter(|(at, _)| at.elapsed() < MOST_AGE).map(|(_, counts)| counts)
    }
}
