//! Keeps this process on the fleet's revision of the shared rules, and offers the fleet its file.

mod decide;
mod disk;
mod reload;
mod remote;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Notify;
use tokio::time::Instant;

use self::decide::{Base, Change, Occasion, Outcome, Proposal};
use self::disk::{Disk, Saved};
use super::Role;
use super::services::{Prepared, Services, wait_for_stock};
use crate::admin::Fleet;
use crate::config::Config;
use crate::config::database::Database;
use crate::config::sale::Proof;
use crate::config::shared::NO_CAPTCHA_SECRET;
use crate::deduct::Store;
use crate::deduct::redis::placement::next_terms;
use crate::domain::history::Revision;
use crate::domain::store_error::{StoreError, is_transient};
use crate::edge::Gateway;
use crate::health;
use crate::tasks::{AFTER_FAILURE, Task, supervise};

/// A new revision ends this wait early.
const AFTER_OUTAGE: Duration = Duration::from_secs(1);
/// The wait before the next try after a failure that is no outage.
const AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// The old rules are kept this long, so that a background task frees their catalogue and no request has to.
const KEEP_OLD_RULES: Duration = Duration::from_secs(1);
const JOINING: &str = "joining the ledger";

// The subjects of this process's notices in the status.
const FILE: &str = "file";
const REVISION: &str = "revision";
const DISK: &str = "disk";
const CAPTCHA: &str = "captcha";

pub struct Rulebook {
    services: Services,
    fleet: Arc<Fleet>,
    disk: Disk,
    saved: Saved,
    /// The digest of the file's rules when it was last read. A reload offers them only if they have changed since.
    last_read: String,
    /// The file's rules, until a store has judged them.
    pending: Option<Proposal>,
    /// The pending rules are in force here already.
    is_ahead: bool,
    retry_at: Option<Instant>,
    news: Arc<Notify>,
}

impl Rulebook {
    /// `file` and `body` are the file as it was just read.
    pub fn new(file: &Config, body: String, role: Role, fleet: Arc<Fleet>) -> Rulebook {
        let is_sole = file.redis.is_none() && matches!(file.database, Database::Sqlite(_));
        let disk = Disk::new(file, role);
        let saved = if is_sole { Saved::default() } else { disk.load() };
        let occasion = match role {
            _ if is_sole => Occasion::SoleStart,
            Role::Gateway => Occasion::GatewayStart,
            Role::All | Role::Worker => Occasion::WorkerStart,
        };
        let change =
            Change::File { body: body.into(), digest: file.digest.clone(), base: saved.base.clone(), occasion };
        Rulebook {
            services: Services::new(role),
            pending: Some(Proposal {
                author: fleet.author("start"),
                change,
                force: false,
                may_undo: false,
                dry_run: false,
            }),
            last_read: file.digest.clone(),
            is_ahead: false,
            retry_at: None,
            news: Arc::default(),
            fleet,
            disk,
            saved,
        }
    }

