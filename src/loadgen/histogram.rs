//! Latencies in constant memory, to within 1%.

use std::time::Duration;

const LONGEST_MICROS: u64 = 3_600_000_000;
const SIGNIFICANT_DIGITS: u8 = 2;

#[derive(Clone, Debug)]
pub struct Histogram {
    micros: hdrhistogram::Histogram<u64>,
}

impl Default for Histogram {
    fn default() -> Self {
        let micros = hdrhistogram::Histogram::new_with_max(LONGEST_MICROS, SIGNIFICANT_DIGITS);
        Self { micros: micros.expect("the bounds are constants") }
    }
}

impl Histogram {
    /// A latency of more than an hour counts as about an hour.
    pub fn record(&mut self, latency: Duration) {
        self.micros.saturating_record(u64::try_from(latency.as_micros()).unwrap_or(u64::MAX));
    }

    pub fn count(&self) -> u64 {
        self.micros.len()
    }

    /// The latency that `share` (0 to 1) of the records do not exceed, rounded up. Zero without records.
    pub fn quantile(&self, share: f64) -> Duration {
        Duration::from_micros(self.micros.value_at_quantile(share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_reply_in_a_hundred_shows_only_above_p99() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.quantile(0.5), Duration::ZERO);
        (0..99).for_each(|_| histogram.record(Duration::from_micros(10)));
        histogram.record(Duration::MAX);
        assert_eq!(histogram.quantile(0.99), Duration::from_micros(10));
        assert!(histogram.quantile(0.999) >= Duration::from_secs(3600));
    }
}
