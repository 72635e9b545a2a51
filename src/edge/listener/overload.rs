//! Keeps the process within `bounds.memory`, by giving way in steps as it fills.
//!
//! 1. HTTP/2 connections that only poll are ended, and get HTTP/1.1 when they resume. That is a fifth of the memory.
//! 2. The connections that have been idle longest are closed, and then those that have been busy longest.
//! 3. New connections are refused, and so is new work on open ones.
//!
//! A connection on which a buyer has been shown a held order is left alone.

use std::sync::Arc;
use std::time::Duration;

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;
use rustix::process::{Resource, getrlimit};

use super::accept::ThreadHandle;
use crate::clock;
use crate::domain::memory::ConnectionLimit;
use crate::edge::Gateway;
use crate::edge::connections::Pressure;
use crate::telemetry::metrics::METRICS;

/// Measured, for an idle connection after a page's load.
const BYTES_PER_HTTP2: usize = 52 << 10;
/// Shares of the budget that HTTP/2 connections may take: while they only poll, and at all.
const FOR_POLLING_HTTP2: f64 = 0.1;
const FOR_HTTP2: f64 = 0.2;
const HALF_FULL: f64 = 0.5;
/// Browsers that were sent away come back at their next poll, and must not be given HTTP/2 again.
const HTTP1_FOR_NS: u64 = 120_000_000_000;
const SHED_EVERY_NS: u64 = 500_000_000;
const CALM_TICK: Duration = Duration::from_millis(100);
const BUSY_TICK: Duration = Duration::from_millis(20);
/// Idle connections get this long to make room before busy ones are closed.
const IDLE_FIRST_NS: u64 = 80_000_000;

pub async fn watch(gateway: &'static Gateway, threads: Arc<[&'static ThreadHandle]>) {
    let (connections, mut limit) = (&gateway.connections, ConnectionLimit::default());
    let (mut short_until_ns, mut shed_ns, mut had_room_ns) = (0, 0, 0);
    let address_space = getrlimit(Resource::As).current.map_or(f64::INFINITY, |bytes| bytes as f64);
    let usual_purge_delay = mimalloc::option_get(PURGE_DELAY);
    loop {
        let (budget, now_ns) = (gateway.rules.load().config.memory as f64, clock::steady_ns());
        let ((resident, mapped), open) = (resident_and_mapped_bytes(), connections.count());
        let used = (resident / budget).max(mapped / address_space);
        let http2_share = (connections.http2.count() * BYTES_PER_HTTP2) as f64 / budget;
        if http2_share > FOR_POLLING_HTTP2 || used > HALF_FULL {
            short_until_ns = now_ns + HTTP1_FOR_NS;
        }
        // The allocator keeps freed memory for a second, and large bodies can free half of the budget in that time.
        mimalloc::option_set(PURGE_DELAY, if used > HALF_FULL { 0 } else { usual_purge_delay });
        let most = limit.update(used, open, now_ns);
        let pressure = match most {
            _ if limit.is_critical(now_ns) => Pressure::Critical,
            Some(_) => Pressure::Full,
            None if now_ns < short_until_ns => Pressure::Short,
            None => Pressure::None,
        };
        connections.set_pressure(pressure, most, (budget * FOR_HTTP2) as usize / BYTES_PER_HTTP2);
        METRICS.memory_pressure.set(pressure as i64);
        if pressure != Pressure::None && now_ns >= shed_ns + SHED_EVERY_NS {
            shed_ns = now_ns;
            threads.iter().for_each(|thread| thread.worker.http2_notice.notify_waiters());
        }
        // A little room is kept free, so that a holder can still connect.
        let excess = most.map_or(0, |most| open.saturating_sub(most - most.div_ceil(20)));
        had_room_ns = if excess == 0 { now_ns } else { had_room_ns };
        let includes_busy = pressure == Pressure::Critical || now_ns >= had_room_ns + IDLE_FIRST_NS;
        threads.iter().for_each(|thread| thread.worker.evictions.order(excess.div_ceil(threads.len()), includes_busy));
        tokio::time::sleep(if open == 0 { CALM_TICK } else { BUSY_TICK }).await;
    }
}

fn resident_and_mapped_bytes() -> (f64, f64) {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = |at: usize| statm.split(' ').nth(at).and_then(|pages| pages.parse::<f64>().ok()).unwrap_or(0.0);
    let page = rustix::param::page_size() as f64;
    // Pages of files, such as the program's own, do not count: the kernel can drop them.
    ((pages(1) - pages(2)) * page, pages(0) * page)
}
