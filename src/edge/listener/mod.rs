//! Listening sockets, TLS, and the worker threads that take the connections.

mod accept;
mod client_hello;
mod handshake;
mod overload;
pub mod proxy_protocol;
mod threads;
mod tickets;
mod tls;
mod turns;

pub use self::threads::{Listener, Threads};
