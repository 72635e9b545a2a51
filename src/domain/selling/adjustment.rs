//! Extensions and refunds: the changes that an order can have more than once, and when each is allowed.

use crate::domain::ids::Reference;
use crate::domain::order::{Order, Status};
use crate::domain::time::Millis;

/// What all the extensions of one order may add up to.
pub const MOST_EXTENSION: Millis = 3_600_000;
/// The shortest extension. With `MOST_EXTENSION`, it also bounds the number of extensions.
pub const LEAST_EXTENSION: Millis = 1000;

crate::named_enum! {
    Kind { Extension = "extension", Refund = "refund" }
}

/// An extension or a refund that has been applied to an order.
#[derive(Clone, Debug)]
pub struct Adjustment {
    pub at: Millis,
    pub kind: Kind,
    /// Milliseconds for an extension, and units for a refund.
    pub amount: i64,
    pub reference: Option<Reference>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub kind: Kind,
    /// `None` asks for all that is still allowed.
    pub amount: Option<i64>,
    pub reference: Option<Reference>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// Only a held order is extended, and only a paid one refunded.
    WrongStatus,
    /// The reference was used for this other amount.
    ReferenceUsed(i64),
    /// Only this much is still allowed.
    TooMuch(i64),
}

impl Request {
    /// The amount to apply, or `None` if the request has been applied before.
    pub fn decide(&self, order: &Order, earlier: &[Adjustment]) -> Result<Option<i64>, Refusal> {
        let earlier = || earlier.iter().filter(|one| one.kind == self.kind);
        let same = earlier().find(|one| one.reference.is_some() && one.reference == self.reference);
        let is_repeat = self
            .amount
            .map_or(order.status == Status::Refunded, |amount| same.is_some_and(|same| same.amount == amount));
        let (needed, allowed) = match self.kind {
            Kind::Extension => (Status::Held, MOST_EXTENSION - earlier().map(|one| one.amount).sum::<i64>()),
            Kind::Refund => (Status::Paid, order.quantity.into()),
        };
        match (same, self.amount) {
            // A 200 must not suggest that an order which has ended is still held.
            _ if self.kind == Kind::Extension && order.status != needed => Err(Refusal::WrongStatus),
            (Some(_), _) if is_repeat => Ok(None),
            (Some(same), _) => Err(Refusal::ReferenceUsed(same.amount)),
            (None, _) if is_repeat && self.reference.is_none() => Ok(None),
            _ if order.status != needed => Err(Refusal::WrongStatus),
            (None, Some(amount)) if amount > allowed => Err(Refusal::TooMuch(allowed)),
            (None, amount) => Ok(Some(amount.unwrap_or(allowed))),
        }
    }
}
