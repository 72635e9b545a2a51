//! An order, its states, and the answers that a purchase can get.

use anyhow::Result;
use serde::Serialize;

use super::db::{Int, Param, Row, Text};
use super::log::LoggedOrder;
use crate::clock::{Millis, Stamp};
use crate::ids::{OrderId, ProductId, SaleId, UserId};
use crate::named_enum;

/// Bounds one user's history with one product, ended orders included.
pub const MOST_ORDERS_PER_BUYER: usize = 1000;

named_enum! {
    Status {
        Queued = "queued",
        Held = "held",
        Paid = "paid",
        Expired = "expired",
        Cancelled = "cancelled",
        Refunded = "refunded",
        Rejected = "rejected",
    }
}

impl Status {
    /// The order has units.
    pub fn is_live(self) -> bool {
        matches!(self, Status::Queued | Status::Held | Status::Paid)
    }

    /// The order will change by itself.
    pub fn is_unsettled(self) -> bool {
        matches!(self, Status::Queued | Status::Held)
    }

    /// The one state from which this one is reached.
    pub fn comes_from(self) -> Status {
        match self {
            Status::Queued | Status::Held | Status::Rejected => Status::Queued,
            Status::Paid | Status::Expired | Status::Cancelled => Status::Held,
            Status::Refunded => Status::Paid,
        }
    }

    /// What reaching this state adds to the ledger's held and paid units, for each unit ordered.
    pub fn effect(self) -> (i64, i64) {
        match self {
            Status::Queued | Status::Rejected => (0, 0),
            Status::Held => (1, 0),
            Status::Paid => (-1, 1),
            Status::Expired | Status::Cancelled => (-1, 0),
            Status::Refunded => (0, -1),
        }
    }
}

/// A purchase that passed the gate.
#[derive(Clone, Debug, PartialEq)]
pub struct Purchase {
    pub id: OrderId,
    pub product: ProductId,
    pub user: UserId,
    pub quantity: u32,
    /// The buyer's place in line, or 0.
    pub place: u64,
    /// Digests of the `one_per` claims, in hex, separated by commas.
    pub claims: String,
}

/// What a buyer sees of an order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Brief {
    pub id: OrderId,
    pub status: Status,
    pub quantity: u32,
    pub pay_by: Millis,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// `left` is what the buyer's bucket has now, where that is known.
    Ordered {
        order: Brief,
        left: Option<i64>,
    },
    LimitReached {
        orders: Vec<Brief>,
    },
    SoldOut {
        left: i64,
        may_return: bool,
        orders: Vec<Brief>,
    },
    Paused,
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Order {
    pub order: OrderId,
    pub sale: SaleId,
    pub product: ProductId,
    pub user: UserId,
    pub quantity: u32,
    pub price: i64,
    pub status: Status,
    pub test: bool,
    #[serde(skip)]
    pub place: u64,
    pub created_at: Stamp,
    pub pay_by: Stamp,
    pub updated_at: Stamp,
}

impl Order {
    pub(super) const COLUMNS: &str =
        "id, sale, product, user_id, quantity, price, status, test, place, created_at, pay_by, updated_at";

    pub(super) fn select(condition: &str) -> String {
        format!("SELECT {} FROM orders WHERE {condition}", Order::COLUMNS)
    }

    pub(super) fn from_rows(rows: Vec<Row>) -> Result<Vec<Order>> {
        let read = |row: &Row| {
            Ok(Order {
                order: row.parsed(0, |text| OrderId::parse(text))?,
                sale: row.parsed(1, SaleId::new)?,
                product: row.parsed(2, ProductId::new)?,
                user: row.parsed(3, UserId::new)?,
                quantity: row.int(4)? as u32,
                price: row.int(5)?,
                status: row.parsed(6, Status::named)?,
                test: row.int(7)? != 0,
                place: row.int(8)? as u64,
                created_at: Stamp(row.int(9)?),
                pay_by: Stamp(row.int(10)?),
                updated_at: Stamp(row.int(11)?),
            })
        };
        rows.iter().map(read).collect()
    }

    pub(super) fn params(&self) -> [Param<'_>; 12] {
        [
            Text(self.order.as_str()),
            Text(&self.sale),
            Text(&self.product),
            Text(&self.user),
            Int(self.quantity.into()),
            Int(self.price),
            Text(self.status.name()),
            Int(self.test.into()),
            Int(self.place as i64),
            Int(self.created_at.0),
            Int(self.pay_by.0),
            Int(self.updated_at.0),
        ]
    }

    pub(super) fn logged(&self, claims: &str) -> LoggedOrder {
        LoggedOrder { brief: self.brief(), user: self.user.clone(), price: self.price, claims: claims.into() }
    }

    pub fn brief(&self) -> Brief {
        Brief { id: self.order, status: self.status, quantity: self.quantity, pay_by: self.pay_by.0 }
    }
}
