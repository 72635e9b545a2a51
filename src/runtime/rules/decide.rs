//! Judges a proposed change against the revision in force, and publishes it. It runs where the ledger is.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::with_rules;
use crate::clock;
use crate::config::Config;
use crate::deduct::Store;
use crate::deduct::redis::placement::next_terms;
use crate::domain::history::{Author, Revision};
use crate::domain::store_error::StoreError;
use crate::fleet::{Channel, Question};
use crate::ledger::Ledger;
use crate::ledger::history::{KEPT_BODIES, NewRevision};

/// A ledger that takes longer to name its revision counts as down.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(3);
/// How often to judge again when another process publishes in between.
const MOST_ATTEMPTS: usize = 5;
const MOST_CHANGE_LINES: usize = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    pub author: Author,
    /// As the history shows it.
    pub cause: String,
    pub change: Change,
    pub guards: Guards,
    pub dry_run: bool,
}

impl Question for Proposal {
    const TOPIC: &str = "proposal";
    type Reply = Publication;
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    /// A process's file, with the digests of its rules now and before. It is published if it has changed, and its
    /// previous content is the revision in force.
    Edit { body: Arc<str>, digest: String, previous: Option<String> },
    /// Published whatever is in force.
    Replace { body: Arc<str>, digest: Option<String> },
    /// Without a number, to the previous revision.
    Rollback { to: Option<u64> },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Guards {
    All,
    /// Not those against an extra zero.
    Forced,
    /// At the start of a sole process, only what the ledger's orders and entries rule out.
    SoleStart,
}

#[derive(Serialize, Deserialize)]
pub struct Publication {
    /// The revision in force now or, after a dry run, the one that would be.
    pub revision: Revision,
    pub is_new: bool,
    pub changes: Vec<String>,
}

/// The query has a task of its own. Cancelling it would close its connection, and so slow a slow ledger further.
pub async fn current_revision(ledger: &Arc<Ledger>) -> Result<Option<Revision>> {
    let ledger = ledger.clone();
    let asking = tokio::spawn(async move { ledger.current_revision().await });
    tokio::time::timeout(LEDGER_TIMEOUT, asking).await.map_err(|_| StoreError::Timeout).context("ledger")??
}

/// `known` are configurations of this process, which give the local settings and save building the same rules again.
pub async fn decide(
    store: &Store,
    channel: &Channel,
    known: &[Arc<Config>],
    proposal: &Proposal,
) -> Result<Publication> {
    let ledger = store.ledger().context("this process has no ledger")?;
    let judge = Judge { ledger, known, proposal };
    for _ in 0..MOST_ATTEMPTS {
        let Some(publication) = judge.attempt().await? else { continue };
        if store.has_redis() && publication.is_new && !proposal.dry_run {
            // If Redis is down, the background task announces it later.
            channel.announce(ledger).await.unwrap_or_else(|error| tracing::warn!("announcing the revision: {error:#}"));
        }
        return Ok(publication);
    }
    Err(StoreError::Outage("other processes keep publishing; try again".into()).into())
}

struct Judge<'a> {
    ledger: &'a Arc<Ledger>,
    known: &'a [Arc<Config>],
    proposal: &'a Proposal,
}

