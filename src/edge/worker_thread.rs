//! What the connections of one worker thread share.

use tokio::sync::Notify;

use super::Gateway;
use super::proxy::Proxy;

pub struct WorkerThread {
    pub gateway: &'static Gateway,
    pub proxy: Proxy,
    /// Wakes idle HTTP/2 connections when draining starts.
    pub drain: Notify,
}
