//! The commands that go to the running process.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::client::{Operator, accepted};
use super::{ConfigFile, describe, say, support};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    pub file: ConfigFile,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct OnSale {
    sale: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct OnSaleOrProduct {
    #[command(flatten)]
    on: OnSale,
    /// Only this product
    #[arg(long, value_name = "ID")]
    product: Option<String>,
}

#[derive(clap::Args)]
pub struct Change {
    /// Allow a tenfold rise of stock or of a limit in an open sale; with `reload`, publish the file in any case
    #[arg(long)]
    force: bool,
    /// Print what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show alarms, sales, stock, the queue and each process of the fleet
    Status(Common),
    /// Reload the file, publish its rules to the fleet, and print the changes or the refusal
    Reload(Change),
    /// Publish the shared settings of a file, and wait until the fleet has them
    Apply {
        rules: PathBuf,
        #[command(flatten)]
        change: Change,
    },
    /// Publish an earlier revision of the rules again
    Rollback {
        /// The previous one, if left out
        revision: Option<u64>,
        #[command(flatten)]
        change: Change,
    },
    /// List who changed the rules or acted on a sale, newest first
    History {
        /// List what was done to this order, sale or user, with payments
        #[arg(long, value_name = "ID")]
        target: Option<String>,
        /// List what came before this time, such as 2027-03-01T12:00:00Z
        #[arg(long, value_name = "TIME")]
        before: Option<String>,
        #[arg(long, default_value_t = 20)]
        limit: u32,
        #[command(flatten)]
        common: Common,
    },
    /// Hand over to the binary now on disk
    Upgrade(Common),
    /// Stop missing a process that is gone for good
    Dismiss {
        /// As `status` shows it
        name: String,
        #[command(flatten)]
        common: Common,
    },
    /// Stop selling, on every gateway
    Pause(OnSaleOrProduct),
    /// Sell again
    Resume(OnSaleOrProduct),
    #[command(flatten)]
    Support(support::Command),
    /// Check that stock = available + queued + held + paid
    Audit(OnSale),
    /// Export a sale's orders as CSV, or JSON Lines
    Orders(OnSale),
    /// Export a sale's entries with their outcomes as CSV, or JSON Lines
    Entries(OnSale),
    /// Write a sale's report as one HTML page, or JSON
    Report {
        #[command(flatten)]
        on: OnSale,
        /// Write to this file, not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Empty this gateway's page cache, or the paths under a prefix
    Purge {
        #[arg(default_value = "")]
        prefix: String,
        #[command(flatten)]
        common: Common,
    },
}

impl Common {
    async fn send(
        &self,
        method: Method,
        path: &[&str],
        add: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<reqwest::Response> {
        let operator = Operator::new(&self.file.config)?;
        accepted(operator.send(add(operator.request(method, path))).await?, self.json).await
    }

    /// Prints the answer as JSON or as `describe` puts it, and returns it.
    pub async fn call(
        &self,
        method: Method,
        path: &[&str],
        add: impl FnOnce(RequestBuilder) -> RequestBuilder,
        describe: impl FnOnce(&Value) -> String,
    ) -> Result<Value> {
        let answer: Value = self.send(method, path, add).await?.json().await?;
        say(if self.json { answer.to_string() } else { describe(&answer) })?;
        Ok(answer)
    }
}

pub async fn run(command: Command) -> Result<()> {
    let plain = |request| request;
    let switch = async |OnSaleOrProduct { on: OnSale { sale, common }, product }, step| {
        let subject = product.as_ref().map_or(format!("Sale {sale}"), |product| format!("Product {product} of {sale}"));
        let add = |request: RequestBuilder| request.query(&[("product", product)]);
        common.call(Method::POST, &["sales", &sale, step], add, |_| format!("{subject} is {step}d.")).await
    };
    match command {
        Command::Status(common) => common.call(Method::GET, &["status"], plain, describe::status).await,
        Command::Reload(change) => change.make("reload", "Reloaded.", plain).await,
        Command::Apply { rules, change } => {
            let body = Config::load_rules(&rules)?.1.body.to_string();
            change
                .make("apply", "Applied.", |request| request.header(CONTENT_TYPE, "application/json").body(body))
                .await
        }
        Command::Rollback { revision, change } => {
            change.make("rollback", "Rolled back.", |request| request.query(&[("to", revision)])).await
        }
        Command::Dismiss { name, common } => {
            let answer: Value =
                common.send(Method::POST, &["processes", &name, "dismiss"], plain).await?.json().await?;
            ensure!(answer["dismissed"] == true, "no process named `{name}` is missed; `dropgate status` lists them");
            return say(if common.json { answer.to_string() } else { format!("{name} is dismissed.") });
        }
        Command::History { target, before, limit, common } => {
            let query = [("target", target), ("before", before), ("limit", Some(limit.to_string()))];
            common.call(Method::GET, &["history"], |request| request.query(&query), describe::history).await
        }
        Command::Upgrade(common) => {
            common
                .call(Method::POST, &["upgrade"], plain, |answer| format!("Process {} has taken over.", answer["pid"]))
                .await
        }
        Command::Pause(on) => switch(on, "pause").await,
        Command::Resume(on) => switch(on, "resume").await,
        Command::Support(command) => support::run(command).await,
        Command::Purge { prefix, common } => {
            let describe = |answer: &Value| format!("Pages purged: {}", answer["purged"]);
            common
                .call(Method::POST, &["cache", "purge"], |request| request.query(&[("prefix", prefix)]), describe)
                .await
        }
        Command::Audit(OnSale { sale, common }) => {
            let answer = common.call(Method::GET, &["sales", &sale, "audit"], plain, describe::audit).await?;
            ensure!(answer["ok"] == true, "the counts of `{sale}` disagree");
            return Ok(());
        }
        Command::Orders(on) => return export(on, "orders").await,
        Command::Entries(on) => return export(on, "entries").await,
        Command::Report { on, output } => return report(on, output).await,
    }
    .map(drop)
}

impl Change {
    async fn make(self, path: &str, done: &str, add: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Result<Value> {
        let Change { force, dry_run, common } = self;
        let add = |request| add(request).query(&[("force", force), ("dry_run", dry_run)]);
        common.call(Method::POST, &[path], add, |answer| describe::changes(answer, (!dry_run).then_some(done))).await
    }
}

async fn export(OnSale { sale, common }: OnSale, what: &str) -> Result<()> {
    let format = [("format", if common.json { "jsonl" } else { "csv" })];
    let mut reply = common.send(Method::GET, &["sales", &sale, what], |request| request.query(&format)).await?;
    while let Some(chunk) = reply.chunk().await.context("the export was cut short")? {
        std::io::stdout().write_all(&chunk)?;
    }
    Ok(())
}

async fn report(OnSale { sale, common }: OnSale, output: Option<PathBuf>) -> Result<()> {
    let data: Value = common.send(Method::GET, &["sales", &sale, "report"], |request| request).await?.json().await?;
    let page = if common.json { data.to_string() } else { crate::web::report(&data) };
    match output {
        Some(path) => std::fs::write(&path, page).with_context(|| format!("cannot write {}", path.display())),
        None => say(page),
    }
}
