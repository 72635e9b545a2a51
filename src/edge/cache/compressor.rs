//! Compresses pages off the serving threads: quickly when they are stored, and at the best level once they are popular.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::byte_budget::ByteBudget;
use super::page::Page;
use crate::domain::time::{Millis, Now};
use crate::edge::reply::encodings::{self, Compressed, Effort};

/// When so many pages come in that compressing lags, they are stored as they are.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// The best level takes over a second for a megabyte, which only a page that stays can repay.
const LARGEST_FOR_BEST: usize = 1 << 20;
const LEAST_LIFE_FOR_BEST: Millis = 30_000;
/// Keeps the best level to a tenth of one core.
const REST_PER_WORK: u32 = 9;

pub struct Compressor {
    quick: Semaphore,
    best: Semaphore,
}

impl Compressor {
    /// It takes no more cores than half of the serving threads'.
    pub fn new(threads: usize) -> Compressor {
        Compressor { quick: Semaphore::new(threads.div_ceil(2)), best: Semaphore::new(1) }
    }

    pub async fn compress(&self, body: Bytes, room: &'static ByteBudget) -> Option<Compressed<Bytes>> {
        let _running = tokio::time::timeout(LONGEST_WAIT, self.quick.acquire()).await.ok()?.ok()?;
        run(body, Effort::Usual, room).await
    }

    /// While another page has the turn, a later hit asks again.
    #[cold]
    pub fn improve(&'static self, page: &Arc<Page>, room: &'static ByteBudget, now: Now) {
        if page.body.len() > LARGEST_FOR_BEST || page.fresh_until < now.wall + LEAST_LIFE_FOR_BEST {
            return;
        }
        let (Ok(turn), page) = (self.best.try_acquire(), page.clone()) else { return };
        tokio::spawn(async move {
            let started = Instant::now();
            page.set_best(run(page.body.clone(), Effort::Most, room).await);
            drop(page);
            tokio::time::sleep(started.elapsed() * REST_PER_WORK).await;
            drop(turn);
        });
    }
}

async fn run(body: Bytes, effort: Effort, room: &'static ByteBudget) -> Option<Compressed<Bytes>> {
    let [brotli, gzip] = tokio::task::spawn_blocking(move || encodings::compress(&body, effort)).await.ok()??;
    Some([room.count(brotli.len(), || brotli)?, room.count(gzip.len(), || gzip)?])
}
