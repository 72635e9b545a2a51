//! An operator's reload or rollback. All that can fail comes before the revision is published, so a refused one
//! changes nothing.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::decide::{Base, Change, Occasion, Outcome, Proposal, Verdict};
use super::{Rulebook, remote};
use crate::admin::{Applied, Options};
use crate::clock;
use crate::config::{Config, sale};
use crate::domain::store_error::is_transient;
use crate::edge::Gateway;
use crate::runtime::services::Prepared;
use crate::telemetry::metrics::METRICS;

impl Rulebook {
    pub async fn reload(&mut self, gateway: &'static Gateway, options: &Options) -> Result<Applied> {
        let result = self.try_reload(gateway, options).await;
        match &result {
            _ if options.dry_run => {}
            Ok(Applied { changes, .. }) => {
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

    pub async fn rollback(&mut self, gateway: &'static Gateway, to: Option<u64>, options: &Options) -> Result<Applied> {
        let (store, running) = (&gateway.service.store, gateway.rules.load().config.clone());
        let proposal = self.proposal(Change::Rollback { to }, options);
        let verdict = remote::propose(store, &self.fleet.channel, std::slice::from_ref(&running), &proposal).await?;
        if !options.dry_run {
            verdict.changes.iter().for_each(|change| tracing::info!("rolled back {change}"));
            self.put_in_force(gateway, &running, &verdict, Prepared::default()).await?;
        }
        Ok(self.applied(verdict.changes.clone(), Some(&verdict)))
    }

    async fn try_reload(&mut self, gateway: &'static Gateway, options: &Options) -> Result<Applied> {
        let (store, running) = (&gateway.service.store, gateway.rules.load().config.clone());
        let (path, secrets) = (running.path.clone(), self.services.role.secrets());
        let (file, rules) = tokio::task::spawn_blocking(move || Config::load_with(&path, secrets)).await??;
        let (file, path) = (Arc::new(file), running.path.display().to_string());
        file.check_needs_no_restart(&running).context(path.clone())?;
        ensure!(gateway.cache.has_room_for(&file), "cache.max_object: raising it this far needs a restart");
        let prepared = if options.dry_run {
            Prepared::default()
        } else {
            self.services.prepare(&file, Some(&running), store).await?
        };

        // A file that was refused at the start has not changed since, and only `--force` offers it again.
        let is_forced_again = options.force && self.saved.base.as_ref().is_none_or(|base| base.digest != file.digest);
        if file.digest == self.last_read && !is_forced_again {
            let config = self.with_saved_rules(&file).await?;
            if !options.dry_run {
                self.apply(gateway, config.clone(), prepared).await;
                self.report(&config);
            }
            return Ok(self.applied(config.changes_from(&running), None));
        }

        let (digest, base) = (file.digest.clone(), self.saved.base.clone());
        let proposal =
            self.proposal(Change::File { body: rules.body, digest, base, occasion: Occasion::Reload }, options);
        let verdict =
            match remote::propose(store, &self.fleet.channel, &[file.clone(), running.clone()], &proposal).await {
                Ok(verdict) => Some(verdict),
                Err(error) if is_transient(&error) => {
                    self.check_may_go_ahead(&file, &running, options, error).context(path)?;
                    None
                }
                Err(error) => return Err(error.context(path)),
            };
        if !options.dry_run {
            self.last_read = file.digest.clone();
            match &verdict {
                Some(verdict) => {
                    self.accept_file(&proposal, verdict.revision.number).await;
                    self.put_in_force(gateway, &file, verdict, prepared).await?;
                }
                None => self.go_ahead(gateway, file.clone(), proposal, prepared).await,
            }
        }
        Ok(self.applied(file.changes_from(&running), verdict.as_ref()))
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
        if options.force { Ok(()) } else { file.check_nothing_tenfold(running, clock::wall()) }
    }

    async fn go_ahead(
        &mut self,
        gateway: &'static Gateway,
        file: Arc<Config>,
        mut proposal: Proposal,
        prepared: Prepared,
    ) {
        if let Change::File { base, occasion, .. } = &mut proposal.change {
            // `--force` covers what the operator could see, and not what others publish until this is judged.
            if std::mem::take(&mut proposal.may_undo) {
                *base = self.revision().map(|revision| Base { digest: revision.digest.clone(), seen: revision.number });
            }
            // A file that no store has judged since the start is still judged as at a start.
            if let Some(Proposal { change: Change::File { occasion: first, .. }, .. }) = &self.pending {
                *occasion = *first;
            }
        }
        (self.pending, self.is_ahead, self.retry_at) = (Some(proposal), true, Some(Instant::now()));
        self.apply(gateway, file.clone(), prepared).await;
        self.report(&file);
    }

    /// The revision is published by now, so if it cannot be fetched yet, the background refresh does the rest.
    async fn put_in_force(
        &mut self,
        gateway: &'static Gateway,
        local: &Arc<Config>,
        verdict: &Verdict,
        prepared: Prepared,
    ) -> Result<()> {
        self.retry_at = Some(Instant::now());
        let config = match self.adopt(&gateway.service.store, local, &verdict.revision).await {
            Err(error) if is_transient(&error) => local.clone(),
            config => config.context("the fleet has the new rules, but this process cannot use them")?,
        };
        self.apply(gateway, config.clone(), prepared).await;
        self.report(&config);
        Ok(())
    }

    fn proposal(&self, change: Change, options: &Options) -> Proposal {
        Proposal {
            author: self.fleet.author(&options.who),
            change,
            force: options.force,
            may_undo: options.force,
            dry_run: options.dry_run,
        }
    }

    fn applied(&self, changes: Vec<String>, verdict: Option<&Verdict>) -> Applied {
        Applied {
            changes,
            revision: verdict.map(|verdict| &verdict.revision).or(self.revision()).map(|revision| revision.number),
            published: verdict.is_some_and(|verdict| verdict.outcome == Outcome::Published),
            notices: self.fleet.notices(),
        }
    }
}
