//! Applies extensions and refunds. Each is kept as a row, which makes its reference safe to repeat.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::settle;
use crate::domain::adjustment::{Adjustment, Kind, Refusal, Request};
use crate::domain::ids::{OrderId, Reference};
use crate::domain::order::{Order, Status};
use crate::domain::stock::{Change, Stock};
use crate::domain::time::{Millis, Stamp};
use crate::ledger::db::{Db, Int, Text};
use crate::ledger::sales::{SaleRow, sync};
use crate::ledger::writer::{Ledger, Writer};

const COLUMNS: &str = "order_id, number, at, kind, amount, reference";

pub struct AdjustmentAsk {
    pub order: OrderId,
    pub request: Request,
    pub asked_at: Millis,
}

/// The order as it is afterwards, and the reason if it was not adjusted.
pub type Adjusted = (Order, Result<(), Refusal>);

impl Ledger {
    /// `None` for an order that is not in the ledger.
    pub(super) async fn adjust(&self, asks: &[AdjustmentAsk]) -> Result<Vec<Option<Adjusted>>> {
        let (mut writer, mut results) = (self.write().await?, Vec::with_capacity(asks.len()));
        for ask in asks {
            results.push(writer.adjust(ask).await?);
        }
        writer.commit().await?;
        Ok(results)
    }
}

/// Each order's adjustments, oldest first.
pub(crate) async fn of_orders(db: &mut Db, orders: Vec<&str>) -> Result<HashMap<OrderId, Vec<Adjustment>>> {
    let mut rows = db.fetch_in(&format!("SELECT {COLUMNS} FROM adjustments WHERE order_id IN"), &[], orders).await?;
    rows.sort_by_key(|row| row.int(1).ok());
    let mut found: HashMap<_, Vec<_>> = HashMap::default();
    for row in rows {
        let (at, kind, amount) = (row.int(2)?, row.parsed(3, Kind::named)?, row.int(4)?);
        let adjustment = Adjustment { at, kind, amount, reference: Reference::new(row.text(5)?) };
        found.entry(row.parsed(0, |text| OrderId::parse(text))?).or_default().push(adjustment);
    }
    Ok(found)
}

impl Writer<'_> {
    pub(crate) async fn adjust(
        &mut self,
        AdjustmentAsk { order: id, request, asked_at }: &AdjustmentAsk,
    ) -> Result<Option<Adjusted>> {
        let found = self.db.fetch(&Order::select("id = ?"), &[Text(id.as_str())]).await?;
        let Some(mut order) = Order::from_rows(found)?.pop() else { return Ok(None) };
        if order.is_overdue(self.hold_time(*asked_at)) {
            order.status = Status::Expired;
            settle::apply(self, vec![order.clone()]).await?;
        }
        let earlier = of_orders(&mut self.db, vec![id.as_str()]).await?.remove(id).unwrap_or_default();
        let amount = match request.decide(&order, &earlier) {
            Ok(Some(amount)) => amount,
            other => return Ok(Some((order, other.map(drop)))),
        };

        let (number, reference) = (Int(earlier.len() as i64 + 1), Text(request.reference.as_deref().unwrap_or("")));
        let row = [Text(id.as_str()), number, Int(self.now), Text(request.kind.name()), Int(amount), reference];
        self.db.insert(&format!("adjustments ({COLUMNS})"), &[row], "").await?;
        self.credit_stopped_time(&mut order);
        order.updated_at = Stamp(self.now);
        match request.kind {
            Kind::Extension => self.extend(&mut order, amount).await?,
            Kind::Refund if amount < order.quantity.into() => self.refund_part(&mut order, amount).await?,
            Kind::Refund => {
                order.status = Status::Refunded;
                settle::apply(self, vec![order.clone()]).await?;
            }
        }
        Ok(Some((order, Ok(()))))
    }

    async fn extend(&mut self, order: &mut Order, by: Millis) -> Result<()> {
        let mut sale = SaleRow::find(&mut self.db, &order.sale).await?.context("an order has no sale")?;
        order.pay_by.0 += by;
        self.store_orders(std::slice::from_ref(order)).await?;
        self.append(&mut sale, &order.product, order.status.name(), 0, Some(order.logged("")));
        self.save(sale).await
    }

    /// Refunds some units. The order stays paid.
    async fn refund_part(&mut self, order: &mut Order, units: i64) -> Result<()> {
        let mut sale = SaleRow::find(&mut self.db, &order.sale).await?.context("an order has no sale")?;
        let mut products = Stock::some(&mut self.db, &order.sale, vec![order.product.as_str()]).await?;
        let product = products.get_mut(&order.product).context("an order has no product")?;
        order.quantity -= units as u32;
        self.store_orders(std::slice::from_ref(order)).await?;
        product.apply(Change::of(Status::Refunded, units as u32));
        self.append(&mut sale, &order.product, order.status.name(), units, Some(order.logged("")));
        if product.is_withdrawn() {
            sync::withdraw(self, &mut sale, product);
        }
        Stock::store(&mut self.db, &order.sale, vec![&*product]).await?;
        self.save(sale).await
    }
}
