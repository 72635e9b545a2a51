//! Counters, metrics and logs. Nothing here makes a request wait or write to memory that threads share.

pub mod counts;
pub mod log;
pub mod metrics;
pub mod misses;
pub mod tally;
