//! An order, its states, and the answers that a purchase can get.

use serde::Serialize;

use crate::domain::ids::{OrderId, ProductId, Reference, SaleId, UserId};
use crate::domain::stock::Stock;
use crate::domain::time::{Millis, Stamp};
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
    /// Whether the order holds units of the stock.
    pub fn is_live(self) -> bool {
        matches!(self, Status::Queued | Status::Held | Status::Paid)
    }

    /// Whether the status will change even if nobody acts on the order.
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
}

/// Whether the order is an offer that the ledger made to an entry. The numbers are stored, and must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offer {
    /// An ordinary purchase.
    None = 0,
    /// The buyer has not taken it up, so it is due at the end of their turn.
    Open = 1,
    Confirmed = 2,
}

impl Offer {
    pub fn from_stored(number: i64) -> Offer {
        match number {
            1 => Offer::Open,
            2 => Offer::Confirmed,
            _ => Offer::None,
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
    /// Digests of the `one_per` claims, in hex, separated by commas. For a guest, `@` and the digest of their address.
    pub claims: String,
}

impl Purchase {
    /// The order as it is from Redis's admission until the ledger's commit.
    pub fn queued(&self) -> Brief {
        Brief {
            id: self.id,
            status: Status::Queued,
            quantity: self.quantity,
            pay_by: 0,
            offer: Offer::None,
            price: None,
            created_at: None,
        }
    }
}

/// Whose rate limits a purchase counts against. Each is a hash that is the same on every gateway.
#[derive(Clone, Copy)]
pub struct Spender {
    pub user: u64,
    pub address: Option<u64>,
}

/// What a buyer sees of an order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Brief {
    pub id: OrderId,
    pub status: Status,
    pub quantity: u32,
    pub pay_by: Millis,
    pub offer: Offer,
    /// The ledger sets both. Redis lacks them for a queued order, and for one that release 0.3.0 copied there.
    pub price: Option<i64>,
    pub created_at: Option<Millis>,
}

impl Brief {
    /// Sorts a buyer's orders from the oldest.
    pub fn age_key(&self) -> impl Ord + use<> {
        (self.status == Status::Queued, self.created_at, self.id)
    }

    /// Whether it is a held offer, taken up or not.
    pub fn is_held_offer(&self) -> bool {
        self.status == Status::Held && self.offer != Offer::None
    }

    pub fn is_open_offer(&self) -> bool {
        self.status == Status::Held && self.offer == Offer::Open
    }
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
    /// The guests at the buyer's address have as many unpaid orders as they may.
    GuestLimit,
    Paused,
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Order {
    pub order: OrderId,
    pub sale: SaleId,
    pub product: ProductId,
    pub user: UserId,
    /// The units that it has, or had when it ended. A refund of a part lowers it.
    pub quantity: u32,
    pub price: i64,
    pub status: Status,
    pub test: bool,
    #[serde(skip)]
    pub place: u64,
    #[serde(skip)]
    pub offer: Offer,
    pub created_at: Stamp,
    pub pay_by: Stamp,
    pub updated_at: Stamp,
    /// The quantity when it was made.
    pub bought: u32,
    /// The reference of its payment.
    pub reference: Option<Reference>,
    #[serde(skip)]
    pub paid_at: Millis,
}

impl Order {
    /// A new held order, at the product's price.
    pub fn held(
        id: OrderId,
        sale: &SaleId,
        product: &Stock,
        user: &UserId,
        quantity: u32,
        now: Millis,
        pay_by: Millis,
    ) -> Order {
        Order {
            order: id,
            sale: sale.clone(),
            product: product.id.clone(),
            user: user.clone(),
            quantity,
            price: product.price,
            status: Status::Held,
            test: sale.is_practice(),
            place: 0,
            offer: Offer::None,
            created_at: Stamp(now),
            pay_by: Stamp(pay_by),
            updated_at: Stamp(now),
            bought: quantity,
            reference: None,
            paid_at: 0,
        }
    }

    /// The deadline decides, even if the expiry task has not marked the order yet.
    pub fn is_overdue(&self, now: Millis) -> bool {
        self.status == Status::Held && self.pay_by.0 <= now
    }

    pub fn brief(&self) -> Brief {
        Brief {
            id: self.order,
            status: self.status,
            quantity: self.quantity,
            pay_by: self.pay_by.0,
            offer: self.offer,
            price: Some(self.price),
            created_at: Some(self.created_at.0),
        }
    }
}
