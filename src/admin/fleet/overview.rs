//! The whole fleet, put together from what its processes have posted.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::board::{AuditResult, Posting, Process};
use super::members::is_gone;
use crate::domain::ids::SaleId;
use crate::domain::time::{Millis, Stamp};
use crate::ledger::sales::OrderCounts;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Up,
    Down,
    /// No process that could tell has been heard from.
    Unknown,
}

pub struct Overview {
    /// This process comes first.
    postings: Vec<Posting>,
    redis: Option<Health>,
}

impl Overview {
    pub(super) fn new(
        own: Posting,
        others: Vec<(Millis, Posting)>,
        redis_answers: Option<bool>,
        now: Millis,
    ) -> Overview {
        let mut postings = vec![own];
        for mut other in others {
            other.1.process.silent = is_gone(&other, now) || redis_answers == Some(false);
            other.1.process.stopped = other.1.is_stopping;
            postings.push(other.1);
        }
        postings[1..].sort_by(|a, b| (&a.process.role, &a.process.name).cmp(&(&b.process.role, &b.process.name)));
        Overview { postings, redis: redis_answers.map(|answers| if answers { Health::Up } else { Health::Down }) }
    }

    pub fn own(&self) -> &Process {
        &self.postings[0].process
    }

    pub(super) fn others(&self) -> impl Iterator<Item = &Posting> {
        self.heard().skip(1)
    }

    pub(super) fn has_heard_all(&self) -> bool {
        self.hears_redis() && self.missed().all(|process| process.stopped)
    }

    /// Also true if there is no Redis.
    pub(super) fn hears_redis(&self) -> bool {
        self.redis != Some(Health::Down)
    }

    pub(super) fn missed(&self) -> impl Iterator<Item = &Process> {
        self.postings.iter().map(|posting| &posting.process).filter(|process| process.silent)
    }

    fn heard(&self) -> impl Iterator<Item = &Posting> {
        self.postings.iter().filter(|posting| !posting.process.silent)
    }

    fn ledger(&self) -> Health {
        match self.heard().filter_map(|posting| posting.ledger_answers).max() {
            Some(true) => Health::Up,
            Some(false) => Health::Down,
            None => Health::Unknown,
        }
    }

    pub fn orders(&self, sale: &str) -> Option<&OrderCounts> {
        self.heard().find_map(|posting| posting.orders.get(sale))
    }

    pub fn queue(&self) -> Option<&Value> {
        self.heard().map(|posting| &posting.queue).find(|queue| !queue.is_null())
    }

    /// The stock comes from Redis where there is one.
    pub fn is_stock_old(&self) -> bool {
        self.redis.unwrap_or(self.ledger()) != Health::Up
    }

    /// The latest of each sale, by whichever worker.
    fn audits(&self) -> BTreeMap<&SaleId, &AuditResult> {
        let mut all: Vec<_> = self.heard().flat_map(|posting| &posting.audits).collect();
        all.sort_by_key(|(_, audit)| audit.at);
        all.into_iter().collect()
    }

    /// What needs an operator, in plain words.
    pub fn alarms(&self) -> Vec<String> {
        let is_redis_down = self.redis == Some(Health::Down);
        let mut alarms = Vec::new();
        alarms.extend(is_redis_down.then_some("Redis does not answer. Purchases get 503, and the stock shown is old."));
        alarms.extend(match (self.ledger(), self.redis) {
            (Health::Down, None) => Some("The ledger does not answer. Purchases get 503, and the stock shown is old."),
            (Health::Down, Some(_)) => Some("The ledger does not answer. No order is confirmed or paid."),
            (Health::Unknown, _) if !is_redis_down => Some("No worker is heard from. No order is confirmed or paid."),
            _ => None,
        });
        let mut alarms: Vec<String> = alarms.into_iter().map(Into::into).collect();
        let failed = self.audits().into_iter().filter(|(_, audit)| !audit.ok);
        alarms.extend(
            failed.map(|(sale, audit)| format!("The counts of {sale} disagree: {}", audit.problems.join("; "))),
        );
        for Posting { process, ledger_answers, failures, .. } in &self.postings {
            let subject = format!("The {} process at {}", process.role, process.name);
            if process.silent {
                let (what, name) =
                    (if process.stopped { "was stopped" } else { "has stopped reporting" }, &process.name);
                let alarm = format!("{subject} {what}. If it is gone for good, use `dropgate dismiss {name}`.");
                alarms.extend((!is_redis_down).then_some(alarm));
                continue;
            }
            let is_cut_off = *ledger_answers == Some(false) && self.ledger() == Health::Up;
            alarms.extend(is_cut_off.then(|| format!("{subject} cannot reach the ledger.")));
            alarms.extend(process.notices.iter().map(|notice| format!("{subject}: {notice}.")));
            // An outage that has its alarm already would otherwise raise one more for each task.
            let is_store_down = is_redis_down || *ledger_answers == Some(false);
            let mut by_cause: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
            for (doing, failure) in failures.iter().filter(|(_, failure)| !(failure.is_outage && is_store_down)) {
                by_cause.entry(&failure.cause).or_default().push(doing);
            }
            alarms.extend(
                by_cause.iter().map(|(cause, tasks)| format!("{subject} fails at {}: {cause}.", tasks.join(", "))),
            );
        }
        alarms
    }

    pub fn to_json(&self) -> Value {
        let audit = |(sale, audit): (&SaleId, &AuditResult)| {
            (sale.to_string(), json!({"ok": audit.ok, "at": Stamp(audit.at), "problems": audit.problems}))
        };
        json!({
            "redis": self.redis,
            "ledger": self.ledger(),
            "audits": self.audits().into_iter().map(audit).collect::<Value>(),
            "processes": self.postings.iter().map(|posting| &posting.process).collect::<Vec<_>>(),
        })
    }
}
