//! An operator's reload, `apply` or rollback. All that can fail comes before the revision is published, so a refused
//! one changes nothing.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::decide::{Change, Guards, Proposal, Publication};
use super::{Rulebook, remote};
use crate::admin::{Applied, Options};
use crate::clock;
use crate::config::{Config, sale};
use crate::domain::store_error::is_transient;
use crate::edge::Gateway;
use crate::runtime::services::Prepared;
use crate::telemetry::metrics::METRICS;

impl Rulebook {
    pub async fn reload(&mut self, gateway: &'static Gateway, options: &Options, is_signal: bool) -> Result<Applied> {
        let result = self.try_reload(gateway, options, is_signal).await;
        match &result {
            _ if options.dry_run => {}
            Ok(Applied { changes, .. }) => {
                changes.iter().for_each(|change| tracing::info!("changed {change}"));
                tracing::info!("reloaded, with {} changes", changes.len());
                METRICS.reloads_ok.inc();
            }
            Err(error) => {
                let running = gateway.rules.load().config.clone();
                if !running.is_sole && self.is_edited() && !is_transient(error) {
                    // A signal has no exit status by which a rollout could stop.
                    self.note_refusal(error, is_signal).await;
                }
                self.report(&running).await;
                tracing::error!("the reload is refused, and the old rules stay: {error:#}");
                METRICS.reloads_failed.inc();
            }
        }
        result
    }

    pub async fn rollback(&mut self, gateway: &'static Gateway, to: Option<u64>, options: &Options) -> Result<Applied> {
        self.publish(gateway, self.proposal("rollback", Change::Rollback { to }, options), options).await
    }

    pub async fn apply(&mut self, gateway: &'static Gateway, body: Arc<str>, options: &Options) -> Result<Applied> {
        self.publish(gateway, self.proposal("apply", Change::Replace { body, digest: None }, options), options).await
    }

    async fn publish(&mut self, gateway: &'static Gateway, proposal: Proposal, options: &Options) -> Result<Applied> {
        let (store, running) = (&gateway.service.store, gateway.rules.load().config.clone());
        let publication =
            remote::propose(store, &self.fleet.channel, std::slice::from_ref(&running), &proposal).await?;
        if !options.dry_run {
            publication.changes.iter().for_each(|change| tracing::info!("changed by {}: {change}", proposal.cause));
            if std::mem::take(&mut self.is_ahead) {
                self.pending = None;
            }
            self.follow_own(gateway, &running, &publication, Prepared::default()).await?;
        }
        Ok(self.applied(publication.changes.clone(), Some(&publication)))
    }

    async fn try_reload(&mut self, gateway: &'static Gateway, options: &Options, is_signal: bool) -> Result<Applied> {
        let (store, running) = (&gateway.service.store, gateway.rules.load().config.clone());
        let ((file, body), path) = (self.file.load().await?, running.path.display().to_string());
        file.check_needs_no_restart(&running).context(path.clone())?;
        ensure!(gateway.cache.has_room_for(&file), "cache.max_object: raising it this far needs a restart");
        let prepared = if options.dry_run {
            Prepared::default()
        } else {
            self.services.prepare(&file, Some(&running), store).await?
        };
        let proposal = self.proposal("reload", self.change(&file, body, options.force), options);

        let stays_ahead = self.is_ahead && file.digest == running.digest;
        if self.follows_fleet() || (!options.force && (stays_ahead || !self.is_edited())) {
            if !options.dry_run && !stays_ahead {
                (self.pending, self.is_ahead, self.refusal) = (self.pending.as_ref().map(|_| proposal), false, None);
            }
            let config = self.with_saved_rules(&file).await?;
            if !options.dry_run {
                self.put_in_force(gateway, config.clone(), prepared).await;
            }
            return Ok(self.applied(config.changes_from(&running), None));
        }

        let known = [file.clone(), running.clone()];
        let publication = match remote::propose(store, &self.fleet.channel, &known, &proposal).await {
            Ok(publication) => Some(publication),
            Err(error) if is_transient(&error) => {
                let allowed = self.check_may_go_ahead(&file, &running, options, error);
                // Nobody would repeat a signal.
                if is_signal && allowed.as_ref().is_err_and(is_transient) {
                    (self.pending, self.retry_at) = (Some(proposal.clone()), Some(Instant::now()));
                }
                allowed.context(path).map(|()| None)?
            }
            Err(error) => return Err(error.context(path)),
        };
        match &publication {
            _ if options.dry_run => {}
            Some(publication) => {
                (self.pending, self.is_ahead, self.refusal) = (None, false, None);
                self.accept(&file.digest).await;
                self.follow_own(gateway, &file, publication, prepared).await?;
            }
            None => self.go_ahead(gateway, file.clone(), proposal, prepared).await,
        }
        Ok(self.applied(file.changes_from(&running), publication.as_ref()))
    }

