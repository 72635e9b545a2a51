//! The results as Markdown: printed as they come, and saved after each row.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use crate::browser::RECORDING;
use crate::contest::Standings;
use crate::subjects::{self, Role};
use crate::{Options, machine};

const LEADS: &str =
    "| Server CPU in µs | Dropgate | nginx | HAProxy | Lead over the better peer |\n|---|--:|--:|--:|--:|";
const HEADLINE_FIGURES: &str = "| Figure | Measured |\n|---|--:|";
const CONTESTS: &str = "| Row | Server | CPU µs a request (range) | × Dropgate's CPU | Requests a second | Offered a second \
    | p50 ms | p99 ms | p99.9 ms | MiB |\n|---|---|--:|--:|--:|--:|--:|--:|--:|--:|";
const FIGURES: &str = "| Row | Figure | Measured |\n|---|---|--:|";
const PROJECTION: &str = "| Every request is | CPU µs a request | Cores for 500,000 a second | Cores for 1,000,000 a second |\n|---|--:|--:|--:|";
const VISITS: &str = "| Visit | Server | CPU µs a buyer (range) | × Dropgate's CPU | Key exchange | Handshakes | Requests \
    | kB to the buyer | kB from the buyer | Peak KiB a buyer |\n|---|---|--:|--:|---|--:|--:|--:|--:|--:|";
const CROWDS: &str = "| Origin | Server | Holder's p95, s | Holder's p50, × idle | Holder's p99, × idle \
    | Admitted visitor's p95, s | Their requests that fail | Origin busy | Visitors let in a second \
    | Furthest from order of arrival, s |\n|---|---|--:|--:|--:|--:|--:|--:|--:|--:|";
const CALM: &str = "| Origin and traffic | Refused | p95, s | p95 with no gateway, s |\n|---|--:|--:|--:|";
const SALE: &str = "| A million visits in | CPU seconds | Cores, if they come in a minute | Gbit/s in that minute \
    | GiB, if all stay on HTTP/2 |\n|---|--:|--:|--:|--:|";
/// This table is printed, and left out of the files.
const EARLIER: &str = "| Row | CPU µs of | This binary | The earlier one | Ratio |\n|---|---|--:|--:|--:|";

const RESULTS_FILE: &str = "docs/performance/results.md";
const PAGES_WITH_HEADLINES: [&str; 2] = ["README.md", "docs/performance.md"];
const MARKS: [&str; 2] = ["<!-- results -->\n", "<!-- end of results -->\n"];
pub const MIB: f64 = (1 << 20) as f64;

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
    pub memory_bytes: f64,
}

/// How one server kept one origin standing under a crowd.
pub struct CrowdOutcome {
    pub origin: &'static str,
    pub server: &'static str,
    pub holder_p95_s: f64,
    /// These two are multiples of the page's idle time.
    pub holder_p50: f64,
    pub holder_p99: f64,
    pub admitted_p95_s: f64,
    pub failed_percent: f64,
    pub busy_percent: f64,
    pub let_in_a_second: f64,
    pub out_of_order_s: f64,
}

fn with_range(value: f64, (least, most): (f64, f64)) -> String {
    format!("{} ({}–{})", number(value), number(least), number(most))
}

