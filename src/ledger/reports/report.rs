//! The figures of a whole sale, from the ledger and from the tallies that gateways send it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::domain::ids::{ProductId, SaleId};
use crate::domain::stock::Stock;
use crate::domain::time::{ALWAYS, Stamp};
use crate::ledger::db::{Int, Row, Text};
use crate::ledger::sales::{OrderCounts, SaleRow, SaleState};
use crate::ledger::writer::Ledger;
use crate::telemetry::counts::Summary;
use crate::telemetry::tally::TallySheet;

const MOST_POINTS: i64 = 498;
const MOST_PRODUCTS: usize = 100;

#[derive(Serialize)]
pub struct Report {
    sale: SaleId,
    opens: Stamp,
    closes: Stamp,
    stock: i64,
    participants: u64,
    entries: u64,
    winners: i64,
    /// Units that are paid, and that await payment.
    sold: i64,
    held: i64,
    /// The time until every unit was held or paid at once.
    all_taken_after: Option<f64>,
    /// Equal to `all_taken_after`, but `None` if the sale closed with units that had come back.
    sold_out_after: Option<f64>,
    revenue: i64,
    currency: Option<String>,
    orders: OrderCounts,
    timeline: Vec<Point>,
    pub products: Vec<ProductLine>,
    #[serde(flatten)]
    requests: Summary,
}

#[derive(Serialize)]
struct Point {
    at: Stamp,
    taken: i64,
    paid: i64,
}

#[derive(Serialize)]
pub struct ProductLine {
    pub id: ProductId,
    pub name: Option<Box<str>>,
    stock: i64,
    held: i64,
    paid: i64,
}

impl Ledger {
    /// Each is a sale, a process and its sheet. A process sends its whole tally each time, so a repeat changes nothing.
    pub async fn store_tallies(&self, tallies: &[[&str; 3]]) -> Result<()> {
        let mut writer = self.write().await?;
        let rows: Vec<_> = tallies.iter().map(|tally| tally.map(Text)).collect();
        let ending = writer.db.dialect.or_update("sale, source", &["body"]);
        writer.db.insert("tallies (sale, source, body)", &rows, &ending).await?;
        writer.commit().await
    }

    pub async fn order_counts(&self, sales: Vec<&str>) -> Result<BTreeMap<SaleId, OrderCounts>> {
        let rows = self.read().await?.fetch_in("SELECT id, state FROM sales WHERE id IN", &[], sales).await?;
        let read =
            |row: &Row| Ok((row.parsed(0, SaleId::new)?, serde_json::from_str::<SaleState>(row.text(1)?)?.orders));
        rows.iter().map(read).collect()
    }

    pub async fn report(&self, id: &str) -> Result<Option<Report>> {
        let mut db = self.snapshot().await?;
        let Some(SaleRow { id: sale, terms, state, .. }) = SaleRow::find(&mut db, id).await? else {
            return db.commit().await.map(|()| None);
        };
        let mut products = Stock::all(&mut db, id).await?;
        let sql = "SELECT COUNT(DISTINCT user_id) FROM orders WHERE sale = ? AND status <> 'rejected'";
        let winners = db.fetch_int(sql, &[Text(id)]).await?.unwrap_or(0);
        let sql = format!(
            "SELECT price, {} FROM orders WHERE sale = ? AND status = 'paid' GROUP BY price",
            db.dialect.sum("quantity")
        );
        let mut revenue = 0_i64;
        for row in db.fetch(&sql, &[Text(id)]).await? {
            revenue = revenue.saturating_add(row.int(0)?.saturating_mul(row.int(1)?));
        }
        let mut sheet = TallySheet::default();
        for row in db.fetch("SELECT body FROM tallies WHERE sale = ?", &[Text(id)]).await? {
            sheet.merge(&serde_json::from_str(row.text(0)?)?);
        }

        let first = state.first_order_at.unwrap_or(0);
        // Each point stands for as many changes as the next, so a refund days later takes no detail from the rush.
        let paid = "CASE reason WHEN 'paid' THEN quantity WHEN 'refunded' THEN -quantity \
                    WHEN 'partly_refunded' THEN -delta ELSE 0 END";
        let sql = format!(
            "SELECT MAX(at), {}, {} FROM (SELECT at, delta, {paid} AS paid, NTILE({MOST_POINTS}) OVER (ORDER BY seq) AS step \
             FROM stock_log WHERE seq > ? AND seq <= ? AND sale = ? AND order_id <> '' AND at >= ?) AS changes \
             GROUP BY step ORDER BY step",
            db.dialect.sum("-delta"),
            db.dialect.sum("paid")
        );
        let since = Int(state.first_order_at.unwrap_or(i64::MAX));
        let steps = db.fetch(&sql, &[Int(state.start_seq), Int(state.last_seq), Text(id), since]).await?;
        db.commit().await?;
        let (mut timeline, mut taken, mut paid) = (Vec::new(), 0, 0);
        for row in steps {
            (taken, paid) = (taken + row.int(1)?, paid + row.int(2)?);
            timeline.push(Point { at: Stamp(row.int(0)?), taken, paid });
        }

        let stock = products.iter().map(|product| product.stock).sum();
        products.sort_by_key(|product| -product.taken());
        let line = |Stock { id, stock, held, paid, .. }| ProductLine { id, name: None, stock, held, paid };
        let opened = state.opened_at.unwrap_or(terms.opens);
        let start = if opened == ALWAYS { first } else { opened.min(first) };
        let (sold, held) = products.iter().fold((0, 0), |(sold, held), one| (sold + one.paid, held + one.held));
        let all_taken_after = state.sold_out_at.map(|at| (at - start) as f64 / 1000.0);
        let has_unsold = sold + held < stock && crate::clock::wall() >= terms.closes;
        Ok(Some(Report {
            sale,
            opens: Stamp(terms.opens),
            closes: Stamp(terms.closes),
            stock,
            participants: sheet.participants().max(winners as u64).max(state.line.entries),
            entries: state.line.entries,
            winners,
            sold,
            held,
            all_taken_after,
            sold_out_after: all_taken_after.filter(|_| !has_unsold),
            revenue,
            currency: terms.currency,
            orders: state.orders,
            timeline,
            products: products.into_iter().take(MOST_PRODUCTS).map(line).collect(),
            requests: sheet.requests,
        }))
    }
}
