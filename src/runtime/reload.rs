//! Puts a configuration into effect. All that can fail comes first, so a refused reload changes nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::Role;
use crate::config::auth::PublicKey;
use crate::config::{Config, sale};
use crate::deduct::Store;
use crate::domain::store_error::is_transient;
use crate::edge::Gateway;
use crate::gate::Rules;
use crate::ledger::Ledger;
use crate::service::key_set;
use crate::tasks::{AFTER_FAILURE, Task, supervise};
use crate::telemetry::metrics::METRICS;
use crate::worker::outbox::Outbox;
use crate::worker::sinks::Sink;
use crate::{clock, health};

/// New rules wait this long to learn the stock. Without it they still work, by asking the store.
const WAIT_FOR_STOCK: Duration = Duration::from_secs(3);
const ASK_LEDGER: Duration = Duration::from_secs(1);
/// The wait before the next try to join a ledger that refused for another reason than an outage.
const AFTER_REFUSAL: Duration = Duration::from_secs(5);
const JOINING: &str = "joining the ledger";

/// The background work that depends on the configuration.
pub struct Services {
    role: Role,
    /// When to try to join the ledger. `None` once it is joined, and in a role that has none.
    join_at: Option<Instant>,
    outboxes: Vec<Task>,
    jwks: Option<((reqwest::Url, Duration), Task)>,
}

/// Each part is `None` where the running one stays.
pub struct Prepared {
    outboxes: Option<Vec<Outbox>>,
    keys: Option<Vec<PublicKey>>,
}

impl Services {
    pub fn new(role: Role) -> Services {
        Services { role, join_at: (role != Role::Gateway).then(Instant::now), outboxes: Vec::new(), jwks: None }
    }

    /// Starts all that needs the ledger: the outboxes, the file's sales, and then the worker.
    pub async fn join(&mut self, config: &Config, store: &Store) -> Result<()> {
        let Some(ledger) = store.ledger() else { return Ok(()) };
        ledger.join().await?;
        self.start_outboxes(open_outboxes(ledger, config).await?);
        sync(store, config).await?;
        crate::worker::start(store);
        self.join_at = None;
        Ok(())
    }

    /// Returns when [`Services::join_late`] is due.
    pub async fn join_is_due(&self) {
        match self.join_at {
            Some(at) => tokio::time::sleep_until(at).await,
            None => std::future::pending().await,
        }
    }

    /// The site is being served by now, so what would have ended the start only makes the process unready.
    pub async fn join_late(&mut self, gateway: &Gateway) {
        let config = gateway.rules.load().config.clone();
        match self.join(&config, &gateway.service.store).await {
            Ok(()) => {
                tracing::info!("joined the ledger");
                health::clear(JOINING);
            }
            Err(error) if is_transient(&error) => {
                tracing::warn!("{error:#}");
                self.join_at = Some(Instant::now() + AFTER_FAILURE);
            }
            Err(error) => {
                tracing::error!("{JOINING}: {error:#}");
                health::report(JOINING, "refused; the log has the cause");
                self.join_at = Some(Instant::now() + AFTER_REFUSAL);
            }
        }
    }

    fn start_outboxes(&mut self, outboxes: Vec<Outbox>) {
        self.outboxes = outboxes.into_iter().map(|outbox| Task::spawn(outbox.run())).collect();
    }

    pub async fn prepare(&self, config: &Config, before: Option<&Config>, store: &Store) -> Result<Prepared> {
        let mut prepared = Prepared { outboxes: None, keys: None };
        if self.role != Role::Worker && before.is_none_or(|before| before.auth.jwks_url != config.auth.jwks_url) {
            let fetched = match &config.auth.jwks_url {
                Some(url) => key_set::fetch(url).await.context("auth.jwks"),
                None => Ok(Vec::new()),
            };
            prepared.keys = Some(match (fetched, before) {
                // The site is worth serving even while nobody can sign in.
                (Err(error), None) => {
                    tracing::warn!("{error:#}; logins are refused until the keys can be fetched");
                    Vec::new()
                }
                (fetched, _) => fetched?,
            });
        }
        let Some(ledger) = store.ledger() else { return Ok(prepared) };
        let Some(before) = before.filter(|_| self.join_at.is_none()) else {
            // Joining does the rest, with the file that is in effect by then.
            return Sink::all(config).map(|_| prepared);
        };
        if before.webhook != config.webhook || before.kafka != config.kafka {
            prepared.outboxes = Some(open_outboxes(ledger, config).await?);
        }
        let is_unchanged = sale::digest(&before.sales) == sale::digest(&config.sales);
        // Another process may have applied another file. But limits must be changeable while the ledger is away.
        let differs =
            async || matches!(tokio::time::timeout(ASK_LEDGER, ledger.is_in_sync(&config.sales)).await, Ok(Ok(false)));
        if !is_unchanged || differs().await {
            sync(store, config).await?;
        }
        Ok(prepared)
    }