    /// The part of the start that waits on stores and other services.
    pub async fn start(&mut self, file: Arc<Config>, store: Store, is_upgrade: bool) -> Result<&'static Gateway> {
        let prepared = self.services.prepare(&file, None, &store).await?;
        let caught_up = match store.ledger().map(|ledger| ledger.id()) {
            // Opening the store has just tried to reach the ledger, and a second try would delay the site.
            Some(Err(error)) => Err(error),
            _ => self.catch_up(&store, &file).await,
        };
        let (config, is_caught_up) = match caught_up {
            Ok(config) => (config, true),
            // The URL may be wrong, and the old process still has one that works.
            Err(error) if is_upgrade && store.ledger().is_some() => {
                return Err(error).context("an upgrade needs the ledger");
            }
            Err(error) if is_transient(&error) => {
                tracing::warn!("starting on the last known rules, to catch up when the stores answer: {error:#}");
                self.retry_at = Some(Instant::now());
                match self.follow(&store, &file).await {
                    Ok(config) => (config, false),
                    Err(_) => (self.with_saved_rules(&file).await?, false),
                }
            }
            Err(error) => return Err(error),
        };
        let gateway =
            Gateway::new(crate::service::rules(config.clone(), &store, None), store, self.fleet.channel.clone())?;
        self.services.start(prepared, &config, gateway).await;
        self.report(&config);
        if is_caught_up {
            wait_for_stock(&gateway.rules.load_full()).await;
        }
        Ok(gateway)
    }

    /// The task ends when it is dropped.
    pub fn spawn_watcher(&self, gateway: &'static Gateway) -> Task {
        let news = self.news.clone();
        Task::spawn(supervise(watch::WATCHING, move || watch::run(gateway, news.clone())))
    }

    /// Returns when [`Rulebook::refresh`] is due.
    pub async fn is_due(&self) {
        let retry = futures_util::future::OptionFuture::from(self.retry_at.map(tokio::time::sleep_until));
        tokio::select! {
            Some(()) = retry => {}
            () = self.news.notified() => {}
        }
    }

    /// The site is being served by now, so what would have ended the start is only reported.
    pub async fn refresh(&mut self, gateway: &'static Gateway) {
        let (store, running) = (&gateway.service.store, gateway.rules.load().config.clone());
        let config = match self.catch_up(store, &running).await {
            Ok(config) => {
                self.retry_at = None;
                health::clear(JOINING);
                self.fleet.set_notice(REVISION, None);
                config
            }
            Err(error) => {
                self.note_failure(&error);
                // Redis may have a revision even though no worker answers.
                self.follow(store, &running).await.unwrap_or_else(|_| running.clone())
            }
        };
        if !Arc::ptr_eq(&config, &running) {
            config.changes_from(&running).iter().for_each(|change| tracing::info!("changed {change}"));
            self.apply(gateway, config.clone(), Prepared::default()).await;
            self.revision().iter().for_each(|revision| tracing::info!("revision {} is in force", revision.number));
        }
        self.report(&config);
    }

    fn note_failure(&mut self, error: &anyhow::Error) {
        let after_outage = if self.services.is_joined() { AFTER_OUTAGE } else { AFTER_FAILURE };
        self.retry_at = Some(Instant::now() + if is_transient(error) { after_outage } else { AFTER_REFUSAL });
        if is_transient(error) {
            tracing::warn!("{error:#}");
        } else if self.services.is_joined() {
            self.fleet.set_notice(REVISION, Some(format!("it keeps its old rules: {error:#}")));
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
            ledger.config.store(Some(config.clone()));
            ledger.reapply(latest.number, &config.sales, next_terms).await?;
            self.services.start_worker(store);
        }
        Ok(config)
    }

    async fn offer_pending(&mut self, store: &Store, running: &Arc<Config>) -> Result<()> {
        let Some(proposal) = self.pending.clone() else { return Ok(()) };
        let announced = if store.ledger().is_none() { remote::latest(store, None).await } else { None };
        let outcome = match announced {
            // So a gateway on the fleet's own file starts without a worker.
            Some(revision) if revision.digest == self.last_read => Ok((Outcome::Unchanged, revision.number)),
            _ => remote::propose(store, &self.fleet.channel, std::slice::from_ref(running), &proposal)
                .await
                .map(|verdict| (verdict.outcome, verdict.revision.number)),
        };
        let notice = match outcome {
            Ok((outcome, seen)) => {
                self.accept_file(&proposal, seen).await;
                let Outcome::Older(number) = outcome else { return Ok(()) };
                format!(
                    "its file equals the earlier revision {number}, so the newer rules stay. \
                     To go back to it, use `dropgate rollback {number}`"
                )
            }
            Err(error) => {
                let is_sole = matches!(proposal.change, Change::File { occasion: Occasion::SoleStart, .. });
                if is_transient(&error) || is_sole || remote::latest(store, None).await.is_none() {
                    return Err(error.context(running.path.display().to_string()));
                }
                (self.pending, self.is_ahead) = (None, false);
                format!("its file is refused, so the fleet's rules stay until `dropgate reload` accepts it: {error:#}")
            }
        };
        self.fleet.set_notice(FILE, Some(notice));
        Ok(())
    }

    /// The fleet has, or once had, the rules of the file that was last read.
    async fn accept_file(&mut self, proposal: &Proposal, seen: u64) {
        (self.pending, self.is_ahead) = (None, false);
        self.fleet.set_notice(FILE, None);
        let Change::File { digest, .. } = &proposal.change else { return };
        let base = Some(Base { digest: digest.clone(), seen });
        if self.saved.base != base {
            self.saved.base = base;
            self.save().await;
        }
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

    async fn save(&self) {
        let failure = self.disk.store(&self.saved).await.err();
        let notice = failure.map(|error| format!("a start while the stores are down would use its file: {error:#}"));
        self.fleet.set_notice(DISK, notice);
    }

    async fn apply(&mut self, gateway: &'static Gateway, config: Arc<Config>, prepared: Prepared) {
        let old = gateway.rules.load_full();
        let rules = Arc::new(crate::service::rules(config, &gateway.service.store, Some(&old)));
        wait_for_stock(&rules).await;
        self.services.start(prepared, &rules.config, gateway).await;
        self.fleet.channel.set_secrets(&rules.config.secrets);
        gateway.rules.store(rules);
        tokio::spawn(async move {
            tokio::time::sleep(KEEP_OLD_RULES).await;
            drop(old);
        });
    }

    /// Tells the status which rules are in force.
    fn report(&self, config: &Config) {
        let is_file_current = self.last_read == config.digest;
        self.fleet.set_rules(self.revision().map(|revision| revision.number), is_file_current);
        if self.is_ahead {
            self.fleet.set_notice(FILE, Some("its rules apply only to itself, until the stores answer".into()));
        } else if is_file_current {
            self.fleet.set_notice(FILE, None);
        }
        let lacking = config.real_sales().filter(|_| self.services.serves_buyers()).find(|sale| {
            let proof = sale.challenge.as_ref().map(|challenge| &challenge.proof);
            matches!(proof, Some(Proof::Captcha(captcha)) if captcha.secret.reveal() == NO_CAPTCHA_SECRET)
        });
        let notice = lacking.map(|sale| {
            format!("nobody passes the captcha of `{}` there until its file has that captcha's secret", sale.id)
        });
        self.fleet.set_notice(CAPTCHA, notice);
    }
}

/// Reading a large catalogue would hold up the runtime's thread.
async fn with_rules(local: &Arc<Config>, body: Arc<str>) -> Result<Arc<Config>> {
    let local = local.clone();
    tokio::task::spawn_blocking(move || local.with_rules(&body).map(Arc::new)).await?
}
