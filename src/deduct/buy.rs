//! One call of `buy.lua`: lays a batch of purchases out as the script wants them, and reads its answer.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMapExt;
use redis::{RedisWrite, ToRedisArgs};

use super::link::Link;
use super::scripts::BUY;
use super::wire::stock_news;
use crate::domain::order::{MOST_ORDERS_PER_BUYER, Purchase};
use crate::live_sale::LiveSale;

pub struct Bid {
    pub live: Arc<LiveSale>,
    pub purchase: Purchase,
    pub per_user: u32,
    pub buckets: u8,
    pub backlog: usize,
}

#[derive(Clone)]
pub enum Answer {
    /// With the bucket's net stock after the batch.
    Admitted(Option<i64>),
    Refused {
        why: String,
        orders: String,
        figure: i64,
        unpaid: bool,
    },
}

/// The bids are for one shelf. There are no answers while it is not open.
pub async fn call(link: Arc<Link>, keys: [String; 4], bids: Vec<Bid>) -> Result<Vec<Answer>> {
    let (sale, batch) = (&bids[0].live.sale, Batch::new(&bids));
    let limits = (MOST_ORDERS_PER_BUYER, sale.terms.per_user.unwrap_or(0), sale.terms.layout.together);
    let reply: Option<(String, Vec<redis::Value>)> =
        link.run(&BUY, &keys[..3], (sale.id.as_str(), bids[0].backlog, limits, &batch)).await?;
    let Some((stocks, refusals)) = reply else { return Ok(Vec::new()) };

    let mut answers = vec![Answer::Admitted(None); bids.len()];
    let mut stocks = stock_news(&stocks).peekable();
    for same_product in batch.0.chunk_by(|a, b| a.bid.purchase.product == b.bid.purchase.product) {
        let stock = stocks.next_if(|(product, _)| *product == same_product[0].bid.purchase.product.as_str());
        let left = stock.and_then(|(_, stock)| stock.split(' ').next()?.parse().ok());
        same_product.iter().for_each(|entry| answers[entry.from] = Answer::Admitted(left));
    }
    for refusal in refusals {
        let (number, why, orders, figure, unpaid): (usize, _, _, _, i64) = redis::from_redis_value(refusal)?;
        let Some(entry) = batch.0.get(number.wrapping_sub(1)) else { anyhow::bail!("a refusal of no purchase") };
        answers[entry.from] = Answer::Refused { why, orders, figure, unpaid: unpaid > 0 };
    }
    Ok(answers)
}

/// By product, and for each product in order of arrival.
struct Batch<'a>(Vec<Entry<'a>>);

struct Entry<'a> {
    bid: &'a Bid,
    /// Its place among the bids.
    from: usize,
    /// The number, from 1, of the buyer's first purchase of the product in the batch; 0 if this is it.
    earlier: usize,
}

impl<'a> Batch<'a> {
    fn new(bids: &'a [Bid]) -> Batch<'a> {
        let mut entries: Vec<_> = bids.iter().enumerate().map(|(from, bid)| Entry { bid, from, earlier: 0 }).collect();
        entries.sort_by_key(|entry| &entry.bid.purchase.product);
        let mut firsts = foldhash::HashMap::with_capacity(bids.len());
        for (number, entry) in (1..).zip(&mut entries) {
            let first = *firsts.entry((&entry.bid.purchase.product, &entry.bid.purchase.user)).or_insert(number);
            entry.earlier = if first == number { 0 } else { first };
        }
        Batch(entries)
    }
}

impl Entry<'_> {
    /// What the purchases of a run share.
    fn terms(&self) -> (&str, [usize; 4], &str) {
        let Bid { purchase, per_user, buckets, .. } = self.bid;
        let numbers = [purchase.quantity as usize, *per_user as usize, usize::from(*buckets), self.earlier];
        (&purchase.product, numbers, &purchase.claims)
    }
}

impl ToRedisArgs for Batch<'_> {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        let purchases = || self.0.iter().map(|entry| &entry.bid.purchase);
        let runs: Vec<_> = self.0.chunk_by(|a, b| a.terms() == b.terms()).collect();
        let (mut text, [mut a, mut b]) = (String::with_capacity(96 * self.0.len()), [itoa::Buffer::new(); 2]);
        for Purchase { id, product, user, quantity, place, claims } in purchases() {
            let (quantity, place) = (a.format(*quantity), b.format(*place));
            text.extend([id.as_str(), "\t", quantity, "\t", place, "\t", claims, "\t", product, "\t", user, "\n"]);
        }
        text.pop();
        (&text, self.0.len(), runs.len()).write_redis_args(out);

        let mut write = |parts: &[&str]| {
            text.clear();
            text.extend(parts.iter().copied());
            out.write_arg(text.as_bytes());
        };
        purchases().for_each(|one| write(&["b:", &one.product, "\t", &one.user]));
        runs.iter().for_each(|run| write(&["s:", run[0].terms().0]));
        purchases().for_each(|one| write(&[one.id.as_str(), ",queued,", a.format(one.quantity), ",0;"]));
        let mut numbers = String::new();
        for run in runs {
            let (_, shared, claims) = run[0].terms();
            numbers.clear();
            [run.len()].into_iter().chain(shared).for_each(|number| numbers.extend([b.format(number), "\t"]));
            write(&[&numbers, claims]);
        }
    }
}
