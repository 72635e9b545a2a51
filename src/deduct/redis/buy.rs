//! One call of `buy.lua`: lays a batch of purchases out as the script wants them, and reads its answer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMapExt;
use redis::{RedisWrite, ToRedisArgs};

use super::link::Link;
use super::scripts::BUY;
use super::wire::{self, ShelfStock, stock_changes};
use crate::domain::order::{Brief, MOST_ORDERS_PER_BUYER, Purchase};
use crate::live_sale::LiveSale;

pub struct BuyAttempt {
    pub live: Arc<LiveSale>,
    pub purchase: Purchase,
    pub per_user: u32,
    pub buckets: u8,
    pub backlog: usize,
    pub guest_holds: Option<usize>,
}

#[derive(Clone)]
pub enum BuyReply {
    /// The order is queued. The value is the bucket's net stock after the batch.
    Admitted(Option<i64>),
    Refused {
        why: Refused,
        orders: Vec<Brief>,
        unpaid: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Refused {
    Paused,
    Limit,
    GuestLimit,
    /// The buyer's bucket has too few units.
    Empty {
        left: i64,
    },
    /// The units have only just come back, and may be sold after this long.
    Wait(Duration),
    /// Too many orders are waiting for the ledger.
    Backlog,
    /// The shelf cannot decide now. Also given for a repeat, whose order is then among the buyer's.
    NotReady,
}

/// Runs attempts that are all for one shelf. Returns no answers while the shelf is not open.
pub async fn call(link: Arc<Link>, keys: [String; 4], attempts: Vec<BuyAttempt>) -> Result<Vec<BuyReply>> {
    let (sale, batch) = (&attempts[0].live.sale, BuyBatch::new(&attempts));
    let (cap, guest_holds) = (sale.terms.per_user.unwrap_or(0), attempts[0].guest_holds.unwrap_or(0));
    let limits = (MOST_ORDERS_PER_BUYER, cap, sale.terms.layout.together, guest_holds);
    let reply: Option<(String, Vec<redis::Value>)> =
        link.run(&BUY, &keys[..3], (sale.id.as_str(), attempts[0].backlog, limits, &batch)).await?;
    let Some((stocks, refusals)) = reply else { return Ok(Vec::new()) };

    let mut answers = vec![BuyReply::Admitted(None); attempts.len()];
    let mut stocks = stock_changes(&stocks).peekable();
    for same_product in batch.0.chunk_by(|a, b| a.attempt.purchase.product == b.attempt.purchase.product) {
        let stock = stocks.next_if(|(product, _)| *product == same_product[0].attempt.purchase.product.as_str());
        let left = stock.and_then(|(_, stock)| ShelfStock::parse(stock)).map(|stock| stock.net);
        same_product.iter().for_each(|entry| answers[entry.from] = BuyReply::Admitted(left));
    }
    for refusal in refusals {
        let (number, why, orders, figure, unpaid): (usize, String, String, i64, i64) =
            redis::from_redis_value(refusal)?;
        let Some(entry) = batch.0.get(number.wrapping_sub(1)) else { anyhow::bail!("a refusal of no purchase") };
        let why = match why.as_str() {
            "paused" => Refused::Paused,
            "limit" => Refused::Limit,
            "guests" => Refused::GuestLimit,
            "empty" => Refused::Empty { left: figure },
            "wait" => Refused::Wait(Duration::from_millis(figure.unsigned_abs())),
            "full" => Refused::Backlog,
            _ => Refused::NotReady,
        };
        answers[entry.from] = BuyReply::Refused { why, orders: wire::parse_orders(&orders), unpaid: unpaid > 0 };
    }
    Ok(answers)
}

/// Attempts sorted by product, and for each product in order of arrival.
struct BuyBatch<'a>(Vec<BatchItem<'a>>);

struct BatchItem<'a> {
    attempt: &'a BuyAttempt,
    /// Its index in the list of attempts.
    from: usize,
    /// The number, from 1, of the buyer's first purchase of the product in the batch; 0 if this is it.
    earlier: usize,
}

impl<'a> BuyBatch<'a> {
    fn new(attempts: &'a [BuyAttempt]) -> BuyBatch<'a> {
        let mut entries: Vec<_> =
            attempts.iter().enumerate().map(|(from, attempt)| BatchItem { attempt, from, earlier: 0 }).collect();
        entries.sort_by_key(|entry| &entry.attempt.purchase.product);
        let mut firsts = foldhash::HashMap::with_capacity(attempts.len());
        for (number, entry) in (1..).zip(&mut entries) {
            let first =
                *firsts.entry((&entry.attempt.purchase.product, &entry.attempt.purchase.user)).or_insert(number);
            entry.earlier = if first == number { 0 } else { first };
        }
        BuyBatch(entries)
    }
}

impl BatchItem<'_> {
    /// What consecutive purchases must have in common to be sent as one run.
    fn terms(&self) -> (&str, [usize; 4], &str) {
        let BuyAttempt { purchase, per_user, buckets, .. } = self.attempt;
        let numbers = [purchase.quantity as usize, *per_user as usize, usize::from(*buckets), self.earlier];
        (&purchase.product, numbers, &purchase.claims)
    }
}

impl ToRedisArgs for BuyBatch<'_> {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        let purchases = || self.0.iter().map(|entry| &entry.attempt.purchase);
        let runs: Vec<_> = self.0.chunk_by(|a, b| a.terms() == b.terms()).collect();
        let mut text = String::with_capacity(96 * self.0.len());
        for purchase in purchases() {
            wire::write_purchase(&mut text, purchase);
            text.push('\n');
        }
        text.pop();
        (&text, self.0.len(), runs.len()).write_redis_args(out);

        let mut write = |fill: &dyn Fn(&mut String)| {
            text.clear();
            fill(&mut text);
            out.write_arg(text.as_bytes());
        };
        purchases().for_each(|one| write(&|text| text.extend(wire::buyer_field(&one.product, &one.user))));
        runs.iter().for_each(|run| write(&|text| text.extend(wire::stock_field(run[0].terms().0))));
        purchases().for_each(|one| write(&|text| wire::write_record(text, &one.queued())));
        for run in runs {
            let (_, shared, claims) = run[0].terms();
            write(&|text| {
                for number in [run.len()].into_iter().chain(shared) {
                    text.extend([itoa::Buffer::new().format(number), "\t"]);
                }
                text.push_str(claims);
            });
        }
    }
}
