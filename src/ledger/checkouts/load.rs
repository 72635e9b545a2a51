//! Reads what a batch of baskets needs, with a few statements for each sale.

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::{Batch, payers};
use crate::domain::book::Book;
use crate::domain::checkout::{Basket, LATE_FOR, SaleBook};
use crate::domain::ids::{OrderId, SaleId};
use crate::domain::order::{Order, Status};
use crate::domain::stock::Stock;
use crate::domain::terms::Mode;
use crate::domain::time::Millis;
use crate::ledger::db::{Db, Int, Text};
use crate::ledger::sales::SaleRow;
use crate::ledger::writer::Writer;

impl Batch {
    pub(super) async fn load(writer: &mut Writer<'_>, baskets: &[&Basket]) -> Result<Batch> {
        let mut by_sale: HashMap<&SaleId, (Vec<&Basket>, Vec<&str>)> = HashMap::default();
        for basket in baskets {
            for (sale, product) in basket.lines.iter().flat_map(|line| &line.products) {
                let (own, products) = by_sale.entry(sale).or_default();
                if own.last().is_none_or(|last| !std::ptr::eq(*last, *basket)) {
                    own.push(basket);
                }
                products.push(product);
            }
        }
        let mut batch = Batch::default();
        for (id, (baskets, products)) in by_sale {
            let Some(sale) = SaleRow::find(&mut writer.db, id).await? else { continue };
            let buyers: Vec<_> = baskets.iter().flat_map(|basket| basket.ids.iter()).map(|user| (user, "")).collect();
            let book = writer.load_book(&sale, &buyers).await?;
            let products = Stock::some(&mut writer.db, id, products).await?;
            let late = late_orders(writer, id, &book).await?;
            let queueing = if late.is_empty() { 0 } else { sale.still_queueing(&mut writer.db).await? };
            let spare = |product: &Stock| (product.id.clone(), sale.spare_units(product, queueing, writer.now));
            let paying = baskets.iter().flat_map(|basket| basket.payers(id)).collect::<Vec<_>>();
            let known = SaleBook {
                per_user: sale.terms.per_user,
                spare: products.values().map(spare).collect(),
                late,
                payers: payers::load(&mut writer.db, &paying).await?,
                book,
                products,
            };
            batch.books.insert(id.clone(), known);
            batch.sales.insert(id.clone(), sale);
        }
        Ok(batch)
    }
}

impl SaleRow {
    /// How many of a queue's entrants have not ordered, and have their turn now or still to come.
    async fn still_queueing(&self, db: &mut Db) -> Result<i64> {
        if self.terms.mode != Mode::Queue {
            return Ok(0);
        }
        let (entries, lapsed) = (self.state.line.entries as i64, self.state.line.lapsed as i64);
        let sql = "SELECT COUNT(DISTINCT place) FROM orders \
                   WHERE sale = ? AND place > 0 AND place > ? AND status <> 'rejected'";
        Ok(entries - lapsed - db.fetch_int(sql, &[Text(&self.id), Int(lapsed)]).await?.unwrap_or(0))
    }

    /// The product's units that are on sale and that nobody waits for.
    fn spare_units(&self, product: &Stock, queueing: i64, now: Millis) -> i64 {
        let (state, offers) = (&self.state, &self.state.line.offers);
        if state.pause.is_on() || state.paused_products.contains(&product.id) {
            0
        } else if now >= self.terms.closes {
            product.available()
        } else if !offers.allow_purchases(&self.terms) || offers.due_at.is_some() {
            0
        } else {
            product.available() - queueing * product.per_user
        }
    }
}

/// The ids of the replacements that these buyers' expired orders may still get.
async fn late_orders(writer: &mut Writer<'_>, sale: &str, book: &Book) -> Result<HashSet<OrderId>> {
    let since = writer.now - LATE_FOR;
    let is_replaced = |order: &Order, id| book.of(&order.user).any(|other| other.order == id);
    let mut late: Vec<&Order> = (book.orders.iter())
        .filter(|order| order.status == Status::Expired && order.pay_by.0 > since)
        .filter(|order| !is_replaced(order, order.order.replacement()))
        .collect();
    let claims = writer.ledger.config.load().as_ref().and_then(|config| Some(config.sale(sale)?.one_per.len()));
    if let Some(claims @ 1..) = claims {
        // Since the expiry, another account may have ordered with the same phone number or card.
        let (sql, mut owned) = ("SELECT user_id FROM claims WHERE sale = ? AND user_id IN", HashMap::default());
        let users = late.iter().map(|order| order.user.as_str()).collect();
        for row in writer.db.fetch_in(sql, &[Text(sale)], users).await? {
            *owned.entry(row.text(0)?.to_owned()).or_insert(0) += 1;
        }
        late.retain(|order| owned.get(order.user.as_str()).is_some_and(|count| *count >= claims));
    }
    Ok(late.into_iter().map(|order| order.order.replacement()).collect())
}
