//! How many requests an origin is given at once: twice as many as it works on.
//!
//! By Little's law it works on its successful replies a second times their usual time, which is their time when
//! they meet no queue. TCP's BBR sizes its window so. Twice that keeps every worker busy, and lets the bound double
//! for as long as the origin keeps up. All times here are in seconds.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::ceiling::{Ceiling, Failures};
use super::mean::Mean;

const GAIN: f64 = 2.0;
/// A reply this quick is no wait for a person, so the origin may always have this much work.
const QUICK: f64 = 0.2;
/// Pages a second that an ordinary shop manages. Only a crowd can show that it manages fewer.
const ASSUMED_RATE: f64 = 50.0;
/// Without a crowd, bursts and slow paths may add this many slots a second, up to a second of the origin's work.
const SLACK_PER_SECOND: f64 = 30.0;
/// A rate is taken over this many replies, and then over the last seconds, so that a pause counts little.
const ROUND_REPLIES: f64 = 30.0;
const RATE_MEMORY: f64 = 3.0;
/// In a crowd, a part of each period runs at a part of the bound. The origin's queue empties, and shows the usual time.
const PROBE: f64 = 0.3;
const PROBE_LENGTH: f64 = 0.35;
const MEASURED: std::ops::Range<f64> = 0.12..0.26;
const LEAST_PROBE_PERIOD: f64 = 4.0;
/// With fewer requests than this at the origin, none has met a queue either.
const LOW_LOAD: usize = 4;
/// The usual time fades over a probe's period, down to the weight of a round. If pages have slowed, it fades at once.
const LEAST_PAGES_IF_SLOWED: f64 = 8.0;
/// The peak outlasts the time in which a slowdown shows.
const PEAK_MEMORY: f64 = 60.0;
const MOST: usize = 4096;

/// What a gateway measures of an origin. The fleet's is the sum, so all gateways arrive at one bound.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measures {
    gateways: usize,
    /// Successful pages a second.
    rate: f64,
    usual_time: Mean,
    failures: Failures,
    /// The mean number at the origin in the last moment. Those that it refuses are gone too soon to count.
    pub working: f64,
    /// The recent peak, as the others hear of it late.
    pub at_origin: f64,
    pub queued: usize,
}

impl Measures {
    pub fn plus(self, other: Measures) -> Measures {
        Measures {
            gateways: self.gateways + other.gateways,
            rate: self.rate + other.rate,
            usual_time: self.usual_time.plus(other.usual_time),
            failures: self.failures.plus(other.failures),
            working: self.working + other.working,
            at_origin: self.at_origin + other.at_origin,
            queued: self.queued + other.queued,
        }
    }

    fn demand(self) -> f64 {
        self.at_origin + (self.queued + self.gateways) as f64
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Calm,
    Crowded,
    /// Only the requests that are sent in its middle are measured, so that no full bound is before or behind them.
    Probing {
        is_measuring: bool,
    },
    /// The bound has fallen to half of its peak, so the usual time may be out of date. This probe lasts until it is not.
    Slowed,
}

#[derive(Default)]
pub struct Bound {
    pub own: Measures,
    pub others: Measures,
    /// Among the gateways, by name. Each rounds its part of the ceiling differently, so that the parts add up.
    pub rank: usize,
    phase: Phase,
    crowd_age: f64,
    /// This gateway's part of the fleet's bound.
    share: f64,
    /// The fleet's highest recent bound, once a crowd has shown the rate. Until then it is 0, and the rate is assumed.
    peak: f64,
    rounds: Rounds,
    /// The part of a page that each of about the last hundred successes was.
    page_share: f64,
    slack: f64,
    ceiling: Ceiling,
}

#[derive(Default)]
struct Rounds {
    start: f64,
    pages: f64,
    /// The end, the length and the rate of each in this crowd.
    recent: VecDeque<(f64, f64, f64)>,
}

impl Bound {
    pub fn new() -> Bound {
        Bound { own: Measures { gateways: 1, ..Measures::default() }, share: 1.0, page_share: 1.0, ..Bound::default() }
    }

    pub fn limit(&self) -> usize {
        let limit = match self.phase {
            Phase::Probing { .. } => (self.full() * PROBE).round(),
            Phase::Slowed => (self.peak * self.share * PROBE).ceil(),
            _ => (self.full() + self.slack).ceil(),
        };
        let gateways = (self.others.gateways + 1) as f64;
        let part = |ceiling: f64| 1.0 + (ceiling - gateways) * self.share + (self.rank as f64 + 0.5) / gateways;
        let ceiling = self.ceiling.limit.map_or(f64::MAX, part);
        (limit.min(ceiling) as usize).clamp(1, MOST)
    }

    fn full(&self) -> f64 {
        self.rate() * QUICK.max(GAIN * self.usual_time())
    }

    /// This gateway's part of the origin's pages a second.
    fn rate(&self) -> f64 {
        self.share * (self.own.rate + self.others.rate).max(if self.peak > 0.0 { 0.0 } else { ASSUMED_RATE })
    }

    /// The same with the replies from the origin's own cache.
    pub fn reply_rate(&self) -> f64 {
        self.rate() / self.page_share.max(0.01)
    }

    pub fn usual_time(&self) -> f64 {
        self.own.usual_time.plus(self.others.usual_time).value()
    }