impl Judge<'_> {
    /// `None` if another process published meanwhile.
    async fn attempt(&self) -> Result<Option<Publication>> {
        let (current, mut cause) = (current_revision(self.ledger).await?, self.proposal.cause.clone());
        let number = current.as_ref().map_or(0, |revision| revision.number);
        let unchanged = current.clone().map(|revision| Publication { revision, is_new: false, changes: Vec::new() });

        let (body, digest) = match &self.proposal.change {
            Change::Edit { digest, previous, .. } if current.is_some() && previous.as_ref() == Some(digest) => {
                return Ok(unchanged);
            }
            Change::Edit { body, digest, .. } => (body.clone(), Some(digest.as_str())),
            Change::Replace { body, digest } => (body.clone(), digest.as_deref()),
            Change::Rollback { to } => {
                let to = to.unwrap_or(number.saturating_sub(1));
                ensure!(to > 0, "there is no earlier revision");
                ensure!(to <= number, "there is no revision {to}; the latest is {number}");
                cause += &format!(" to {to}");
                (self.body(to).await?, None)
            }
        };
        let new = self.build(digest, body.clone()).await?;
        let mut changes = match &current {
            Some(current) if current.digest == new.digest => return Ok(unchanged),
            Some(current) => self.check(&new, current).await?,
            None => Vec::new(),
        };
        if changes.len() > MOST_CHANGE_LINES {
            let more = changes.drain(MOST_CHANGE_LINES..).count();
            changes.push(format!("{more} more changes"));
        }

        let (digest, sales, author) = (&new.digest, &new.sales, &self.proposal.author);
        let revision = NewRevision {
            number: number + 1,
            digest,
            body: &body,
            sales,
            policy: &new.policy,
            author,
            cause: &cause,
            changes: &changes,
        };
        let published = self.ledger.publish(revision, next_terms, self.proposal.dry_run).await?;
        Ok(published.map(|revision| Publication { revision, is_new: true, changes }))
    }

    /// Refuses a change that is stale, unsafe or looks like a slip. Returns what it changes.
    async fn check(&self, new: &Config, current: &Revision) -> Result<Vec<String>> {
        let (Proposal { change, guards, .. }, number) = (self.proposal, current.number);
        let old = match self.load(current).await {
            // Rules that this release cannot read must not stand in the way of their replacement.
            Err(error) if *guards != Guards::All && !error.is::<StoreError>() => return Ok(Vec::new()),
            old => old.with_context(|| format!("revision {number}"))?,
        };
        // An earlier release may have stored the same rules under another digest.
        if let (Change::Edit { previous, .. }, true) = (change, old.digest != new.digest) {
            ensure!(
                previous.as_ref().is_some_and(|previous| [&current.digest, &old.digest].contains(&previous)),
                "this file differs from revision {number}, which is in force, and was not edited from it on this \
                 process. `dropgate reload --force --dry-run` lists what it would change; if that is meant, use \
                 `--force` or `dropgate apply`"
            );
        }
        self.check_entries_have_their_claims(new, &old).await?;
        if *guards != Guards::SoleStart {
            new.check_keeps_open_sales_whole(&old, clock::wall())?;
        }
        // Going back one step is no slip.
        if *guards == Guards::All && !self.ledger.has_revision(number - 1, &new.digest).await? {
            new.check_for_slips(&old, clock::wall())?;
        }
        Ok(new.shared_changes_from(&old))
    }

    /// An entry keeps only the claims that `one_per` named when it was made, and its offer is judged by those.
    async fn check_entries_have_their_claims(&self, new: &Config, old: &Config) -> Result<()> {
        for sale in new.sales.iter().filter(|sale| sale.terms.makes_offers() && sale.terms.closes > clock::wall()) {
            if old.sale(&sale.id).is_some_and(|old| sale.one_per.iter().any(|claim| !old.one_per.contains(claim))) {
                let entries = self.ledger.sale(&sale.id).await?.map_or(0, |row| row.state.line.entries);
                ensure!(entries == 0, "sales.{}.one_per: a claim cannot be added once buyers have entered", sale.id);
            }
        }
        Ok(())
    }

    async fn body(&self, number: u64) -> Result<Arc<str>> {
        let body = self.ledger.revision_body(number).await?;
        Ok(body.with_context(|| format!("revision {number} is too old; the latest {KEPT_BODIES} are kept"))?.into())
    }

    async fn load(&self, revision: &Revision) -> Result<Arc<Config>> {
        match self.find_known(Some(&revision.digest)) {
            Some(config) => Ok(config),
            None => self.build(None, self.body(revision.number).await?).await,
        }
    }

    async fn build(&self, digest: Option<&str>, body: Arc<str>) -> Result<Arc<Config>> {
        match self.find_known(digest) {
            Some(config) => Ok(config),
            None => with_rules(&self.known[0], body).await,
        }
    }

    fn find_known(&self, digest: Option<&str>) -> Option<Arc<Config>> {
        self.known.iter().find(|config| Some(config.digest.as_str()) == digest).cloned()
    }
}
