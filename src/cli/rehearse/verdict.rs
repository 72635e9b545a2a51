//! What a rehearsal found, and whether that is a pass.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::needs::Needs;
use crate::config::Sale;
use crate::loadgen::{Crowd, CrowdTally, NO_REPLY};

const SLOWEST_P99_MS: f64 = 1000.0;
const MOST_ERRORS: f64 = 0.01;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Payments {
    pub accepted: u64,
    pub refused: u64,
}

#[derive(Deserialize)]
pub struct AuditTotals {
    ok: bool,
    problems: Vec<String>,
    products: Vec<Units>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
struct Units {
    stock: u64,
    /// Below zero only when the audit fails.
    available: i64,
    queued: u64,
    held: u64,
    paid: u64,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

#[derive(Serialize)]
struct Check {
    what: &'static str,
    ok: bool,
}

#[derive(Serialize)]
pub struct RehearsalResult {
    sale: String,
    users: u32,
    bots: u32,
    unfinished: u32,
    seconds: f64,
    requests: u64,
    codes: BTreeMap<CompactString, u64>,
    latency_ms: Latency,
    orders: u64,
    bot_orders: usize,
    payments: Payments,
    units: Units,
    problems: Vec<String>,
    needs: Needs,
    checks: Vec<Check>,
    pub pass: bool,
}

impl RehearsalResult {
    pub fn new(
        sale: &Sale,
        crowd: &Crowd,
        tally: &CrowdTally,
        payments: Payments,
        audit: AuditTotals,
        needs: Needs,
    ) -> Self {
        let sum = |field: fn(&Units) -> u64| audit.products.iter().map(field).sum();
        let units = Units {
            stock: sum(|units| units.stock),
            available: audit.products.iter().map(|units| units.available).sum(),
            queued: sum(|units| units.queued),
            held: sum(|units| units.held),
            paid: sum(|units| units.paid),
        };
        let ms = |share| tally.latency.quantile(share).as_micros() as f64 / 1000.0;
        let latency_ms = Latency { p50: ms(0.5), p99: ms(0.99), p999: ms(0.999), max: ms(1.0) };
        let replies = |code: &str| tally.codes.get(code).copied().unwrap_or(0);
        let (requests, orders, taken) = (tally.latency.count(), tally.wins.len() as u64, units.held + units.paid);
        let distinct = tally.wins.iter().map(|win| &win.order).collect::<HashSet<_>>().len() == tally.wins.len();
        // In a rehearsal that outlasts `pay_within`, unpaid orders have expired and their units may have sold again.
        let expired = crate::domain::time::millis(tally.elapsed) >= sale.terms.pay_within;
        let recorded = units.paid == payments.accepted && if expired { taken <= orders } else { taken == orders };
        // The random drop and the global limit may turn a small crowd away with stock left.
        let sold = orders >= demand_met(sale, crowd) || (replies("try_again") > 0 && orders > 0);
        let errors = replies("unavailable") + replies(NO_REPLY);

        let checks = [
            ("every buyer finished in time", tally.unfinished == 0),
            ("the audit is clean and nothing is oversold", audit.ok && taken <= units.stock),
            ("the ledger has each confirmed order once", distinct && recorded),
            ("no unit is left that a buyer wanted", sold),
            ("every payment was accepted", payments.refused == 0),
            ("99% of replies came within a second", latency_ms.p99 <= SLOWEST_P99_MS),
            ("at most 1% of requests got a 503 or no reply", errors as f64 <= requests as f64 * MOST_ERRORS),
        ];
        Self {
            sale: sale.id.to_string(),
            users: crowd.people,
            bots: crowd.bots,
            unfinished: tally.unfinished,
            seconds: tally.elapsed.as_millis() as f64 / 1000.0,
            requests,
            codes: tally.codes.clone(),
            latency_ms,
            orders,
            bot_orders: tally.wins.iter().filter(|win| win.bot).count(),
            payments,
            units,
            problems: audit.problems,
            needs,
            pass: checks.iter().all(|(_, ok)| *ok),
            checks: checks.into_iter().map(|(what, ok)| Check { what, ok }).collect(),
        }
    }
}

/// Units that sell if each account gets the product it wants, while stock lasts.
fn demand_met(sale: &Sale, crowd: &Crowd) -> u64 {
    let (accounts, wanted) = (u64::from(crowd.people + crowd.bots), crowd.goals.len() as u64);
    let products = sale.catalogue.products().iter().zip(0..wanted);
    products.map(|(product, nth)| (accounts - nth).div_ceil(wanted).min(product.stock.into())).sum()
}

impl fmt::Display for RehearsalResult {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sale, users, bots, seconds, requests, orders, bot_orders, .. } = self;
        let rate = *requests as f64 / seconds.max(0.001);
        writeln!(
            out,
            "{sale}: {users} users and {bots} bots sent {requests} requests in {seconds:.1} s ({rate:.0} a second)\n"
        )?;
        let mut funnel: Vec<_> = self.codes.iter().collect();
        funnel.sort_by_key(|(_, replies)| std::cmp::Reverse(**replies));
        for (code, replies) in funnel {
            writeln!(out, "  {code:<20}{replies:>10}{:>8.2}%", *replies as f64 * 100.0 / *requests as f64)?;
        }
        let Latency { p50, p99, p999, max } = self.latency_ms;
        let Units { stock, available, queued, held, paid } = self.units;
        writeln!(out, "\nLatency  p50 {p50:.1} ms, p99 {p99:.1} ms, p99.9 {p999:.1} ms, slowest {max:.1} ms")?;
        writeln!(out, "Orders   {orders}, of which bots won {bot_orders}")?;
        writeln!(out, "Audit    stock {stock}: {available} available, {queued} queued, {held} held, {paid} paid")?;
        self.problems.iter().try_for_each(|problem| writeln!(out, "         {problem}"))?;
        writeln!(out)?;
        for Check { what, ok } in &self.checks {
            writeln!(out, "  {:<8}{what}", if *ok { "ok" } else { "FAILED" })?;
        }
        writeln!(out, "\n{}", self.needs)?;
        write!(out, "\n{}", if self.pass { "PASS" } else { "FAIL" })
    }
}