    /// Limits and lists must be changeable during an outage. The fleet then gets the change when the stores are back.
    fn check_may_go_ahead(
        &self,
        file: &Config,
        running: &Config,
        options: &Options,
        outage: anyhow::Error,
    ) -> Result<()> {
        if self.revision().is_some() {
            if sale::digest(&file.sales) != sale::digest(&running.sales) {
                return Err(outage.context("sales cannot change while the ledger is out of reach"));
            }
            if !options.force && !self.fleet.is_alone() {
                return Err(
                    outage.context("the fleet is out of reach; `--force` applies the file to this process meanwhile")
                );
            }
        }
        file.check_keeps_open_sales_whole(running, clock::wall())?;
        if options.force { Ok(()) } else { file.check_for_slips(running, clock::wall()) }
    }

    async fn go_ahead(
        &mut self,
        gateway: &'static Gateway,
        file: Arc<Config>,
        mut proposal: Proposal,
        prepared: Prepared,
    ) {
        // `--force` covers what the operator could see, and not what others publish until this is judged.
        if let (Change::Replace { body, .. }, Some(seen), false) = (&proposal.change, self.revision(), file.is_sole) {
            let (digest, previous) = (file.digest.clone(), Some(seen.digest.clone()));
            proposal.change = Change::Edit { body: body.clone(), digest, previous };
        }
        if self.pending.as_ref().is_some_and(|first| first.guards == Guards::SoleStart) {
            proposal.guards = Guards::SoleStart;
        }
        (self.pending, self.is_ahead, self.refusal, self.retry_at) = (Some(proposal), true, None, Some(Instant::now()));
        self.put_in_force(gateway, file, prepared).await;
    }

    /// The revision is published by now, so if it cannot be fetched yet, the background refresh does the rest.
    async fn follow_own(
        &mut self,
        gateway: &'static Gateway,
        local: &Arc<Config>,
        publication: &Publication,
        prepared: Prepared,
    ) -> Result<()> {
        self.retry_at = Some(Instant::now());
        let config = match self.adopt(&gateway.service.store, local, &publication.revision).await {
            Err(error) if is_transient(&error) => local.clone(),
            config => config.context("the fleet has the new rules, but this process cannot use them")?,
        };
        self.put_in_force(gateway, config, prepared).await;
        Ok(())
    }

    fn proposal(&self, cause: &str, change: Change, options: &Options) -> Proposal {
        let (author, guards) =
            (self.fleet.author(&options.who), if options.force { Guards::Forced } else { Guards::All });
        Proposal { author, cause: cause.into(), change, guards, dry_run: options.dry_run }
    }

    fn applied(&self, changes: Vec<String>, publication: Option<&Publication>) -> Applied {
        Applied {
            changes,
            revision: publication.map(|it| &it.revision).or(self.revision()).map(|revision| revision.number),
            published: publication.is_some_and(|it| it.is_new),
            notices: self.fleet.notices(),
        }
    }
}
