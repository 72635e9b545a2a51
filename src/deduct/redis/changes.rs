//! Tells idle sales when their shelves change, with a few commands for each partition however many sales there are.
//!
//! Every script that writes a shelf raises its counter in the partition's `changes` hash.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use futures_util::future::join_all;
use tokio::sync::watch;

use super::link::Link;
use super::scripts::SERVER;
use crate::clock;
use crate::domain::layout::PARTITIONS;
use crate::tasks::{Task, report, supervise};

const WATCHING: &str = "watching idle sales";
/// Well within the time for which a gateway trusts what it knows of the stock.
const POLL: Duration = Duration::from_millis(300);
/// In each poll, so many partitions are asked which server has them. Neighbours are on different nodes of a cluster.
const SERVERS_PER_POLL: usize = 2;

/// Equal versions of a shelf mean that nothing has happened to it in between.
#[derive(Clone, Copy, PartialEq)]
struct ShelfVersion {
    counter: Option<i64>,
    disruptions: u64,
}

#[derive(Default)]
struct Poll {
    asked_ns: u64,
    counters: HashMap<String, i64>,
    /// Counts failed polls, restarts and failovers.
    disruptions: u64,
}

impl Poll {
    fn version_of(&self, shelf: &str) -> ShelfVersion {
        ShelfVersion { counter: self.counters.get(shelf).copied(), disruptions: self.disruptions }
    }
}

type Polls = [watch::Sender<Poll>; PARTITIONS];

pub struct Changes {
    polls: Arc<Polls>,
    _poller: Task,
}

impl Changes {
    pub fn new(link: Arc<Link>) -> Changes {
        let polls = Arc::new(Polls::default());
        let own = polls.clone();
        let poller = Task::spawn(supervise(WATCHING, move || poll_all(link.clone(), own.clone())));
        Changes { polls, _poller: poller }
    }

    /// A partition is polled only while someone is subscribed to it.
    fn subscribe(&self, partition: usize) -> watch::Receiver<Poll> {
        self.polls[partition].subscribe()
    }
}

/// Each partition goes at its own pace, so that a node that is down delays no other.
async fn poll_all(link: Arc<Link>, polls: Arc<Polls>) {
    let disruptions = AtomicU64::new(clock::steady_ns());
    let disrupt = || disruptions.fetch_add(1, Relaxed);
    let poll_one = async |partition: usize| {
        let (key, mut server) = ([link.keys.changes(partition)], None);
        let mut ticks = tokio::time::interval(POLL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for turn in (0..PARTITIONS / SERVERS_PER_POLL).cycle() {
            ticks.tick().await;
            // Asked even with nobody subscribed, as its answer stands for the server's other partitions too.
            if server.is_none() || turn == partition / SERVERS_PER_POLL {
                let now: Result<String> = link.run(&SERVER, &key, &[""; 0]).await;
                if report(WATCHING, now).is_some_and(|now| server.replace(now.clone()) != Some(now)) {
                    disrupt();
                }
            }
            if polls[partition].receiver_count() == 0 {
                continue;
            }
            let asked_ns = clock::steady_ns();
            match report(WATCHING, link.query(redis::cmd("HGETALL").arg(&key)).await) {
                Some(counters) => {
                    let disruptions = disruptions.load(Relaxed);
                    polls[partition].send_replace(Poll { asked_ns, counters, disruptions });
                }
                None => server = None,
            }
        }
    };
    join_all((0..PARTITIONS).map(poll_one)).await;
}

/// One shelf, as its poller last saw it.
pub struct IdleShelf {
    partition: usize,
    key: String,
    /// The poller has looked at the shelf since this version.
    seen: Option<ShelfVersion>,
}

impl IdleShelf {
    pub fn new(link: &Link, sale: &str, partition: usize) -> IdleShelf {
        let [key, ..] = link.keys.shelf(sale, partition);
        IdleShelf { partition, key, seen: None }
    }

    /// Returns once the shelf may have changed. Until then, `unchanged` is told when each poll was made.
    pub async fn changed(&mut self, changes: &Changes, unchanged: impl Fn(u64)) {
        let mut polls = changes.subscribe(self.partition);
        while polls.changed().await.is_ok() {
            let poll = polls.borrow();
            let version = Some(poll.version_of(&self.key));
            if std::mem::replace(&mut self.seen, version) != version {
                return;
            }
            unchanged(poll.asked_ns);
        }
    }
}
