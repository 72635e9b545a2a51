//! Records who did what. Actions are stored in batches, so the checkout's calls cost no transaction of their own.

use anyhow::{Context, Result};
use axum::http::StatusCode;

use super::Fleet;
use crate::clock;
use crate::deduct::Store;
use crate::domain::history::Action;
use crate::domain::ids;

/// While no store takes them. Beyond this, new ones go to the log.
const MOST_WAITING: usize = 100_000;
const BATCH: usize = 1000;
const MOST_TARGET_BYTES: usize = 255;
const MOST_DETAIL_BYTES: usize = 2048;
const ROUTINE_CALLS: [&str; 1] = ["POST /orders/{id}/pay"];

impl Fleet {
    /// Adds an action to the history. Every call of the operator API but a GET is recorded already, so only work that
    /// starts elsewhere, such as from a signal or a timer, needs this.
    pub fn record(&self, who: &str, call: &str, target: &str, detail: &str, status: StatusCode) {
        // PostgreSQL takes no NUL in text, and one refused action would hold up the rest.
        let cut = |text: &str, most| text[..text.floor_char_boundary(most)].replace('\0', "?");
        let (target, detail, at) = (cut(target, MOST_TARGET_BYTES), cut(detail, MOST_DETAIL_BYTES), clock::wall());
        let mut waiting = self.actions.lock();
        if waiting.len() >= MOST_WAITING {
            return tracing::error!("the history cannot be stored, and misses: {who} {call} {target:?} {status}");
        }
        waiting.push_back(Action {
            id: ids::unique(),
            at,
            author: self.author(who),
            call: call.into(),
            target,
            detail,
            status: status.as_u16(),
            is_routine: ROUTINE_CALLS.contains(&call),
        });
    }

    /// In the ledger if this process can reach it, and otherwise in Redis, from where a worker collects them.
    pub async fn store_actions(&self, store: &Store) -> Result<()> {
        let _storing = self.storing.lock().await;
        loop {
            let batch: Vec<Action> = self.actions.lock().iter().take(BATCH).cloned().collect();
            if batch.is_empty() {
                return Ok(());
            }
            let in_ledger = async { store.ledger().context("this process has no ledger")?.store_actions(&batch).await };
            match (in_ledger.await, store.link()) {
                (Err(_), Some(link)) => link.leave_actions(&batch).await?,
                (result, _) => result?,
            }
            self.actions.lock().drain(..batch.len());
            if batch.len() < BATCH {
                return Ok(());
            }
        }
    }
}