/// Whole numbers with commas from 100 up; below that, three digits at most.
pub fn number(value: f64) -> String {
    if !value.is_finite() {
        return "none".into();
    }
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

fn markdown(cells: &[String]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

/// The tables of the README.
#[derive(Default)]
struct Headlines {
    leads: String,
    figures: String,
}

#[derive(Default)]
pub struct Report {
    row: &'static str,
    /// Each line with the heading of its table.
    lines: Vec<(&'static str, String)>,
    headlines: Headlines,
    printed_heading: &'static str,
    failed: bool,
}

impl Report {
    pub fn begin(&mut self, row: &'static str) {
        self.row = row;
    }

    fn add(&mut self, heading: &'static str, cells: &[String]) {
        if heading != PROJECTION && heading != SALE {
            if std::mem::replace(&mut self.printed_heading, heading) != heading {
                println!("\n{heading}");
            }
            print!("{}", markdown(cells));
        }
        self.lines.push((heading, markdown(cells)));
    }

    pub fn standings(&mut self, title: &str, standings: &Standings) {
        let mut first_cell = format!("`{}`: {title}", self.row);
        for one in standings.all.iter().filter(|one| one.role != Role::Before) {
            let (typical, cpu) = (&one.typical, with_range(one.typical.cpu_us, one.cpu_range_us));
            let ratio = format!("{:.2}", typical.cpu_us / standings.ours().cpu_us);
            let mut cells = vec![std::mem::take(&mut first_cell), one.name.clone(), cpu, ratio];
            cells.extend([typical.per_second.round(), standings.offered].map(number));
            cells.extend(typical.latency_ms.map(number));
            cells.push(number((typical.memory_bytes / MIB).ceil()));
            self.add(CONTESTS, &cells);
        }
    }

    pub fn visits(&mut self, title: &str, costs: &[VisitCost]) {
        let mut first_cell = title.to_owned();
        for one in costs.iter().filter(|one| one.role != Role::Before) {
            let (cpu, ratio) = (with_range(one.cpu_us, one.cpu_range_us), one.cpu_us / costs[0].cpu_us);
            let mut cells = vec![std::mem::take(&mut first_cell), one.name.into(), cpu, format!("{ratio:.2}")];
            cells.push(one.key_exchange.clone());
            cells.extend(
                [one.handshakes.into(), one.requests.into(), one.bytes_down / 1e3, one.bytes_up / 1e3].map(number),
            );
            cells.push(number(one.memory_bytes / 1024.0));
            self.add(VISITS, &cells);
        }
    }

    pub fn crowds(&mut self, outcomes: &[CrowdOutcome]) {
        for one in outcomes {
            let mut cells = vec![one.origin.into(), one.server.into()];
            cells.extend([one.holder_p95_s, one.holder_p50, one.holder_p99, one.admitted_p95_s].map(number));
            cells.extend([one.failed_percent, one.busy_percent].map(|percent| number(percent) + "%"));
            cells.extend([one.let_in_a_second, one.out_of_order_s].map(number));
            self.add(CROWDS, &cells);
        }
    }

    pub fn calm(&mut self, origin: &str, refused: usize, p95_s: f64, direct_p95_s: f64) {
        self.add(CALM, &[origin.into(), count(refused), number(p95_s), number(direct_p95_s)]);
    }

    /// A million of these visits, one for each buyer.
    pub fn project_sale(&mut self, what: &str, cost: &VisitCost) {
        let (buyers, seconds) = (1e6, 60.0);
        let cpu_s = cost.cpu_us * buyers / 1e6;
        let gigabits = cost.bytes_down * buyers * 8.0 / 1e9;
        let gib = cost.memory_bytes * buyers / MIB / 1024.0;
        let figures = [cpu_s, (cpu_s / seconds).ceil(), gigabits / seconds, gib].map(number);
        self.add(SALE, &[&[what.to_owned()][..], &figures].concat());
    }

    /// `unit` follows the number as it is given.
    pub fn figure(&mut self, what: &str, value: f64, unit: &str) {
        self.add(FIGURES, &[format!("`{}`", self.row), what.into(), number(value) + unit]);
    }

    /// A figure that the README shows too.
    pub fn headline_figure(&mut self, what: &str, value: f64, unit: &str) {
        self.figure(what, value, unit);
        self.headlines.figures += &markdown(&[what.into(), number(value) + unit]);
    }

    pub fn lead(&mut self, what: &str, standings: &Standings) {
        let costs: Vec<_> = standings.all.iter().map(|one| (&*one.name, one.role, one.typical.cpu_us)).collect();
        self.compare(what, &costs, standings.is_headline);
    }

    /// `costs` has each server's name, role and CPU, Dropgate's first. The README shows every row that Dropgate loses.
    pub fn compare(&mut self, what: &str, costs: &[(&str, Role, f64)], is_headline: bool) {
        let least = |role: Role, name: &str| {
            costs.iter().filter(|one| one.1 == role && one.0.starts_with(name)).map(|one| one.2).reduce(f64::min)
        };
        let ours = costs[0].2;
        if let Some(peer) = least(Role::Peer, "") {
            let [nginx, haproxy] = ["nginx", "HAProxy"].map(|name| least(Role::Peer, name).map(number));
            let lead = format!("{:.2}×", peer / ours);
            let cells = [what.into(), number(ours), nginx.unwrap_or_default(), haproxy.unwrap_or_default(), lead];
            self.add(LEADS, &cells);
            if is_headline || peer < ours {
                self.headlines.leads += &markdown(&cells);
            }
        }
        if let Some(earlier) = least(Role::Before, "") {
            let ratio = format!("{:.2}×", ours / earlier);
            self.add(EARLIER, &[format!("`{}`", self.row), what.into(), number(ours), number(earlier), ratio]);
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
        self.add(FIGURES, &[format!("`{}`", self.row), cause, "**failed**".into()]);
    }

    fn table(&self, title: &str, heading: &str) -> String {
        let lines: String = self.lines.iter().filter(|line| line.0 == heading).map(|line| &*line.1).collect();
        if lines.is_empty() { String::new() } else { format!("\n## {title}\n\n{heading}\n{lines}") }
    }

    pub fn save(&self, options: &Options) -> Result<()> {
        let (date, machine) = (&jiff::Timestamp::now().to_string()[..10], machine::describe());
        let peers = if options.alone { "no peers" } else { subjects::peer_versions() };
        let run = format!("One run on {date} ({machine}), beside {peers}.\n");
        let tables = [
            ("Beside the peers", LEADS),
            ("Single figures", FIGURES),
            (&format!("A buyer's visit, as Chromium {} makes it", RECORDING.chromium), VISITS),
            ("A crowd on the shop's own pages", CROWDS),
            ("A shop below its capacity", CALM),
            ("A whole sale: a projection from the visit", SALE),
            ("Cores: a projection from single requests", PROJECTION),
            ("Every contest", CONTESTS),
        ];
        let tables = tables.map(|(title, heading)| self.table(title, heading)).concat();
        let intro = "The benchmark writes this file. [Performance](../performance.md) gives its method.";
        let whole = format!("# Benchmark results\n\n{intro}\n\n{run}{tables}");
        write(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench.md"), &whole)?;
        if options.publish {
            write(Path::new(RESULTS_FILE), &whole)?;
            let Headlines { leads, figures } = &self.headlines;
            let headlines = format!("\n{LEADS}\n{leads}\n{HEADLINE_FIGURES}\n{figures}\n{run}\n");
            PAGES_WITH_HEADLINES.iter().try_for_each(|page| replace_between_marks(page, &headlines))?;
        }
        Ok(())
    }

    pub fn finish(&self) -> ExitCode {
        let tables = [("Beside the peers", LEADS), ("Single figures", FIGURES), ("Beside `--before`", EARLIER)];
        let summary = tables.map(|(title, heading)| self.table(title, heading)).concat();
        println!("{summary}\nSaved in {}/bench.md", env!("CARGO_TARGET_TMPDIR"));
        if self.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

fn write(file: &Path, text: &str) -> Result<()> {
    file.parent().map(fs::create_dir_all).transpose()?;
    Ok(fs::write(file, text)?)
}

fn replace_between_marks(page: &str, new: &str) -> Result<()> {
    let text = fs::read_to_string(page)?;
    let Some(((before, _), (_, after))) = text.split_once(MARKS[0]).zip(text.split_once(MARKS[1])) else {
        anyhow::bail!("{page} lacks {MARKS:?}");
    };
    Ok(fs::write(page, [before, MARKS[0], new, MARKS[1], after].concat())?)
}
