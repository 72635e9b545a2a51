//! Dropgate, a flash-sale gateway. The library exists for the binary, its tests and its benchmark, and
//! is not a stable interface.
//!
//! A request goes from [`edge`] through [`gate`] and [`deduct`] to [`orders`], and imports point that way.
#![forbid(unsafe_code)]

pub mod admin;
pub mod batch;
pub mod cli;
pub mod clock;
pub mod codes;
pub mod config;
pub mod crowd;
pub mod deduct;
pub mod domain;
pub mod edge;
pub mod fair;
pub mod gate;
pub mod health;
pub mod ids;
pub mod orders;
pub mod process;
pub mod semaphore;
pub mod service;
pub mod tasks;
pub mod telemetry;
pub mod web;
