//! How often a sale is polled: less once nothing is happening, as with most sales most of the time.

use std::time::{Duration, Instant};

const QUICK: Duration = Duration::from_millis(100);
/// Still soon enough for any news to reach every gateway within a second.
const SLOW: Duration = Duration::from_millis(400);
const SLOW_AFTER: Duration = Duration::from_secs(10);
/// However often it is nudged, a poller rests this long.
const LEAST_REST: Duration = Duration::from_millis(10);

pub struct Pace {
    last_change: Instant,
}

impl Pace {
    pub fn new() -> Pace {
        Pace { last_change: Instant::now() }
    }

    pub fn quicken(&mut self) {
        self.last_change = Instant::now();
    }

    pub async fn rest(&self, nudge: impl Future) {
        let tick = if self.last_change.elapsed() < SLOW_AFTER { QUICK } else { SLOW };
        tokio::time::sleep(LEAST_REST).await;
        let _ = tokio::time::timeout(tick - LEAST_REST, nudge).await;
    }
}
