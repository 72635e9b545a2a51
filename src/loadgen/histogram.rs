//! Latencies in constant memory, to within about 3%.

use std::time::Duration;

/// Each doubling of microseconds is cut into 2^5 buckets.
const FINE_BITS: u32 = 5;
const BUCKETS: usize = ((u32::BITS - FINE_BITS + 1) << FINE_BITS) as usize;

#[derive(Clone, Debug)]
pub struct Histogram {
    counts: Vec<u64>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: vec![0; BUCKETS] }
    }
}

impl Histogram {
    pub fn record(&mut self, latency: Duration) {
        let micros = u32::try_from(latency.as_micros()).unwrap_or(u32::MAX);
        let shift = (micros | 1).ilog2().saturating_sub(FINE_BITS);
        self.counts[((shift << FINE_BITS) + (micros >> shift)) as usize] += 1;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The latency that `share` (0 to 1) of the records do not exceed, rounded up. Zero without records.
    pub fn quantile(&self, share: f64) -> Duration {
        let rank = ((self.count() as f64 * share).ceil() as u64).max(1);
        let mut seen = 0;
        let bucket = self.counts.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        let bucket = bucket.unwrap_or_default() as u64;
        let shift = (bucket >> FINE_BITS).saturating_sub(1);
        Duration::from_micros(((bucket - (shift << FINE_BITS) + 1) << shift) - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_never_below_the_truth_nor_far_above() {
        for micros in (0..5000).chain([1 << 20, 123_456_789, u64::from(u32::MAX)]) {
            let mut histogram = Histogram::default();
            histogram.record(Duration::from_micros(micros));
            let read = histogram.quantile(0.5).as_micros() as u64;
            assert!((micros..=micros + micros / 32).contains(&read), "{micros} read as {read}");
        }
    }

    #[test]
    fn one_slow_reply_in_a_hundred_shows_only_above_p99() {
        let mut histogram = Histogram::default();
        (0..99).for_each(|_| histogram.record(Duration::from_micros(10)));
        histogram.record(Duration::from_secs(1));
        assert_eq!(histogram.quantile(0.99), Duration::from_micros(10));
        assert!(histogram.quantile(0.999) >= Duration::from_secs(1));
    }
}
