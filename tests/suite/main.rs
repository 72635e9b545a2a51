//! Every integration test, linked as one binary. Tests drive the real `dropgate` binary and real servers on loopback.

#[macro_use]
mod harness;
mod admission;
mod baskets;
mod chaos;
mod config;
mod edge;
mod fairness;
mod gate;
mod layers;
mod ops;
mod rehearsal;
mod simulation;
mod store;
