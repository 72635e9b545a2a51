//! Checks a draw from its public record, and supplies its public value.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::operate::Common;
use super::say;
use crate::domain::entries::Entry;
use crate::domain::entries::beacon::Beacon;
use crate::domain::entries::draw::{Draw, MOST_ENTRIES, Places, seed_hash};
use crate::domain::entries::offers::{DrawnProduct, recompute};
use crate::domain::terms::Mode;
use crate::domain::time::Stamp;
use crate::tasks;

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_TRIES: u32 = 30;
const MOST_REPLY_BYTES: usize = 4 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Recompute an entry's place, and what it won, from the public record
    Verify {
        /// The reply of GET /drop/sales/SALE/draw, as a file or URL
        record: String,
        /// The entry's number, from its receipt
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        number: u64,
        /// The seed's hash as you saved it before entries opened
        #[arg(long, value_name = "HEX")]
        seed_hash: Option<String>,
        /// A lottery's published choices, as a URL or a file of pages; found beside a record that is a URL
        #[arg(long, value_name = "SOURCE")]
        entries: Option<String>,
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
    mode: Option<Mode>,
    seed_hash: String,
    seed: Option<String>,
    entries: Option<u64>,
    /// Also counts those who joined a queue after its draw.
    entered: Option<u64>,
    public_source: Option<String>,
    public_value: Option<String>,
    beacon: Option<Beacon>,
    products: Option<Vec<DrawnProduct>>,
}

#[derive(serde::Deserialize)]
struct EntriesPage {
    entries: Vec<Entry>,
    next: Option<u64>,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Verify { record: source, number, seed_hash, entries } => {
            let record = read_record(&source).await.context(source.clone())?;
            let places = verify(&record, number, seed_hash)?;
            let entries = entries.or(is_url(&source).then(|| format!("{}/entries", source.trim_end_matches('/'))));
            match (&record.products, entries) {
                (Some(products), Some(source)) => {
                    let count = record.entries.unwrap_or(0);
                    say_offer(products, read_entries(&source, count).await.context(source)?, &places, number)
                }
                (Some(_), None) => say("To recompute who got what, give the published choices with --entries."),
                (None, _) => Ok(()),
            }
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

fn is_url(source: &str) -> bool {
    source.contains("://")
}

/// Waits and asks again while the gateway is busy, or limits the caller's rate.
async fn fetch(client: &reqwest::Client, url: &str) -> Result<Vec<u8>> {
    for _ in 1..MOST_TRIES {
        let reply = client.get(url).send().await.map_err(reqwest::Error::without_url)?;
        if !matches!(reply.status().as_u16(), 429 | 503) {
            ensure!(reply.status().is_success(), "the reply has status {}", reply.status());
            return tasks::read_body(reply, MOST_REPLY_BYTES).await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    tasks::fetch(client.get(url), MOST_REPLY_BYTES).await
}

async fn read_record(source: &str) -> Result<Record> {
    let json = match is_url(source) {
        true => fetch(&tasks::http_client(TIMEOUT).build()?, source).await?,
        false => crate::config::read_text(Path::new(source))?.into_bytes(),
    };
    serde_json::from_slice(&json).context("not the record of a draw")
}

async fn read_entries(source: &str, count: u64) -> Result<Vec<Entry>> {
    const NOT_A_PAGE: &str = "not a page of a draw's entries";
    let mut entries = Vec::new();
    if is_url(source) {
        let client = tasks::http_client(TIMEOUT).build()?;
        while (entries.len() as u64) < count {
            let url = format!("{source}?from={}", entries.len() + 1);
            let page: EntriesPage = serde_json::from_slice(&fetch(&client, &url).await?).context(NOT_A_PAGE)?;
            let is_last = page.next.is_none() || page.entries.is_empty();
            entries.extend(page.entries);
            if is_last {
                break;
            }
        }
    } else {
        for page in serde_json::Deserializer::from_slice(&std::fs::read(source)?).into_iter::<EntriesPage>() {
            entries.extend(page.context(NOT_A_PAGE)?.entries);
        }
    }
    ensure!(entries.iter().map(|entry| entry.number).eq(1..=count), "these are not the {count} entries of the draw");
    Ok(entries)
}

fn verify(record: &Record, number: u64, saved_hash: Option<String>) -> Result<Places> {
    let (seed, entries) =
        record.seed.clone().zip(record.entries).context("the draw has not been made yet, so the record has no seed")?;
    ensure!(entries <= MOST_ENTRIES, "the record claims more than {MOST_ENTRIES} entries");
    for hash in saved_hash.iter().chain([&record.seed_hash]) {
        ensure!(hash.trim().eq_ignore_ascii_case(&seed_hash(&seed)), "the seed does not match the hash {hash}");
    }
    let last = if record.mode == Some(Mode::Queue) { record.entered.unwrap_or(MOST_ENTRIES) } else { entries };
    ensure!(number <= last, "the sale has no entry {number}; its last is {last}");
    // An operator could steer the draw by adding a value that was not announced, or by leaving out one that was.
    let mixed = match (&record.public_source, &record.public_value, &record.beacon) {
        (Some(_), Some(value), Some(beacon)) => {
            let Beacon { round, .. } = beacon;
            ensure!(beacon.randomness().as_ref() == Some(value), "the public value is not drand's for round {round}");
            format!(
                "The public value is drand's round {round}, of {}. Entries must have closed before that.",
                Stamp(beacon.time())
            )
        }
        (Some(source), Some(value), None) => format!("Check the public value {value:?} against its source: {source:?}"),
        (None, None, None) => "No public value was mixed in, so whoever ran the draw could have steered it.".into(),
        _ => bail!("the record has only one of `public_source` and `public_value`"),
    };
    let places = Draw { seed, entries, public_value: record.public_value.clone() }.places(&record.sale);
    let how =
        if number <= entries { format!("of {entries} drawn") } else { "in order of arrival, after the draw".into() };
    say(format_args!(
        "The seed matches its hash. In sale {:?}, entry {number} has place {} {how}.\n{mixed}",
        record.sale,
        places.of(number)
    ))?;
    Ok(places)
}

fn say_offer(products: &[DrawnProduct], mut entries: Vec<Entry>, places: &Places, number: u64) -> Result<()> {
    entries.sort_unstable_by_key(|entry| places.of(entry.number));
    let passed = entries.iter().filter(|entry| entry.passed).count();
    let won = recompute(products, entries.iter()).find(|(winner, ..)| *winner == number);
    let result = won.map_or("nothing".into(), |(_, product, quantity)| format!("{quantity} of {:?}", product.as_str()));
    say(format_args!("At the draw, entry {number} gets {result}. Entries passed over for a ban or a limit: {passed}."))
}
