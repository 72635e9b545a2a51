//! Puts a configuration into effect. All that can fail comes first, so a refused reload changes nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Role;
use crate::clock;
use crate::config::auth::PublicKey;
use crate::config::{Config, Sale};
use crate::deduct::Store;
use crate::edge::Gateway;
use crate::gate::Rules;
use crate::gate::jwks::Jwks;
use crate::orders::outbox::Outbox;
use crate::orders::sinks::Sink;
use crate::tasks::Task;
use crate::telemetry::metrics::METRICS;

/// New rules wait this long to learn the stock. Without it they still work, by asking the store.
const WAIT_FOR_STOCK: Duration = Duration::from_secs(3);
const ASK_LEDGER: Duration = Duration::from_secs(1);

/// The background work that depends on the configuration.
pub struct Services {
    role: Role,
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
        Services { role, outboxes: Vec::new(), jwks: None }
    }

    pub async fn prepare(&self, config: &Config, before: Option<&Config>, store: &Store) -> Result<Prepared> {
        let mut prepared = Prepared { outboxes: None, keys: None };
        if self.role != Role::Worker && before.is_none_or(|before| before.auth.jwks_url != config.auth.jwks_url) {
            let fetched = match &config.auth.jwks_url {
                Some(url) => Jwks::fetch(url).await.context("auth.jwks"),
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
        if before.is_none_or(|before| before.webhook != config.webhook || before.kafka != config.kafka) {
            let opening = Sink::all(config)?.into_iter().map(|sink| Outbox::open(ledger.clone(), sink));
            prepared.outboxes = Some(futures_util::future::try_join_all(opening).await?);
        }
        let alike = |(a, b): (&Arc<Sale>, &Arc<Sale>)| {
            a.id == b.id && a.terms == b.terms && a.catalogue.products() == b.catalogue.products()
        };
        let is_unchanged = before.is_some_and(|before| {
            before.sales.len() == config.sales.len() && before.sales.iter().zip(&config.sales).all(alike)
        });
        // Another process may have applied another file. But limits must be changeable while the ledger is away.
        let differs =
            async || matches!(tokio::time::timeout(ASK_LEDGER, ledger.is_in_sync(&config.sales)).await, Ok(Ok(false)));
        if !is_unchanged || differs().await {
            ledger.sync(&config.sales).await.with_context(|| config.path.display().to_string())?;
        }
        Ok(prepared)
    }

    pub async fn start(&mut self, prepared: Prepared, config: &Config, gateway: &Gateway) {
        if let Some(outboxes) = prepared.outboxes {
            self.outboxes = outboxes.into_iter().map(|outbox| Task::spawn(outbox.run())).collect();
        }
        if self.role != Role::Worker {
            let jwks = &gateway.gate.verifier.jwks;
            let wanted = config.auth.jwks_url.clone().map(|url| (url, config.auth.jwks_refresh));
            // A new task would start its wait over, and frequent reloads would then put the refresh off for ever.
            if self.jwks.as_ref().map(|(running, _)| running) != wanted.as_ref() {
                self.jwks =
                    wanted.map(|(url, every)| ((url.clone(), every), Task::spawn(jwks.clone().keep_fresh(url, every))));
            }
            prepared.keys.into_iter().for_each(|keys| jwks.set(keys));
            gateway.origins.resolve(config).await;
        }
    }

    /// Returns the changes.
    pub async fn reload(&mut self, gateway: &Gateway, force: bool) -> Result<Vec<String>> {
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

    async fn try_reload(&mut self, gateway: &Gateway, force: bool) -> Result<Vec<String>> {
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
        let prepared = self.prepare(&config, Some(&old.config), &gateway.store).await?;
        let rules = Arc::new(Rules::new(config, &gateway.store, Some(&old)));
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

pub async fn wait_for_stock(rules: &Rules) {
    let known = async {
        for stall in rules.stalls.values().filter(|stall| stall.sale.terms.closes > clock::wall()) {
            while stall.view.total().is_none() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    };
    let _ = tokio::time::timeout(WAIT_FOR_STOCK, known).await;
}
