//! The ledger and its transactions.
//!
//! Writers queue for one row lock, in every database and across processes. So a transaction reads,
//! decides in plain Rust and writes, with no deadlock and no anomaly. Batching gives the throughput.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use arc_swap::ArcSwapOption;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::clock;
use crate::config::Config;
use crate::config::database::Database;
use crate::config::policy::Policy;
use crate::domain::ids::{ProductId, SaleId};
use crate::domain::order::Order;
use crate::domain::outage::Outage;
use crate::domain::stock::{Change, Stock};
use crate::domain::store_error::{StoreError, is_transient};
use crate::domain::terms::WHOLE;
use crate::domain::time::Millis;
use crate::ledger::db::pool::{Hosts, Pool};
use crate::ledger::db::schema::{self, LedgerIdentity};
use crate::ledger::db::sqlite::{self, Lock};
use crate::ledger::db::{Db, Dialect, Int};
use crate::ledger::log::{ENDED, LogEntry, LoggedOrder, Tail};
use crate::ledger::orders::holds::Stalls;
use crate::ledger::orders::restocks::SeenCommits;
use crate::ledger::orders::settler::PendingCalls;
use crate::ledger::sales::SaleRow;
use crate::telemetry::metrics::METRICS;

const READERS: u32 = 4;

pub struct Ledger {
    /// Set once the database has been reached and has passed its checks. Until then every call fails.
    identity: OnceLock<LedgerIdentity>,
    /// This process has applied its file's sales.
    pub(crate) has_synced: AtomicBool,
    /// One connection, for which this process's writers queue.
    writer: Arc<Pool>,
    readers: Arc<Pool>,
    /// The path of a SQLite ledger, and this process's lock on it.
    file: Option<(PathBuf, Lock)>,
    commits: Mutex<HashMap<SaleId, watch::Sender<()>>>,
    tail: Mutex<Tail>,
    pub(crate) seen_commits: Mutex<SeenCommits>,
    pub(crate) arrivals: PendingCalls,
    pub(crate) stalls: Mutex<Stalls>,
    pub(crate) buyers_reached_at: AtomicI64,
    /// The configuration in effect, for what the ledger needs of it and does not store.
    pub config: ArcSwapOption<Config>,
}

impl Ledger {
    /// An outage is no error here: [`Ledger::join`] must then be repeated until it succeeds.
    pub async fn open(database: &Database) -> Result<Ledger> {
        let ledger = Ledger::new(database)?;
        match ledger.join().await {
            Err(error) if is_transient(&error) => tracing::warn!("{error:#}"),
            joined => joined?,
        }
        Ok(ledger)
    }

    pub(crate) fn new(database: &Database) -> Result<Ledger> {
        let file = match database {
            Database::Sqlite(path) => Some((path.clone(), Lock::shared(path)?)),
            _ => None,
        };
        let hosts = Hosts::new(database)?;
        Ok(Ledger {
            identity: OnceLock::new(),
            has_synced: AtomicBool::new(false),
            writer: Pool::new(hosts.clone(), 1),
            readers: Pool::new(hosts, READERS),
            file,
            commits: Mutex::default(),
            tail: Mutex::default(),
            seen_commits: Mutex::default(),
            arrivals: PendingCalls::default(),
            stalls: Mutex::default(),
            buyers_reached_at: Millis::MAX.into(),
            config: ArcSwapOption::empty(),
        })
    }

    /// Checks the database, migrates it and tries one transaction. Does nothing once that has succeeded.
    pub async fn join(&self) -> Result<()> {
        if self.identity.get().is_some() {
            return Ok(());
        }
        let joining = async {
            let db = self.writer.connect().await?;
            // A process that has the file open has checked it, and an upgrade should not wait for that again.
            if let Some((path, _)) = self.file.as_ref().filter(|(_, lock)| !lock.is_shared()) {
                sqlite::check(path).await?;
            }
            let identity = schema::migrate(db).await?;
            let mut writer = self.lock().await?;
            schema::try_writes(&mut writer.db).await?;
            writer.commit().await.map(|()| identity)
        };
        let identity = joining.await.context("cannot open the ledger")?;
        self.identity.get_or_init(|| identity);
        Ok(())
    }

