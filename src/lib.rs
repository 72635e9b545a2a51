//! Dropgate, a flash-sale gateway. The library exists for the binary, its tests and its benchmark, and
//! is not a stable interface. `docs/architecture.md` says what each folder is for, and which may import which.
#![forbid(unsafe_code)]

pub mod admin;
pub mod batch;
pub mod cli;
pub mod clock;
pub mod config;
pub mod deduct;
pub mod domain;
pub mod edge;
pub mod fleet;
pub mod gate;
pub mod health;
pub mod ledger;
pub mod live_sale;
pub mod loadgen;
pub mod runtime;
pub mod semaphore;
pub mod service;
pub mod tasks;
pub mod telemetry;
pub mod web;
pub mod worker;
