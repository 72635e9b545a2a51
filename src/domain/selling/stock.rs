//! A product's counters, and what orders and waves do to them.

use crate::domain::ids::ProductId;
use crate::domain::order::Status;
use crate::domain::terms::WHOLE;

/// A product's stock. All fields but the price are counts of units.
#[derive(Clone, Debug, PartialEq)]
pub struct Stock {
    pub id: ProductId,
    /// The total that the operator set.
    pub stock: i64,
    /// The part of the total that waves have put on sale so far.
    pub released: i64,
    pub held: i64,
    pub paid: i64,
    pub per_user: i64,
    pub price: i64,
}

/// What one step of an order adds to its product's held and paid units.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    pub held: i64,
    pub paid: i64,
}

impl Change {
    /// The change that an order makes when it reaches `status`.
    pub fn of(status: Status, quantity: u32) -> Change {
        let units = i64::from(quantity);
        let (held, paid) = match status {
            Status::Queued | Status::Rejected => (0, 0),
            Status::Held => (units, 0),
            Status::Paid => (-units, units),
            Status::Expired | Status::Cancelled => (-units, 0),
            Status::Refunded => (0, -units),
        };
        Change { held, paid }
    }

    /// What it adds to the units on sale.
    pub fn available(self) -> i64 {
        -self.held - self.paid
    }
}

impl Stock {
    pub fn taken(&self) -> i64 {
        self.held + self.paid
    }

    pub fn available(&self) -> i64 {
        self.released - self.taken()
    }

    /// Whether the product has been removed from the configuration.
    pub fn is_withdrawn(&self) -> bool {
        self.per_user == 0
    }

    pub fn apply(&mut self, change: Change) {
        self.held += change.held;
        self.paid += change.paid;
    }

    /// Releases `parts` of [`WHOLE`] of the total, and returns the change in units on sale.
    pub fn release(&mut self, parts: i64) -> i64 {
        let released = released_units(self.stock, parts).max(self.taken());
        released - std::mem::replace(&mut self.released, released)
    }
}

/// Rounds up, so that a product of one unit is in the first wave.
pub fn released_units(stock: i64, parts: i64) -> i64 {
    (stock * parts + WHOLE - 1) / WHOLE
}
