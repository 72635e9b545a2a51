//! The sale that a seed runs.

use std::{fmt, time::Duration};

use crate::harness::*;

pub const PAY_WITHIN: Duration = Duration::from_secs(4);

pub struct Product {
    pub id: &'static str,
    pub stock: u64,
    pub per_user: u64,
    buckets: u64,
}

const fn small(id: &'static str) -> Product {
    Product { id, stock: 6, per_user: 1, buckets: 1 }
}

/// Units of the first two keep coming back. The others are wanted one after another and always paid for, so
/// that at any moment some product is just selling out for good. The ids fall into five partitions, since
/// polling more of them would be most of what a seed costs.
pub const PRODUCTS: [Product; 12] = [
    Product { id: "hot", stock: 60, per_user: 1, buckets: 4 },
    Product { id: "twin", stock: 30, per_user: 2, buckets: 1 },
    small("belt"),
    small("cup"),
    small("fork"),
    small("hat"),
    small("key"),
    small("lamp"),
    small("map"),
    small("pin"),
    small("tie"),
    small("watch"),
];
pub const RETURNING: usize = 2;
/// Nobody wants the last product until just before the ledger's outage, so there are winners to be caught by it.
pub const RESERVED: usize = PRODUCTS.len() - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    FirstCome,
    Queue,
    Lottery,
}

#[derive(Clone, Copy)]
pub struct Scenario {
    pub seed: u64,
    pub mode: Mode,
    threads: u64,
    /// The default user limit keeps most repeats from the store, so every fourth seed raises it.
    default_limits: bool,
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let mode = [Mode::Lottery, Mode::FirstCome, Mode::Queue][(seed % 3) as usize];
        Self {
            seed,
            mode,
            threads: if seed.is_multiple_of(5) { 4 } else { 2 },
            default_limits: !seed.is_multiple_of(4),
        }
    }

    /// The most units for one user, over all products. Every other lottery has it, and then has one shelf.
    pub fn per_user(&self) -> Option<u64> {
        (self.mode == Mode::Lottery && self.seed.is_multiple_of(2)).then_some(1)
    }

    /// The configuration, without the stores.
    pub fn rules(&self) -> Value {
        let rules = config(json!({
            "threads": self.threads,
            "limits": null,
            // Each shopper has an address of their own.
            "trusted_proxies": ["127.0.0.1/32"],
            "sales": [self.sale(time_in(3600.0))],
        }));
        if self.default_limits { rules } else { merged(rules, json!({"limits": {"user": "100/s"}})) }
    }

    /// A lottery opens at `draw`, and any other sale is open at once.
    pub fn sale(&self, draw: String) -> Value {
        let product = |p: &Product| {
            let buckets = if self.per_user().is_some() { 1 } else { p.buckets };
            json!({"id": p.id, "stock": p.stock, "per_user": p.per_user, "buckets": buckets})
        };
        let pay_within = format!("{}ms", PAY_WITHIN.as_millis());
        let mode = match self.mode {
            Mode::FirstCome => json!({}),
            Mode::Queue => json!({"mode": "queue", "opens": "2020-01-01T00:00:00Z", "admit": "200/s", "turn": "3s"}),
            Mode::Lottery => json!({"mode": "lottery", "opens": draw, "per_user": self.per_user(), "turn": "2s"}),
        };
        merged(json!({"id": SALE, "pay_within": pay_within, "products": PRODUCTS.each_ref().map(product)}), mode)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = if self.default_limits { "default" } else { "loose" };
        write!(out, "seed {} ({:?}, {} threads, {limits} limits)", self.seed, self.mode, self.threads)
    }
}
