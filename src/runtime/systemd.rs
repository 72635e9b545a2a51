//! Readiness and the watchdog, for `Type=notify`. Outside systemd both do nothing.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::Instant;

use crate::edge::Threads;

pub fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// Must be followed by `Ready`, whether or not the reload succeeds.
pub fn notify_reloading() {
    NotifyState::monotonic_usec_now().into_iter().for_each(|now| notify(&[NotifyState::Reloading, now]));
}

/// Keeps systemd from killing the process within `limit`, whatever its `TimeoutStopSec`.
pub fn notify_stopping(limit: Duration) {
    let micros = u32::try_from(limit.as_micros()).unwrap_or(u32::MAX);
    notify(&[NotifyState::Stopping, NotifyState::ExtendTimeoutUsec(micros)]);
}

/// The time between feedings, and when the next is due.
pub struct Watchdog(Option<(Duration, Instant)>);

impl Watchdog {
    pub fn new() -> Watchdog {
        // Not `WATCHDOG_PID`, which names the first process of a line of upgrades.
        let micros = std::env::var("WATCHDOG_USEC").ok().and_then(|micros| micros.parse::<u32>().ok());
        Watchdog(
            micros
                .filter(|micros| *micros > 0)
                .map(|micros| (Duration::from_micros(micros.into()) / 3, Instant::now())),
        )
    }

    /// Waits for the watchdog's next ping, which is sent only if every serving thread is alive.
    async fn feed(&mut self, threads: &Threads) {
        let Some((every, due)) = &mut self.0 else { return std::future::pending().await };
        tokio::time::sleep_until(*due).await;
        threads.ping().await;
        notify(&[NotifyState::Watchdog]);
        *due = Instant::now() + *every;
    }

    pub async fn during<T>(&mut self, threads: &Threads, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                () = self.feed(threads) => {}
            }
        }
    }
}
