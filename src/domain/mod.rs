//! The types and arithmetic that every layer shares. Nothing here does I/O or reads a clock.

pub mod adjustment;
pub mod arrivals;
pub mod bans;
pub mod book;
pub mod catalogue;
pub mod codes;
pub mod concurrency;
pub mod entries;
pub mod history;
pub mod ids;
pub mod layout;
pub mod memory;
pub mod order;
pub mod pause;
pub mod signal;
pub mod stock;
pub mod store_error;
pub mod terms;
pub mod time;
pub mod view;
