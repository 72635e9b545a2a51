//! The arithmetic of coping with a crowd: the waiting room, the bound on the origin, and the bound on memory.

pub mod arrivals;
pub mod concurrency;
pub mod memory;
