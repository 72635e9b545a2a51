//! What the shoppers asked and were told.

use std::{ops::Range, time::Duration};

use crate::harness::Value;

/// Its times count from `start`.
#[derive(Default)]
pub struct History {
    pub start: jiff::Timestamp,
    pub exchanges: Vec<Exchange>,
    /// All through it the ledger could surely take no write.
    pub outage: Range<Duration>,
}

impl History {
    /// For a time in a reply.
    pub fn time_of(&self, stamp: &Value) -> Duration {
        let stamp: jiff::Timestamp = stamp.as_str().unwrap().parse().unwrap();
        stamp.duration_since(self.start).try_into().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ask {
    Enter,
    Place,
    Token,
    Buy {
        token: String,
    },
    Orders,
    /// The shop pays at this worker. `due` is the `pay_by` that the buyer was told, from the start of the run.
    Pay {
        order: String,
        worker: usize,
        due: Duration,
    },
    /// The shop pays for a basket with one unit of each product.
    Checkout {
        reference: String,
        key: String,
        products: Vec<&'static str>,
    },
    /// The shop cancels or refunds an order.
    Settle {
        order: String,
        action: &'static str,
    },
}

impl Ask {
    pub fn is_the_shops(&self) -> bool {
        matches!(self, Ask::Pay { .. } | Ask::Checkout { .. } | Ask::Settle { .. })
    }
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub user: String,
    pub product: &'static str,
    pub ask: Ask,
    /// From the start of the run.
    pub sent: Duration,
    pub answered: Duration,
    /// 0 if no reply came.
    pub status: u16,
    pub body: Value,
}

impl Exchange {
    pub fn code(&self) -> &str {
        self.body["code"].as_str().unwrap_or_default()
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.status, 0 | 503)
    }

    /// A sale-wide limit shows the buyer's orders of other products too.
    pub fn product_of(&self, id: &str) -> &str {
        let listed = self.body["orders"].as_array().into_iter().flatten().find(|order| order["order"] == id);
        listed
            .filter(|_| self.code() == "limit_reached")
            .and_then(|one| one["product"].as_str())
            .unwrap_or(self.product)
    }

    /// The id and status of each order that the reply shows.
    pub fn orders(&self) -> Vec<(&str, &str)> {
        let listed = self.body["orders"].as_array().into_iter().flatten();
        let shown = listed.chain([&self.body]);
        shown.filter_map(|order| Some((order["order"].as_str()?, order["status"].as_str()?))).collect()
    }
}