    pub fn has_ceiling(&self) -> bool {
        self.ceiling.limit.is_some()
    }

    /// Whether a request that joins `load` others of ours will meet no queue at the origin.
    pub fn is_low(&self, load: usize) -> bool {
        match self.phase {
            _ if self.has_ceiling() => self.ceiling.is_low(),
            Phase::Probing { is_measuring } => is_measuring && load <= self.limit(),
            Phase::Slowed => load <= self.limit(),
            _ => load as f64 + self.others.at_origin < LOW_LOAD.max(self.others.gateways + 1) as f64,
        }
    }

    pub fn on_success(&mut self, seconds: f64, was_low: bool) {
        // One stall must not set the usual time.
        let seconds = seconds.min(1.0 + 8.0 * self.usual_time());
        // A quick reply, as from the origin's own cache, counts as that part of a page.
        let size = if self.usual_time() > 0.0 { seconds / self.usual_time() } else { 1.0 };
        // Below a ceiling the origin refuses nothing, but it may still queue.
        if was_low && !self.has_ceiling() {
            // The more replies are quick, the more a slow one may count, so that they cannot outweigh it.
            self.own.usual_time.add(seconds, size.min(1.0 / self.page_share));
        }
        let pages = size.min(1.0);
        self.rounds.pages += pages;
        self.page_share += (pages - self.page_share) * 0.01;
        self.ceiling.count(false, was_low);
    }

    pub fn on_failure(&mut self, was_low: bool) {
        self.ceiling.count(true, was_low);
        let fleet = self.own.plus(self.others);
        self.ceiling.cut_if_overloaded(fleet.working.max(fleet.rate * self.usual_time()), self.phase != Phase::Calm);
    }

    /// `is_waited_for` if requests have waited for slots that were in use. `wall` is the time of day, by which all
    /// gateways probe together.
    pub fn tick(&mut self, is_waited_for: bool, is_crowded: bool, elapsed: f64, now: f64, wall: f64) {
        let (usual_time, fleet) = (self.usual_time(), self.own.plus(self.others));
        // Long enough for the origin's queue to empty, and a power of two so that gateways agree on it.
        let period = LEAST_PROBE_PERIOD.max((usual_time * 8.0).log2().ceil().exp2());
        let has_slowed = 2.0 * self.full() < self.share * self.peak;
        let (fades_in, least) = if has_slowed { (1.0, LEAST_PAGES_IF_SLOWED) } else { (period, ROUND_REPLIES) };
        let least = least / fleet.gateways as f64 / self.own.usual_time.weight;
        self.own.usual_time.scale(0.25_f64.powf(elapsed / fades_in).max(least).min(1.0));

        self.ceiling.tick(self.others.failures, elapsed, wall);
        self.own.failures = self.ceiling.own;

        self.crowd_age = if is_crowded { self.crowd_age + elapsed } else { 0.0 };
        self.end_round(
            matches!(self.phase, Phase::Crowded | Phase::Slowed)
                && self.crowd_age > 1.0
                && (is_waited_for || fleet.queued > 0),
            now,
        );
        let may_probe = self.peak > 0.0 && self.crowd_age > RATE_MEMORY && !self.has_ceiling();
        self.phase = match wall % period / period {
            _ if !is_crowded => Phase::Calm,
            _ if has_slowed && !self.has_ceiling() => Phase::Slowed,
            part if may_probe && part < PROBE_LENGTH => Phase::Probing { is_measuring: MEASURED.contains(&part) },
            _ => Phase::Crowded,
        };
        let even = 1.0 / fleet.gateways as f64;
        if is_crowded {
            // Shares follow the requests that each gateway has, so that visitors wait equally long at each.
            self.share += (self.own.demand() / fleet.demand() - self.share) * elapsed / 2.0;
            (self.slack, self.peak) = (0.0, self.peak * (1.0 - elapsed / PEAK_MEMORY));
        } else {
            (self.share, self.peak) = (even.max(self.own.rate / (self.own.rate + self.others.rate)), 0.0);
            self.slack += if is_waited_for { SLACK_PER_SECOND * elapsed } else { 0.0 };
            self.slack = self.slack.min(self.rate());
        }
    }

    /// A round that did not use all of the bound can only raise the rate.
    fn end_round(&mut self, is_full: bool, now: f64) {
        let (length, usual_time) = (now - self.rounds.start, self.usual_time());
        if length < usual_time.max(QUICK) || (self.rounds.pages < ROUND_REPLIES && length < 1.0 + usual_time) {
            return;
        }
        let (rate, recent) = (std::mem::take(&mut self.rounds.pages) / length, &mut self.rounds.recent);
        self.rounds.start = now;
        recent.retain(|(end, ..)| self.crowd_age > 1.0 && now - end < RATE_MEMORY + GAIN * usual_time);
        recent.push_back((now, length, rate));
        let mut mean = Mean::default();
        recent.iter().for_each(|(_, length, rate)| mean.add(*rate, *length));
        // One round is partly luck, and the mean is slow to rise.
        let latest = rate * if self.crowd_age < RATE_MEMORY { 1.0 } else { 0.75 };
        self.own.rate = mean.value().max(latest).max(if is_full { 0.0 } else { self.own.rate });
        if is_full {
            self.peak = self.peak.max(f64::MIN_POSITIVE);
            self.peak = self.peak.max(self.full() / self.share);
        }
    }
}
