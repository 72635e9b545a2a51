//! Judges a proposed change against the ledger's history, and publishes it. It runs where the ledger is.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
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
    pub change: Change,
    pub force: bool,
    /// It may undo changes that others made since its base.
    pub may_undo: bool,
    pub dry_run: bool,
}

impl Question for Proposal {
    const TOPIC: &str = "proposal";
    type Reply = Verdict;
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    File {
        body: Arc<str>,
        digest: String,
        base: Option<Base>,
        occasion: Occasion,
    },
    /// Without a number, to the previous revision.
    Rollback {
        to: Option<u64>,
    },
}

/// A file's rules when the fleet last accepted them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub digest: String,
    /// The fleet's revision at that time.
    pub seen: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Occasion {
    Reload,
    WorkerStart,
    GatewayStart,
    /// With SQLite and no Redis there is one process, and its file decides.
    SoleStart,
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    /// The revision in force now or, after a dry run, the one that would be.
    pub revision: Revision,
    pub outcome: Outcome,
    pub changes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Published,
    Unchanged,
    /// A process started on a file that equals this earlier revision.
    Older(u64),
}

/// The query has a task of its own. Cancelling it would close its connection, and so slow a slow ledger further.
pub async fn current_revision(ledger: &Arc<Ledger>) -> Result<Option<Revision>> {
    let ledger = ledger.clone();
    let asking = tokio::spawn(async move { ledger.current_revision().await });
    tokio::time::timeout(LEDGER_TIMEOUT, asking).await.map_err(|_| StoreError::Timeout).context("ledger")??
}

/// `known` are configurations of this process, which give the local settings and save building the same rules again.
pub async fn decide(store: &Store, channel: &Channel, known: &[Arc<Config>], proposal: &Proposal) -> Result<Verdict> {
    let ledger = store.ledger().context("this process has no ledger")?;
    let judge = Judge { ledger, known, proposal };
    for _ in 0..MOST_ATTEMPTS {
        let Some(verdict) = judge.attempt().await? else { continue };
        if store.has_redis() && verdict.outcome == Outcome::Published && !proposal.dry_run {
            // If Redis is down, the background task announces it later.
            channel.announce(ledger).await.unwrap_or_else(|error| tracing::warn!("announcing the revision: {error:#}"));
        }
        return Ok(verdict);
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
    async fn attempt(&self) -> Result<Option<Verdict>> {
        let current = current_revision(self.ledger).await?;
        let number = current.as_ref().map_or(0, |revision| revision.number);
        let no_change =
            |outcome| Ok(current.clone().map(|revision| Verdict { revision, outcome, changes: Vec::new() }));
        let is_current = |digest: &str| current.as_ref().is_some_and(|revision| revision.digest == digest);

        let (body, new, cause) = match &self.proposal.change {
            Change::File { digest, .. } if is_current(digest) => return no_change(Outcome::Unchanged),
            Change::File { body, digest, occasion, .. } => {
                if matches!(occasion, Occasion::WorkerStart | Occasion::GatewayStart)
                    && let Some(earlier) = self.ledger.find_revision(digest).await?.filter(|found| *found < number)
                {
                    return no_change(Outcome::Older(earlier));
                }
                let cause = if *occasion == Occasion::Reload { "reload" } else { "start" };
                (body.clone(), self.build(Some(digest), body.clone()).await?, cause.to_owned())
            }
            Change::Rollback { to } => {
                let to = to.unwrap_or(number.saturating_sub(1));
                ensure!(to > 0, "there is no earlier revision");
                ensure!(to <= number, "there is no revision {to}; the latest is {number}");
                let body = self.body(to).await?;
                (body.clone(), self.build(None, body).await?, format!("rollback to {to}"))
            }
        };
        if is_current(&new.digest) {
            return no_change(Outcome::Unchanged);
        }
        let mut changes = match &current {
            Some(current) => match self.check(&new, current).await {
                // The checks read the history again, so a refusal may rest on a revision that came meanwhile.
                Err(error)
                    if !error.is::<StoreError>()
                        && current_revision(self.ledger).await?.is_some_and(|now| now.number > number) =>
                {
                    return Ok(None);
                }
                checked => checked?,
            },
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
        Ok(published.map(|revision| Verdict { revision, outcome: Outcome::Published, changes }))
    }

    /// Refuses a change that is unsafe or looks like a slip. Returns what it changes.
    async fn check(&self, new: &Config, current: &Revision) -> Result<Vec<String>> {
        let Proposal { change, force, may_undo, .. } = self.proposal;
        let is_sole = matches!(change, Change::File { occasion: Occasion::SoleStart, .. });
        let old = match self.load(current.number, &current.digest).await {
            // Rules that this release cannot read must not stand in the way of their replacement.
            Err(error) if (*force || is_sole) && !error.is::<StoreError>() => return Ok(Vec::new()),
            old => old.with_context(|| format!("revision {}", current.number))?,
        };
        self.check_entries_have_their_claims(new, &old).await?;
        if !is_sole {
            new.check_keeps_open_sales_whole(&old, clock::wall())?;
            if let (Change::File { base, occasion, .. }, false) = (change, may_undo) {
                self.check_base(new, &old, base.as_ref(), *occasion).await?;
            }
            if !force && self.ledger.find_revision(&new.digest).await? != Some(current.number - 1) {
                new.check_nothing_tenfold(&old, clock::wall())?;
            }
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

    async fn check_base(&self, new: &Config, old: &Config, base: Option<&Base>, occasion: Occasion) -> Result<()> {
        if let Some((base, earlier)) = base.zip(self.ledger.find_revision(&new.digest).await?) {
            ensure!(
                earlier <= base.seen,
                "this file equals revision {earlier}, which someone has since replaced or rolled back; \
                 to bring it back, use `--force`"
            );
        }
        let base = base.map(|base| base.digest.as_str());
        let number = match base {
            Some(digest) if digest == old.digest => return Ok(()),
            Some(digest) => self.ledger.find_revision(digest).await?,
            None => None,
        };
        match (number.zip(base), occasion) {
            (Some((number, digest)), _) => {
                let base = self.load(number, digest).await;
                let base = base
                    .with_context(|| format!("this file was edited from revision {number}, so it needs `--force`"))?;
                new.check_undoes_nothing(&base, old)
            }
            (None, Occasion::Reload) => bail!(
                "the fleet never had this file's rules, so it may undo other people's changes. \
                 `dropgate reload --dry-run --force` lists what it changes; if that is meant, use `--force`"
            ),
            // A new machine may have been given an old file, and nothing here can tell.
            (None, Occasion::GatewayStart) if new.raises_stock_of(old) => {
                bail!("a new gateway's file has more stock than the fleet's rules; if that is meant, use `--force`")
            }
            (None, _) => Ok(()),
        }
    }

    async fn body(&self, number: u64) -> Result<Arc<str>> {
        let body = self.ledger.revision_body(number).await?;
        Ok(body.with_context(|| format!("revision {number} is too old; the latest {KEPT_BODIES} are kept"))?.into())
    }

    async fn load(&self, number: u64, digest: &str) -> Result<Arc<Config>> {
        match self.find_known(Some(digest)) {
            Some(config) => Ok(config),
            None => self.build(None, self.body(number).await?).await,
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
