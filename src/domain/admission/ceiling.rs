//! A limit below the bound, for an origin that fails requests when it is full in place of queueing them.
//!
//! More failures than are usual at low load cut it to a little less than the origin works on. It then grows ever
//! faster, as TCP's CUBIC does. Times are in seconds of the wall clock, so that a fleet has one ceiling.

use serde::{Deserialize, Serialize};

use super::mean::Mean;

const CUT_TO: f64 = 0.87;
/// Every gateway has heard of a cut after this long. From then until it grows, the load is low.
const HEARD_AFTER: f64 = 1.0;
const GROWS_AFTER: f64 = 5.0;
/// By then it has grown a hundredfold.
const LIFTED_AFTER: f64 = 35.0;
/// Growth starts at this share, and doubles in this time. Each overshoot costs a few failures, so they stay near 1%.
const FIRST_STEP: f64 = 0.04;
const LEAST_STEP: f64 = 0.2;
const DOUBLES_IN: f64 = 2.5;
/// The recent share of failures is taken over about this long, and the usual one over this many requests.
const MEMORY: f64 = 3.0;
const USUAL_OVER: f64 = 1000.0;
/// The start of an overload may have been taken for usual, so a cut leaves the usual share only this weight.
const USUAL_KEPT: f64 = 5.0;
/// An outage says nothing of the origin's size, nor of its usual failures.
const OUTAGE_SHARE: f64 = 0.9;
const OUTAGE_RUN: u32 = 3;
/// Without a crowd, this many failures more are no sign of overload yet.
const CALM_FAILURES: f64 = 8.0;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
struct Cut {
    at: f64,
    limit: f64,
}

/// What one gateway, or the others, have seen.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Failures {
    recent: Mean,
    usual: Mean,
    latest_cut: Option<Cut>,
}

impl Failures {
    pub fn plus(self, other: Failures) -> Failures {
        let latest_cut = if other.latest_cut > self.latest_cut { other.latest_cut } else { self.latest_cut };
        Failures { recent: self.recent.plus(other.recent), usual: self.usual.plus(other.usual), latest_cut }
    }
}

#[derive(Default)]
pub struct Ceiling {
    /// For the whole fleet.
    pub limit: Option<f64>,
    pub own: Failures,
    others: Failures,
    failures_in_a_row: u32,
    now: f64,
}

impl Ceiling {
    fn age(&self) -> f64 {
        self.own.latest_cut.map_or(f64::INFINITY, |cut| self.now - cut.at)
    }

    pub fn is_low(&self) -> bool {
        (HEARD_AFTER..GROWS_AFTER).contains(&self.age())
    }

    pub fn count(&mut self, has_failed: bool, was_low: bool) {
        self.failures_in_a_row = if has_failed { self.failures_in_a_row.saturating_add(1) } else { 0 };
        self.own.recent.add(has_failed.into(), 1.0);
        if was_low && self.failures_in_a_row <= OUTAGE_RUN {
            self.own.usual.scale(1.0 - 1.0 / USUAL_OVER);
            self.own.usual.add(has_failed.into(), 1.0);
        }
    }

    /// The origin works on `working` requests of the fleet.
    pub fn cut_if_overloaded(&mut self, working: f64, is_crowded: bool) {
        let Failures { recent, usual, .. } = self.own.plus(self.others);
        let expected = usual.value() * recent.weight;
        // Half as many more, and four deviations of a count.
        let tolerated = 1.5 * expected + 4.0 * expected.sqrt() + if is_crowded { 0.0 } else { CALM_FAILURES };
        if recent.value() * recent.weight > tolerated && recent.value() < OUTAGE_SHARE && self.age() >= GROWS_AFTER {
            // The first cut is deeper. If it left the origin overloaded, its failures would be taken for usual.
            let limit = CUT_TO * working.min(self.limit.unwrap_or(CUT_TO * working));
            (self.limit, self.own.latest_cut) = (Some(limit), Some(Cut { at: self.now, limit }));
        }
    }

    pub fn tick(&mut self, others: Failures, elapsed: f64, now: f64) {
        // A cut by a gateway whose clock is ahead must not hold until that time.
        let news = others.latest_cut.filter(|cut| cut.at < now + MEMORY && Some(*cut) > self.own.latest_cut);
        (self.own.latest_cut, self.others, self.now) = (news.or(self.own.latest_cut), others, now);
        let age = self.age();
        self.own.recent.scale(if age < HEARD_AFTER { 0.0 } else { 1.0 - elapsed / MEMORY });
        if age < HEARD_AFTER {
            self.own.usual.scale((USUAL_KEPT / self.own.usual.weight).min(1.0));
        }
        let steps = ((age - GROWS_AFTER).max(0.0) / DOUBLES_IN).exp2() - 1.0;
        let grown = |cut: Cut| cut.limit + steps * (FIRST_STEP * cut.limit).max(LEAST_STEP);
        self.limit = self.own.latest_cut.filter(|_| age < LIFTED_AFTER).map(grown);
    }
}
