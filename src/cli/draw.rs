//! Checks a draw from its public record, and supplies its public value.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::operate::Common;
use super::say;
use crate::domain::draw::{Draw, MOST_ENTRIES, seed_hash};
use crate::tasks;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Recompute an entry's place from the public record
    Verify {
        /// The reply of GET /drop/sales/SALE/draw, as a file or URL
        record: String,
        /// The entry's number, from its receipt
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        number: u64,
        /// The seed's hash as you saved it before entries opened
        #[arg(long, value_name = "HEX")]
        seed_hash: Option<String>,
    },
    /// Supply the public value that the draw is waiting for
    Mix {
        sale: String,
        value: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(serde::Deserialize)]
struct Record {
    sale: String,
    seed_hash: String,
    seed: Option<String>,
    entries: Option<u64>,
    public_source: Option<String>,
    public_value: Option<String>,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Verify { record, number, seed_hash } => {
            verify(read(&record).await.context(record)?, number, seed_hash)
        }
        Command::Mix { sale, value, common } => {
            let add = |request: reqwest::RequestBuilder| request.json(&json!({"public_value": value}));
            common
                .call(reqwest::Method::POST, &["sales", &sale, "draw"], add, |_| format!("The draw of {sale} is made."))
                .await
                .map(drop)
        }
    }
}

async fn read(source: &str) -> Result<Record> {
    let json = match source.contains("://") {
        true => tasks::fetch(tasks::http_client(Duration::from_secs(10)).build()?.get(source), 1 << 16).await?,
        false => crate::config::read_text(Path::new(source))?.into_bytes(),
    };
    serde_json::from_slice(&json).context("not the record of a draw")
}

fn verify(record: Record, number: u64, saved_hash: Option<String>) -> Result<()> {
    let (seed, entries) =
        record.seed.zip(record.entries).context("the draw has not been made yet, so the record has no seed")?;
    ensure!(entries <= MOST_ENTRIES, "the record claims more than {MOST_ENTRIES} entries");
    for hash in saved_hash.iter().chain([&record.seed_hash]) {
        ensure!(hash.trim().eq_ignore_ascii_case(&seed_hash(&seed)), "the seed does not match the hash {hash}");
    }
    // A value that was not announced could be chosen to suit; one that was announced could be left out to suit.
    let mixed = match (&record.public_source, &record.public_value) {
        (Some(source), Some(value)) => format!("\nCheck the public value {value:?} against its source: {source:?}"),
        (None, None) => "\nNo public value was mixed in, so whoever ran the draw could have steered it.".into(),
        _ => bail!("the record has only one of `public_source` and `public_value`"),
    };
    let place = Draw { seed, entries, public_value: record.public_value }.places(&record.sale).of(number);
    let how =
        if number <= entries { format!("of {entries} drawn") } else { "in order of arrival, after the draw".into() };
    say(format_args!(
        "The seed matches its hash. In sale {:?}, entry {number} has place {place} {how}.{mixed}",
        record.sale
    ))
}
