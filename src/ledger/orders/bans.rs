//! Bans. A user is stored as the hash of their id, and an unban keeps the row, so that its time shows the change.

use anyhow::Result;
use foldhash::HashSet;

use crate::domain::bans::Bans;
use crate::domain::ids::{OrderId, UserId, stable_hash};
use crate::domain::order::{Order, Status};
use crate::domain::time::Millis;
use crate::ledger::db::{Db, Int, Text};
use crate::ledger::writer::{Ledger, Writer};

impl Ledger {
    /// Sets or lifts a ban. Returns the user's held orders; once banned, the user can get no new one.
    pub async fn set_banned(&self, user: &UserId, on: bool) -> Result<Vec<OrderId>> {
        let mut writer = self.write().await?;
        writer.store_ban(stable_hash(user), on).await?;
        let orders = Order::from_rows(writer.db.fetch(&Order::select("user_id = ?"), &[Text(user)]).await?)?;
        writer.commit().await?;
        Ok(orders.iter().filter(|order| order.status == Status::Held).map(|order| order.order).collect())
    }

    pub async fn is_banned(&self, user: &UserId) -> Result<bool> {
        Ok(!banned(&mut self.read().await?, &[user]).await?.is_empty())
    }

    /// Brings `bans` up to date, reading only what has changed.
    pub async fn read_bans(&self, bans: &Bans) -> Result<()> {
        let (known, mut db) = (bans.version(), self.read().await?);
        let latest = version(&mut db).await?;
        if latest == known {
            return Ok(());
        }
        // After a failover the database may have lost changes, and then all bans are read again.
        let since = if latest < known { 0 } else { known };
        let sql = "SELECT user_hash, banned FROM bans WHERE changed_at > ?";
        let changes = db.fetch_as(sql, &[Int(since)], |row| Ok((row.int(0)? as u64, row.int(1)? != 0))).await?;
        if latest < known {
            bans.replace(latest, changes.into_iter().filter_map(|(user, on)| on.then_some(user)));
        } else {
            bans.update(latest, changes);
        }
        Ok(())
    }
}

impl Writer<'_> {
    /// Stores the change with a time that is later than that of every earlier change.
    pub(crate) async fn store_ban(&mut self, user: u64, on: bool) -> Result<()> {
        let row = [Int(user as i64), Int(on.into()), Int(self.now.max(version(&mut self.db).await? + 1))];
        let ending = self.db.dialect.or_update("user_hash", &["banned", "changed_at"]);
        self.db.insert("bans (user_hash, banned, changed_at)", &[row], &ending).await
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
