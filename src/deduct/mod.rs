//! The store behind the gate: Redis in front of the ledger, or the ledger alone.

pub mod bans;
mod client;
mod follow;
pub mod pace;
pub mod redis;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use thread_local::ThreadLocal;

use self::redis::changes::Changes;
use self::redis::fleet_limits::{self, FleetLimits};
use self::redis::follow::ShelfFollower;
use self::redis::link::Link;
use self::redis::wire::QueueMessage;
use self::redis::{is_foreign, preflight, scripts};
use crate::clock;
use crate::config::services::Redis;
use crate::config::{Config, Sale};
use crate::domain::ids::ProcessId;
use crate::domain::view::View;
use crate::ledger::{Batchers, Ledger};
use crate::live_sale::LiveSale;
use crate::tasks::{Task, supervise};

enum StoreBackend {
    Redis { settings: Box<Redis>, link: Arc<Link>, fleet: Arc<FleetLimits>, changes: Arc<Changes> },
    Ledger(Arc<Batchers>),
}

pub struct Store {
    backend: StoreBackend,
    /// Absent in the `gateway` role.
    pub batchers: Option<Arc<Batchers>>,
    clients: ThreadLocal<client::StoreClient>,
}

impl Store {
    /// Opens the store, and starts its background work on the current runtime.
    pub async fn open(config: &Config, with_ledger: bool) -> Result<Store> {
        let mut redis = None;
        if let Some(settings) = &config.redis {
            let link = Arc::new(Link::new(settings));
            preflight::check_at_start(&link, settings).await?;
            let changes = Arc::new(Changes::new(link.clone()));
            redis =
                Some(StoreBackend::Redis { settings: settings.clone().into(), link, fleet: Arc::default(), changes });
        }
        let ledger = if with_ledger { Some(Ledger::open(&config.database).await?) } else { None };
        if let (Some(StoreBackend::Redis { link, .. }), Some(ledger)) = (&redis, &ledger) {
            refuse_foreign_shelves(link, ledger, config).await?;
        }
        let batchers = ledger.map(|ledger| Arc::new(Batchers::spawn(Arc::new(ledger))));
        let backend =
            redis.or(batchers.clone().map(StoreBackend::Ledger)).context("the `gateway` role needs `redis`")?;
        Ok(Store { backend, batchers, clients: ThreadLocal::new() })
    }

    pub fn has_redis(&self) -> bool {
        matches!(self.backend, StoreBackend::Redis { .. })
    }

    pub fn ledger(&self) -> Option<&Arc<Ledger>> {
        self.batchers.as_ref().map(|batchers| &batchers.ledger)
    }

    pub fn changes(&self) -> Option<&Arc<Changes>> {
        match &self.backend {
            StoreBackend::Redis { changes, .. } => Some(changes),
            StoreBackend::Ledger(_) => None,
        }
    }

    /// The connection for background work, if there is a Redis.
    pub fn link(&self) -> Option<&Arc<Link>> {
        match &self.backend {
            StoreBackend::Redis { link, .. } => Some(link),
            StoreBackend::Ledger(_) => None,
        }
    }

    /// Makes a sale live. It reuses what it can of `before`, the same sale under the previous configuration.
    pub fn follow(&self, sale: Arc<Sale>, before: Option<&LiveSale>) -> LiveSale {
        let tally = before.map(|before| before.tally.clone()).unwrap_or_default();
        if let Some(before) = before.filter(|before| before.view.fits(&sale.catalogue, &sale.terms.layout)) {
            return LiveSale { sale, tally, view: before.view.clone(), followers: before.followers.clone() };
        }
        let view = Arc::new(View::new(&sale.catalogue, &sale.terms.layout));
        before.iter().for_each(|before| view.inherit_pauses(&before.view));
        let followers: Vec<Task> = match &self.backend {
            StoreBackend::Ledger(batchers) => {
                let (ledger, view, id) = (batchers.ledger.clone(), view.clone(), sale.id.clone());
                let follow = move || follow::follow_ledger(ledger.clone(), view.clone(), id.clone());
                vec![Task::spawn(supervise(follow::FOLLOWING, follow))]
            }
            StoreBackend::Redis { link, changes, .. } => (sale.terms.layout.partitions())
                .map(|partition| {
                    let (link, changes, view, id) = (link.clone(), changes.clone(), view.clone(), sale.id.clone());
                    let follow =
                        move || ShelfFollower::run(link.clone(), changes.clone(), view.clone(), id.clone(), partition);
                    Task::spawn(supervise(follow::FOLLOWING, follow))
                })
                .collect(),
        };
        LiveSale { sale, view, tally, followers: Arc::new(followers) }
    }

