//! Every integration test, linked as one binary. Tests drive the real `dropgate` binary and real servers on loopback.

#[macro_use]
mod harness;
