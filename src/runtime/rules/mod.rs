//! Keeps this process on the fleet's revision of the shared rules, and offers the fleet its file.
//!
//! A file is published when it has changed, and its previous content is the revision in force. Its previous content
//! is the last that this process saw in force, so an edit that was refused can be mended and offered again.

mod decide;
mod disk;
mod file;
mod reload;
mod remote;
mod standing;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Notify;
use tokio::time::Instant;

use self::decide::{Change, Guards, Proposal};
use self::disk::{Content, Disk, Saved};
pub use self::file::RulesFile;
use super::Role;
use super::services::{Prepared, Services, wait_for_stock};
use crate::admin::Fleet;
use crate::config::Config;
use crate::deduct::Store;
use crate::domain::history::Revision;
use crate::domain::store_error::{StoreError, is_transient};
use crate::edge::Gateway;
use crate::health;
use crate::tasks::{AFTER_FAILURE, Task, supervise};

/// A new revision ends this wait early.
const AFTER_OUTAGE: Duration = Duration::from_secs(1);
/// The wait before the next try after a failure that is no outage.
const AFTER_REFUSAL: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The old rules are kept this long, so that a background task frees their catalogue and no request has to.
const KEEP_OLD_RULES: Duration = Duration::from_secs(1);

// The subjects of this process's notices in the status, and of its problems in `/readyz`.
const JOINING: &str = "joining the ledger";
const STORES: &str = "stores";
const REVISION: &str = "revision";
const DISK: &str = "disk";

pub struct Rulebook {
    services: Services,
    fleet: Arc<Fleet>,
    file: RulesFile,
    disk: Disk,
    saved: Saved,
    /// The file's rules, until a store has judged them.
    pending: Option<Proposal>,
    /// The pending rules are in force here already.
    is_ahead: bool,
    /// Why the file was refused, if no command could say so. The process is not ready meanwhile.
    refusal: Option<String>,
    /// `None` while the process has caught up with the stores.
    retry_at: Option<Instant>,
    look_at: Instant,
    news: Arc<Notify>,
}

pub enum Due {
    CatchUp,
    LookAtFile,
}

impl Rulebook {
    /// `config` and `body` are what `file` has just read.
    pub fn new(file: RulesFile, config: &Config, body: Arc<str>, role: Role, fleet: Arc<Fleet>) -> Rulebook {
        let (disk, author) = (Disk::new(config, role), fleet.author("start"));
        let mut rulebook = Rulebook {
            services: Services::new(role),
            saved: if config.is_sole {
                Saved { stores: config.stores_digest(), ..Saved::default() }
            } else {
                disk.load()
            },
            pending: None,
            is_ahead: false,
            refusal: None,
            retry_at: None,
            look_at: Instant::now(),
            news: Arc::default(),
            fleet,
            file,
            disk,
        };
        let (change, guards) =
            (rulebook.change(config, body, false), if config.is_sole { Guards::SoleStart } else { Guards::All });
        rulebook.pending = Some(Proposal { author, cause: "start".into(), change, guards, dry_run: false });
        rulebook
    }

    /// What the file, as it was just read, asks of the fleet.
    fn change(&self, file: &Config, body: Arc<str>, force: bool) -> Change {
        let digest = file.digest.clone();
        match self.follows_fleet() {
            // As one that has not changed, it can become only the first revision.
            true => Change::Edit { body, previous: Some(digest.clone()), digest },
            false if force || file.is_sole => Change::Replace { body, digest: Some(digest) },
            false => {
                // A file that goes back to its previous content after a refusal has changed too.
                let previous = self.previous().filter(|previous| **previous != digest || !self.is_edited()).cloned();
                Change::Edit { body, digest, previous }
            }
        }
    }

    fn follows_fleet(&self) -> bool {
        self.file.rules.as_ref().is_ok_and(|rules| rules.follows_fleet)
    }

    fn is_edited(&self) -> bool {
        let has_changed = |digest| self.saved.was_refused || self.previous() != Some(digest);
        self.file.rules.as_ref().is_ok_and(|rules| !rules.follows_fleet && has_changed(&rules.digest))
    }

