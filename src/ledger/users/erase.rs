//! Erases one user.
//!
//! Erasing must not reset a per-user limit. So until a sale has finished, the table `erased` leads from a digest of
//! the id to its alias, and the alias's orders count against whoever buys with that id.

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;

use super::ACTION_ON_USER;
use crate::domain::book::{Book, digests};
use crate::domain::ids::{self, OrderId, SaleId, UserId};
use crate::domain::order::Order;
use crate::ledger::checkouts::payers;
use crate::ledger::db::{Db, Int, Row, Text};
use crate::ledger::log::{self, LogEntry};
use crate::ledger::orders::guest_holds;
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::{Ledger, Writer};

/// The log has no index by user. One statement searches this many of its entries.
const LOG_PAGE: i64 = 1 << 16;

/// How many rows the user's id was removed from.
#[derive(Default, Serialize)]
pub struct Erased {
    orders: usize,
    entries: usize,
}

/// The search for one user's log entries in one sale, which has got as far as `seq`.
#[derive(Default)]
struct LogSearch {
    seq: i64,
    found: Vec<LogEntry>,
}

impl LogSearch {
    async fn catch_up(&mut self, db: &mut Db, sale: &SaleRow, user: &str) -> Result<()> {
        let sql = format!("{} WHERE seq > ? AND seq <= ? AND sale = ? AND user_id = ?", log::SELECT);
        self.seq = self.seq.max(sale.state.start_seq);
        while self.seq < sale.state.last_seq {
            let to = sale.state.last_seq.min(self.seq + LOG_PAGE);
            let params = [Int(self.seq), Int(to), Text(&sale.id), Text(user)];
            self.found.extend(db.fetch_as(&sql, &params, |row| LogEntry::read(&row)).await?);
            self.seq = to;
        }
        Ok(())
    }
}

impl Ledger {
    /// Erases a user in one transaction, and is safe to repeat. The inner error is a held order, which prevents it.
    pub async fn erase(&self, user: &UserId) -> Result<Result<Erased, OrderId>> {
        // Most of the search is done before the write lock is taken.
        let (mut db, mut searches) = (self.read().await?, HashMap::<SaleId, LogSearch>::default());
        for (id, _) in rows_by_sale(&mut db, ORDERS_BY_SALE, user).await? {
            let Some(sale) = SaleRow::find(&mut db, &id).await? else { continue };
            searches.entry(id).or_default().catch_up(&mut db, &sale, user).await?;
        }
        drop(db);

        let mut writer = self.write().await?;
        // The status is wrapped in an expression, or the planner may scan every held order by that index.
        let status = writer.db.dialect.pick("+status", "status || ''", "CONCAT(status)");
        let held =
            writer.db.fetch(&Order::select(&format!("user_id = ? AND {status} = 'held'")), &[Text(user)]).await?;
        if let Some(order) = Order::from_rows(held)?.pop() {
            return writer.commit().await.map(|()| Err(order.order));
        }
        payers::erase(&mut writer.db, user).await?;
        let orders = rows_by_sale(&mut writer.db, ORDERS_BY_SALE, user).await?;
        let entries = rows_by_sale(&mut writer.db, "SELECT sale, number FROM entries WHERE user_id = ?", user).await?;
        for id in orders.keys().chain(entries.keys().filter(|id| !orders.contains_key(*id))) {
            let Some(sale) = SaleRow::find(&mut writer.db, id).await? else { continue };
            let mut search = searches.remove(id).unwrap_or_default();
            if orders.contains_key(id) {
                search.catch_up(&mut writer.db, &sale, user).await?;
            }
            writer.erase(sale, user, search.found, entries.get(id).copied()).await?;
        }
        let sql = format!("UPDATE actions SET target = '' WHERE target = ? AND {ACTION_ON_USER}");
        writer.db.execute(&sql, &[Text(user)]).await?;
        writer.commit().await?;
        Ok(Ok(Erased { orders: orders.values().sum::<i64>() as usize, entries: entries.len() }))
    }
}

