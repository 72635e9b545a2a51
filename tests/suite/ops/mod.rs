//! The operator's side: the admin port, monitoring, and the files that ship beside the binary.

mod checkout;
mod erasure;
mod exports;
mod fleet;
mod monitoring;
mod openapi;
mod operator;
mod scopes;
mod shipped;
mod support;

use std::path::{Path, PathBuf};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(in_project(path)).unwrap()
}
