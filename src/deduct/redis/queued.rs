//! Finds orders that Redis has admitted and the ledger has not confirmed yet.

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::deduct::redis::link::Link;
use crate::deduct::redis::wire::QueueMessage;
use crate::domain::ids::SaleId;
use crate::domain::layout::PARTITIONS;
use crate::domain::order::Purchase;

const PAGE: usize = 100;
/// The most pages searched in each partition's queue. A message holds a batch of orders.
const MOST_PAGES: usize = 200;
const MOST_FOUND: usize = 100;

pub struct Search {
    pub found: Vec<(SaleId, Purchase)>,
    /// False if a queue was too long to search to its end.
    pub is_complete: bool,
}

impl Link {
    pub async fn search_queues(&self, is_wanted: impl Fn(&Purchase) -> bool + Sync) -> Result<Search> {
        let searches = try_join_all((0..PARTITIONS).map(|partition| self.search_queue(partition, &is_wanted))).await?;
        let is_complete = searches.iter().all(|search| search.is_complete);
        Ok(Search { found: searches.into_iter().flat_map(|search| search.found).collect(), is_complete })
    }

    async fn search_queue(&self, partition: usize, is_wanted: &(impl Fn(&Purchase) -> bool + Sync)) -> Result<Search> {
        let (key, mut from, mut found) = (self.keys.queue(partition), "-".to_owned(), Vec::new());
        for _ in 0..MOST_PAGES {
            let page: Vec<(String, Vec<Vec<u8>>)> =
                self.query(redis::cmd("XRANGE").arg(&key).arg(&from).arg("+").arg("COUNT").arg(PAGE)).await?;
            for (_, pairs) in &page {
                if let Some((sale, QueueMessage::Orders(orders))) = QueueMessage::parse(pairs) {
                    found.extend(orders.into_iter().filter(is_wanted).map(|order| (sale.clone(), order)));
                }
            }
            match page.get(PAGE - 1) {
                None => return Ok(Search { found, is_complete: true }),
                Some(_) if found.len() >= MOST_FOUND => break,
                Some((last, _)) => from = format!("({last}"),
            }
        }
        Ok(Search { found, is_complete: false })
    }
}
