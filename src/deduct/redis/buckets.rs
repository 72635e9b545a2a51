//! Moves stock between the buckets of a hot product.
//!
//! A transfer changes no bucket's `net`, so their sum is what is left, in transit or not. The two ends
//! each keep a running total, and whoever finds them different raises the lower. That finishes a transfer
//! that was cut short, and repairs one that a failover half forgot.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;

use super::link::Link;
use super::scripts::TRANSFER;
use crate::domain::layout::Layout;

crate::named_enum! {
    /// The actions of `transfer.lua`.
    Transfer { Give = "give", Owe = "owe", Take = "take" }
}

struct Bucket {
    net: i64,
    left: i64,
    on_hold: bool,
    unpaid: i64,
    given: Vec<i64>,
    taken: Vec<i64>,
}

/// A product's stock, summed over its buckets.
#[derive(Clone, Copy)]
pub struct Total {
    pub left: i64,
    pub unpaid: bool,
}

pub struct Split<'a> {
    pub link: &'a Link,
    pub sale: &'a str,
    pub layout: &'a Layout,
    pub product: &'a str,
}

impl Split<'_> {
    /// Tries to leave each bucket with the units that `needs` gives for it, and none below zero.
    pub async fn balance(&self, needs: &[i64]) -> Result<Total> {
        let count = usize::from(self.layout.buckets(self.product));
        let mut buckets = try_join_all((0..count).map(|bucket| self.call(bucket, None))).await?;
        let total = Total {
            left: buckets.iter().map(|bucket| bucket.net).sum(),
            unpaid: buckets.iter().any(|bucket| bucket.unpaid > 0),
        };

        for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
            let (given, taken) = (buckets[from].given[to], buckets[to].taken[from]);
            if given > taken {
                buckets[to] = self.call(to, Some((Transfer::Take, from, given))).await?;
            } else if taken > given {
                buckets[from] = self.call(from, Some((Transfer::Owe, to, taken))).await?;
            }
        }

        // Buckets below zero are refilled first. Then each bucket that needs units is served once and keeps
        // them, so that the last units do not move back and forth.
        let mut kept = vec![0; count];
        let debts = (0..count).map(|bucket| (bucket, 0));
        for (to, need) in debts.chain(needs.iter().copied().enumerate().filter(|(_, need)| *need > 0)) {
            let need = need.min(total.left - kept.iter().sum::<i64>()).max(0);
            kept[to] = need;
            for _ in 0..count {
                let spare = |bucket: usize| buckets[bucket].left - kept[bucket];
                let givers = (0..count).filter(|from| *from != to && !buckets[*from].on_hold && spare(*from) > 0);
                let (Some(from), lack @ 1..) = (givers.max_by_key(|from| spare(*from)), need - buckets[to].left) else {
                    break;
                };
                // Taking half of the giver's spare units makes another transfer unlikely.
                let units = lack.max(spare(from) / 2).min(spare(from));
                buckets[from] = self.call(from, Some((Transfer::Give, to, buckets[from].given[to] + units))).await?;
                buckets[to] = self.call(to, Some((Transfer::Take, from, buckets[from].given[to]))).await?;
            }
        }
        Ok(total)
    }

    async fn call(&self, bucket: usize, action: Option<(Transfer, usize, i64)>) -> Result<Bucket> {
        let keys = self.link.keys.shelf(self.sale, self.layout.partition(self.product, bucket as u8));
        let action = action.map(|(action, other, total)| (action.name(), other, total));
        let args = (self.product, u32::from(self.layout.buckets(self.product)), action);
        let reply: Option<(i64, i64, i64, _, _, _)> = self.link.run(&TRANSFER, &keys[..1], args).await?;
        let (net, moved, hold, unpaid, given, taken) = reply.context("a bucket's shelf is not open")?;
        Ok(Bucket { net, left: net + moved, on_hold: hold > 0, unpaid, given, taken })
    }
}
