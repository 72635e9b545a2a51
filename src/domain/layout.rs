//! Which Redis partition holds a product's stock and a user's orders. Part of the stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ids::{ProductId, stable_hash};

pub const PARTITIONS: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The partition that holds the sale's entries. It is always in use.
    pub home: usize,
    /// Every product is in the home partition, so that one script can enforce limits across them.
    pub together: bool,
    /// The products that have more than one bucket.
    pub split: BTreeMap<ProductId, u8>,
    /// One bit for each partition in use.
    pub used: u16,
}

impl Layout {
    pub fn new<'a>(sale: &str, together: bool, products: impl Iterator<Item = (&'a ProductId, u8)>) -> Layout {
        let home = stable_hash(sale) as usize % PARTITIONS;
        let mut layout = Layout { home, together, split: BTreeMap::new(), used: 1 << home };
        for (product, buckets) in products {
            if buckets > 1 {
                layout.split.insert(product.clone(), buckets);
            }
            (0..buckets).for_each(|bucket| layout.used |= 1 << layout.partition(product, bucket));
        }
        layout
    }

    pub fn buckets(&self, product: &str) -> u8 {
        self.split.get(product).copied().unwrap_or(1)
    }

    pub fn partition(&self, product: &str, bucket: u8) -> usize {
        let offset = if self.together { 0 } else { stable_hash(product) as usize % PARTITIONS };
        (self.home + offset + usize::from(bucket)) % PARTITIONS
    }

    /// The inverse of [`Layout::partition`].
    pub fn bucket_in(&self, product: &str, partition: usize) -> u8 {
        ((partition + PARTITIONS - self.partition(product, 0)) % PARTITIONS) as u8
    }

    pub fn home_bucket(&self, product: &str, user: &str) -> u8 {
        match self.buckets(product) {
            1 => 0,
            buckets => (stable_hash(user) % u64::from(buckets)) as u8,
        }
    }

    pub fn partition_of_buyer(&self, product: &str, user: &str) -> usize {
        self.partition(product, self.home_bucket(product, user))
    }

    pub fn partitions(&self) -> impl Iterator<Item = usize> + use<> {
        let used = self.used;
        (0..PARTITIONS).filter(move |partition| used >> partition & 1 == 1)
    }
}
