//! Keeps processes that share a ledger without Redis from telling each other's winners "sold out".
//!
//! A process says "sold out" from memory for half a second after it read the ledger. So units that appear for
//! a sold-out product are not sold until every such reading is too old to be used.

use std::collections::VecDeque;

use anyhow::Result;
use foldhash::HashMap;

use crate::clock;
use crate::domain::ids::ProductId;
use crate::domain::time::nanos;
use crate::domain::view::RESTOCK_DELAY;
use crate::ledger::db::{Int, Row, Text};
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::Writer;

/// When this process saw each point of the log committed. It compares no clocks between machines.
#[derive(Default)]
pub(crate) struct SeenCommits {
    recent: VecDeque<(u64, i64)>,
    old_seq: i64,
}

impl SeenCommits {
    pub fn add(&mut self, seq: i64, now_ns: u64) {
        let old_seq = self.old_seq(now_ns);
        if seq > self.recent.back().map_or(old_seq, |(_, last)| *last) {
            self.recent.push_back((now_ns, seq));
        }
    }

    /// The last log entry that every process has seen, unless its view of the stock has expired.
    fn old_seq(&mut self, now_ns: u64) -> i64 {
        while let Some((_, seq)) = self.recent.pop_front_if(|(at, _)| *at + nanos(RESTOCK_DELAY) <= now_ns) {
            self.old_seq = seq;
        }
        self.old_seq
    }
}

impl Writer<'_> {
    /// For each product, the units on sale that another process may not know of yet.
    pub(crate) async fn recent_restocks(&mut self, sale: &SaleRow) -> Result<HashMap<ProductId, i64>> {
        let old_seq = self.ledger.seen_commits.lock().old_seq(clock::steady_ns());
        if sale.state.restocked_seq <= old_seq || !self.ledger.may_be_shared() {
            return Ok(HashMap::default());
        }
        let sql = format!(
            "SELECT product, {} FROM stock_log WHERE seq > ? AND seq <= ? AND sale = ? AND delta > 0 GROUP BY product",
            self.db.dialect.sum("delta")
        );
        let params = [Int(old_seq.max(sale.state.start_seq)), Int(sale.state.restocked_seq), Text(&sale.id)];
        let units = |row: Row| Ok((row.parsed(0, ProductId::new)?, row.int(1)?));
        Ok(self.db.fetch_as(&sql, &params, units).await?.into_iter().collect())
    }
}
