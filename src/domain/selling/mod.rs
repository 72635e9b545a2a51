//! Orders, the stock that they take, and who may have one.

pub mod adjustment;
pub mod bans;
pub mod book;
pub mod checkout;
pub mod order;
pub mod outage;
pub mod stock;