    pub(crate) fn identity(&self) -> Result<&LedgerIdentity> {
        Ok(self
            .identity
            .get()
            .ok_or_else(|| StoreError::Outage("the ledger has not been reached since the start".into()))?)
    }

    /// The number that tells this ledger from any other.
    pub fn id(&self) -> Result<i64> {
        Ok(self.identity()?.id)
    }

    /// Whether another process may have it open.
    pub fn may_be_shared(&self) -> bool {
        self.file.as_ref().is_none_or(|(_, lock)| lock.is_shared())
    }

    /// Whether the disk has refused a write, and none has been committed since.
    pub fn is_unwritable(&self) -> bool {
        self.writer.is_unwritable()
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
        self.identity()?;
        self.readers.connect().await
    }

    /// Starts a read in which every statement sees the same moment. End it with `commit`.
    pub async fn snapshot(&self) -> Result<Db> {
        let mut db = self.read().await?;
        db.begin(false).await?;
        Ok(db)
    }

    pub async fn sale(&self, id: &str) -> Result<Option<SaleRow>> {
        let sale = SaleRow::find(&mut self.read().await?, id).await?;
        sale.iter().for_each(|sale| self.seen_commits.lock().add(sale.state.last_seq, clock::steady_ns()));
        Ok(sale)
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
        self.identity()?;
        self.lock().await
    }

    /// Starts a write for purchases or entries, which must not be judged by the terms of an earlier file.
    pub(crate) async fn write_for_buyers(&self) -> Result<Writer<'_>> {
        ensure!(self.has_synced.load(Relaxed), "the ledger does not have this process's sales yet");
        self.write().await
    }

    async fn lock(&self) -> Result<Writer<'_>> {
        let mut db = self.writer.connect().await?;
        db.begin(true).await?;
        // The clock must be read once the lock is held, so PostgreSQL takes the lock in a subquery.
        let rows = "FROM meta WHERE name IN ('alive_at', 'seq') ORDER BY name";
        let sql = match (db.dialect, db.dialect.clock()) {
            (Dialect::Sqlite, clock) => format!("SELECT value, {clock} {rows}"),
            (Dialect::MySql, clock) => format!("SELECT value, {clock} {rows} FOR UPDATE"),
            (Dialect::Postgres, clock) => format!("SELECT value, {clock} FROM (SELECT value {rows} FOR UPDATE) locked"),
        };
        let [(alive_at, _), (seq, its_time)] = db.fetch_as(&sql, &[], |row| Ok((row.int(0)?, row.int(1)?))).await?[..]
        else {
            bail!("the ledger's `meta` table has lost rows");
        };
        let (now, log, changed) = (clock::wall(), Vec::new(), Vec::new());
        let clock_offset = its_time - now;
        let mut writer = Writer {
            ledger: self,
            db,
            now,
            alive_at: if alive_at == 0 { 0 } else { alive_at - clock_offset },
            clock_offset,
            extended: None,
            is_cut_off: self.is_cut_off(now),
            commit_allowance: 0,
            seq,
            log,
            changed,
            policy: None,
            restocks: HashMap::default(),
        };
        writer.extend_holds_after_outage().await?;
        Ok(writer)
    }

    /// Marks a finished sale as no longer active. Has no effect on any other.
    pub async fn retire(&self, id: &str) -> Result<()> {
        let mut writer = self.write().await?;
        let found = SaleRow::find(&mut writer.db, id).await?;
        if let Some(sale) = found.filter(|sale| sale.active && sale.is_finished(writer.now)) {
            writer.announce(&sale.id, ENDED);
            writer.drop_digests_of_erased(&sale).await?;
            writer.save(SaleRow { active: false, ..sale }).await?;
        }
        writer.commit().await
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
    pub(crate) ledger: &'a Ledger,
    pub db: Db,
    pub now: Millis,
    /// When buyers could last pay, by this process's clock. It is 0 in a ledger that has just been migrated.
    pub(crate) alive_at: Millis,
    /// How far the database's clock is ahead of this process's.
    pub(crate) clock_offset: Millis,
    /// The outage for which this transaction extends holds, and their number.
    pub(crate) extended: Option<(Outage, usize)>,
    pub(crate) is_cut_off: bool,
    /// Extending many holds makes a large commit. If that counted as an outage, they would be extended for ever.
    pub(crate) commit_allowance: Millis,
    /// The number of the last log entry.
    pub seq: i64,
    log: Vec<LogEntry>,
    changed: Vec<SaleId>,
    /// Of the revision that this transaction publishes. The units that it adds are offered by its own deny list.
    pub(crate) policy: Option<&'a Policy>,
    /// For sales that make offers, the units put on sale since the sale was last saved.
    restocks: HashMap<SaleId, HashMap<ProductId, i64>>,
}

