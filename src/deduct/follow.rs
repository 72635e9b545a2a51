//! Keeps a [`View`] current, from a shelf's feed in Redis or from the ledger's log. The cost is one small
//! call per tick, plus whatever changed.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::link::Link;
use super::pace::Pace;
use super::scripts::WATCH;
use super::wire::{Stock, stock_news};
use crate::clock;
use crate::domain::ids::SaleId;
use crate::domain::layout::PARTITIONS;
use crate::domain::line::Standing;
use crate::domain::pause::Pause;
use crate::domain::view::{LineView, View};
use crate::ledger::Ledger;
use crate::tasks::AFTER_FAILURE;

const LOG_PAGE: i64 = 8192;

pub struct ShelfFollower {
    link: Arc<Link>,
    view: Arc<View>,
    sale: SaleId,
    partition: usize,
    keys: [String; 4],
    generation: String,
    /// The number of the last news applied.
    cursor: u64,
    line: String,
    /// Something on the shelf has sold out, and saying so from memory takes frequent polls.
    has_run_out: bool,
    pace: Pace,
}

type News = (u64, String, String);

impl ShelfFollower {
    pub async fn run(link: Arc<Link>, view: Arc<View>, sale: SaleId, partition: usize) {
        let keys = link.keys.shelf(&sale, partition);
        let (generation, line, pace) = (String::new(), String::new(), Pace::new());
        let mut follower =
            ShelfFollower { link, view, sale, partition, keys, generation, cursor: 0, line, has_run_out: false, pace };
        loop {
            match follower.step().await {
                Ok(true) => {}
                Ok(false) => follower.pace.rest(follower.view.nudges[partition].raised()).await,
                Err(error) => failed(&follower.sale, &error).await,
            }
        }
    }

    /// Returns whether there is more to read.
    async fn step(&mut self) -> Result<bool> {
        let asked_ns = clock::steady_ns();
        let reply: Option<(String, u64, i64, String, Vec<News>)> =
            self.link.run(&WATCH, &self.keys[..2], (&self.generation, self.cursor)).await?;
        let Some((generation, latest, pause, line, news)) = reply else { return Ok(false) };
        self.view.hear_pause(Pause(pause));
        if self.has_run_out || latest != self.cursor || line != self.line {
            self.pace.quicken();
        }
        let follows_on = news.first().map_or(latest == self.cursor, |first| first.0 == self.cursor + 1);
        if generation != self.generation || !follows_on {
            self.read_whole_shelf().await?;
            (self.generation, self.cursor) = (generation, latest);
            return Ok(true);
        }
        for (number, buyers, stocks) in news {
            buyers.split('\n').for_each(|buyer| self.hear_buyer(buyer));
            stock_news(&stocks).for_each(|(product, stock)| self.hear_stock(product, stock));
            self.cursor = number;
        }
        if self.partition == self.view.layout().home {
            hear_line(&self.view, &self.sale, serde_json::from_str(&line).context("the shelf's line")?).await;
        }
        self.line = line;
        if self.cursor == latest {
            self.view.caught_up(self.partition, asked_ns);
        }
        Ok(self.cursor < latest)
    }

    /// Changes during the scan are also in the feed, which is read afterwards.
    async fn read_whole_shelf(&mut self) -> Result<()> {
        let mut stocks = Vec::new();
        let mut cursor = 0_u64;
        loop {
            let scan = redis::cmd("HSCAN").arg(&self.keys[0]).arg(cursor).arg("COUNT").arg(2000).clone();
            let (next, fields): (u64, Vec<(String, String)>) = self.link.query(&scan).await?;
            for (field, value) in fields {
                self.hear_buyer(&field);
                if field.starts_with("s:") {
                    stocks.push((field, value));
                }
            }
            cursor = next;
            if cursor == 0 {
                stocks.iter().for_each(|(field, stock)| self.hear_stock(&field[2..], stock));
                return Ok(());
            }
        }
    }

