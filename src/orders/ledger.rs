//! The ledger and its transactions.
//!
//! Writers take turns on one row lock, in every database and across processes. So a transaction reads,
//! decides in plain Rust and writes, with no deadlock and no anomaly. Batching gives the throughput.

use anyhow::{Context, Result};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::db::{Db, Int, Pool};
use super::log::{LogEntry, LoggedOrder, Tail};
use super::order::Order;
use super::sales::{Pause, ProductRow, SaleRow};
use super::schema;
use crate::clock::{self, Millis};
use crate::config::database::Database;
use crate::config::terms::WHOLE;
use crate::ids::SaleId;
use crate::telemetry::metrics::METRICS;

const READERS: u32 = 4;

pub struct Ledger {
    pub id: i64,
    /// One connection, whose queue is the line of this process's writers.
    writer: Pool,
    readers: Pool,
    commits: Mutex<HashMap<SaleId, watch::Sender<()>>>,
    tail: Mutex<Tail>,
}

impl Ledger {
    pub async fn open(database: &Database) -> Result<Ledger> {
        if let Database::Sqlite(path) = database
            && let Some(folder) = path.parent()
        {
            use std::os::unix::fs::DirBuilderExt;
            let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
            created.with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let (writer, readers) = (Pool::new(database, 1)?, Pool::new(database, READERS)?);
        writer.probe().await.context("cannot open the ledger")?;
        let id = schema::migrate(writer.connect().await?).await?;
        Ok(Ledger { id, writer, readers, commits: Mutex::default(), tail: Mutex::default() })
    }

    /// The number that tells this ledger from any other.
    pub fn id(&self) -> Result<i64> {
        Ok(self.id)
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }

    /// Wakes after each commit of this process that changes the sale.
    pub fn commits(&self, sale: &SaleId) -> watch::Receiver<()> {
        let mut commits = self.commits.lock();
        commits.retain(|_, sender| !sender.is_closed());
        commits.entry(sale.clone()).or_default().subscribe()
    }

    pub async fn read(&self) -> Result<Db> {
        self.readers.connect().await
    }

    /// Every statement sees the same moment. End it with `commit`.
    pub async fn snapshot(&self) -> Result<Db> {
        let mut db = self.read().await?;
        db.begin(false).await?;
        Ok(db)
    }

    pub async fn sale(&self, id: &str) -> Result<Option<SaleRow>> {
        SaleRow::find(&mut self.read().await?, id).await
    }

    /// One sale's log entries after `from` and up to `to`.
    pub async fn log_of(&self, sale: &SaleId, from: i64, to: i64) -> Result<Vec<LogEntry>> {
        if let Some(recent) = self.tail.lock().between(from, to, clock::wall()) {
            return Ok(recent.filter(|entry| entry.sale == *sale).cloned().collect());
        }
        LogEntry::of_sale(&mut self.read().await?, sale, from, to).await
    }

    pub async fn active_sales(&self) -> Result<Vec<SaleRow>> {
        SaleRow::all_active(&mut self.read().await?).await
    }

    pub async fn write(&self) -> Result<Writer<'_>> {
        let mut db = self.writer.connect().await?;
        db.begin(true).await?;
        let lock =
            format!("SELECT value FROM meta WHERE name = 'seq'{}", db.dialect.pick("", " FOR UPDATE", " FOR UPDATE"));
        let seq = db.fetch_int(&lock, &[]).await?.context("the ledger's `meta` table has no seq")?;
        Ok(Writer { ledger: self, db, now: clock::wall(), seq, log: Vec::new(), changed: Vec::new() })
    }

    /// Of two decisions the later stands, whichever arrives first. `None` if there is no such sale.
    pub async fn set_pause(&self, id: &str, pause: Pause) -> Result<Option<()>> {
        self.update_sale(id, |sale, _| sale.state.pause = sale.state.pause.max(pause)).await
    }

    /// Changes one sale's row. `None` if there is no such sale.
    pub async fn update_sale<T>(&self, id: &str, change: impl FnOnce(&mut SaleRow, Millis) -> T) -> Result<Option<T>> {
        let mut writer = self.write().await?;
        let mut result = None;
        if let Some(mut sale) = SaleRow::find(&mut writer.db, id).await? {
            result = Some(change(&mut sale, writer.now));
            writer.save(sale).await?;
        }
        writer.commit().await?;
        Ok(result)
    }
}

/// Holds the write lock. Dropped without `commit`, it changes nothing.
pub struct Writer<'a> {
    ledger: &'a Ledger,
    pub db: Db,
    pub now: Millis,
    /// The number of the last log entry.
    pub seq: i64,
    log: Vec<LogEntry>,
    changed: Vec<SaleId>,
}

impl Writer<'_> {
    /// Accounts for an order that has just reached its status.
    pub fn record(&mut self, sale: &mut SaleRow, product: &mut ProductRow, order: &Order, claims: &str) {
        let (held, paid) = order.status.effect();
        let quantity = i64::from(order.quantity);
        product.held += held * quantity;
        product.paid += paid * quantity;
        sale.state.orders.add(order.status.comes_from(), -1);
        sale.state.orders.add(order.status, 1);
        sale.state.first_order_at.get_or_insert(self.now);
        let logged =
            LoggedOrder { brief: order.brief(), user: order.user.clone(), price: order.price, claims: claims.into() };
        self.append(sale, product, order.status.name(), -(held + paid) * quantity, Some(logged));
        if sale.state.available == 0 && sale.state.released_parts == WHOLE {
            sale.state.sold_out_at.get_or_insert(self.now);
        }
    }

    pub fn append(
        &mut self,
        sale: &mut SaleRow,
        product: &ProductRow,
        reason: &'static str,
        delta: i64,
        order: Option<LoggedOrder>,
    ) {
        self.seq += 1;
        sale.state.last_seq = self.seq;
        sale.state.available += delta;
        let (sale, product) = (sale.id.clone(), product.id.clone());
        self.log.push(LogEntry { seq: self.seq, at: self.now, sale, product, reason, delta, order });
    }

    pub async fn save(&mut self, mut sale: SaleRow) -> Result<()> {
        self.changed.push(sale.id.clone());
        sale.state.version += 1;
        sale.active |= !sale.is_finished(self.now);
        sale.store(&mut self.db).await
    }

    pub async fn commit(mut self) -> Result<()> {
        if !self.log.is_empty() {
            LogEntry::append(&mut self.db, &self.log).await?;
            self.db.execute("UPDATE meta SET value = ? WHERE name = 'seq'", &[Int(self.seq)]).await?;
        }
        self.db.commit().await?;
        for entry in self.log.iter().filter(|entry| !entry.sale.is_practice()) {
            entry.order.iter().for_each(|order| METRICS.orders[order.brief.status as usize].inc());
        }
        self.ledger.tail.lock().extend(self.log);
        let commits = self.ledger.commits.lock();
        self.changed.iter().filter_map(|sale| commits.get(sale)).for_each(|sender| sender.send_replace(()));
        Ok(())
    }
}
