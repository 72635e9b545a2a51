//! The numbered revisions of the shared rules. One transaction stores a revision and applies its sales.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use crate::config::policy::Policy;
use crate::config::{Config, Sale};
use crate::domain::history::{Author, Revision};
use crate::domain::time::Millis;
use crate::ledger::db::{Db, Int, Row, Text};
use crate::ledger::sales::sync::{NextTerms, sync_sales};
use crate::ledger::writer::Ledger;

/// Older revisions stay in the history, but cannot be rolled back to.
pub const KEPT_BODIES: u64 = 50;
/// Well within MySQL's smallest default for a packet.
const PART_BYTES: usize = 1 << 20;
const COLUMNS: &str = "number, digest, at";

pub struct NewRevision<'a> {
    pub number: u64,
    pub digest: &'a str,
    pub body: &'a str,
    pub sales: &'a [Arc<Sale>],
    pub policy: &'a Policy,
    pub author: &'a Author,
    pub cause: &'a str,
    pub changes: &'a [String],
}

pub struct RevisionRow {
    pub revision: Revision,
    pub author: Author,
    pub cause: String,
    pub changes: Vec<String>,
}

impl Ledger {
    pub async fn current_revision(&self) -> Result<Option<Revision>> {
        current(&mut self.read().await?).await
    }

    pub async fn has_revision(&self, number: u64, digest: &str) -> Result<bool> {
        let sql = "SELECT number FROM revisions WHERE number = ? AND digest = ?";
        Ok(self.read().await?.fetch_int(sql, &[Int(number as i64), Text(digest)]).await?.is_some())
    }

    /// `None` if there is no such revision, or if it is too old.
    pub async fn revision_body(&self, number: u64) -> Result<Option<String>> {
        let sql = "SELECT body FROM revision_parts WHERE number = ? ORDER BY part";
        let parts = self.read().await?.fetch_as(sql, &[Int(number as i64)], |row| Ok(row.text(0)?.to_owned())).await?;
        Ok((!parts.is_empty()).then(|| parts.concat()))
    }

    /// Newest first.
    pub async fn revisions(&self, before: Millis, limit: u32) -> Result<Vec<RevisionRow>> {
        let sql = format!(
            "SELECT {COLUMNS}, who, process, cause, changes FROM revisions WHERE at < ? ORDER BY number DESC LIMIT ?"
        );
        let read_row = |row: Row| {
            Ok(RevisionRow {
                revision: read(&row)?,
                author: Author { who: row.text(3)?.into(), process: row.text(4)?.into() },
                cause: row.text(5)?.into(),
                changes: serde_json::from_str(row.text(6)?)?,
            })
        };
        self.read().await?.fetch_as(&sql, &[Int(before), Int(limit.into())], read_row).await
    }

    /// `None` if another process has taken the number. A dry run does all but commit.
    pub async fn publish(
        &self,
        new: NewRevision<'_>,
        next_terms: NextTerms,
        dry_run: bool,
    ) -> Result<Option<Revision>> {
        let mut writer = self.write().await?;
        if current(&mut writer.db).await?.map_or(0, |revision| revision.number) + 1 != new.number {
            return writer.commit().await.map(|()| None);
        }
        writer.policy = Some(new.policy);
        sync_sales(&mut writer, new.sales, next_terms).await?;
        let revision = Revision { number: new.number, digest: new.digest.into(), at: writer.now };
        if dry_run {
            return Ok(Some(revision));
        }

        let (number, changes, Author { who, process }) =
            (new.number as i64, serde_json::to_string(new.changes)?, new.author);
        let row =
            [Int(number), Text(new.digest), Int(writer.now), Text(who), Text(process), Text(new.cause), Text(&changes)];
        writer.db.insert(&format!("revisions ({COLUMNS}, who, process, cause, changes)"), &[row], "").await?;
        let (mut rest, mut part) = (new.body, 0);
        while !rest.is_empty() {
            let (text, after) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
            let row = [Int(number), Int(part), Text(text)];
            writer.db.execute("INSERT INTO revision_parts (number, part, body) VALUES (?, ?, ?)", &row).await?;
            (rest, part) = (after, part + 1);
        }
        writer.db.execute("DELETE FROM revision_parts WHERE number <= ?", &[Int(number - KEPT_BODIES as i64)]).await?;
        writer.commit().await?;
        self.has_synced.store(true, Relaxed);
        Ok(Some(revision))
    }

    /// Takes purchases and entries from now on. Call it once `config` has the rules of the revision in force.
    pub fn open_to_buyers(&self, config: Arc<Config>) {
        self.config.store(Some(config));
        self.has_synced.store(true, Relaxed);
    }
}

async fn current(db: &mut Db) -> Result<Option<Revision>> {
    let sql = format!("SELECT {COLUMNS} FROM revisions ORDER BY number DESC LIMIT 1");
    db.fetch(&sql, &[]).await?.first().map(read).transpose()
}

fn read(row: &Row) -> Result<Revision> {
    Ok(Revision { number: row.int(0)? as u64, digest: row.text(1)?.into(), at: row.int(2)? })
}
