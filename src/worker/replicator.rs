//! Makes Redis follow the ledger.
//!
//! Each shelf records how far it has applied the stock log. Writing statuses back, returning stock,
//! repairing a stale replica and rebuilding after a flush are all the same thing: replaying from there.
//! A shelf sells only once it has caught up. Any number of workers may do this at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::clock;
use crate::deduct::pace::{self, Pace};
use crate::deduct::redis::buckets::Split;
use crate::deduct::redis::changes::{Changes, IdleShelf};
use crate::deduct::redis::link::Link;
use crate::deduct::redis::scripts::{APPLY, COPY_ENTRIES, PROBE, PUBLISH, RETIRE, REVISE_ENTRIES};
use crate::deduct::redis::wire;
use crate::domain::ids::{self, SaleId};
use crate::domain::layout::{Layout, PARTITIONS};
use crate::domain::time;
use crate::domain::view::RESTOCK_DELAY;
use crate::ledger::Ledger;
use crate::ledger::log::LogEntry;
use crate::ledger::sales::SaleRow;
use crate::tasks::{AFTER_FAILURE, Task, catch_panic, report};
use crate::telemetry::metrics::METRICS;

pub const LISTING: &str = "listing the sales for Redis";
const REPLICATING: &str = "bringing Redis level with the ledger";
const LOG_PAGE: i64 = 8192;
/// Keeps one script to a few milliseconds of Redis's time.
const ENTRIES_PER_CALL: usize = 1024;
const BACKLOG_EVERY: Duration = Duration::from_secs(1);
const BALANCE_EVERY: Duration = Duration::from_millis(500);
/// A finished sale keeps its keys this long, so that the last winner's page sees the order settle.
const LINGER: Duration = Duration::from_secs(5);

/// What waits in Redis for the ledger.
#[derive(Clone, Copy, Default, PartialEq)]
struct Backlog {
    orders: i64,
    /// The age of the oldest message.
    age_ms: i64,
}

type Backlogs = Arc<Mutex<HashMap<SaleId, Backlog>>>;

/// The version of a sale's row, and whether the sale is finished.
type SaleVersion = (u64, bool);

