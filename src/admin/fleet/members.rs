//! Who belongs to the fleet. A process that stops or falls silent is missed until it is back or dismissed.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;

use super::Fleet;
use super::board::Posting;
use crate::domain::time::Millis;
use crate::edge::Gateway;
use crate::fleet::PROCESSES;

pub(super) const MISSED_FOR: Millis = 7 * 86_400_000;
const MOST_MISSED: usize = 100;
const SILENT_AFTER: Millis = 5000;
const REVISION_TIMEOUT: Duration = Duration::from_secs(60);
const REVISION_POLL: Duration = Duration::from_millis(50);

pub(super) fn is_gone((posted_at, posting): &(Millis, Posting), now: Millis) -> bool {
    posting.is_stopping || now - posted_at > SILENT_AFTER
}

/// Takes out those that are gone and that nobody misses, such as one whose name another has now. Returns their ids.
pub(super) fn take_unmissed(others: &mut Vec<(Millis, Posting)>, own: &Posting, now: Millis) -> Vec<String> {
    others.sort_by_key(|other| (is_gone(other, now), -other.0));
    let (mut names, mut missed) = (vec![own.process.name.clone()], 0);
    let unmissed = others.extract_if(.., |other| {
        let is_known = names.contains(&other.1.process.name);
        names.push(other.1.process.name.clone());
        let (is_gone, is_needless) = (is_gone(other, now), is_known || other.1.is_replaced);
        missed += usize::from(is_gone && !is_needless);
        is_gone && (is_needless || missed > MOST_MISSED)
    });
    unmissed.map(|(_, posting)| posting.process.id).collect()
}

impl Fleet {
    /// Returns whether a process of that name was missed.
    pub async fn dismiss(&self, gateway: &Gateway, name: &str) -> Result<bool> {
        let overview = self.exchange(gateway).await;
        ensure!(overview.hears_redis(), "Redis does not answer");
        let ids: Vec<_> = overview.missed().filter(|gone| gone.name == name).map(|gone| gone.id.clone()).collect();
        gateway.service.store.remove_posts(PROCESSES, &ids).await?;
        Ok(!ids.is_empty())
    }

    /// Returns once every process that is heard from runs this revision or a later one.
    pub async fn await_revision(&self, gateway: &Gateway, number: u64) -> Result<()> {
        let deadline = Instant::now() + REVISION_TIMEOUT;
        loop {
            let overview = self.exchange(gateway).await;
            let processes = overview.others().map(|other| &other.process).chain([overview.own()]);
            let behind = processes.filter(|process| process.revision < Some(number));
            let mut lacking: Vec<_> = behind.map(|process| process.name.as_str()).collect();
            lacking.extend((!overview.hears_redis()).then_some("Redis"));
            if lacking.is_empty() {
                return Ok(());
            }
            ensure!(
                Instant::now() < deadline,
                "revision {number} is published, but has not reached {}; `dropgate status` has the cause",
                lacking.join(", ")
            );
            tokio::time::sleep(REVISION_POLL).await;
        }
    }
}