const ORDERS_BY_SALE: &str = "SELECT sale, COUNT(*) FROM orders WHERE user_id = ? GROUP BY sale";

async fn rows_by_sale(db: &mut Db, sql: &str, user: &str) -> Result<HashMap<SaleId, i64>> {
    let read = |row: Row| Ok((row.parsed(0, SaleId::new)?, row.int(1)?));
    Ok(db.fetch_as(sql, &[Text(user)], read).await?.into_iter().collect())
}

/// It differs from sale to sale. Whoever can read the table can test a guess against it.
fn digest(sale: &str, user: &str) -> UserId {
    UserId::alias(sale, user)
}

impl Writer<'_> {
    async fn erase(&mut self, mut sale: SaleRow, user: &str, mut log: Vec<LogEntry>, entry: Option<i64>) -> Result<()> {
        let alias = UserId::alias(&hex::encode(ids::random::<32>()), user);
        log.iter_mut().flat_map(|entry| &mut entry.order).for_each(|order| order.user = alias.clone());
        self.store_aliases_in_log(&log).await?;
        self.store_aliases_in_entries(&sale.id, entry.map(|number| (number, alias.clone())).as_slice()).await?;

        let claims = log.iter().flat_map(|entry| &entry.order).flat_map(|order| digests(&order.claims)).collect();
        if !sale.active {
            let sql = "DELETE FROM claims WHERE sale = ? AND user_id = ? AND digest IN";
            return self.db.execute_in(sql, &[Text(&sale.id), Text(user)], claims).await.map(drop);
        }
        let sql = "UPDATE claims SET user_id = ? WHERE sale = ? AND user_id = ? AND digest IN";
        self.db.execute_in(sql, &[Text(&alias), Text(&sale.id), Text(user)], claims).await?;
        if !log.is_empty() {
            let digest = digest(&sale.id, user);
            self.db
                .insert("erased (sale, digest, alias)", &[[Text(&sale.id), Text(&digest), Text(&alias)]], "")
                .await?;
        }
        // Redis starts again from the log. Unlike an edit of its keys, that also reaches a stale replica.
        sale.state.epoch += 1;
        sale.state.erasures.epoch = sale.state.epoch;
        self.save(sale).await
    }

    /// Deletes the digests of erased users, which only the limits of a running sale needed.
    pub(crate) async fn drop_digests_of_erased(&mut self, sale: &SaleRow) -> Result<()> {
        guest_holds::clear(&mut self.db, &sale.id).await?;
        payers::drop_erased(&mut self.db, &sale.id).await?;
        if sale.state.erasures.epoch > 0 {
            let sql = "DELETE FROM claims WHERE sale = ? AND user_id IN (SELECT alias FROM erased WHERE sale = ?)";
            self.db.execute(sql, &[Text(&sale.id), Text(&sale.id)]).await?;
            self.db.execute("DELETE FROM erased WHERE sale = ?", &[Text(&sale.id)]).await?;
        }
        Ok(())
    }
}

impl Book {
    /// Adds the orders that these buyers made before they were erased, as their own.
    pub(crate) async fn add_erased(&mut self, db: &mut Db, sale: &SaleRow, buyers: &[(&UserId, &str)]) -> Result<()> {
        if sale.state.erasures.epoch == 0 {
            return Ok(());
        }
        let users: HashMap<_, _> = buyers.iter().map(|(user, _)| (digest(&sale.id, user), *user)).collect();
        let sql = "SELECT digest, alias FROM erased WHERE sale = ? AND digest IN";
        let mut by_alias = HashMap::default();
        for row in db.fetch_in(sql, &[Text(&sale.id)], users.keys().map(UserId::as_str).collect()).await? {
            by_alias.insert(row.parsed(1, UserId::new)?, users[row.text(0)?]);
        }
        for order in Order::of_users(db, &sale.id, by_alias.keys().map(UserId::as_str).collect()).await? {
            self.add(Order { user: by_alias[&order.user].clone(), ..order }, "");
        }
        Ok(())
    }
}