    /// With Redis, a pause works while either the ledger or Redis is down.
    pub async fn set_paused(&self, live: &LiveSale, on: bool) -> Result<()> {
        let (sale, pause) = (&live.sale, live.view.pause().then(on, clock::wall()));
        let in_ledger = async {
            let ledger = self.ledger().context("this process has no ledger")?;
            let stored = tokio::time::timeout(Duration::from_secs(2), ledger.set_pause(&sale.id, pause)).await;
            stored.context("the ledger does not answer")??.context("the ledger does not know the sale")
        };
        if let StoreBackend::Redis { link, .. } = &self.backend {
            let in_redis = async {
                let (queue, body) = ([link.keys.queue(sale.terms.layout.home)], pause.0.to_string());
                link.run::<()>(&scripts::APPEND, &queue, &QueueMessage::arguments("pause", &sale.id, &body)).await?;
                for partition in sale.terms.layout.partitions() {
                    link.run::<bool>(&scripts::PAUSE, &link.keys.shelf(&sale.id, partition)[..1], pause.0).await?;
                }
                anyhow::Ok(())
            };
            let (in_redis, in_ledger) = tokio::join!(in_redis, in_ledger);
            in_ledger.or(in_redis)?;
        } else {
            in_ledger.await?;
        }
        live.view.merge_pause(pause);
        Ok(())
    }

    /// Tells the fleet that this gateway is serving, if any rate limit is shared. Returns whether others are serving.
    pub async fn heartbeat(&self, config: &Config, name: ProcessId) -> Result<bool> {
        let is_selling = config.sales.iter().any(|sale| sale.terms.closes > clock::wall());
        match &self.backend {
            StoreBackend::Redis { link, fleet, .. } if is_selling && fleet_limits::any_enforced(config) => {
                fleet.heartbeat(link, name.as_str()).await
            }
            _ => Ok(false),
        }
    }

    /// Sends this process's counts for a sale's report. `source` names the process.
    pub async fn send_tally(&self, sale: &Sale, source: ProcessId, sheet: &str) -> Result<()> {
        match (self.ledger(), &self.backend) {
            (Some(ledger), _) => ledger.store_tallies(&[[&sale.id, source.as_str(), sheet]]).await,
            (None, StoreBackend::Redis { link, .. }) => {
                let queue = link.keys.queue(sale.terms.layout.home);
                let waiting: usize = link.query(::redis::cmd("XLEN").arg(&queue)).await?;
                ensure!(waiting < MOST_QUEUED_FOR_TALLY, "the queue is long, so the tally waits");
                let body = format!("{source}\n{sheet}");
                link.query(::redis::cmd("XADD").arg(&queue).arg(&QueueMessage::arguments("tally", &sale.id, &body)))
                    .await
            }
            (None, StoreBackend::Ledger(_)) => Ok(()),
        }
    }
}

/// Keeps tallies from piling up in Redis while no worker is running.
const MOST_QUEUED_FOR_TALLY: usize = 1000;

/// If Redis is down now this passes, and the worker's tasks make the same check later.
async fn refuse_foreign_shelves(link: &Link, ledger: &Ledger, config: &Config) -> Result<()> {
    for sale in &config.sales {
        let Ok(foreign) = is_foreign(link, ledger, &sale.id, sale.terms.layout.home).await else { break };
        ensure!(
            !foreign,
            "redis: the keys of `{}` belong to another ledger. Processes that share a sale must share `ledger`; \
             a separate deployment needs its own `redis_prefix`",
            sale.id
        );
    }
    Ok(())
}
