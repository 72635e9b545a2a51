//! The revision in force, which workers copy from the ledger for the gateways.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::blob::KEPT_MS;
use super::{Channel, Question};
use crate::clock;
use crate::deduct::redis::link::Link;
use crate::deduct::redis::scripts::SET_REVISION;
use crate::domain::history::Revision;
use crate::domain::time::Millis;
use crate::ledger::Ledger;

#[derive(Serialize, Deserialize)]
pub struct Announcement {
    pub revision: Revision,
    announced_at: Millis,
}

impl Announcement {
    /// A replica or a snapshot may bring back an earlier announcement. A restored ledger also has lower numbers, but a
    /// worker announces those afresh.
    pub fn is_as_recent_as(&self, known: &Revision) -> bool {
        self.revision == *known || self.revision.number > known.number || self.announced_at > known.at
    }
}

/// The news that Redis has another revision.
#[derive(Serialize, Deserialize)]
pub struct NewRevision;

impl Question for NewRevision {
    const TOPIC: &str = "new revision";
    type Reply = ();
}

impl Channel {
    /// Copies the ledger's current revision to Redis, and tells the fleet.
    pub async fn announce(&self, ledger: &Ledger) -> Result<()> {
        self.link()?.copy_revision(ledger).await?;
        self.tell_all(&NewRevision).await
    }
}

impl Link {
    pub async fn announced_revision(&self) -> Result<Option<Announcement>> {
        Ok(serde_json::from_str(&self.announcement_text().await?).ok())
    }

    pub async fn announced_body(&self, revision: &Revision) -> Result<Option<String>> {
        self.read_blob(&self.body_key(revision)).await
    }

    pub async fn has_body(&self, revision: &Revision) -> Result<bool> {
        self.query(redis::cmd("EXISTS").arg(self.body_key(revision))).await
    }

    /// Redis is read first, so a slow worker cannot put back an earlier one.
    async fn copy_revision(&self, ledger: &Ledger) -> Result<()> {
        let seen = self.announcement_text().await?;
        let Some(revision) = ledger.current_revision().await? else { return Ok(()) };
        let Some(body) = ledger.revision_body(revision.number).await? else { return Ok(()) };
        let old = serde_json::from_str(&seen).map_or(revision.clone(), |old: Announcement| old.revision);
        let keys = [self.keys.fleet("revision"), self.body_key(&revision), self.body_key(&old)];
        self.write_blob(&keys[1], &body).await?;
        let text = serde_json::to_string(&Announcement { revision, announced_at: clock::wall() })?;
        self.run::<bool>(&SET_REVISION, &keys, (seen, text, KEPT_MS)).await.map(drop)
    }

    async fn announcement_text(&self) -> Result<String> {
        Ok(self.query::<Option<String>>(redis::cmd("GET").arg(self.keys.fleet("revision"))).await?.unwrap_or_default())
    }

    fn body_key(&self, revision: &Revision) -> String {
        self.keys.fleet(&format!("rules:{}:{}", revision.number, revision.at))
    }
}
