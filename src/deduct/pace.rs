//! How often a sale is polled while things happen to it, and when it counts as idle.

use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
const IDLE_AFTER: Duration = Duration::from_secs(3);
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

    pub fn is_idle(&self) -> bool {
        self.last_change.elapsed() >= IDLE_AFTER
    }
}

pub async fn rest(wake: impl Future) {
    tokio::time::sleep(LEAST_REST).await;
    let _ = tokio::time::timeout(TICK - LEAST_REST, wake).await;
}
