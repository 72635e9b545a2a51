//! Keeps a [`View`] current from the ledger's log, and the parts that following Redis shares with that.

use std::sync::Arc;

use anyhow::Result;

use super::pace;
use crate::clock;
use crate::domain::entries::line::Standing;
use crate::domain::ids::SaleId;
use crate::domain::layout::PARTITIONS;
use crate::domain::view::{LineView, View};
use crate::ledger::Ledger;
use crate::tasks::{AFTER_FAILURE, report};

pub const FOLLOWING: &str = "following the stock";
const LOG_PAGE: i64 = 8192;

/// Keeps the view current from the ledger. Without Redis, all of a product's stock is in its first bucket.
pub async fn follow_ledger(ledger: Arc<Ledger>, view: Arc<View>, sale: SaleId) {
    let mut commits = ledger.commits(&sale);
    let mut cursor = None;
    loop {
        match report(FOLLOWING, read_ledger(&ledger, &view, &sale, &mut cursor).await) {
            // A read of the ledger is cheap, so polling never slows down.
            Some(()) => pace::rest(commits.changed()).await,
            None => tokio::time::sleep(AFTER_FAILURE).await,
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
                        (left + entry.delta, unpaid + entry.effect().held)
                    });
                }
                *from = to;
            }
            sale
        }
    };
    view.merge_pause(sale.state.pause);
    apply_line(view, id, sale.standing()).await;
    (0..PARTITIONS).for_each(|partition| view.caught_up(partition, asked_ns));
    Ok(())
}

/// The places of a large draw take a while to work out, so that runs off the runtime's threads.
pub async fn apply_line(view: &View, sale: &str, standing: Standing) {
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
