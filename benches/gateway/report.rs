//! The results as Markdown: printed as they come, and saved whole at the end.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::browser::RECORDING;
use crate::contest::Standings;
use crate::subjects::Role;
use crate::{Options, machine};

const CONTESTS: &str = "| Row | Server | CPU µs a request (range) | × Dropgate's CPU | Requests a second | Offered a second \
    | p50 ms | p99 ms | p99.9 ms | MiB |\n|---|---|--:|--:|--:|--:|--:|--:|--:|--:|";
const FIGURES: &str = "| Row | Figure | Measured | Goal | Met |\n|---|---|--:|--:|---|";
const PROJECTION: &str = "| Every request is | CPU µs a request | Cores for 500,000 a second | Cores for 1,000,000 a second |\n|---|--:|--:|--:|";
const VISITS: &str = "| Visit | Server | CPU µs a buyer (range) | × Dropgate's CPU | Key exchange | Handshakes | Requests \
    | kB to the buyer | kB from the buyer | Peak KiB a buyer |\n|---|---|--:|--:|---|--:|--:|--:|--:|--:|";
const CROWDS: &str = "| Origin | Server | Holder's p50, × idle | Holder's p99, × idle | Origin busy | Visitors let in \
    | Furthest from order of arrival |\n|---|---|--:|--:|--:|--:|--:|";
const SALE: &str = "| A million visits in | CPU seconds | Cores, if they come in a minute | Gbit/s in that minute \
    | GiB, if all stay on HTTP/2 |\n|---|--:|--:|--:|--:|";
const MARKS: [&str; 2] = ["<!-- results -->\n", "<!-- end of results -->\n"];
pub const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
pub enum Goal {
    None,
    AtLeast(f64),
    AtMost(f64),
}

/// What one buyer's visit costs a server.
pub struct VisitCost {
    pub name: &'static str,
    pub role: Role,
    pub cpu_us: f64,
    pub cpu_range_us: (f64, f64),
    pub key_exchange: String,
    pub handshakes: u32,
    pub requests: u32,
    pub bytes_down: f64,
    pub bytes_up: f64,
    pub memory_bytes: Option<f64>,
}

/// How one server kept one origin standing under a crowd.
pub struct CrowdOutcome {
    pub origin: &'static str,
    pub server: &'static str,
    pub holder_p50: f64,
    pub holder_p99: f64,
    pub busy_percent: f64,
    pub let_in: usize,
    pub out_of_order_s: f64,
}

fn with_range(value: f64, (least, most): (f64, f64)) -> String {
    format!("{} ({}–{})", number(value), number(least), number(most))
}

