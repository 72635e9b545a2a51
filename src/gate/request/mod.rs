//! Reads a request: its headers, cookies, path and query.

pub mod cookies;
pub mod facts;
mod query;
pub mod route;
