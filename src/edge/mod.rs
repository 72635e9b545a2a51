//! The public port: listeners, TLS, HTTP/1, HTTP/2, and Pingora's proxy and cache.
//!
//! `listener` hands each connection to `http1` or `http2`. Both run the same `precheck` on every request, and pass
//! what it cannot answer to `proxy`.

mod assets;
pub mod cache;
mod connections;
mod folder;
mod gateway;
pub mod http1;
mod http2;
pub mod listener;
mod memory_budget;
pub mod origins;
mod precheck;
mod proxy;
mod reply;
mod session;
mod sharing;
mod socket;
mod worker_thread;

pub use self::gateway::Gateway;
pub use self::listener::{Listener, Threads};