    pub async fn start(&mut self, prepared: Prepared, config: &Config, gateway: &'static Gateway) {
        if let Some(outboxes) = prepared.outboxes {
            self.start_outboxes(outboxes);
        }
        if self.role != Role::Worker {
            let jwks = &gateway.service.gate.verifier.jwks;
            let wanted = config.auth.jwks_url.clone().map(|url| (url, config.auth.jwks_refresh));
            // A new task would start its wait over, and frequent reloads would then put the refresh off for ever.
            if self.jwks.as_ref().map(|(running, _)| running) != wanted.as_ref() {
                self.jwks = wanted.map(|(url, every)| {
                    let source = url.clone();
                    let refresh = move || key_set::keep_fresh(jwks, source.clone(), every);
                    ((url, every), Task::spawn(supervise("refreshing the login keys", refresh)))
                });
            }
            prepared.keys.into_iter().for_each(|keys| jwks.set(keys));
            gateway.origins.resolve(config).await;
        }
    }

    /// Returns the changes.
    pub async fn reload(&mut self, gateway: &'static Gateway, force: bool) -> Result<Vec<String>> {
        let result = self.try_reload(gateway, force).await;
        match &result {
            Ok(changes) => {
                changes.iter().for_each(|change| tracing::info!("changed {change}"));
                tracing::info!("reloaded, with {} changes", changes.len());
                METRICS.reloads_ok.inc();
            }
            Err(error) => {
                tracing::error!("the reload is refused, and the old rules stay: {error:#}");
                METRICS.reloads_failed.inc();
            }
        }
        result
    }

    async fn try_reload(&mut self, gateway: &'static Gateway, force: bool) -> Result<Vec<String>> {
        let old = gateway.rules.load_full();
        let before = old.config.clone();
        let (config, changes) = tokio::task::spawn_blocking(move || {
            let config = Config::load(&before.path)?;
            config.may_follow(&before, clock::wall(), force).with_context(|| before.path.display().to_string())?;
            let changes = config.changes_from(&before);
            anyhow::Ok((Arc::new(config), changes))
        })
        .await??;
        ensure!(gateway.cache.has_room_for(&config), "cache.max_object: raising it this far needs a restart");
        let prepared = self.prepare(&config, Some(&old.config), &gateway.service.store).await?;
        let rules = Arc::new(crate::service::rules(config, &gateway.service.store, Some(&old)));
        wait_for_stock(&rules).await;
        self.start(prepared, &rules.config, gateway).await;
        gateway.rules.store(rules);
        // Whoever lets go last frees the old catalogue, and that should not be a request.
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            drop(old);
        });
        Ok(changes)
    }
}

async fn open_outboxes(ledger: &Arc<Ledger>, config: &Config) -> Result<Vec<Outbox>> {
    let opening = Sink::all(config)?.into_iter().map(|sink| Outbox::open(ledger.clone(), sink));
    futures_util::future::try_join_all(opening).await
}

async fn sync(store: &Store, config: &Config) -> Result<()> {
    store.sync(config).await.with_context(|| config.path.display().to_string())
}

pub async fn wait_for_stock(rules: &Rules) {
    let known = async {
        for live in rules.live_sales.values().filter(|live| live.sale.terms.closes > clock::wall()) {
            while live.view.total().is_none() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    };
    let _ = tokio::time::timeout(WAIT_FOR_STOCK, known).await;
}
