//! The waiting room's order. A visitor's position is the second of their arrival and a random part of it, in
//! microseconds. So counts for each second are enough to move a frontier past any number of them.

use std::collections::BTreeMap;

pub const SECOND_US: u64 = 1_000_000;
/// A summary keeps this many seconds as they are, and puts the later ones in as many groups.
const EXACT_SECONDS: usize = 128;

/// Unix seconds with their numbers of arrivals, in order.
pub type Counts = Vec<(u64, u64)>;

/// Of bounded size. Only the estimate of a far place suffers.
pub fn summarise(arrivals: &BTreeMap<u64, u64>) -> Counts {
    let mut counts: Counts = arrivals.iter().map(|(second, count)| (*second, *count)).collect();
    let later = counts.split_off(counts.len().min(EXACT_SECONDS));
    let groups = later.chunks(later.len().div_ceil(EXACT_SECONDS).max(1));
    counts.extend(groups.map(|group| (group[group.len() / 2].0, group.iter().map(|(_, count)| count).sum())));
    counts
}

/// Everyone who is still ahead of the frontier, on any gateway.
#[derive(Default)]
pub struct WaitingLine {
    pub frontier_us: u64,
    /// Each second, its arrivals, and the arrivals of the seconds before it.
    seconds: Vec<(u64, u64, u64)>,
}

impl WaitingLine {
    pub fn new(frontier_us: u64, counts: impl Iterator<Item = (u64, u64)>) -> WaitingLine {
        let mut merged = BTreeMap::<u64, u64>::new();
        for (second, count) in counts.filter(|(second, count)| *second >= frontier_us / SECOND_US && *count > 0) {
            *merged.entry(second).or_default() += count;
        }
        let mut total = 0;
        let with_earlier = |(second, count)| {
            total += count;
            (second, count, total - count)
        };
        WaitingLine { frontier_us, seconds: merged.into_iter().map(with_earlier).collect() }
    }

    /// About how many arrived before this position, whether or not the frontier has passed them.
    fn count_before(&self, position_us: u64) -> f64 {
        let started = self.seconds.partition_point(|(second, ..)| second * SECOND_US <= position_us);
        self.seconds[..started].last().map_or(0.0, |(second, count, earlier)| {
            let part = ((position_us - second * SECOND_US) as f64 / SECOND_US as f64).min(1.0);
            *earlier as f64 + *count as f64 * part
        })
    }

    /// About how many wait ahead of this position.
    pub fn ahead_of(&self, position_us: u64) -> f64 {
        (self.count_before(position_us) - self.count_before(self.frontier_us)).max(0.0)
    }

    pub fn waiting(&self) -> f64 {
        self.ahead_of(u64::MAX)
    }

    /// Moves the frontier past `visitors`. A second that is not over can gain arrivals, so it is passed whole or not at all.
    /// One that has not begun must wait, or the frontier would run ahead of the clock and then stall.
    pub fn advance(&mut self, mut visitors: f64, now_us: u64) {
        for (second, count, _) in self.seconds.iter().take_while(|(second, ..)| second * SECOND_US <= now_us) {
            let (start_us, end_us) = (self.frontier_us.max(second * SECOND_US), (second + 1) * SECOND_US);
            let per_us = *count as f64 / SECOND_US as f64;
            let left = per_us * end_us.saturating_sub(start_us) as f64;
            if visitors < left {
                if now_us >= end_us {
                    self.frontier_us = start_us + (visitors / per_us) as u64;
                }
                return;
            }
            (self.frontier_us, visitors) = (self.frontier_us.max(end_us), visitors - left);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frontier_stays_within_a_second_of_the_clock() {
        let mut frontier_us = 0_u64;
        for now_us in (10..40).map(|tick| tick * SECOND_US / 10) {
            let place = (now_us / SECOND_US).max(frontier_us.div_ceil(SECOND_US));
            let mut line = WaitingLine::new(frontier_us, [(place, 1)].into_iter());
            line.advance(10.0, now_us);
            frontier_us = line.frontier_us;
            assert!((now_us..=now_us + SECOND_US).contains(&frontier_us));
        }
    }

    #[test]
    fn frontier_passes_about_as_many_as_asked_and_ends_past_everyone() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let seconds: Vec<u64> = (0..rng.usize(1..400)).map(|_| rng.u64(1000..5000)).collect();
            let position =
                |rng: &mut fastrand::Rng| seconds[rng.usize(..seconds.len())] * SECOND_US + rng.u64(..SECOND_US);
            let positions: Vec<u64> = (0..10_000).map(|_| position(&mut rng)).collect();
            let mut arrivals = BTreeMap::new();
            positions.iter().for_each(|position| *arrivals.entry(position / SECOND_US).or_default() += 1);
            let mut frontier_us = 0;
            for step in 1..=101 {
                arrivals = arrivals.split_off(&(frontier_us / SECOND_US));
                let summary = summarise(&arrivals);
                assert!(summary.len() <= 2 * EXACT_SECONDS);
                let mut line = WaitingLine::new(frontier_us, summary.into_iter());
                line.advance(100.0, u64::MAX);
                frontier_us = line.frontier_us;
                let passed = positions.iter().filter(|position| **position < frontier_us).count();
                assert!(passed.abs_diff(100 * step) < 200, "seed {seed}: {passed} after {step} steps");
                assert!((line.waiting() - (10_000 - passed) as f64).abs() < 200.0);
            }
            assert!(positions.iter().all(|position| *position < frontier_us));
        }
    }
}
