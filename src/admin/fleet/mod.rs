//! This process as a member of its fleet: what it tells the others, what it hears from them, and the actions that it
//! has yet to store.

mod actions;
mod board;
mod members;
mod overview;
mod probe;
mod refusals;
mod serving;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::board::{AuditResult, Posting};
pub use self::overview::Overview;
use self::probe::LedgerProbe;
use crate::clock;
use crate::config::Config;
use crate::domain::history::{Action, Author};
use crate::domain::ids::SaleId;
use crate::domain::time::Millis;
use crate::edge::Gateway;
use crate::fleet::Channel;
use crate::ledger::reports::audit::Audit;
use crate::tasks::repeat;

const POST_EVERY: Duration = Duration::from_secs(1);
const STORE_ACTIONS_EVERY: Duration = Duration::from_millis(200);
const MOST_AUDIT_PROBLEMS: usize = 5;

pub struct Fleet {
    pub channel: Arc<Channel>,
    /// The host's name and the admin port, which stay the same across restarts.
    name: String,
    pub role: &'static str,
    state: Mutex<State>,
    ledger_probe: Arc<LedgerProbe>,
    actions: Mutex<VecDeque<Action>>,
    /// Held while actions are being stored.
    storing: tokio::sync::Mutex<()>,
    /// Brings the next posting forward.
    changed: tokio::sync::Notify,
}

#[derive(Default)]
struct State {
    revision: Option<u64>,
    is_file_current: bool,
    is_stopping: bool,
    is_replaced: bool,
    notices: BTreeMap<&'static str, String>,
    audits: BTreeMap<SaleId, AuditResult>,
    /// What the other processes last posted, and when.
    others: Vec<(Millis, Posting)>,
}

impl Fleet {
    pub fn new(config: &Config, role: &'static str) -> Arc<Fleet> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "localhost".into());
        Arc::new(Fleet {
            channel: Channel::open(config, role != "gateway"),
            name: format!("{}:{}", host.trim(), config.admin.listen.port()),
            role,
            state: Mutex::default(),
            ledger_probe: Arc::default(),
            actions: Mutex::default(),
            storing: Default::default(),
            changed: Default::default(),
        })
    }

    pub fn spawn(self: &Arc<Fleet>, gateway: &'static Gateway) {
        self.tell_of_refusals(gateway);
        let fleet = self.clone();
        tokio::spawn(repeat(board::POSTING, Duration::ZERO, move || {
            let fleet = fleet.clone();
            async move {
                fleet.exchange(gateway).await;
                let _ = tokio::time::timeout(POST_EVERY, fleet.changed.notified()).await;
                Ok(())
            }
        }));
        let fleet = self.clone();
        tokio::spawn(repeat("reporting whether buyers are served", POST_EVERY, move || {
            let fleet = fleet.clone();
            async move { fleet.report_serving(&gateway.service.store).await }
        }));
        let fleet = self.clone();
        tokio::spawn(repeat("storing operators' actions", STORE_ACTIONS_EVERY, move || {
            let fleet = fleet.clone();
            async move { fleet.store_actions(&gateway.service.store).await }
        }));
    }

    /// Stores the last actions, and tells the others of the stop. They do not miss a process that `is_replaced`.
    pub async fn leave(&self, gateway: &Gateway, is_replaced: bool) {
        self.state.lock().is_replaced = is_replaced;
        self.state.lock().is_stopping = true;
        let store = &gateway.service.store;
        let _ = tokio::join!(self.store_actions(store), self.exchange(gateway), self.report_serving(store));
    }

    pub fn author(&self, who: &str) -> Author {
        Author { who: who.into(), process: self.name.clone() }
    }

    /// As far as this process last heard.
    pub fn is_alone(&self) -> bool {
        self.role == "all" && self.state.lock().others.iter().all(|(_, other)| other.is_stopping)
    }

    pub fn set_rules(&self, revision: Option<u64>, is_file_current: bool) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.revision, revision) != revision {
            self.changed.notify_one();
        }
        state.is_file_current = is_file_current;
    }

    /// The revision that this process runs, and whether its file has the same rules.
    pub fn rules(&self) -> (Option<u64>, bool) {
        let state = self.state.lock();
        (state.revision, state.is_file_current)
    }

    /// A notice is logged once, and stands in every process's status until it is cleared. It must hold no secret.
    pub fn set_notice(&self, subject: &'static str, notice: Option<String>) {
        let notices = &mut self.state.lock().notices;
        let Some(notice) = notice else { return drop(notices.remove(subject)) };
        if notices.insert(subject, notice.clone()).as_ref() != Some(&notice) {
            tracing::warn!("this process: {notice}");
        }
    }

    pub fn notices(&self) -> Vec<String> {
        self.state.lock().notices.values().cloned().collect()
    }

    pub fn note_audit(&self, audit: &Audit) {
        let problems = audit.problems.iter().take(MOST_AUDIT_PROBLEMS).cloned().collect();
        self.state
            .lock()
            .audits
            .insert(audit.sale.id.clone(), AuditResult { ok: audit.ok, at: clock::wall(), problems });
    }
}