/// Whole numbers with commas from 100 up; below that, three digits at most.
pub fn number(value: f64) -> String {
    if value < 100.0 {
        let decimals = if value.fract() == 0.0 {
            0
        } else if value < 10.0 {
            2
        } else {
            1
        };
        return format!("{value:.decimals$}");
    }
    let mut text = format!("{value:.0}");
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

pub fn count(value: usize) -> String {
    number(value as f64)
}

#[derive(Default)]
pub struct Report {
    row: &'static str,
    /// Each line with the heading of its table.
    lines: Vec<(&'static str, String)>,
    printed_heading: &'static str,
    failed: bool,
}

impl Report {
    pub fn begin(&mut self, row: &'static str) {
        self.row = row;
    }

    fn add(&mut self, heading: &'static str, cells: &[String]) {
        let line = format!("| {} |", cells.join(" | "));
        if heading != PROJECTION && heading != SALE {
            if std::mem::replace(&mut self.printed_heading, heading) != heading {
                println!("\n{heading}");
            }
            println!("{line}");
        }
        self.lines.push((heading, line));
    }

    pub fn standings(&mut self, title: &str, standings: &Standings) {
        let mut first_cell = format!("`{}`: {title}", self.row);
        for one in &standings.all {
            let (median, cpu) = (&one.median, with_range(one.median.cpu_us, one.cpu_range_us));
            let ratio = format!("{:.2}", median.cpu_us / standings.ours().cpu_us);
            let mut cells = vec![std::mem::take(&mut first_cell), one.name.clone(), cpu, ratio];
            cells.extend([median.per_second.round(), standings.offered].map(number));
            cells.extend(median.latency_ms.map(number));
            cells.push(number((median.memory_bytes / MIB).ceil()));
            self.add(CONTESTS, &cells);
        }
    }

    pub fn visits(&mut self, title: &str, costs: &[VisitCost]) {
        let mut first_cell = title.to_owned();
        for one in costs {
            let (cpu, ratio) = (with_range(one.cpu_us, one.cpu_range_us), one.cpu_us / costs[0].cpu_us);
            let mut cells = vec![std::mem::take(&mut first_cell), one.name.into(), cpu, format!("{ratio:.2}")];
            cells.push(one.key_exchange.clone());
            cells.extend(
                [one.handshakes.into(), one.requests.into(), one.bytes_down / 1e3, one.bytes_up / 1e3].map(number),
            );
            cells.push(one.memory_bytes.map(|bytes| number(bytes / 1024.0)).unwrap_or_default());
            self.add(VISITS, &cells);
        }
    }

    pub fn crowds(&mut self, outcomes: &[CrowdOutcome]) {
        for one in outcomes {
            let mut cells = vec![one.origin.into(), one.server.into(), number(one.holder_p50), number(one.holder_p99)];
            cells.extend([number(one.busy_percent) + "%", count(one.let_in), number(one.out_of_order_s) + " s"]);
            self.add(CROWDS, &cells);
        }
    }

    /// A million of these visits, one for each buyer.
    pub fn project_sale(&mut self, what: &str, cost: &VisitCost) {
        let (buyers, seconds) = (1e6, 60.0);
        let cpu_s = cost.cpu_us * buyers / 1e6;
        let gigabits = cost.bytes_down * buyers * 8.0 / 1e9;
        let gib = cost.memory_bytes.unwrap_or_default() * buyers / MIB / 1024.0;
        let figures = [cpu_s, (cpu_s / seconds).ceil(), gigabits / seconds, gib].map(number);
        self.add(SALE, &[&[what.to_owned()][..], &figures].concat());
    }

    /// `unit` follows the number as it is given.
    pub fn figure(&mut self, what: &str, value: f64, unit: &str, goal: Goal) {
        let verdict = |sign: char, bound: f64, met: bool| {
            let bound = number(bound);
            let bound = if bound.contains('.') { bound.trim_end_matches('0') } else { &bound };
            (format!("{sign} {bound}{unit}"), if met { "yes" } else { "**no**" })
        };
        let (goal, met) = match goal {
            Goal::None => (String::new(), ""),
            Goal::AtLeast(bound) => verdict('≥', bound, value >= bound),
            Goal::AtMost(bound) => verdict('≤', bound, value <= bound),
        };
        self.add(FIGURES, &[format!("`{}`", self.row), what.into(), number(value) + unit, goal, met.into()]);
    }

    /// Dropgate against the better peer, and against the earlier Dropgate.
    pub fn lead(&mut self, what: &str, standings: &Standings, goal: Goal) {
        if let Some(peer_us) = standings.best_peer(|round| round.cpu_us) {
            let what = format!("{what}: requests per CPU-second, over the better peer's");
            self.figure(&what, peer_us / standings.ours().cpu_us, "×", goal);
        }
        if let Some(before) = standings.all.iter().find(|one| one.role == Role::Before) {
            let what = format!("{what}: CPU, over that of the earlier Dropgate");
            self.figure(&what, standings.ours().cpu_us / before.median.cpu_us, "×", Goal::None);
        }
    }

    pub fn project(&mut self, what: &str, standings: &Standings) {
        let cpu_us = standings.ours().cpu_us;
        let cores = |rate: f64| number((rate * cpu_us / 1e6).ceil());
        self.add(PROJECTION, &[what.into(), number(cpu_us), cores(500_000.0), cores(1_000_000.0)]);
    }

    pub fn fail(&mut self, error: &anyhow::Error) {
        self.failed = true;
        eprintln!("{}: {error:#}", self.row);
        let cause = format!("{error:#}").lines().next().unwrap_or_default().replace('|', "/");
        self.add(FIGURES, &[format!("`{}`", self.row), cause, "failed".into(), String::new(), "**no**".into()]);
    }

    fn table(&self, title: &str, heading: &str) -> String {
        let lines: Vec<&str> = self.lines.iter().filter(|line| line.0 == heading).map(|line| &*line.1).collect();
        if lines.is_empty() { String::new() } else { format!("\n### {title}\n\n{heading}\n{}\n", lines.join("\n")) }
    }

    /// Fails only if a row did: a missed goal is a result.
    pub fn finish(&self, options: &Options) -> Result<ExitCode> {
        let (date, machine) = (&jiff::Timestamp::now().to_string()[..10], machine::describe());
        let mut summary = format!("\nRun on {date}: {machine}; {} rounds of {} s.\n", options.rounds, options.seconds);
        summary += &self.table("Goals and single figures", FIGURES);
        summary += &self.table(&format!("A buyer's visit, as Chromium {} makes it", RECORDING.chromium), VISITS);
        summary += &self.table("A whole sale: a projection from the visit", SALE);
        summary += &self.table("A crowd on the shop's own pages", CROWDS);
        summary += &self.table("Cores: a projection, not a measurement", PROJECTION);
        let whole = format!("{summary}{}\n", self.table("Side by side", CONTESTS));
        let saved = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench.md");
        fs::create_dir_all(env!("CARGO_TARGET_TMPDIR"))?;
        fs::write(&saved, &whole)?;
        println!("{summary}\nSaved in {}", saved.display());
        if let Some(file) = &options.update {
            let text = fs::read_to_string(file)?;
            let around = text.split_once(MARKS[0]).zip(text.split_once(MARKS[1]));
            let ((before, _), (_, after)) = around.with_context(|| format!("{} lacks {MARKS:?}", file.display()))?;
            fs::write(file, [before, MARKS[0], &whole, MARKS[1], after].concat())?;
        }
        Ok(if self.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
