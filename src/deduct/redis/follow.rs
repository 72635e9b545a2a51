//! Keeps a [`View`] current from a shelf's feed. The cost is one small call per tick, plus whatever changed.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::changes::{Changes, IdleShelf};
use super::link::Link;
use super::scripts::WATCH;
use super::wire::{self, ShelfStock, stock_changes};
use crate::clock;
use crate::deduct::follow::{FOLLOWING, apply_line};
use crate::deduct::pace::{self, Pace};
use crate::domain::ids::SaleId;
use crate::domain::pause::Pause;
use crate::domain::view::View;
use crate::tasks::{AFTER_FAILURE, report};

pub struct ShelfFollower {
    link: Arc<Link>,
    view: Arc<View>,
    sale: SaleId,
    partition: usize,
    keys: [String; 4],
    generation: String,
    /// The number of the last feed item applied.
    cursor: u64,
    line: String,
    /// The last step found the shelf open, and read all of it.
    is_level: bool,
    pace: Pace,
}

/// The item's number, the new buyers and the changed stock.
type FeedItem = (u64, String, String);

impl ShelfFollower {
    pub async fn run(link: Arc<Link>, changes: Arc<Changes>, view: Arc<View>, sale: SaleId, partition: usize) {
        let (keys, mut idle) = (link.keys.shelf(&sale, partition), IdleShelf::new(&link, &sale, partition));
        let (generation, line, pace) = (String::new(), String::new(), Pace::default());
        let mut follower =
            ShelfFollower { link, view, sale, partition, keys, generation, cursor: 0, line, is_level: false, pace };
        loop {
            match report(FOLLOWING, follower.step().await) {
                Some(true) => {}
                Some(false) => follower.rest(&changes, &mut idle).await,
                None => tokio::time::sleep(AFTER_FAILURE).await,
            }
        }
    }

    async fn rest(&mut self, changes: &Changes, idle: &mut IdleShelf) {
        let raised = self.view.changed[self.partition].raised();
        if !self.pace.is_idle() {
            return pace::rest(raised).await;
        }
        let unchanged = |asked_ns| {
            if self.is_level {
                self.view.caught_up(self.partition, asked_ns);
            }
        };
        tokio::select! {
            () = raised => self.pace.quicken(),
            () = idle.changed(changes, unchanged) => {}
        }
    }

    /// Returns whether there is more to read.
    async fn step(&mut self) -> Result<bool> {
        self.is_level = false;
        let asked_ns = clock::steady_ns();
        let reply: Option<(String, u64, i64, String, Vec<FeedItem>)> =
            self.link.run(&WATCH, &self.keys[..2], (&self.generation, self.cursor)).await?;
        let Some((generation, latest, pause, line, news)) = reply else { return Ok(false) };
        self.view.merge_pause(Pause(pause));
        if latest != self.cursor || line != self.line {
            self.pace.quicken();
        }
        let follows_on = news.first().map_or(latest == self.cursor, |first| first.0 == self.cursor + 1);
        if generation != self.generation || !follows_on {
            self.read_whole_shelf().await?;
            (self.generation, self.cursor) = (generation, latest);
            return Ok(true);
        }
        for (number, buyers, stocks) in news {
            buyers.split('\n').for_each(|buyer| self.apply_buyer(buyer));
            stock_changes(&stocks).for_each(|(product, stock)| self.apply_stock(product, stock));
            self.cursor = number;
        }
        if self.partition == self.view.layout().home {
            apply_line(&self.view, &self.sale, serde_json::from_str(&line).context("the shelf's line")?).await;
        }
        self.line = line;
        self.is_level = self.cursor == latest;
        if self.is_level {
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
                self.apply_buyer(&field);
                stocks.extend(wire::stock_product(&field).map(|product| (product.to_owned(), value)));
            }
            cursor = next;
            if cursor == 0 {
                stocks.iter().for_each(|(product, stock)| self.apply_stock(product, stock));
                return Ok(());
            }
        }
    }

    /// Records the buyer that a shelf's field names. Any other kind of field is ignored.
    fn apply_buyer(&self, field: &str) {
        if let Some((product, user)) = wire::buyer_of(field) {
            self.view.add_buyer(product, user);
        }
    }

    fn apply_stock(&self, product: &str, stock: &str) {
        if let Some(stock) =
            ShelfStock::parse(stock).filter(|stock| stock.buckets == i64::from(self.view.layout().buckets(product)))
        {
            let bucket = self.view.layout().bucket_in(product, self.partition);
            self.view.update(product, bucket, clock::steady_ns(), |_, _| (stock.net, stock.queued + stock.held));
        }
    }
}
