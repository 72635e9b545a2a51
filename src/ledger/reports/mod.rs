//! What an operator reads about a whole sale.

pub mod audit;
pub mod report;
