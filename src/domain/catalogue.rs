//! A sale's products, behind a Bloom filter and an exact index.

use std::hash::BuildHasher;

use anyhow::{Result, anyhow, ensure};
use bloomfilter::Bloom;
use hashbrown::HashTable;
use sha2::{Digest, Sha256};

use super::ids::ProductId;

const MOST_PRODUCTS: usize = 1_000_000;
/// The most units in one order.
pub const MOST_QUANTITY: u32 = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Product {
    pub id: ProductId,
    pub stock: u32,
    pub per_user: u32,
    pub price: i64,
    /// False if the file gives no price, and `price` is then 0.
    pub has_price: bool,
    pub name: Option<Box<str>>,
    pub buckets: u8,
    /// The index of this product's first bucket among the buckets of all products.
    pub first_cell: u32,
}

pub struct Catalogue {
    products: Vec<Product>,
    filter: Bloom<str>,
    index: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    pub total_stock: i64,
    pub cells: usize,
    /// A digest of the products' ids and buckets, in order.
    pub shape: [u8; 32],
}

impl Catalogue {
    pub fn new(mut products: Vec<Product>) -> Result<Catalogue> {
        ensure!(!products.is_empty(), "the sale has no products");
        ensure!(products.len() <= MOST_PRODUCTS, "a sale may have at most {MOST_PRODUCTS} products");
        let mut shape = Sha256::new();
        let mut cells = 0;
        for product in &mut products {
            product.first_cell = cells;
            cells += u32::from(product.buckets);
            shape.update(product.id.as_bytes());
            shape.update([product.buckets]);
        }
        let mut catalogue = Catalogue {
            // Two probes, since every known product pays for each. The index catches the 0.4% that slip by.
            filter: Bloom::new(products.len() * 4, products.len() * 11).map_err(|cause| anyhow!(cause))?,
            index: HashTable::with_capacity(products.len()),
            hasher: Default::default(),
            total_stock: products.iter().map(|product| i64::from(product.stock)).sum(),
            cells: cells as usize,
            shape: shape.finalize().into(),
            products,
        };
        for (at, product) in (0..).zip(&catalogue.products) {
            ensure!(catalogue.find(&product.id).is_none(), "product `{}` is listed twice", product.id);
            let hash = |at: &u32| catalogue.hasher.hash_one(catalogue.products[*at as usize].id.as_str());
            catalogue.index.insert_unique(hash(&at), at, hash);
            catalogue.filter.set(&product.id);
        }
        Ok(catalogue)
    }

    pub fn products(&self) -> &[Product] {
        &self.products
    }

    pub fn may_contain(&self, id: &str) -> bool {
        self.filter.check(id)
    }

    pub fn find(&self, id: &str) -> Option<&Product> {
        let product = |at: &u32| &self.products[*at as usize];
        self.index.find(self.hasher.hash_one(id), |at| product(at).id.as_str() == id).map(product)
    }
}
