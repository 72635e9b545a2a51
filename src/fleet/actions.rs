//! Operators' actions on their way to the ledger, from a process that cannot reach it.

use anyhow::{Result, ensure};

use crate::deduct::redis::link::Link;
use crate::deduct::redis::scripts::ADD_FIELDS;
use crate::domain::history::Action;
use crate::ledger::Ledger;

const MOST_WAITING: usize = 100_000;
const BATCH: usize = 1000;

impl Link {
    /// Leaves up to 1,000 actions in Redis, for a worker to store.
    pub async fn leave_actions(&self, actions: &[Action]) -> Result<()> {
        let field = |action: &Action| Ok((action.id.clone(), serde_json::to_string(action)?));
        let fields = actions.iter().map(field).collect::<Result<Vec<_>>>()?;
        let is_added: bool = self.run(&ADD_FIELDS, &[self.keys.fleet("actions")], (MOST_WAITING, fields)).await?;
        ensure!(is_added, "Redis holds {MOST_WAITING} actions already");
        Ok(())
    }

    /// Moves a batch of actions from Redis to the ledger.
    pub async fn collect_actions(&self, ledger: &Ledger) -> Result<()> {
        let key = self.keys.fleet("actions");
        let ids: Vec<String> = self.query(redis::cmd("HRANDFIELD").arg(&key).arg(BATCH)).await?;
        if ids.is_empty() {
            return Ok(());
        }
        let texts: Vec<Option<String>> = self.query(redis::cmd("HMGET").arg(&key).arg(&ids)).await?;
        let actions: Vec<Action> = texts.iter().flatten().filter_map(|text| serde_json::from_str(text).ok()).collect();
        ledger.store_actions(&actions).await?;
        self.query(redis::cmd("HDEL").arg(&key).arg(&ids)).await
    }
}
