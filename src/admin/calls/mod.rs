//! The handlers of the operator API. `routes.rs` says which path leads to each, and who may call it.

pub mod bans;
pub mod checkouts;
pub mod export;
pub mod orders;
pub mod process;
mod refusal_text;
pub mod rules;
pub mod sales;
pub mod status;
mod timeline;
pub mod users;
