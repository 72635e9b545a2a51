//! What a fleet's processes pass to each other besides orders, and what an operator may see of the queue.

mod actions;
mod blob;
pub mod queued;
pub mod relay;
pub mod revision;
