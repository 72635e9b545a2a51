//! Logging to standard error that never blocks its caller and cannot be made to flood.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{Level, Metadata, callsite::Identifier};
use tracing_subscriber::layer::{Context, Filter, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use super::metrics::METRICS;
use crate::clock;

const MOST_WAITING_LINES: usize = 16_384;
/// Each place in the code may warn this often in each window.
const MOST_WARNINGS: u32 = 10;
const WINDOW_NS: u64 = 10_000_000_000;
/// Pingora's messages quote raw requests, tokens included, so the edge reports its failures itself.
const SILENT: [&str; 5] = ["pingora", "h2", "sqlx", "rustls", "redis"];

enum LogMessage {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

static LINES: OnceLock<SyncSender<LogMessage>> = OnceLock::new();

static HUSHED: AtomicBool = AtomicBool::new(false);

/// Drops warnings from now on.
pub fn hush() {
    HUSHED.store(true, Relaxed);
}

pub fn init(as_json: bool) {
    let (lines, waiting) = mpsc::sync_channel(MOST_WAITING_LINES);
    if LINES.set(lines).is_err() {
        return;
    }
    std::thread::spawn(move || {
        for message in waiting {
            match message {
                LogMessage::Line(line) => _ = io::stderr().write_all(&line),
                LogMessage::Flush(done) => _ = done.send(()),
            }
        }
    });
    let layer = tracing_subscriber::fmt::layer().with_writer(|| LineWriter).with_ansi(io::stderr().is_terminal());
    let layer = match as_json {
        false => layer.with_target(false).boxed(),
        true => layer.json().flatten_event(true).boxed(),
    };
    let level = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let _ = tracing_subscriber::registry().with(level).with(layer.with_filter(Throttle::default())).try_init();
}

/// Waits a moment for what has been logged to be written.
pub fn flush() {
    let (done, wait) = mpsc::sync_channel(1);
    if LINES.get().is_some_and(|lines| lines.try_send(LogMessage::Flush(done)).is_ok()) {
        let _ = wait.recv_timeout(Duration::from_secs(1));
    }
}

/// Takes whole log lines: the formatter writes each in one call.
struct LineWriter;

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if LINES.get().is_none_or(|lines| lines.try_send(LogMessage::Line(line.into())).is_err()) {
            METRICS.log_dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// For each place that warns: its current window, and its lines in it.
#[derive(Default)]
struct Throttle(Mutex<foldhash::HashMap<Identifier, (u64, u32)>>);

impl<S> Filter<S> for Throttle {
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        !SILENT.iter().any(|library| metadata.target().starts_with(library))
    }

    fn event_enabled(&self, event: &tracing::Event<'_>, _: &Context<'_, S>) -> bool {
        if *event.metadata().level() != Level::WARN {
            return true;
        }
        if HUSHED.load(Relaxed) {
            return false;
        }
        // All background tasks warn from one place in `tasks`, which limits each task's lines itself.
        if event.metadata().target() == "dropgate::tasks" {
            return true;
        }
        let window = clock::steady_ns() / WINDOW_NS;
        let mut places = self.0.lock();
        let place = places.entry(event.metadata().callsite()).or_default();
        *place = (window, if place.0 == window { place.1.saturating_add(1) } else { 1 });
        if place.1 > MOST_WARNINGS {
            METRICS.log_dropped.inc();
        }
        place.1 <= MOST_WARNINGS
    }
}
