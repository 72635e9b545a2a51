//! Stock and orders: deduction, the ledger, events, Redis and the fleet.

mod buying;
pub mod events;
mod fleet;
mod ledger;
mod life;
mod model;
mod outages;
mod practice;
mod queue;
mod released;
mod restock;
pub mod shop;
mod topologies;
