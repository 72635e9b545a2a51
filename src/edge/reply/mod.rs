//! What replies are made of, on any transport.

pub mod encodings;
pub mod exchange;
pub mod prepared;
