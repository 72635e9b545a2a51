//! Sales and their products: their rows, and how they follow the configuration.

pub mod pause;
pub(crate) mod sync;

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::domain::entries::line::{Line, Standing};
use crate::domain::ids::{ProductId, SaleId};
use crate::domain::order::Status;
use crate::domain::pause::Pause;
use crate::domain::stock::Stock;
use crate::domain::terms::Terms;
use crate::domain::time::Millis;
use crate::ledger::db::{Db, Int, Row, Text};
use crate::ledger::users::Erasures;

/// Purchases that passed the gate just before closing have this long to reach the ledger.
const CLOSING_GRACE: Millis = 5000;

#[derive(Clone, Debug, PartialEq)]
pub struct SaleRow {
    pub id: SaleId,
    /// False once the sale is over, has settled and has left Redis.
    pub active: bool,
    pub terms: Terms,
    pub state: SaleState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SaleState {
    /// Rises with each change of the row.
    pub version: u64,
    /// When it is raised, the sale's state in Redis is rebuilt from the log.
    pub epoch: u64,
    /// The sale's log entries lie after `start_seq` and up to `last_seq`.
    pub start_seq: i64,
    pub last_seq: i64,
    /// The last entry that put units on sale.
    #[serde(default)]
    pub restocked_seq: i64,
    pub pause: Pause,
    #[serde(default)]
    pub paused_products: BTreeSet<ProductId>,
    pub released_parts: i64,
    /// Units on sale now, over all products.
    pub available: i64,
    pub orders: OrderCounts,
    pub first_order_at: Option<Millis>,
    /// `opens` as it was at the first order, if it has been moved since.
    #[serde(default)]
    pub opened_at: Option<Millis>,
    pub sold_out_at: Option<Millis>,
    pub line: Line,
    #[serde(default)]
    pub erasures: Erasures,
}

/// Orders now in each state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OrderCounts {
    pub held: i64,
    pub paid: i64,
    pub expired: i64,
    pub cancelled: i64,
    pub refunded: i64,
    pub rejected: i64,
}

impl OrderCounts {
    pub(crate) fn add(&mut self, status: Status, orders: i64) {
        match status {
            Status::Queued => {}
            Status::Held => self.held += orders,
            Status::Paid => self.paid += orders,
            Status::Expired => self.expired += orders,
            Status::Cancelled => self.cancelled += orders,
            Status::Refunded => self.refunded += orders,
            Status::Rejected => self.rejected += orders,
        }
    }
}

impl SaleRow {
    pub fn is_finished(&self, now: Millis) -> bool {
        now.saturating_sub(CLOSING_GRACE) > self.terms.closes && self.state.orders.held == 0
    }

    pub fn standing(&self) -> Standing {
        Standing { paused_products: self.state.paused_products.clone(), ..self.state.line.standing(&self.terms) }
    }

    /// Whether units are on sale, and not paused.
    pub fn is_selling(&self) -> bool {
        self.state.available > 0 && !self.state.pause.is_on()
    }

    pub async fn find(db: &mut Db, id: &str) -> Result<Option<SaleRow>> {
        let rows = db.fetch("SELECT id, active, terms, state FROM sales WHERE id = ?", &[Text(id)]).await?;
        rows.first().map(SaleRow::read).transpose()
    }

    pub async fn all_active(db: &mut Db) -> Result<Vec<SaleRow>> {
        let rows = db.fetch("SELECT id, active, terms, state FROM sales WHERE active = 1", &[]).await?;
        rows.iter().map(SaleRow::read).collect()
    }

    pub(crate) async fn all_finished(db: &mut Db) -> Result<Vec<SaleRow>> {
        db.fetch_as("SELECT id, active, terms, state FROM sales WHERE active = 0", &[], |row| SaleRow::read(&row)).await
    }

    fn read(row: &Row) -> Result<SaleRow> {
        Ok(SaleRow {
            id: row.parsed(0, SaleId::new)?,
            active: row.int(1)? != 0,
            terms: serde_json::from_str(row.text(2)?)?,
            state: serde_json::from_str(row.text(3)?)?,
        })
    }

    pub(crate) async fn store(&self, db: &mut Db) -> Result<()> {
        let (terms, state) = (serde_json::to_string(&self.terms)?, serde_json::to_string(&self.state)?);
        let row = [Text(&self.id), Int(self.active.into()), Text(&terms), Text(&state)];
        let ending = db.dialect.or_update("id", &["active", "terms", "state"]);
        db.insert("sales (id, active, terms, state)", &[row], &ending).await
    }
}

pub type Products = foldhash::HashMap<ProductId, Stock>;

const SELECT_PRODUCTS: &str = "SELECT id, stock, released, held, paid, per_user, price FROM products WHERE sale = ?";

impl Stock {
    pub async fn all(db: &mut Db, sale: &str) -> Result<Vec<Stock>> {
        db.fetch_as(&format!("{SELECT_PRODUCTS} ORDER BY id"), &[Text(sale)], |row| Stock::read(&row)).await
    }

    pub(crate) async fn some(db: &mut Db, sale: &str, ids: Vec<&str>) -> Result<Products> {
        let rows = db.fetch_in(&format!("{SELECT_PRODUCTS} AND id IN"), &[Text(sale)], ids).await?;
        rows.iter().map(|row| Stock::read(row).map(|product| (product.id.clone(), product))).collect()
    }

    fn read(row: &Row) -> Result<Stock> {
        Ok(Stock {
            id: row.parsed(0, ProductId::new)?,
            stock: row.int(1)?,
            released: row.int(2)?,
            held: row.int(3)?,
            paid: row.int(4)?,
            per_user: row.int(5)?,
            price: row.int(6)?,
        })
    }

    pub(crate) async fn store(db: &mut Db, sale: &str, products: Vec<&Stock>) -> Result<()> {
        let rows: Vec<_> = (products.iter())
            .map(|row| {
                let Stock { stock, released, held, paid, per_user, price, .. } = **row;
                [Text(sale), Text(&row.id), Int(stock), Int(released), Int(held), Int(paid), Int(per_user), Int(price)]
            })
            .collect();
        let ending = db.dialect.or_update("sale, id", &["stock", "released", "held", "paid", "per_user", "price"]);
        db.insert("products (sale, id, stock, released, held, paid, per_user, price)", &rows, &ending).await
    }
}
