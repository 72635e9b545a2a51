//! When a domain may be tried again. A fleet shares this record, since an authority counts failures by account.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::time::Millis;

const HOUR: Millis = 3_600_000;
/// Let's Encrypt's bound for one domain.
const MOST_IN_AN_HOUR: usize = 5;
/// The second try is quick, because it uses the other kind of challenge.
const WAITS: [Millis; 5] = [2_000, 60_000, HOUR / 6, HOUR / 2, HOUR];

#[derive(Default, Serialize, Deserialize)]
pub struct Failures {
    /// From the authority's `Retry-After`.
    pub not_before: Millis,
    domains: BTreeMap<String, Streak>,
}

#[derive(Default, Serialize, Deserialize)]
struct Streak {
    count: usize,
    /// The times of the last few failures, oldest first.
    times: Vec<Millis>,
}

impl Failures {
    pub fn add(&mut self, domain: &str, now: Millis) {
        self.domains.retain(|_, streak| streak.times.last().is_some_and(|last| now - last < 24 * HOUR));
        let streak = self.domains.entry(domain.into()).or_default();
        streak.count += 1;
        streak.times.push(now);
        streak.times.drain(..streak.times.len().saturating_sub(MOST_IN_AN_HOUR));
    }

    pub fn clear(&mut self, domain: &str) {
        self.domains.remove(domain);
    }

    pub fn count(&self, domain: &str) -> usize {
        self.domains.get(domain).map_or(0, |streak| streak.count)
    }

    /// A reload may have removed the cause, so it ends our own wait, though not the authority's.
    pub fn next_try(&self, domain: &str, reloaded: Millis) -> Millis {
        let Some(Streak { count, times }) = self.domains.get(domain) else { return self.not_before };
        let wait = WAITS[count.saturating_sub(1).min(WAITS.len() - 1)];
        let own = times.last().filter(|last| **last >= reloaded).map(|last| last + wait);
        let allowed = times.first().filter(|_| times.len() >= MOST_IN_AN_HOUR).map(|first| first + HOUR);
        own.into_iter().chain(allowed).fold(self.not_before, Millis::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_hour_has_more_than_five_failures_however_often_the_fleet_reloads() {
        for seed in 0..50 {
            let (mut random, mut failures) = (fastrand::Rng::with_seed(seed), Failures::default());
            let (mut reloaded, mut tries) = (0, Vec::new());
            for now in (1_000..6 * HOUR).step_by(1_000) {
                if random.u64(..5_000) < seed * seed {
                    reloaded = now;
                }
                if failures.next_try("shop.test", reloaded) <= now {
                    failures.add("shop.test", now);
                    tries.push(now);
                }
            }
            assert!(tries.windows(6).all(|six| six[5] - six[0] >= HOUR), "{seed}: {tries:?}");
            assert!(tries.len() >= 10 && tries.windows(2).all(|two| two[1] - two[0] <= HOUR), "{seed}: {tries:?}");
        }
    }
}
