//! Reads a request: its headers, cookies, path and query.

pub mod cookies;
pub mod facts;
pub mod query;
pub mod route;
