//! HTTP/1 connections. The lane reads every request's header, and answers the plain ones itself.

mod answer;
pub(super) mod batch;
pub mod head;
mod idle_set;
pub(super) mod inbox;
pub(super) mod lane;