impl Writer<'_> {
    /// Updates the stock, the counts and the log for an order whose status has just changed.
    pub fn record(&mut self, sale: &mut SaleRow, product: &mut Stock, order: &Order, claims: &str) {
        let change = Change::of(order.status, order.quantity);
        product.apply(change);
        sale.state.orders.add(order.status.comes_from(), -1);
        sale.state.orders.add(order.status, 1);
        sale.state.first_order_at.get_or_insert(self.now);
        self.append(sale, &product.id, order.status.name(), change.available(), Some(order.logged(claims)));
        if sale.state.available == 0 && sale.state.released_parts == WHOLE {
            sale.state.sold_out_at.get_or_insert(self.now);
        }
    }

    pub fn append(
        &mut self,
        sale: &mut SaleRow,
        product: &ProductId,
        reason: &'static str,
        delta: i64,
        order: Option<LoggedOrder>,
    ) {
        self.seq += 1;
        sale.state.last_seq = self.seq;
        sale.state.available += delta;
        if delta > 0 {
            sale.state.restocked_seq = self.seq;
            if sale.terms.makes_offers() && sale.state.line.entries > 0 {
                *self.restocks.entry(sale.id.clone()).or_default().entry(product.clone()).or_default() += delta;
            }
        }
        let (sale, product) = (sale.id.clone(), product.clone());
        self.log.push(LogEntry { seq: self.seq, at: self.now, sale, product, reason, delta, order });
    }

    /// Logs an event about a whole sale. Practice sales have none.
    pub(crate) fn announce(&mut self, sale: &SaleId, reason: &'static str) {
        if let Some(product) = ProductId::new(sale).filter(|_| !sale.is_practice()) {
            self.seq += 1;
            self.log.push(LogEntry {
                seq: self.seq,
                at: self.now,
                sale: sale.clone(),
                product,
                reason,
                delta: 0,
                order: None,
            });
        }
    }

    /// Call it after the sale's products are stored. Units that have come on sale are first offered to waiting
    /// entries, whatever brought them, so no commit shows them as free in between.
    pub async fn save(&mut self, mut sale: SaleRow) -> Result<()> {
        if let Some(restocks) = self.restocks.remove(&sale.id) {
            Box::pin(self.offer_restocks(&mut sale, restocks)).await?;
        }
        sale.state.line.offers.has_spare = sale.terms.makes_offers() && sale.state.available > 0;
        self.changed.push(sale.id.clone());
        sale.state.version += 1;
        sale.active |= !sale.is_finished(self.now);
        sale.store(&mut self.db).await
    }

    /// Stores the entries so far, which keeps a long transaction from holding them all in memory.
    pub(crate) async fn flush_log(&mut self) -> Result<Vec<LogEntry>> {
        let log = std::mem::take(&mut self.log);
        if !log.is_empty() {
            LogEntry::append(&mut self.db, &log).await?;
            self.db.execute("UPDATE meta SET value = ? WHERE name = 'seq'", &[Int(self.seq)]).await?;
        }
        Ok(log)
    }

    pub async fn commit(mut self) -> Result<()> {
        let log = self.flush_log().await?;
        self.record_alive().await?;
        self.db.commit().await?;
        self.ledger.writer.note_commit();
        self.extended.into_iter().for_each(|extended| self.ledger.note_extension(extended));
        for entry in log.iter().filter(|entry| !entry.sale.is_practice() && entry.name() == entry.reason) {
            entry.order.iter().for_each(|order| METRICS.orders[order.brief.status as usize].inc());
        }
        self.ledger.tail.lock().extend(log);
        self.ledger.seen_commits.lock().add(self.seq, clock::steady_ns());
        let commits = self.ledger.commits.lock();
        self.changed.iter().filter_map(|sale| commits.get(sale)).for_each(|sender| sender.send_replace(()));
        Ok(())
    }
}
