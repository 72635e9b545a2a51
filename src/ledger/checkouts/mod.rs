//! Checkouts: each pays a whole basket, and is kept under its reference, which makes it safe to repeat.

mod load;
pub(crate) mod payers;
pub mod refund;

use anyhow::{Context, Result};
use foldhash::HashMap;

use crate::domain::checkout::{Basket, CheckoutRefusal, SaleBooks, Take, login_payer};
use crate::domain::ids::{OrderId, Reference, SaleId};
use crate::domain::order::{Offer, Order, Status};
use crate::domain::stock::Stock;
use crate::domain::time::{Millis, Stamp};
use crate::ledger::db::{Db, Text};
use crate::ledger::orders::{bans, join_ids};
use crate::ledger::sales::{SaleRow, sync};
use crate::ledger::writer::{Ledger, Writer};

/// The orders that a basket has paid, or in a dry run would pay.
pub type CheckoutResult = Result<Vec<Order>, CheckoutRefusal>;

/// One that has been made.
struct Checkout {
    /// The digest of its lines.
    basket: String,
    orders: Vec<Order>,
}

impl Checkout {
    async fn find(db: &mut Db, references: Vec<&str>) -> Result<HashMap<Reference, Checkout>> {
        let sql = "SELECT reference, basket, order_ids FROM checkouts WHERE reference IN";
        let rows = db.fetch_in(sql, &[], references).await?;
        let (mut orders, mut found) = (Order::listed_in(db, &rows, 2).await?.into_iter(), HashMap::default());
        for row in &rows {
            let checkout = Checkout { basket: row.text(1)?.into(), orders: orders.next().unwrap_or_default() };
            found.insert(row.parsed(0, Reference::new)?, checkout);
        }
        Ok(found)
    }

    fn repeat(&self, basket: &Basket) -> CheckoutResult {
        if self.basket != basket.digest() {
            return Err(CheckoutRefusal::ReferenceUsed);
        }
        // The shop goes on after a 200, and these units are on sale again.
        if self.orders.iter().all(|order| order.status == Status::Refunded) {
            return Err(basket.holding_nothing());
        }
        Ok(self.orders.clone())
    }
}

/// The rows that a batch reads, and what it has yet to write.
#[derive(Default)]
struct Batch {
    sales: HashMap<SaleId, SaleRow>,
    books: SaleBooks,
    changed: Vec<Order>,
    payers: Vec<(String, OrderId)>,
}

impl Ledger {
    /// One transaction.
    pub async fn check_out(&self, baskets: &[Basket]) -> Result<Vec<CheckoutResult>> {
        let mut writer = self.write().await?;
        let references = baskets.iter().map(|basket| basket.reference.as_str()).collect();
        let mut made = Checkout::find(&mut writer.db, references).await?;
        let fresh: Vec<&Basket> = baskets.iter().filter(|basket| !made.contains_key(&basket.reference)).collect();
        let users: Vec<_> = fresh.iter().flat_map(|basket| basket.ids.iter()).collect();
        let banned = bans::banned(&mut writer.db, &users).await?;
        let mut batch = Batch::load(&mut writer, &fresh).await?;

        let (mut results, mut rows) = (Vec::with_capacity(baskets.len()), Vec::new());
        for basket in baskets {
            if let Some(earlier) = made.get(&basket.reference) {
                results.push(earlier.repeat(basket));
                continue;
            }
            let is_banned = basket.ids.iter().any(|user| banned.contains(user));
            let takes = if is_banned { Err(basket.holding_nothing()) } else { basket.decide(&batch.books) };
            let steps = takes.map(|takes| steps(takes, &basket.reference, writer.now));
            let paid = |steps: &Vec<Order>| steps.iter().filter(|one| one.status == Status::Paid).cloned().collect();
            let result: CheckoutResult = steps.as_ref().map(paid).map_err(Clone::clone);
            if let (Ok(steps), Ok(orders), false) = (steps, &result, basket.dry_run) {
                steps.into_iter().try_for_each(|order| batch.apply(&mut writer, basket, order))?;
                let checkout = Checkout { basket: basket.digest(), orders: orders.clone() };
                rows.push((&basket.reference, checkout.basket.clone(), join_ids(orders.iter().map(|one| one.order))));
                made.insert(basket.reference.clone(), checkout);
            }
            results.push(result);
        }
        let rows: Vec<_> =
            rows.iter().map(|(reference, basket, ids)| [Text(reference), Text(basket), Text(ids)]).collect();
        writer.db.insert("checkouts (reference, basket, order_ids)", &rows, "").await?;
        batch.store(&mut writer).await?;
        writer.commit().await?;
        Ok(results)
    }
}

/// Each order as it is after each of its steps. A hold that is taken whole is paid. One that is taken in part, or has
/// expired, is replaced by a new order at its price, so no order changes in a way that it could not before.
fn steps(takes: Vec<Take>, reference: &Reference, now: Millis) -> Vec<Order> {
    let mut steps = Vec::with_capacity(takes.len());
    for (mut order, units) in takes {
        order.updated_at = Stamp(now);
        if order.status == Status::Held && units < order.quantity {
            order.status = Status::Cancelled;
            steps.push(order.clone());
        }
        if units == 0 {
            continue;
        }
        if order.status != Status::Held {
            (order.order, order.status, order.offer) =
                (order.order.replacement(), Status::Held, order.offer.min(Offer::Open));
            (order.quantity, order.bought, order.created_at, order.pay_by) = (units, units, Stamp(now), Stamp(now));
            steps.push(order.clone());
        }
        steps.push(Order { status: Status::Paid, reference: Some(reference.clone()), paid_at: now, ..order });
    }
    steps
}

impl Batch {
    fn apply(&mut self, writer: &mut Writer<'_>, basket: &Basket, order: Order) -> Result<()> {
        let sale = self.sales.get_mut(&order.sale).zip(self.books.get_mut(&order.sale));
        let (sale, known) = sale.context("an order has no sale")?;
        let product = known.products.get_mut(&order.product).context("an order has no product")?;
        writer.record(sale, product, &order, "");
        if product.is_withdrawn() {
            sync::withdraw(writer, sale, product);
        }
        match order.status {
            // Units that this batch releases may be wanted by a waiting entry, so `spare` only falls.
            Status::Held if known.late.remove(&order.order) => {
                known.spare.entry(order.product.clone()).and_modify(|spare| *spare -= i64::from(order.quantity));
            }
            Status::Held => {}
            Status::Paid => {
                let other_login = basket.ids.login.as_ref().filter(|user| **user != order.user);
                let login = other_login.map(|user| login_payer(&sale.id, user));
                for payer in basket.key_payer(&sale.id).into_iter().chain(login) {
                    known.payers.entry(payer.clone()).or_default().push(order.clone());
                    self.payers.push((payer, order.order));
                }
                self.changed.push(order.clone());
            }
            _ => self.changed.push(order.clone()),
        }
        known.book.put(order);
        Ok(())
    }

    async fn store(self, writer: &mut Writer<'_>) -> Result<()> {
        let rows: Vec<_> = self.changed.iter().map(Order::params).collect();
        let ending = writer.db.dialect.or_update("id", &["status", "updated_at", "reference", "paid_at"]);
        writer.db.insert(&format!("orders ({})", Order::COLUMNS), &rows, &ending).await?;
        payers::store(&mut writer.db, &self.payers).await?;
        for (id, sale) in self.sales {
            if self.changed.iter().any(|order| order.sale == id) {
                Stock::store(&mut writer.db, &id, self.books[&id].products.values().collect()).await?;
                writer.save(sale).await?;
            }
        }
        Ok(())
    }
}
