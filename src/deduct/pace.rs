//! How often a sale is polled: less once nothing is happening, as with most sales most of the time.

use std::time::{Duration, Instant};

const QUICK: Duration = Duration::from_millis(100);
/// Still soon enough for a change to reach every gateway within a second.
const SLOW: Duration = Duration::from_millis(400);
const SLOW_AFTER: Duration = Duration::from_secs(10);
/// A poller sleeps at least this long, however often it is woken.
const LEAST_REST: Duration = Duration::from_millis(10);

pub struct Pace {
    last_change: Instant,
}

impl Default for Pace {
    fn default() -> Pace {
        Pace { last_change: Instant::now() }
    }
}

impl Pace {
    pub fn quicken(&mut self) {
        self.last_change = Instant::now();
    }

    pub async fn rest(&self, wake: impl Future) {
        let tick = if self.last_change.elapsed() < SLOW_AFTER { QUICK } else { SLOW };
        tokio::time::sleep(LEAST_REST).await;
        let _ = tokio::time::timeout(tick - LEAST_REST, wake).await;
    }
}
