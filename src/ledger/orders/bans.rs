//! Bans. A user is stored as the hash of their id, and an unban keeps the row, so that its time shows the change.

use anyhow::Result;
use foldhash::HashSet;

use crate::domain::bans::MOST_BANS;
use crate::domain::ids::{OrderId, UserId, stable_hash};
use crate::domain::order::{Order, Status};
use crate::domain::time::Millis;
use crate::ledger::db::{Db, Int, Text};
use crate::ledger::writer::Ledger;

impl Ledger {
    /// Returns the user's held orders, which no later transaction adds to. `None` if there are too many bans.
    pub async fn set_banned(&self, user: &UserId, on: bool) -> Result<Option<Vec<OrderId>>> {
        let mut writer = self.write().await?;
        let db = &mut writer.db;
        let count = db.fetch_int("SELECT COUNT(*) FROM bans WHERE banned = 1", &[]).await?.unwrap_or(0);
        if on && count as usize >= MOST_BANS && banned(db, &[user]).await?.is_empty() {
            return Ok(None);
        }
        let row = [Int(stable_hash(user) as i64), Int(on.into()), Int(writer.now.max(version(db).await? + 1))];
        let ending = db.dialect.or_update("user_hash", &["banned", "changed_at"]);
        db.insert("bans (user_hash, banned, changed_at)", &[row], &ending).await?;
        let orders = Order::from_rows(db.fetch(&Order::select("user_id = ?"), &[Text(user)]).await?)?;
        writer.commit().await?;
        Ok(Some(orders.iter().filter(|order| order.status == Status::Held).map(|order| order.order).collect()))
    }

    pub async fn is_banned(&self, user: &UserId) -> Result<bool> {
        Ok(!banned(&mut self.read().await?, &[user]).await?.is_empty())
    }

    /// The time of the last change and all who are banned, unless that time is `known`.
    pub async fn bans_unless(&self, known: Millis) -> Result<Option<(Millis, Vec<u64>)>> {
        let mut db = self.read().await?;
        let version = version(&mut db).await?;
        if version == known {
            return Ok(None);
        }
        let users = db.fetch_as("SELECT user_hash FROM bans WHERE banned = 1", &[], |row| Ok(row.int(0)? as u64));
        Ok(Some((version, users.await?)))
    }
}

async fn version(db: &mut Db) -> Result<Millis> {
    Ok(db.fetch_int("SELECT changed_at FROM bans ORDER BY changed_at DESC LIMIT 1", &[]).await?.unwrap_or(0))
}

/// Those of `users` who are banned.
pub(crate) async fn banned(db: &mut Db, users: &[&UserId]) -> Result<HashSet<UserId>> {
    if version(db).await? == 0 {
        return Ok(HashSet::default());
    }
    let hashes = users.iter().map(|user| Int(stable_hash(user) as i64)).collect();
    let rows = db.fetch_by("SELECT user_hash FROM bans WHERE banned = 1 AND user_hash IN", &[], hashes).await?;
    let found: HashSet<i64> = rows.iter().map(|row| row.int(0)).collect::<Result<_>>()?;
    Ok(users.iter().filter(|user| found.contains(&(stable_hash(user) as i64))).map(|user| (*user).clone()).collect())
}
