//! The commands that go to the running process, and how their answers read.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::client::{Operator, accepted};
use super::{ConfigFile, say};

const MOST_AUDIT_ROWS: usize = 100;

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
pub struct OnOrder {
    order: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show sales, stock, the queue and request counts
    Status(Common),
    /// Reload the configuration, and print the changes or the refusal
    Reload {
        /// Allow a limit to loosen more than tenfold while a sale is open
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Hand over to the binary now on disk
    Upgrade(Common),
    /// Stop selling, on every gateway
    Pause(OnSale),
    /// Sell again
    Resume(OnSale),
    /// Mark a held order as paid
    Pay(OnOrder),
    /// Cancel a held order and return its units
    Cancel(OnOrder),
    /// Mark a paid order as refunded and return its units
    Refund(OnOrder),
    /// Check that stock = available + queued + held + paid
    Audit(OnSale),
    /// Export a sale's orders as CSV, or JSON Lines
    Orders(OnSale),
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
    let settle = async |OnOrder { order, common }, step| {
        common
            .call(Method::POST, &["orders", &order, step], plain, |answer| {
                format!("Order {order} is {}.", text(&answer["status"]))
            })
            .await
    };
    let switch = async |OnSale { sale, common }, step| {
        common.call(Method::POST, &["sales", &sale, step], plain, |_| format!("Sale {sale} is {step}d.")).await
    };
    match command {
        Command::Status(common) => common.call(Method::GET, &["status"], plain, status).await,
        Command::Reload { force, common } => {
            common.call(Method::POST, &["reload"], |request| request.query(&[("force", force)]), changes).await
        }
        Command::Upgrade(common) => {
            common
                .call(Method::POST, &["upgrade"], plain, |answer| format!("Process {} has taken over.", answer["pid"]))
                .await
        }
        Command::Pause(on) => switch(on, "pause").await,
        Command::Resume(on) => switch(on, "resume").await,
        Command::Pay(on) => settle(on, "pay").await,
        Command::Cancel(on) => settle(on, "cancel").await,
        Command::Refund(on) => settle(on, "refund").await,
        Command::Purge { prefix, common } => {
            let describe = |answer: &Value| format!("Pages purged: {}", answer["purged"]);
            common
                .call(Method::POST, &["cache", "purge"], |request| request.query(&[("prefix", prefix)]), describe)
                .await
        }
        Command::Audit(OnSale { sale, common }) => {
            let answer = common.call(Method::GET, &["sales", &sale, "audit"], plain, audit).await?;
            ensure!(answer["ok"] == true, "the counts of `{sale}` disagree");
            return Ok(());
        }
        Command::Orders(on) => return orders(on).await,
        Command::Report { on, output } => return report(on, output).await,
    }
    .map(drop)
}

async fn orders(OnSale { sale, common }: OnSale) -> Result<()> {
    let format = [("format", if common.json { "jsonl" } else { "csv" })];
    let mut reply = common.send(Method::GET, &["sales", &sale, "orders"], |request| request.query(&format)).await?;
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

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".into(),
        other => other.to_string(),
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Each column is a JSON pointer into the rows, and is headed by its last part.
fn table(rows: &[Value], columns: &[&str]) -> String {
    let headings =
        columns.iter().map(|pointer| pointer.rsplit('/').next().unwrap_or_default().to_uppercase()).collect();
    let cells =
        |row: &Value| columns.iter().map(|pointer| text(row.pointer(pointer).unwrap_or(&Value::Null))).collect();
    let lines: Vec<Vec<String>> = std::iter::once(headings).chain(rows.iter().map(cells)).collect();
    let widths: Vec<usize> =
        (0..columns.len()).map(|at| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0)).collect();
    let padded = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    lines.iter().map(|line| padded(line).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

fn status(status: &Value) -> String {
    let [version, pid, role, store, hash] =
        ["version", "pid", "role", "store", "config_hash"].map(|key| text(&status[key]));
    let columns =
        ["/id", "/mode", "/state", "/stock", "/left", "/entries", "/orders/held", "/orders/paid", "/orders/expired"];
    let mut lines = vec![
        format!("Dropgate {version}, process {pid}, role {role}, store {store}, rules {hash}\n"),
        table(items(&status["sales"]), &columns),
    ];
    let codes =
        status["gateway"]["codes"].as_object().into_iter().flatten().map(|(code, count)| format!(", {count} {code}"));
    lines.push(format!(
        "\nThis gateway: {} connections{}",
        status["gateway"]["connections"],
        codes.collect::<String>()
    ));
    if let Some(queue) = status["queue"].as_object() {
        lines.push(format!("Queue: {} orders, the oldest {} s old", queue["depth"], queue["age"]));
    }
    lines.join("\n")
}

fn changes(answer: &Value) -> String {
    match items(&answer["changes"]) {
        [] => "Reloaded. Nothing changed.".into(),
        changes => changes.iter().fold("Reloaded.".into(), |lines, change| format!("{lines}\n  {}", text(change))),
    }
}

fn audit(audit: &Value) -> String {
    let products = items(&audit["products"]);
    let (shown, more) = products.split_at(products.len().min(MOST_AUDIT_ROWS));
    let mut lines = vec![table(shown, &["/id", "/stock", "/available", "/queued", "/held", "/paid"])];
    if !more.is_empty() {
        lines.push(format!("{} more products were checked; --json lists them.", more.len()));
    }
    lines.extend(items(&audit["problems"]).iter().map(text));
    if audit["ok"] == true {
        lines.push("ok: the counts agree.".into());
    }
    lines.join("\n")
}
