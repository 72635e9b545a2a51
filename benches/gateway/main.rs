//! Dropgate beside nginx + Lua and HAProxy, through real sockets. docs/performance.md gives the method.

mod browser;
mod contest;
mod load;
mod machine;
mod report;
mod rows;
#[path = "../../tests/suite/harness/servers/mod.rs"]
mod servers;
mod shop;
mod subjects;
mod training;

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, anyhow};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use machine::Core;
use report::Report;
use rows::{Fronts, ROWS};
use subjects::Gateway;

/// The floors run in this executable, and must have the allocator that Dropgate has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
pub struct Options {
    /// Rows to run; all of them by default
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.0)))]
    rows: Vec<String>,
    /// Rounds for each server in a compared row; a headline row has five times as many
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Length of a round: five eighths at full speed, the rest at a fixed rate
    #[arg(long, default_value_t = 0.48)]
    seconds: f64,
    /// The dropgate binary to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_dropgate"))]
    binary: PathBuf,
    /// An earlier dropgate binary, to measure beside it
    #[arg(long, value_name = "BINARY")]
    before: Option<PathBuf>,
    /// The HAProxy binary to measure, in place of the system's
    #[arg(long, value_name = "BINARY")]
    haproxy: Option<PathBuf>,
    /// Leave out the peers and floors, as when profiling
    #[arg(long)]
    alone: bool,
    /// Divide the numbers of users, products and orders by this, to try the benchmark itself
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    shrink: u32,
    /// Write docs/performance/results.md, and the headline figures of README.md and docs/performance.md
    #[arg(long)]
    publish: bool,
    /// Measure nothing, and give the binary the traffic that a profile-guided build learns from
    #[arg(long)]
    train: bool,
    /// Be the epoll floor
    #[arg(long, hide = true)]
    floor: Option<SocketAddr>,
    #[arg(long, hide = true)]
    floor_tls: Option<subjects::TlsLibrary>,
    #[arg(long, hide = true)]
    floor_replay: bool,
    /// Be bare Pingora in front of this origin
    #[arg(long, hide = true)]
    floor_origin: Option<SocketAddr>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    /// A number of users, products or orders, after `--shrink`.
    fn size(&self, full: usize) -> usize {
        full / self.shrink as usize
    }

    /// Enough that two runs agree on a row of the README.
    fn headline_rounds(&self) -> u32 {
        5 * self.rounds
    }

    /// The earlier Dropgate as `start` sets it up, if `--before` names one.
    fn before(&self, start: impl FnOnce(&Path) -> Result<Gateway>) -> Result<Option<Gateway>> {
        self.before.as_deref().map(|binary| start(binary).map(Gateway::earlier)).transpose()
    }
}

/// What a row works with.
pub struct Bench<'a> {
    options: &'a Options,
    report: Report,
    fronts: Fronts,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(address) = options.floor {
        if let Some(origin) = options.floor_origin {
            subjects::serve_pingora(address, origin);
        }
        if options.floor_replay {
            match subjects::serve_replay(address)? {}
        }
        match subjects::serve_floor(address, options.floor_tls)? {}
    }
    machine::prepare()?;
    Core::Load.pin();
    if options.train {
        return training::run(&options.binary).map(|()| ExitCode::SUCCESS);
    }
    options.haproxy.as_deref().map(subjects::use_haproxy).transpose()?;
    let mut bench = Bench { options: &options, report: Report::default(), fronts: Fronts::default() };
    let started = Instant::now();
    for (name, row) in ROWS.iter().filter(|row| options.rows.is_empty() || options.rows.iter().any(|n| n == row.0)) {
        bench.report.begin(name);
        let outcome = catch_unwind(AssertUnwindSafe(|| row(&mut bench)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a server did not start or answer"))) {
            bench.report.fail(&error);
            Core::Load.pin();
        }
        bench.report.save(&options)?;
        eprintln!("[{name} ended at {:.0} s]", started.elapsed().as_secs_f64());
    }
    Ok(bench.report.finish())
}
