//! Listening sockets, TLS, and the worker threads that take the connections.

mod accept;
pub mod proxy_protocol;
mod threads;
mod tls;

pub use self::threads::{Listener, Threads};
