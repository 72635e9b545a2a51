//! How many visitors to call from the line each second.

use super::Admit;
use super::origin::LONG_QUEUE;

/// A called visitor may have left, or may make many calls. So the visitors called for each page that the origin has
/// room for double each second while little is queued, and fall as quickly while too much is and it grows.
const LEAST_PER_PAGE: f64 = 0.05;
const MOST_PER_PAGE: f64 = 10_000.0;
/// The wait that visitors are told goes by the pace of about this many seconds.
const ESTIMATE_OVER: f64 = 5.0;

pub struct Pace {
    per_page: f64,
    backlog: f64,
    own: f64,
    /// The fleet's.
    average: f64,
    /// With a fixed rate, when the next newcomer is due.
    next_newcomer: f64,
}

impl Default for Pace {
    fn default() -> Pace {
        Pace { per_page: 1.0, backlog: 0.0, own: 0.0, average: 0.0, next_newcomer: f64::MIN }
    }
}

impl Pace {
    pub fn own(&self) -> f64 {
        self.own
    }

    /// Returns the fleet's pace. `loads` has each crowded origin's pages a second, and its visitors' backlog in seconds.
    pub fn step(
        &mut self,
        admit: Admit,
        is_open: bool,
        loads: impl Iterator<Item = (f64, f64)>,
        others: impl Iterator<Item = f64>,
        elapsed: f64,
    ) -> f64 {
        let room = |(rate, backlog): &(f64, f64)| rate * (1.0 - backlog / LONG_QUEUE).max(0.0);
        let (rate, backlog) = loads.min_by(|a, b| room(a).total_cmp(&room(b))).unwrap_or((1.0, 0.0));
        let change = if backlog < LONG_QUEUE / 4.0 {
            elapsed
        } else {
            -elapsed * f64::from(backlog > LONG_QUEUE.max(self.backlog))
        };
        self.backlog = backlog;
        self.per_page =
            if is_open { (self.per_page * change.exp2()).clamp(LEAST_PER_PAGE, MOST_PER_PAGE) } else { 1.0 };
        self.own = self.per_page * room(&(rate, backlog));
        let (gateways, pace) = others.fold((1.0, self.own), |(gateways, pace), other| (gateways + 1.0, pace + other));
        self.average += (pace - self.average) * (elapsed / ESTIMATE_OVER).min(1.0);
        self.average = self.average.max(rate * gateways * self.per_page.min(1.0) / 4.0);
        match admit {
            Admit::Auto => pace,
            Admit::PerSecond(fixed) => {
                self.average = fixed;
                fixed
            }
            Admit::Off => 1e12,
        }
    }

    pub fn seconds_for(&self, visitors: u64) -> u64 {
        (visitors as f64 / self.average.max(1e-6)) as u64
    }

    /// While nobody waits, a fixed rate still holds, with a second's burst.
    pub fn has_room_for_newcomer(&self, admit: Admit, now: f64) -> bool {
        !matches!(admit, Admit::PerSecond(_)) || self.next_newcomer <= now
    }

    pub fn count_newcomer(&mut self, admit: Admit, gateways: usize, now: f64) {
        if let Admit::PerSecond(rate) = admit {
            let interval = gateways as f64 / rate;
            self.next_newcomer = self.next_newcomer.max(now - (1.0 - interval).max(0.0)) + interval;
        }
    }
}
