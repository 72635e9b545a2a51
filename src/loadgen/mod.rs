//! Simulated buyers, shared by the rehearsal, the demo, the benchmark and the chaos run.

mod browsers;
mod buyer;
mod client;
mod histogram;
mod login;
mod player;
pub mod tls;
mod traffic;
pub mod wire;

pub use browsers::{Line, SalePage};
pub use buyer::{Buyer, BuyerResult, BuyerStep, Goal, NO_REPLY, Next, solve};
pub use client::{Client, Reply, Stream, Target};
pub use histogram::Histogram;
pub use login::Logins;
pub use player::{Crowd, CrowdTally, MAX_CONNECTIONS, MAX_USERS, Win};
pub use traffic::Traffic;
