//! Boards on which each process of a fleet posts its latest state for the others.

use anyhow::Result;

use crate::clock;
use crate::deduct::Store;
use crate::deduct::redis::scripts::POST;
use crate::domain::time::Millis;

/// The board on which each process posts its status, under its id.
pub const PROCESSES: &str = "processes";
const KEPT_MS: Millis = 30_000;

impl Store {
    /// Replaces the message of the process `name`. Returns the others' messages, each with the time at which it was
    /// posted, on our clock. Without Redis there are none.
    pub async fn post(&self, board: &str, name: &str, message: &str) -> Result<Vec<(Millis, String)>> {
        self.post_for(KEPT_MS, board, name, message).await
    }

    pub async fn remove_posts(&self, board: &str, names: &[String]) -> Result<()> {
        let Some(link) = self.link().filter(|_| !names.is_empty()) else { return Ok(()) };
        link.query(redis::cmd("HDEL").arg(link.keys.board(board)).arg(names)).await
    }

    /// As `post`, on a board that keeps its messages for `kept`.
    pub async fn post_for(
        &self,
        kept: Millis,
        board: &str,
        name: &str,
        message: &str,
    ) -> Result<Vec<(Millis, String)>> {
        let Some(link) = self.link() else { return Ok(Vec::new()) };
        let others: Vec<(Millis, String)> = link.run(&POST, &[link.keys.board(board)], (name, message, kept)).await?;
        let now = clock::wall();
        Ok(others.into_iter().map(|(age, message)| (now - age, message)).collect())
    }
}
