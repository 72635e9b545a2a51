//! What each process posts for the others, and so learns whether its stores answer.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::members::{MISSED_FOR, take_unmissed};
use super::{Fleet, Overview};
use crate::clock;
use crate::domain::ids::SaleId;
use crate::domain::store_error::StoreError;
use crate::domain::time::{Millis, Stamp};
use crate::edge::Gateway;
use crate::fleet::PROCESSES;
use crate::ledger::sales::OrderCounts;
use crate::tasks::{self, TaskFailure};
use crate::telemetry::counts::REQUESTS;
use crate::telemetry::metrics::METRICS;
use crate::telemetry::misses::MISSES;

pub(super) const POSTING: &str = "posting this process's state";
/// For each store. The status matters most while one is down, so it must not wait long.
pub(super) const TIMEOUT: Duration = Duration::from_millis(700);
const MOST_MISSES: usize = 10;

/// Fields have defaults, so processes of different releases can read each other.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Posting {
    pub process: Process,
    pub is_stopping: bool,
    /// Nobody need miss it once it has stopped.
    pub is_replaced: bool,
    /// `None` in a process that has no ledger.
    pub ledger_answers: Option<bool>,
    pub orders: BTreeMap<SaleId, OrderCounts>,
    pub audits: BTreeMap<SaleId, AuditResult>,
    /// The background tasks that keep failing.
    pub failures: BTreeMap<String, TaskFailure>,
    pub queue: Value,
}

/// As the status shows it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub id: String,
    pub name: String,
    pub pid: u32,
    pub role: String,
    pub version: String,
    pub revision: Option<u64>,
    pub file_is_current: bool,
    pub notices: Vec<String>,
    /// When the figures were read, on the process's own clock.
    pub at: String,
    /// It has not posted for some seconds, so its figures are old.
    pub silent: bool,
    /// It is silent because it was told to stop.
    pub stopped: bool,
    pub gateway: Value,
    pub site: Value,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AuditResult {
    pub ok: bool,
    pub at: Millis,
    pub problems: Vec<String>,
}

impl Fleet {
    /// Posts this process's state and reads the others'.
    pub async fn exchange(&self, gateway: &Gateway) -> Overview {
        let (store, own) = (&gateway.service.store, self.posting(gateway).await);
        let message = json!(own).to_string();
        let exchanging = async {
            let heard = store.post_for(MISSED_FOR, PROCESSES, self.channel.id.as_str(), &message).await?;
            let read = |(at, text): (Millis, String)| Some((at, serde_json::from_str::<Posting>(&text).ok()?));
            let mut others = heard.into_iter().filter_map(read).collect();
            store.remove_posts(PROCESSES, &take_unmissed(&mut others, &own, clock::wall())).await?;
            anyhow::Ok(others)
        };
        let heard = timeout(TIMEOUT, exchanging).await.unwrap_or_else(|_| Err(StoreError::Timeout.into()));
        let heard = tasks::report(POSTING, heard);
        let redis_answers = store.has_redis().then_some(heard.is_some());
        let mut state = self.state.lock();
        if let Some(others) = heard {
            state.others = others;
        }
        Overview::new(own, state.others.clone(), redis_answers, clock::wall())
    }

    async fn posting(&self, gateway: &Gateway) -> Posting {
        let (store, config) = (&gateway.service.store, gateway.rules.load().config.clone());
        let orders = match store.ledger() {
            Some(ledger) => Some(self.ledger_probe.order_counts(ledger, &config).await),
            None => None,
        };
        let mut requests = json!(REQUESTS.summary());
        requests["connections"] = gateway.connections.count().into();
        let has_queue = store.has_redis() && store.ledger().is_some();

        let mut state = self.state.lock();
        state.audits.retain(|sale, _| !sale.is_practice() && config.sale(sale).is_some());
        Posting {
            process: Process {
                id: self.channel.id.to_string(),
                name: self.name.clone(),
                pid: std::process::id(),
                role: self.role.into(),
                version: env!("CARGO_PKG_VERSION").into(),
                revision: state.revision,
                file_is_current: state.is_file_current,
                notices: state.notices.values().cloned().collect(),
                at: Stamp(clock::wall()).to_string(),
                silent: false,
                stopped: state.is_stopping,
                gateway: requests,
                site: if config.site.has_origin() && self.role != "worker" { site(gateway) } else { Value::Null },
            },
            is_stopping: state.is_stopping,
            is_replaced: state.is_replaced,
            ledger_answers: orders.as_ref().map(Option::is_some),
            orders: orders.flatten().unwrap_or_default(),
            audits: state.audits.clone(),
            failures: tasks::failures()
                .into_iter()
                .filter_map(|(doing, failure)| Some((doing.into(), failure?)))
                .collect(),
            queue: json!(
                has_queue.then(|| json!({"depth": METRICS.queue_depth.get(), "age": METRICS.queue_age.get()}))
            ),
        }
    }
}

fn site(gateway: &Gateway) -> Value {
    let queue = gateway.service.room.with(|admission| admission.status());
    json!({
        "limit": queue.limit,
        "at_origin": queue.at_origin,
        "queued": queue.queued.iter().sum::<usize>(),
        "saturated": queue.is_crowded,
        "waiting": queue.in_line,
        "admitted": REQUESTS.total(|counts| &counts.visitors_let_in),
        "misses": MISSES.most_frequent(MOST_MISSES),
    })
}
