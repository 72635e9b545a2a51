//! The types and arithmetic that every layer shares. Nothing here does I/O or reads a clock.

pub mod admission;
pub mod catalogue;
pub mod codes;
pub mod entries;
pub mod history;
pub mod ids;
pub mod layout;
pub mod memory;
pub mod pause;
mod selling;
pub mod signal;
pub mod store_error;
pub mod terms;
pub mod time;
pub mod view;

pub use self::selling::{adjustment, bans, book, checkout, order, outage, stock};
