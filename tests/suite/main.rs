//! Every integration test, linked as one binary. Tests drive the real `dropgate` binary and real servers on loopback.

#[macro_use]
mod harness;
mod layers;
mod chaos;
mod config;
mod edge;
mod fairness;
mod gate;
mod ops;
mod rehearsal;
mod simulation;
mod store;