    /// Ignores any other field.
    fn hear_buyer(&self, field: &str) {
        if let Some((product, user)) = field.strip_prefix("b:").and_then(|buyer| buyer.split_once('\t')) {
            self.view.add_buyer(product, user);
        }
    }

    fn hear_stock(&mut self, product: &str, stock: &str) {
        if let Some(stock) =
            Stock::parse(stock).filter(|stock| stock.buckets == i64::from(self.view.layout().buckets(product)))
        {
            self.has_run_out |= stock.net <= 0;
            let bucket = self.view.layout().bucket_in(product, self.partition);
            self.view.update(product, bucket, clock::steady_ns(), |_, _| (stock.net, stock.queued + stock.held));
        }
    }
}

/// Without Redis there are no buckets, so a product's first holds everything.
pub async fn follow_ledger(ledger: Arc<Ledger>, view: Arc<View>, sale: SaleId) {
    let mut commits = ledger.commits(&sale);
    let mut cursor = None;
    loop {
        match read_ledger(&ledger, &view, &sale, &mut cursor).await {
            // The ledger is near, so the pace stays quick.
            Ok(()) => Pace::new().rest(commits.changed()).await,
            Err(error) => failed(&sale, &error).await,
        }
    }
}

async fn read_ledger(ledger: &Ledger, view: &View, id: &SaleId, cursor: &mut Option<i64>) -> Result<()> {
    let asked_ns = clock::steady_ns();
    let sale = match cursor {
        None => {
            let Some(snapshot) = ledger.stock_snapshot(id).await? else { return Ok(()) };
            snapshot.buyers.iter().for_each(|(product, user)| view.add_buyer(product, user));
            for product in &snapshot.products {
                view.update(&product.id, 0, clock::steady_ns(), |_, _| (product.available(), product.held));
                (1..view.layout().buckets(&product.id))
                    .for_each(|bucket| view.update(&product.id, bucket, clock::steady_ns(), |_, _| (0, 0)));
            }
            *cursor = Some(snapshot.sale.state.last_seq);
            snapshot.sale
        }
        Some(from) => {
            let Some(sale) = ledger.sale(id).await? else { return Ok(()) };
            while *from < sale.state.last_seq {
                let to = sale.state.last_seq.min(*from + LOG_PAGE);
                for entry in ledger.log_of(id, *from, to).await? {
                    entry.order.iter().for_each(|order| view.add_buyer(&entry.product, &order.user));
                    view.update(&entry.product, 0, clock::steady_ns(), |left, unpaid| {
                        (left + entry.delta, unpaid + entry.effect().0)
                    });
                }
                *from = to;
            }
            sale
        }
    };
    view.hear_pause(sale.state.pause);
    hear_line(view, id, sale.state.line.standing(&sale.terms)).await;
    (0..PARTITIONS).for_each(|partition| view.caught_up(partition, asked_ns));
    Ok(())
}

async fn failed(sale: &str, error: &anyhow::Error) {
    tracing::warn!("following the stock of `{sale}`: {error:#}");
    tokio::time::sleep(AFTER_FAILURE).await;
}

/// The places of a large draw take a while to work out, so that runs off the runtime's threads.
async fn hear_line(view: &View, sale: &str, standing: Standing) {
    let before = view.line().clone();
    if before.as_ref().is_some_and(|before| before.standing == standing) {
        return;
    }
    let places = match (before.filter(|before| before.standing.draw == standing.draw), standing.draw.clone()) {
        (Some(before), _) => before.places.clone(),
        (None, Some(draw)) => {
            let sale = sale.to_owned();
            match tokio::task::spawn_blocking(move || Arc::new(draw.places(&sale))).await {
                // Passed on, so that the follower starts again and does not keep a draw without places.
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                places => places.ok(),
            }
        }
        (None, None) => None,
    };
    view.set_line(LineView { standing, places });
}
