//! Returns the units of a checkout, or of some of its lines: all that are asked for, or none.

use anyhow::{Context, Result};

use super::Checkout;
use crate::domain::adjustment::{Kind, Request};
use crate::domain::checkout::BasketLine;
use crate::domain::ids::Reference;
use crate::domain::order::{Order, Status};
use crate::ledger::orders::adjust::{self, AdjustmentAsk};
use crate::ledger::writer::{Ledger, Writer};

pub struct Refund {
    pub checkout: Reference,
    pub reference: Option<Reference>,
    /// `None` for all units. A line that is in no sale has no products.
    pub lines: Option<Vec<BasketLine>>,
}

#[derive(Clone)]
pub enum RefundRefusal {
    NoCheckout,
    /// The refund's reference was already used for a refund of other units.
    ReferenceUsed,
    /// The checkout has only this many units left of the SKU.
    TooMuch(String, u32),
}

/// The checkout's orders as they are afterwards.
pub type RefundResult = Result<Vec<Order>, RefundRefusal>;

impl Ledger {
    pub(crate) async fn refund_checkouts(&self, refunds: &[Refund]) -> Result<Vec<RefundResult>> {
        let (mut writer, mut results) = (self.write().await?, Vec::with_capacity(refunds.len()));
        for refund in refunds {
            results.push(writer.refund_checkout(refund).await?);
        }
        writer.commit().await?;
        Ok(results)
    }
}

impl Writer<'_> {
    async fn refund_checkout(&mut self, refund: &Refund) -> Result<RefundResult> {
        let found = Checkout::find(&mut self.db, vec![&refund.checkout]).await?.remove(&refund.checkout);
        let Some(Checkout { mut orders, .. }) = found else { return Ok(Err(RefundRefusal::NoCheckout)) };
        let made = adjust::of_orders(&mut self.db, orders.iter().map(|order| order.order.as_str()).collect()).await?;
        let under_reference = |order: &Order| {
            let mut refunds = made.get(&order.order).into_iter().flatten().filter(|one| one.kind == Kind::Refund);
            refunds
                .find(|one| one.reference.is_some() && one.reference == refund.reference)
                .map_or(0, |one| one.amount as u32)
        };
        let left: Vec<u32> =
            orders.iter().map(|one| if one.status == Status::Paid { one.quantity } else { 0 }).collect();
        let earlier: Vec<u32> = orders.iter().map(under_reference).collect();
        if earlier.iter().any(|units| *units > 0) {
            let is_repeat = match &refund.lines {
                Some(lines) => share_out(lines, &orders, &earlier).is_ok_and(|units| units == earlier),
                None => left.iter().all(|units| *units == 0),
            };
            return Ok(if is_repeat { Ok(orders) } else { Err(RefundRefusal::ReferenceUsed) });
        }
        let returned = match refund.lines.as_ref().map_or(Ok(left.clone()), |lines| share_out(lines, &orders, &left)) {
            Ok(returned) => returned,
            Err(refusal) => return Ok(Err(refusal)),
        };
        for (order, units) in orders.iter_mut().zip(returned).filter(|(_, units)| *units > 0) {
            let request =
                Request { kind: Kind::Refund, amount: Some(units.into()), reference: refund.reference.clone() };
            let adjusted = self.adjust(&AdjustmentAsk { order: order.order, request, asked_at: self.now }).await?;
            *order = adjusted.filter(|(_, result)| result.is_ok()).context("an order changed under the write lock")?.0;
        }
        Ok(Ok(orders))
    }
}

/// How many units the lines refund from each order. `has` gives the units that each order still has.
fn share_out(lines: &[BasketLine], orders: &[Order], has: &[u32]) -> Result<Vec<u32>, RefundRefusal> {
    let mut taken = vec![0; orders.len()];
    for line in lines {
        // The product's id is compared too, as its sale may have been removed from the rules since the checkout.
        let is_for = |order: &Order| line.covers(order) || order.product.as_str() == line.sku;
        let mut missing = line.quantity;
        for at in (0..orders.len()).filter(|at| is_for(&orders[*at])) {
            let units = missing.min(has[at] - taken[at]);
            taken[at] += units;
            missing -= units;
        }
        if missing > 0 && (!line.products.is_empty() || orders.iter().any(is_for)) {
            return Err(RefundRefusal::TooMuch(line.sku.clone(), line.quantity - missing));
        }
    }
    Ok(taken)
}
