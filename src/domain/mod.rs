//! The types and arithmetic that every layer shares. Nothing here does I/O or reads a clock.

pub mod arrivals;
pub mod concurrency;
