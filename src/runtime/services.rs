//! The background work that depends on the local settings: the outboxes, the login keys and the origins' addresses.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Role;
use crate::clock;
use crate::config::Config;
use crate::config::auth::PublicKey;
use crate::deduct::Store;
use crate::edge::Gateway;
use crate::gate::Rules;
use crate::ledger::Ledger;
use crate::service::key_set;
use crate::tasks::{Task, supervise};
use crate::worker::outbox::Outbox;
use crate::worker::sinks::Sink;

/// New rules wait this long to learn the stock. Without it they still work, by asking the store.
const WAIT_FOR_STOCK: Duration = Duration::from_secs(3);

pub struct Services {
    pub role: Role,
    /// The worker's tasks run, or the role has none.
    is_joined: bool,
    outboxes: Vec<Task>,
    jwks: Option<((reqwest::Url, Duration), Task)>,
}

/// Each part is `None` where the running one stays.
#[derive(Default)]
pub struct Prepared {
    outboxes: Option<Vec<Outbox>>,
    keys: Option<Vec<PublicKey>>,
}

impl Services {
    pub fn new(role: Role) -> Services {
        Services { role, is_joined: role == Role::Gateway, outboxes: Vec::new(), jwks: None }
    }

    pub fn is_joined(&self) -> bool {
        self.is_joined
    }

    pub fn serves_buyers(&self) -> bool {
        self.role != Role::Worker
    }

    pub async fn open_outboxes(&mut self, ledger: &Arc<Ledger>, config: &Config) -> Result<()> {
        self.start_outboxes(open_outboxes(ledger, config).await?);
        Ok(())
    }

    pub fn start_worker(&mut self, store: &Store) {
        crate::worker::start(store);
        self.is_joined = true;
    }

    fn start_outboxes(&mut self, outboxes: Vec<Outbox>) {
        self.outboxes = outboxes.into_iter().map(|outbox| Task::spawn(outbox.run())).collect();
    }

    /// Does all that can fail, and changes nothing.
    pub async fn prepare(&self, config: &Config, before: Option<&Config>, store: &Store) -> Result<Prepared> {
        let mut prepared = Prepared::default();
        if self.serves_buyers() && before.is_none_or(|before| before.auth.jwks_url != config.auth.jwks_url) {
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
        let Some(before) = before.filter(|_| self.is_joined) else {
            // Joining opens the outboxes, with the file that is in effect by then.
            return Sink::all(config).map(|_| prepared);
        };
        if before.webhook != config.webhook || before.kafka != config.kafka {
            prepared.outboxes = Some(open_outboxes(ledger, config).await?);
        }
        Ok(prepared)
    }

    pub async fn start(&mut self, prepared: Prepared, config: &Config, gateway: &'static Gateway) {
        if let Some(outboxes) = prepared.outboxes {
            self.start_outboxes(outboxes);
        }
        if self.serves_buyers() {
            let jwks = &gateway.service.gate.verifier.jwks;
            let wanted = config.auth.jwks_url.clone().map(|url| (url, config.auth.jwks_refresh));
            // A new task would start its wait over, and frequent reloads would then put the refresh off for ever.
            if self.jwks.as_ref().map(|(running, _)| running) != wanted.as_ref() {
                self.jwks = wanted.map(|(url, every)| {
                    let source = url.clone();
                    let refresh = move || key_set::keep_fresh(jwks, source.clone(), every);
                    ((url, every), Task::spawn(supervise(key_set::REFRESHING, refresh)))
                });
            }
            prepared.keys.into_iter().for_each(|keys| jwks.set(keys));
            gateway.origins.resolve(config).await;
        }
    }
}

async fn open_outboxes(ledger: &Arc<Ledger>, config: &Config) -> Result<Vec<Outbox>> {
    let opening = Sink::all(config)?.into_iter().map(|sink| Outbox::open(ledger.clone(), sink));
    futures_util::future::try_join_all(opening).await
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