/// Keeps a [`Replicator`] running for each active sale.
pub async fn run(link: Arc<Link>, changes: Arc<Changes>, ledger: Arc<Ledger>, in_use: Arc<AtomicU16>) {
    let mut replicators: HashMap<SaleId, (Task, watch::Sender<SaleVersion>)> = HashMap::default();
    let backlogs = Backlogs::default();
    loop {
        replicators.retain(|_, (task, _)| !task.is_finished());
        if let Some(sales) = report(LISTING, ledger.active_sales().await) {
            in_use.store(sales.iter().fold(0, |bits, sale| bits | sale.terms.layout.used), Relaxed);
            for sale in sales {
                let (link, ledger, backlogs) = (link.clone(), ledger.clone(), backlogs.clone());
                let entry = replicators.entry(sale.id.clone());
                let (changes, listed) = (changes.clone(), (sale.state.version, sale.is_finished(clock::wall())));
                let (_, listing) = entry.or_insert_with(|| {
                    let (listing, listings) = watch::channel(listed);
                    let pace = Pace::default();
                    let replicator = Replicator {
                        link,
                        ledger,
                        backlogs,
                        sale,
                        balance_at: None,
                        finished_at: None,
                        is_erasing: false,
                        pace,
                        is_settled: false,
                    };
                    // After a panic the task ends, and the next round starts another.
                    let task = Task::spawn(async move {
                        if catch_panic(REPLICATING, replicator.run(&changes, listings)).await.is_none() {
                            tokio::time::sleep(AFTER_FAILURE).await;
                        }
                    });
                    (task, listing)
                });
                listing.send_if_modified(|known| std::mem::replace(known, listed) != listed);
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

struct Replicator {
    link: Arc<Link>,
    ledger: Arc<Ledger>,
    backlogs: Backlogs,
    sale: SaleRow,
    /// When the buckets are next to be checked for negative stock, after a change.
    balance_at: Option<Instant>,
    finished_at: Option<Instant>,
    is_erasing: bool,
    pace: Pace,
    /// The last step left nothing to do, so only a change calls for another.
    is_settled: bool,
}

struct Shelf {
    partition: usize,
    keys: [String; 4],
    epoch: u64,
    applied: i64,
    server: String,
    open: bool,
    emptied: bool,
    /// The shelf counts queued orders that are in no queue.
    stranded: bool,
    backlog: Backlog,
    pause: i64,
    line: String,
    entries: u64,
    revision: u64,
}

impl Replicator {
    async fn run(mut self, changes: &Changes, mut listings: watch::Receiver<SaleVersion>) {
        let mut commits = self.ledger.commits(&self.sale.id);
        let mut shelves: Vec<_> =
            (0..PARTITIONS).map(|partition| IdleShelf::new(&self.link, &self.sale.id, partition)).collect();
        loop {
            self.is_settled = false;
            match report(REPLICATING, self.step().await.with_context(|| format!("`{}`", self.sale.id))) {
                Some(true) => return self.note_backlog(Backlog::default()),
                Some(false) if self.is_settled && self.pace.is_idle() => {
                    let used =
                        shelves.iter_mut().enumerate().filter(|(at, _)| self.sale.terms.layout.used >> at & 1 == 1);
                    let mut waits: FuturesUnordered<_> = used.map(|(_, shelf)| shelf.changed(changes, drop)).collect();
                    tokio::select! {
                        _ = commits.changed() => {}
                        _ = listings.changed() => {}
                        // The other partitions' polls of the same moment are heard too, so one step serves them all.
                        _ = waits.next() => pace::rest(waits.count()).await,
                    }
                }
                Some(false) => pace::rest(commits.changed()).await,
                None => tokio::time::sleep(AFTER_FAILURE).await,
            }
        }
    }

    /// Returns whether the sale is retired. A partition that fails does not stop the others.
    async fn step(&mut self) -> Result<bool> {
        let (mut shelves, backlog, mut failure) = self.probe_all().await;
        // Read after the probes, so that it includes all that a shelf has applied and every message that has left a queue.
        // It is waited for however slow the ledger is, and meanwhile the queue's metrics are kept current.
        let watching = async {
            loop {
                tokio::time::sleep(BACKLOG_EVERY).await;
                drop(self.probe_all().await);
            }
        };
        let read = tokio::select! {
            read = self.ledger.sale(&self.sale.id) => read,
            never = watching => never,
        };
        let probed_epoch = self.sale.state.epoch;
        self.sale = read?.context("the sale has left the ledger")?;
        // The first probe after an erasure empties the shelves, which is no loss of data.
        let is_erasing = probed_epoch < self.sale.state.erasures.epoch;
        let was_erasing = std::mem::replace(&mut self.is_erasing, is_erasing);
        let is_finished = self.sale.is_finished(clock::wall());
        self.finished_at = is_finished.then(|| self.finished_at.unwrap_or_else(Instant::now));
        let has_lingered = !self.sale.active || self.finished_at.is_some_and(|at| at.elapsed() >= LINGER);
        if has_lingered && self.retire().await? {
            return Ok(true);
        }
        // The keys of a finished sale may have been retired by another worker.
        for shelf in shelves
            .iter()
            .filter(|shelf| shelf.emptied && !is_finished && !was_erasing && self.sale.state.first_order_at.is_some())
        {
            METRICS.rebuilds.inc();
            tracing::warn!("{} is being rebuilt from the ledger", shelf.keys[0]);
        }
        let (epoch, head) = (self.sale.state.epoch, self.sale.state.last_seq);
        let is_wrong = |shelf: &&Shelf| {
            shelf.epoch > epoch
                || (shelf.epoch == epoch && (shelf.applied > head || (shelf.applied == head && shelf.stranded)))
        };
        if let Some(shelf) = shelves.iter().find(is_wrong) {
            tracing::warn!("Redis disagrees with the ledger about `{}`, and is being rebuilt", self.sale.id);
            return raise_epoch(&self.ledger, &self.sale.id, shelf.epoch).await.map(|()| false);
        }
        shelves.retain(|shelf| shelf.epoch == epoch);
        if shelves.iter().any(|shelf| !shelf.open || shelf.applied < head) {
            // A rebuilt bucket has forgotten its transfers, and would sell what it has given away.
            let wait = if shelves.iter().all(|shelf| shelf.open) { BALANCE_EVERY } else { Duration::ZERO };
            self.balance_at = self.balance_at.into_iter().chain([Instant::now() + wait]).min();
            self.pace.quicken();
        }

        failure = self.replay(&mut shelves).await.and(failure);
        let published = join_all(shelves.iter().map(|shelf| self.publish(shelf))).await;
        let all_open = published.into_iter().collect::<Result<Vec<bool>>>()?.into_iter().all(|open| open);
        failure?;
        if all_open && self.balance_at.is_some_and(|at| at <= Instant::now()) {
            let layout = &self.sale.terms.layout;
            for product in layout.split.keys() {
                Split { link: &self.link, sale: &self.sale.id, layout, product }.balance(&[]).await?;
            }
            self.balance_at = None;
        }
        let is_level = all_open && shelves.len() == self.sale.terms.layout.partitions().count();
        self.is_settled =
            is_level && self.sale.active && !is_finished && backlog.orders == 0 && self.balance_at.is_none();
        Ok(false)
    }

    /// The shelves that answered, what waits in their queues, and a failure of any other.
    async fn probe_all(&self) -> (Vec<Shelf>, Backlog, Result<()>) {
        let probed = join_all(self.sale.terms.layout.partitions().map(|partition| self.probe(partition))).await;
        let (mut shelves, mut backlog, mut failure) = (Vec::new(), Backlog::default(), Ok(()));
        for result in probed {
            match result {
                Ok(shelf) => {
                    backlog.orders += shelf.backlog.orders;
                    backlog.age_ms = backlog.age_ms.max(shelf.backlog.age_ms);
                    shelves.push(shelf);
                }
                Err(error) => failure = Err(error),
            }
        }
        self.note_backlog(backlog);
        (shelves, backlog, failure)
    }

    async fn probe(&self, partition: usize) -> Result<Shelf> {
        let (keys, state) = (self.link.keys.shelf(&self.sale.id, partition), &self.sale.state);
        let reply: HashMap<String, redis::Value> =
            self.link.run(&PROBE, &keys, (self.ledger.id()?, state.epoch, state.start_seq)).await?;
        if field::<i64>(&reply, "ledger")? != self.ledger.id()? {
            bail!("{} belongs to another ledger; use that ledger, set `redis_prefix`, or delete the key", keys[0]);
        }
        let backlog = Backlog { orders: field(&reply, "queued")?, age_ms: field(&reply, "age")? };
        Ok(Shelf {
            partition,
            keys,
            epoch: field(&reply, "epoch")?,
            applied: field(&reply, "applied")?,
            server: field(&reply, "server")?,
            open: field(&reply, "open")?,
            emptied: field(&reply, "emptied")?,
            stranded: backlog.orders > 0 && field::<u64>(&reply, "messages")? == 0,
            backlog,
            pause: field(&reply, "pause")?,
            line: field(&reply, "line")?,
            entries: field(&reply, "entries")?,
            revision: field(&reply, "revision")?,
        })
    }

    fn note_backlog(&self, own: Backlog) {
        let mut backlogs = self.backlogs.lock();
        backlogs.insert(self.sale.id.clone(), own);
        backlogs.retain(|_, backlog| *backlog != Backlog::default());
        METRICS.queue_depth.set(backlogs.values().map(|backlog| backlog.orders).sum());
        METRICS.queue_age.set(backlogs.values().map(|backlog| backlog.age_ms).max().unwrap_or(0) as f64 / 1000.0);
    }

    /// Drops from `shelves` those that failed to catch up.
    async fn replay(&self, shelves: &mut Vec<Shelf>) -> Result<()> {
        let head = self.sale.state.last_seq;
        let mut failure = Ok(());
        while let Some(from) = shelves.iter().map(|shelf| shelf.applied).min().filter(|from| *from < head) {
            let to = head.min(from + LOG_PAGE);
            // For a rebuild, this process's copy of the log will not do: it may name a user who has been erased since.
            let entries = match shelves.iter().all(|shelf| shelf.open) {
                true => self.ledger.log_of(&self.sale.id, from, to).await?,
                false => LogEntry::of_sale(&mut self.ledger.read().await?, &self.sale.id, from, to).await?,
            };
            let lines = lines_by_partition(&entries, &self.sale.terms.layout);
            let applying = shelves.iter_mut().map(|shelf| self.apply(&lines[shelf.partition], to, shelf));
            failure = join_all(applying).await.into_iter().collect::<Result<()>>().and(failure);
            shelves.retain(|shelf| shelf.applied >= to);
        }
        failure
    }

    async fn apply(&self, lines: &[(i64, String)], to: i64, shelf: &mut Shelf) -> Result<()> {
        while (0..to).contains(&shelf.applied) {
            let due = &lines[lines.partition_point(|(seq, _)| *seq <= shelf.applied)..];
            let (now, later) = due.split_at(due.len().min(ENTRIES_PER_CALL));
            let end = later.first().map_or(to, |(seq, _)| seq - 1);
            let texts: Vec<&str> = now.iter().flat_map(|(_, text)| text.split('\n')).collect();
            let args =
                (shelf.epoch, shelf.applied, end, self.sale.terms.layout.together, time::millis(RESTOCK_DELAY), texts);
            shelf.applied = self.link.run(&APPLY, &shelf.keys[..2], args).await?;
        }
        Ok(())
    }

    /// Returns whether the shelf is open.
    async fn publish(&self, shelf: &Shelf) -> Result<bool> {
        let SaleRow { terms, state, .. } = &self.sale;
        let mut line = String::new();
        if shelf.partition == terms.layout.home {
            self.copy_entries(shelf).await?;
            line = serde_json::to_string(&self.sale.standing())?;
        }
        if shelf.open && shelf.pause >= state.pause.0 && shelf.line == line {
            return Ok(true);
        }
        let generation = hex::encode(ids::random::<8>());
        let hold = state.first_order_at.map_or(0, |_| time::millis(RESTOCK_DELAY));
        let args = (shelf.epoch, state.last_seq, &shelf.server, generation, state.pause.0, state.version, line, hold);
        self.link.run(&PUBLISH, &shelf.keys[..1], args).await
    }

    /// Copies new entries to Redis, and then the changes to existing ones.
    async fn copy_entries(&self, shelf: &Shelf) -> Result<()> {
        let SaleRow { id, terms, state, .. } = &self.sale;
        let (mut copied, mut revision) = (shelf.entries, shelf.revision);
        while copied < state.line.entries {
            let entries = self.ledger.entries_after(id, copied, ENTRIES_PER_CALL as u64).await?;
            anyhow::ensure!(!entries.is_empty(), "the ledger has lost entries after number {copied}");
            let users: Vec<&str> = entries.iter().map(|one| one.user.as_str()).collect();
            let with_choices = entries.iter().filter(|_| terms.makes_offers());
            let texts: Vec<_> = with_choices.map(|one| wire::entry_text(&one.entry)).collect();
            copied = self.link.run(&COPY_ENTRIES, &shelf.keys, (copied, users.len(), users, texts)).await?;
        }
        while revision < state.line.offers.revision {
            let to = state.line.offers.revision.min(revision + ENTRIES_PER_CALL as u64);
            let changed = self.ledger.entries_revised(id, revision, to).await?.into_iter().map(|one| one.entry);
            let fields: Vec<_> =
                changed.map(|entry| (wire::entry_field(entry.number), wire::entry_text(&entry))).collect();
            revision = self.link.run(&REVISE_ENTRIES, &shelf.keys, (revision, to, fields)).await?;
        }
        Ok(())
    }

    async fn retire(&self) -> Result<bool> {
        let mut gone = true;
        for partition in self.sale.terms.layout.partitions() {
            gone &= self
                .link
                .run::<bool>(&RETIRE, &self.link.keys.shelf(&self.sale.id, partition), self.ledger.id()?)
                .await?;
        }
        if gone {
            self.ledger.retire(&self.sale.id).await?;
        }
        Ok(gone)
    }
}

fn field<T: redis::FromRedisValue>(reply: &HashMap<String, redis::Value>, name: &str) -> Result<T> {
    Ok(redis::from_redis_value_ref(reply.get(name).with_context(|| format!("the probe gave no `{name}`"))?)?)
}

/// Makes every shelf of `seen` or an earlier epoch start again from the log.
pub async fn raise_epoch(ledger: &Ledger, sale: &str, seen: u64) -> Result<()> {
    ledger.update_sale(sale, |sale, _| sale.state.epoch = sale.state.epoch.max(seen + 1)).await.map(drop)
}

/// The partitions that a log entry touches, each with its part of the entry's units.
pub fn shares<'a>(entry: &'a LogEntry, layout: &'a Layout) -> impl Iterator<Item = (usize, i64)> + 'a {
    let buckets = match entry.order {
        Some(_) => 1,
        None if entry.is_about_sale() => 0,
        None => i64::from(layout.buckets(&entry.product)),
    };
    (0..buckets).map(move |bucket| match &entry.order {
        Some(order) => (layout.partition_of_buyer(&entry.product, &order.user), order.brief.quantity.into()),
        None => {
            (layout.partition(&entry.product, bucket as u8), (entry.delta + buckets - 1 - bucket).div_euclid(buckets))
        }
    })
}

fn lines_by_partition(entries: &[LogEntry], layout: &Layout) -> [Vec<(i64, String)>; PARTITIONS] {
    let mut lines: [Vec<_>; PARTITIONS] = Default::default();
    for entry in entries {
        for (partition, units) in shares(entry, layout) {
            lines[partition].push((entry.seq, wire::log_arguments(entry, units, layout.buckets(&entry.product))));
        }
    }
    lines
}
