//! Real servers on loopback, stopped on drop. Every call blocks. Nothing here depends on the rest of the
//! harness, so the benchmark includes this module by its path.

#![allow(dead_code, unused_imports, reason = "the tests and the benchmark each use a part")]

mod certs;
mod pebble;
mod pgbouncer;
mod ports;
mod postgres_pair;
mod process;
mod redis;
mod redis_groups;
mod sql;

pub use self::{
    certs::*, pebble::*, pgbouncer::*, ports::*, postgres_pair::*, process::*, redis::*, redis_groups::*, sql::*,
};
