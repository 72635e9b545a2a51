//! A limit below the bound, for an origin that fails requests when it is full in place of queueing them. Times are in seconds.

use super::mean::Mean;

/// One request more is tried after this long, and ten usual times. Each try costs a failure, so they stay under 1%.
const BEFORE_TRY: f64 = 6.0;
/// While tries succeed they double, as soon as the other gateways could have reported a failure.
const BETWEEN_TRIES: f64 = 1.5;
/// The share of failures is taken over about this long.
const MEMORY: f64 = 3.0;
/// The usual share follows it by this much a second, so that a burst does not move it.
const DRIFT: f64 = 0.005;
/// After this many cuts in a row have not stopped the failures, they count towards the usual share.
const CUTS_IN_VAIN: u32 = 5;
/// Without a crowd, this many failures more are no sign of overload yet.
const CALM_FAILURES: f64 = 5.0;

#[derive(Default)]
pub struct Ceiling {
    pub limit: Option<usize>,
    step: usize,
    cuts: u32,
    next_try: f64,
    failures: Mean,
    usual_failures: f64,
    since_success: f64,
    /// It has failed requests for being full until this time.
    refusing_until: f64,
}

impl Ceiling {
    pub fn is_refusing(&self, now: f64) -> bool {
        now < self.refusing_until
    }

    pub fn on_success(&mut self) {
        self.failures.add(0.0, 1.0);
        self.since_success = 0.0;
    }

    /// Returns whether it is a sign of overload. Failures that go on whatever the load are not.
    pub fn on_failure(&mut self, is_crowded: bool, now: f64) -> bool {
        self.failures.add(1.0, 1.0);
        let expected = self.usual_failures * self.failures.weight;
        let tolerated = 2.0 * expected + 4.0 * expected.sqrt() + if is_crowded { 0.0 } else { CALM_FAILURES };
        let is_overload = self.failures.value() * self.failures.weight > tolerated;
        if is_overload {
            (self.cuts, self.refusing_until) = (self.cuts.saturating_add(1), now + 1.0);
        }
        is_overload
    }

    /// A gateway that has less than its share waits for less than a whole `turn`, and so tries first.
    pub fn lower(&mut self, limit: usize, usual_time: f64, turn: f64, now: f64) {
        self.limit = Some(limit.clamp(1, self.limit.unwrap_or(usize::MAX)));
        (self.step, self.next_try) = (1, now + (BEFORE_TRY + 10.0 * usual_time) * turn);
    }

    /// It is lifted once it has passed `bound`. `may_try` only if the request would be used.
    pub fn tick(&mut self, bound: f64, usual_time: f64, may_try: bool, elapsed: f64, now: f64) {
        self.failures.scale(1.0 - elapsed / MEMORY);
        let may_rise = self.limit.is_none() || (self.cuts > CUTS_IN_VAIN && self.is_refusing(now));
        let step = DRIFT * elapsed;
        self.usual_failures +=
            (self.failures.value() - self.usual_failures).clamp(-step, if may_rise { step } else { 0.0 });
        self.since_success += elapsed;
        let pause = BETWEEN_TRIES + 2.0 * usual_time;
        if self.since_success > pause {
            // An outage does not say how many requests the origin takes.
            (self.limit, self.failures) = (None, Mean::default());
        } else if may_try && now >= self.next_try {
            self.limit =
                self.limit.filter(|limit| self.step < 4 || (*limit as f64) < bound).map(|limit| limit + self.step);
            (self.step, self.cuts, self.next_try) = (self.step.saturating_mul(2), 0, now + pause);
        }
    }
}
