//! The waiting room's order.
//!
//! A place is a second, and an index among those that one gateway gave in that second. So counts for each second are
//! enough to move a frontier past any number of visitors, and a visitor causes no write.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

/// A summary keeps this many seconds as they are, and puts the later ones in as many groups.
const EXACT_SECONDS: usize = 128;

/// Unix seconds with their numbers of arrivals, in order.
pub type Arrivals = Vec<(u64, u64)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub second: u64,
    pub index: u64,
    /// What the visitor was first told. They are never told a higher number.
    pub first_number: u64,
}

/// Every place before it has been called.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Frontier {
    pub second: u64,
    pub index: f64,
}

struct Second {
    second: u64,
    /// The arrivals of all earlier seconds.
    earlier: u64,
    by_gateway: Vec<u64>,
}

#[derive(Default)]
pub struct Line {
    pub frontier: Frontier,
    own: BTreeMap<u64, u64>,
    /// The whole fleet's, as of the last tick.
    seconds: Vec<Second>,
    waiting: f64,
    /// Where the frontier has been during the last session.
    history: VecDeque<(u64, Frontier)>,
    /// A place before this was called a whole session ago, and is lost.
    expired: Frontier,
}

impl Place {
    fn end(self) -> Frontier {
        Frontier { second: self.second, index: (self.index + 1) as f64 }
    }
}

impl Line {
    pub fn waiting(&self) -> f64 {
        self.waiting
    }

    pub fn is_open(&self) -> bool {
        self.waiting > 1e-6
    }

    pub fn is_called(&self, place: Place) -> bool {
        place.end() <= self.frontier
    }

    pub fn has_expired(&self, place: Place) -> bool {
        place.end() <= self.expired
    }

    /// The place is never one that the frontier has reached.
    pub fn take_place(&mut self, now_second: u64, gateways: usize) -> Place {
        let second = now_second.max(self.frontier.second);
        let least = if second == self.frontier.second { self.frontier.index.ceil() as u64 } else { 0 };
        let count = self.own.entry(second).or_default();
        let index = least.max(*count);
        *count = index + 1;
        self.waiting += 1.0;
        // The other gateways' latest arrivals are not known yet, and are taken to be as many as ours.
        let unheard = (index - least) * (gateways as u64 - 1);
        Place { second, index, first_number: self.waiting.ceil() as u64 + unheard }
    }

    /// 1 for the next in line.
    pub fn number(&self, place: Place) -> u64 {
        let at = Frontier { second: place.second, index: place.index as f64 };
        let ahead = if at > self.frontier { self.count_before(at) - self.count_before(self.frontier) } else { 0.0 };
        (ahead.max(0.0).ceil() as u64 + 1).min(place.first_number)
    }

    fn count_before(&self, at: Frontier) -> f64 {
        let started = &self.seconds[..self.seconds.partition_point(|own| own.second <= at.second)];
        let Some(last) = started.last() else { return at.index };
        let up_to = |index: f64| last.by_gateway.iter().map(|count| index.min(*count as f64)).sum::<f64>();
        let within = if last.second == at.second { up_to(at.index).max(at.index) } else { up_to(f64::MAX) + at.index };
        last.earlier as f64 + within
    }

    /// Of bounded size. Only the number of a far place suffers.
    pub fn summary(&self) -> Arrivals {
        let mut arrivals: Arrivals = self.own.iter().map(|(second, count)| (*second, *count)).collect();
        let later = arrivals.split_off(arrivals.len().min(EXACT_SECONDS));
        let groups = later.chunks(later.len().div_ceil(EXACT_SECONDS).max(1));
        arrivals.extend(groups.map(|group| (group[0].0, group.iter().map(|(_, count)| count).sum())));
        arrivals
    }

    /// Calls the next `visitors`, among ours and those of the `others`.
    pub fn advance<'a>(&mut self, mut visitors: f64, others: impl Iterator<Item = &'a (u64, u64)>) {
        self.own = self.own.split_off(&self.frontier.second);
        let mut merged = BTreeMap::<u64, Vec<u64>>::new();
        for (second, count) in self.own.iter().map(|(second, count)| (*second, *count)).chain(others.copied()) {
            merged.entry(second).or_default().push(count);
        }
        let mut total = 0;
        self.seconds.clear();
        for (second, mut by_gateway) in merged.split_off(&self.frontier.second) {
            by_gateway.sort_unstable();
            let earlier = total;
            total += by_gateway.iter().sum::<u64>();
            self.seconds.push(Second { second, earlier, by_gateway });
        }
        for Second { second, by_gateway, .. } in &self.seconds {
            if visitors <= 0.0 {
                break;
            }
            let mut index = if *second == self.frontier.second { self.frontier.index } else { 0.0 };
            // Each step of the index calls one visitor of each gateway that still has any.
            for (shorter, count) in by_gateway.iter().enumerate() {
                let gateways = (by_gateway.len() - shorter) as f64;
                let wanted = (*count as f64 - index).max(0.0) * gateways;
                index = if wanted <= visitors { index.max(*count as f64) } else { index + visitors / gateways };
                visitors = (visitors - wanted).max(0.0);
            }
            self.frontier = Frontier { second: *second, index };
        }
        self.waiting = (total as f64 - self.count_before(self.frontier)).max(0.0);
    }

    /// Lets the places lapse that were called more than `session` seconds ago.
    pub fn expire(&mut self, now_second: u64, session: u64) {
        if self.history.back().is_none_or(|(at, _)| now_second > at + session / 100) {
            self.history.push_back((now_second, self.frontier));
        }
        while let Some((_, frontier)) = self.history.pop_front_if(|(at, _)| now_second > *at + session) {
            self.expired = frontier;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frontier_calls_as_many_as_asked_and_numbers_only_fall() {
        for seed in 0..30 {
            let (mut random, mut lines) = (fastrand::Rng::with_seed(seed), [(); 3].map(|()| Line::default()));
            let mut seconds: Vec<u64> = (0..1000).map(|_| 1000 + random.u64(..=seed * 3)).collect();
            seconds.sort_unstable();
            let mut take = |second: &u64| lines[random.usize(..3).min(random.usize(..3))].take_place(*second, 3);
            let places: Vec<_> = seconds.iter().map(&mut take).collect();
            let (others, line) = ([lines[1].summary(), lines[2].summary()].concat(), &mut lines[0]);
            let mut numbers = vec![u64::MAX; places.len()];
            for step in 1..=100 {
                line.advance(10.0, others.iter());
                let called = places.iter().filter(|place| line.is_called(**place)).count();
                assert!(called.abs_diff(10 * step) <= 3, "seed {seed}: {called} after {step} steps");
                for (place, number) in places.iter().zip(&mut numbers) {
                    assert!(line.number(*place) <= std::mem::replace(number, line.number(*place)), "seed {seed}");
                }
            }
            line.advance(1.0, others.iter());
            assert!(!line.is_open() && places.iter().all(|place| line.is_called(*place)));
        }
    }
}