    /// The part of the start that waits on stores and other services.
    pub async fn start(&mut self, file: Arc<Config>, store: Store, is_upgrade: bool) -> Result<&'static Gateway> {
        let prepared = self.services.prepare(&file, None, &store).await?;
        let caught_up = match store.ledger().map(|ledger| ledger.id()) {
            // Opening the store has just tried to reach the ledger, and a second try would delay the site.
            Some(Err(error)) => Err(error),
            _ => self.catch_up(&store, &file).await,
        };
        let config = match caught_up {
            Ok(config) => config,
            // The URL may be wrong, and the old process still has one that works.
            Err(error) if is_upgrade && store.ledger().is_some() => {
                return Err(error).context("an upgrade needs the ledger");
            }
            Err(error) if is_transient(&error) => {
                tracing::warn!("starting on the last known rules, to catch up when the stores answer: {error:#}");
                self.retry_at = Some(Instant::now());
                match self.follow(&store, &file).await {
                    Ok(config) => config,
                    Err(_) => self.with_saved_rules(&file).await?,
                }
            }
            Err(error) => return Err(error),
        };
        self.check_stores_were_reached(&store, &config).await;
        let rules = crate::service::rules(config.clone(), &store, None);
        let gateway = Gateway::new(rules, store, self.fleet.channel.clone())?;
        self.services.start(prepared, &config, gateway).await;
        self.report(&config).await;
        if self.retry_at.is_none() {
            wait_for_stock(&gateway.rules.load_full()).await;
        }
        Ok(gateway)
    }

    /// Stores that have never answered this process may be the wrong ones. Once they have, it is ready in their outages.
    async fn check_stores_were_reached(&mut self, store: &Store, config: &Config) {
        let stores = config.stores_digest();
        if self.saved.stores == stores {
            return;
        }
        if self.retry_at.is_some() || remote::announced(store, None).await.is_err() {
            return health::report(
                STORES,
                "this process has never reached its stores, or a worker; the log has the cause",
            );
        }
        self.saved.stores = stores;
        self.save().await;
        health::clear(STORES);
    }

    /// The task ends when it is dropped.
    pub fn spawn_watcher(&self, gateway: &'static Gateway) -> Task {
        let news = self.news.clone();
        Task::spawn(supervise(watch::WATCHING, move || watch::run(gateway, news.clone())))
    }

    /// Returns when [`Rulebook::refresh`] has something to do.
    pub async fn due(&self) -> Due {
        let retry = futures_util::future::OptionFuture::from(self.retry_at.map(tokio::time::sleep_until));
        tokio::select! {
            Some(()) = retry => Due::CatchUp,
            () = self.news.notified() => Due::CatchUp,
            () = tokio::time::sleep_until(self.look_at) => Due::LookAtFile,
        }
    }

    /// The site is being served by now, so what would have ended the start is only reported.
    pub async fn refresh(&mut self, gateway: &'static Gateway, due: Due) {
        let (store, running) = (&gateway.service.store, gateway.rules.load().config.clone());
        let config = match due {
            Due::LookAtFile => {
                self.file.look().await;
                self.look_at = Instant::now() + LOOK_EVERY;
                running.clone()
            }
            Due::CatchUp => match self.catch_up(store, &running).await {
                Ok(config) => {
                    self.retry_at = None;
                    [JOINING, REVISION].into_iter().for_each(health::clear);
                    self.fleet.set_notice(REVISION, None);
                    config
                }
                Err(error) => {
                    self.note_failure(&error);
                    // Redis may have a revision even though no worker answers.
                    self.follow(store, &running).await.unwrap_or_else(|_| running.clone())
                }
            },
        };
        if Arc::ptr_eq(&config, &running) {
            self.report(&config).await;
        } else {
            config.changes_from(&running).iter().for_each(|change| tracing::info!("changed {change}"));
            self.put_in_force(gateway, config.clone(), Prepared::default()).await;
            self.revision().iter().for_each(|revision| tracing::info!("revision {} is in force", revision.number));
        }
        self.check_stores_were_reached(store, &config).await;
    }

    fn note_failure(&mut self, error: &anyhow::Error) {
        let after_outage = if self.services.is_joined() { AFTER_OUTAGE } else { AFTER_FAILURE };
        self.retry_at = Some(Instant::now() + if is_transient(error) { after_outage } else { AFTER_REFUSAL });
        if is_transient(error) {
            tracing::warn!("{error:#}");
        } else if self.services.is_joined() {
            self.fleet.set_notice(REVISION, Some(format!("it keeps its old rules, and is not ready: {error:#}")));
            health::report(REVISION, "it cannot use the fleet's rules; `dropgate status` has the cause");
        } else {
            tracing::error!("{JOINING}: {error:#}");
            health::report(JOINING, "refused; the log has the cause");
        }
    }

    /// Does what is left to do of joining the ledger, offering the file and fetching the latest revision.
    /// Returns the configuration that should be in force.
    async fn catch_up(&mut self, store: &Store, running: &Arc<Config>) -> Result<Arc<Config>> {
        let joining = store.ledger().filter(|_| !self.services.is_joined());
        if let Some(ledger) = joining {
            ledger.join().await?;
            self.services.open_outboxes(ledger, running).await?;
        }
        self.offer_pending(store, running).await?;
        let latest = remote::latest(store, self.revision()).await;
        let latest = latest.ok_or_else(|| StoreError::Outage("no store has the latest revision".into()))?;
        let config = self.adopt(store, running, &latest).await?;
        if let Some(ledger) = joining {
            ledger.open_to_buyers(config.clone());
            self.services.start_worker(store);
        }
        Ok(config)
    }

    async fn offer_pending(&mut self, store: &Store, running: &Arc<Config>) -> Result<()> {
        let Some(proposal) = self.pending.clone() else { return Ok(()) };
        let in_force = remote::latest(store, None).await;
        let result = match (&proposal.change, &in_force) {
            // So a gateway whose file has nothing new starts without a worker.
            (Change::Edit { digest, previous, .. }, Some(revision))
                if previous.as_ref().unwrap_or(&revision.digest) == digest =>
            {
                Ok(())
            }
            _ => remote::propose(store, &self.fleet.channel, std::slice::from_ref(running), &proposal).await.map(drop),
        };
        match (result, proposal.change) {
            (Ok(()), Change::Edit { digest, .. } | Change::Replace { digest: Some(digest), .. }) => {
                self.refusal = None;
                self.accept(&digest).await;
            }
            (Ok(()), _) => {}
            (Err(error), _) if is_transient(&error) || proposal.guards == Guards::SoleStart || in_force.is_none() => {
                return Err(error.context(running.path.display().to_string()));
            }
            (Err(error), _) => self.note_refusal(&error, !running.is_sole).await,
        }
        (self.pending, self.is_ahead) = (None, false);
        Ok(())
    }

    /// The next edit of the file starts from these rules.
    async fn accept(&mut self, digest: &str) {
        if !self.follows_fleet()
            && (self.saved.was_refused || self.previous().is_none_or(|previous| previous != digest))
        {
            (self.saved.previous, self.saved.was_refused) = (Some(Content { digest: digest.into() }), false);
            self.save().await;
        }
    }

    async fn note_refusal(&mut self, error: &anyhow::Error, stops_rollout: bool) {
        if stops_rollout {
            self.refusal = Some(format!("{error:#}"));
        }
        self.saved.was_refused = true;
        self.save().await;
    }

    /// Like [`Rulebook::catch_up`], but it only reads.
    async fn follow(&mut self, store: &Store, running: &Arc<Config>) -> Result<Arc<Config>> {
        let latest = remote::latest(store, self.revision()).await.context("no store answers")?;
        if self.is_ahead && self.revision() == Some(&latest) {
            return Ok(running.clone());
        }
        self.is_ahead = false;
        self.adopt(store, running, &latest).await
    }

    /// Gives `local`'s settings the rules of `revision`, and remembers that revision.
    async fn adopt(&mut self, store: &Store, local: &Arc<Config>, revision: &Revision) -> Result<Arc<Config>> {
        if self.revision() == Some(revision) {
            return self.with_saved_rules(local).await;
        }
        let body = remote::body(store, revision).await?;
        let config =
            if local.digest == revision.digest { Ok(local.clone()) } else { with_rules(local, body.clone()).await };
        let config = config.with_context(|| format!("revision {}", revision.number))?;
        self.saved.published = Some((revision.clone(), body));
        self.save().await;
        Ok(config)
    }

    async fn with_saved_rules(&self, local: &Arc<Config>) -> Result<Arc<Config>> {
        match &self.saved.published {
            Some((revision, body)) if revision.digest != local.digest && !self.is_ahead => {
                with_rules(local, body.clone()).await.with_context(|| format!("revision {}", revision.number))
            }
            _ => Ok(local.clone()),
        }
    }

    fn revision(&self) -> Option<&Revision> {
        self.saved.published.as_ref().map(|(revision, _)| revision)
    }

    /// The digest of the file's previous content.
    fn previous(&self) -> Option<&String> {
        self.saved.previous.as_ref().map(|content| &content.digest)
    }

    async fn save(&self) {
        let failure = self.disk.store(&self.saved).await.err();
        let notice = failure.map(|error| format!("after a restart it would count as a new process: {error:#}"));
        self.fleet.set_notice(DISK, notice);
    }

    async fn put_in_force(&mut self, gateway: &'static Gateway, config: Arc<Config>, prepared: Prepared) {
        let old = gateway.rules.load_full();
        let rules = Arc::new(crate::service::rules(config.clone(), &gateway.service.store, Some(&old)));
        wait_for_stock(&rules).await;
        self.services.start(prepared, &config, gateway).await;
        self.fleet.channel.set_secrets(&config.secrets);
        gateway.rules.store(rules);
        gateway.service.room.with(|admission| admission.settings = config.site.admission);
        self.report(&config).await;
        tokio::spawn(async move {
            tokio::time::sleep(KEEP_OLD_RULES).await;
            drop(old);
        });
    }
}

/// Reading a large catalogue would hold up the runtime's thread.
async fn with_rules(local: &Arc<Config>, body: Arc<str>) -> Result<Arc<Config>> {
    let local = local.clone();
    tokio::task::spawn_blocking(move || local.with_rules(&body).map(Arc::new)).await?
}
