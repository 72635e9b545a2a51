//! How many connections fit in the memory budget.
//!
//! The allocator keeps freed memory for reuse, so resident memory need not fall when connections close. What matters
//! is whether it still rises. So the limit is cut only while memory is high and rising, and otherwise creeps back up.

/// Shares of the budget.
const HIGH: f64 = 0.85;
const CRITICAL: f64 = 0.92;
const RISE: f64 = 0.003;
const LEAST_CONNECTIONS: usize = 32;
const CRITICAL_FOR_NS: u64 = 500_000_000;
const RAISE_EVERY_NS: u64 = 200_000_000;

#[derive(Default)]
pub struct ConnectionLimit {
    /// `None` while memory is not short.
    limit: Option<usize>,
    /// The share in use at the last cut, or the least since then.
    mark: f64,
    /// While memory is critical, the limit creeps back no further than this. Each return to the old peak would add to it.
    ceiling: usize,
    changed_ns: u64,
    critical_until_ns: u64,
}

impl ConnectionLimit {
    /// `used` is the share of the budget that is resident.
    pub fn update(&mut self, used: f64, connections: usize, now_ns: u64) -> Option<usize> {
        self.mark = self.mark.min(used);
        if used >= HIGH && used > self.mark + RISE {
            let kept = if used >= CRITICAL { 0.8 } else { 0.98 };
            let now_open = connections.min(self.limit.unwrap_or(usize::MAX));
            self.limit = Some(((now_open as f64 * kept) as usize).max(LEAST_CONNECTIONS));
            (self.mark, self.changed_ns) = (used, now_ns);
            if used >= CRITICAL {
                self.ceiling = (now_open / 20 * 19).max(LEAST_CONNECTIONS);
                self.critical_until_ns = now_ns + CRITICAL_FOR_NS;
            }
        } else if now_ns >= self.changed_ns + RAISE_EVERY_NS {
            let most = |limit: usize| if used >= CRITICAL { self.ceiling.max(limit) } else { usize::MAX };
            let raised =
                self.limit.map(|limit| most(limit).min(limit + limit.div_ceil(if used < HIGH { 10 } else { 50 })));
            // A limit that is far from being reached says nothing any more.
            self.limit = raised.filter(|limit| *limit < 2 * connections.max(LEAST_CONNECTIONS));
            self.changed_ns = now_ns;
        }
        self.limit
    }

    /// Whether even open connections should start nothing that takes memory.
    pub fn is_critical(&self, now_ns: u64) -> bool {
        now_ns < self.critical_until_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_never_returned_stays_within_the_budget_and_stays_in_use() {
        for seed in 0..20 {
            let (mut rng, mut limit) = (fastrand::Rng::with_seed(seed), ConnectionLimit::default());
            let fitting = rng.usize(1000..100_000);
            let (mut connections, mut used) = (0, 0.0_f64);
            for tick in 0..3000 {
                let allowed = limit.update(used, connections, tick * 20_000_000).unwrap_or(usize::MAX);
                connections = (connections + rng.usize(..fitting / 50)).min(allowed);
                used = used.max(connections as f64 / fitting as f64);
            }
            assert!(used < 1.0 && connections > fitting / 2, "seed {seed}: {used}, {connections} of {fitting}");
        }
    }
}
