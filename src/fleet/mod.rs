//! What a fleet's processes pass to each other through Redis, besides orders: questions and their replies, each
//! process's state, the revision in force, and operators' actions.

mod actions;
mod blob;
mod board;
mod channel;
mod inbox;
mod message;
pub mod revision;

pub use self::board::PROCESSES;
pub use self::channel::{Channel, Question};
