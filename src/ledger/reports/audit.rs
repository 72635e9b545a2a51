//! Checks the ledger's counters against its orders and its log, all at one moment.

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;

use crate::domain::ids::ProductId;
use crate::domain::stock::Stock;
use crate::ledger::db::{Int, Row, Text};
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::Ledger;

const MOST_PROBLEMS: usize = 100;

#[derive(Serialize)]
pub struct Audit {
    pub ok: bool,
    pub problems: Vec<String>,
    pub products: Vec<Balance>,
    #[serde(skip)]
    pub sale: SaleRow,
}

/// In units: `stock = available + queued + held + paid`.
#[derive(Serialize)]
pub struct Balance {
    pub id: ProductId,
    pub stock: i64,
    pub available: i64,
    pub queued: i64,
    pub held: i64,
    pub paid: i64,
    pub unreleased: i64,
}

impl Audit {
    pub fn complain(&mut self, problem: String) {
        self.ok = false;
        if self.problems.len() < MOST_PROBLEMS {
            self.problems.push(problem);
        }
    }
}

impl Ledger {
    pub async fn audit(&self, id: &str) -> Result<Option<Audit>> {
        let mut db = self.snapshot().await?;
        let Some(sale) = SaleRow::find(&mut db, id).await? else { return db.commit().await.map(|()| None) };
        let products = Stock::all(&mut db, id).await?;
        let units = |status: &str| db.dialect.sum(&format!("CASE WHEN status = '{status}' THEN quantity ELSE 0 END"));
        let sql =
            format!("SELECT product, {}, {} FROM orders WHERE sale = ? GROUP BY product", units("held"), units("paid"));
        let sums = |row: Row| Ok((row.parsed(0, ProductId::new)?, (row.int(1)?, row.int(2)?)));
        let ordered: HashMap<_, _> = db.fetch_as(&sql, &[Text(id)], sums).await?.into_iter().collect();
        let sql = format!("SELECT {} FROM stock_log WHERE seq > ? AND seq <= ? AND sale = ?", db.dialect.sum("delta"));
        let logged =
            db.fetch_int(&sql, &[Int(sale.state.start_seq), Int(sale.state.last_seq), Text(id)]).await?.unwrap_or(0);
        db.commit().await?;

        let mut audit = Audit { ok: true, problems: Vec::new(), products: Vec::new(), sale };
        let available: i64 = products.iter().map(Stock::available).sum();
        if logged != available {
            audit.complain(format!("the stock log leaves {logged} units on sale, the products' counters {available}"));
        }
        for Stock { id, stock, released, held, paid, .. } in products {
            let counted = ordered.get(id.as_str()).copied().unwrap_or_default();
            if counted != (held, paid) {
                let (of_held, of_paid) = counted;
                audit.complain(format!(
                    "{id}: orders hold {of_held} and paid {of_paid} units, the counters say {held} and {paid}"
                ));
            }
            if held + paid > released || released > stock {
                audit.complain(format!(
                    "{id}: {} units are taken of {released} released and {stock} in all",
                    held + paid
                ));
            }
            let (available, unreleased) = (stock - held - paid, stock - released);
            audit.products.push(Balance { id, stock, available, queued: 0, held, paid, unreleased });
        }
        Ok(Some(audit))
    }
}
