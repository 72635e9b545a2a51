//! Erases every user of a sale that finished long enough ago. The sale's row records the progress, so any worker may
//! do the next batch, also after a crash.

use anyhow::Result;

use super::ACTION_ON_USER;
use crate::domain::book::digests;
use crate::domain::ids::{self, SaleId, UserId};
use crate::domain::time::Millis;
use crate::ledger::checkouts::payers;
use crate::ledger::db::{Db, Int, Row, Text};
use crate::ledger::log::LogEntry;
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::{Ledger, Writer};

/// Purchases get the write lock between batches of this size.
const BATCH: i64 = 1024;

/// Whether the sale still holds user ids, and has been neither open nor changed since `before`.
async fn is_due(db: &mut Db, sale: &SaleRow, before: Millis) -> Result<bool> {
    let (state, done) = (&sale.state, &sale.state.erasures);
    if sale.active || sale.terms.closes >= before || (done.seq >= state.last_seq && done.entries >= state.line.entries)
    {
        return Ok(false);
    }
    let changed_at = db.fetch_int("SELECT at FROM stock_log WHERE seq = ?", &[Int(state.last_seq)]).await?;
    Ok(changed_at.is_none_or(|at| at < before))
}

impl Ledger {
    pub async fn sales_past_retention(&self, before: Millis) -> Result<Vec<SaleId>> {
        let (mut db, mut due) = (self.read().await?, Vec::new());
        for sale in SaleRow::all_finished(&mut db).await? {
            if is_due(&mut db, &sale, before).await? {
                due.push(sale.id);
            }
        }
        Ok(due)
    }

    /// Returns whether there is more to do.
    pub async fn erase_batch_of_sale(&self, id: &str, before: Millis) -> Result<bool> {
        let mut writer = self.write().await?;
        let mut has_more = false;
        if let Some(sale) = SaleRow::find(&mut writer.db, id).await?
            && is_due(&mut writer.db, &sale, before).await?
        {
            has_more = writer.erase_batch(sale).await?;
        }
        writer.commit().await?;
        Ok(has_more)
    }

    /// Removes user ids from old actions. Returns whether there may be more.
    pub async fn erase_batch_of_actions(&self, before: Millis) -> Result<bool> {
        let sql = format!(
            "SELECT id FROM actions WHERE routine = 0 AND at < ? AND target <> '' AND {ACTION_ON_USER} LIMIT {BATCH}"
        );
        let ids = self.read().await?.fetch_as(&sql, &[Int(before)], |row| Ok(row.text(0)?.to_owned())).await?;
        if !ids.is_empty() {
            let (mut writer, ids) = (self.write().await?, ids.iter().map(String::as_str).collect());
            writer.db.execute_in("UPDATE actions SET target = '' WHERE id IN", &[], ids).await?;
            writer.commit().await?;
        }
        Ok(ids.len() as i64 == BATCH)
    }
}

impl Writer<'_> {
    /// The payers first, then the log, which leads to every order and claim, and then the entries.
    async fn erase_batch(&mut self, mut sale: SaleRow) -> Result<bool> {
        if payers::drop_some(&mut self.db, &sale.id, BATCH).await? {
            return Ok(true);
        }
        let (id, state) = (&sale.id, &mut sale.state);
        let done = &mut state.erasures;
        let key = done.key.take().unwrap_or_else(|| hex::encode(ids::random::<32>()));
        let alias = |user: &UserId| if user.is_alias() { user.clone() } else { UserId::alias(&key, user) };
        if done.seq < state.last_seq {
            let from = done.seq.max(state.start_seq);
            done.seq = state.last_seq.min(from + BATCH);
            let mut log = LogEntry::of_sale(&mut self.db, id, from, done.seq).await?;
            log.iter_mut().flat_map(|entry| &mut entry.order).for_each(|order| order.user = alias(&order.user));
            self.store_aliases_in_log(&log).await?;
            let claims = log.iter().flat_map(|entry| &entry.order).flat_map(|order| digests(&order.claims)).collect();
            self.db.execute_in("DELETE FROM claims WHERE sale = ? AND digest IN", &[Text(id)], claims).await?;
        } else {
            let from = done.entries as i64;
            done.entries = state.line.entries.min((from + BATCH) as u64);
            let sql = "SELECT number, user_id FROM entries WHERE sale = ? AND number > ? AND number <= ?";
            let read = |row: Row| Ok((row.int(0)?, alias(&row.parsed(1, UserId::new)?)));
            let entries = self.db.fetch_as(sql, &[Text(id), Int(from), Int(done.entries as i64)], read).await?;
            self.store_aliases_in_entries(id, &entries).await?;
        }
        let has_more = done.seq < state.last_seq || done.entries < state.line.entries;
        done.key = has_more.then_some(key);
        self.save(sale).await?;
        Ok(has_more)
    }
}
