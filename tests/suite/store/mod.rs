//! Stock and orders: deduction, the ledger, events, Redis and the fleet.

mod backup;
mod buying;
mod databases;
pub mod events;
mod fleet;
pub mod ledger;
mod life;
mod model;
mod outages;
mod practice;
mod queue;
mod released;
mod restock;
pub mod shop;
mod stalls;
mod stopping;
mod topologies;
