//! Waiting on conditions.

use std::time::{Duration, Instant};

use super::TIMEOUT;

/// What a probe of `eventually` returns: `bool`, `Option`, or a `Result` whose last error is shown on failure.
pub trait Outcome {
    type Value;
    fn outcome(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn outcome(self) -> Result<(), String> {
        self.then_some(()).outcome()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn outcome(self) -> Result<T, String> {
        self.ok_or_else(|| "not yet".into())
    }
}

impl<T, E: std::fmt::Debug> Outcome for Result<T, E> {
    type Value = T;
    fn outcome(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Repeats `probe` until it succeeds: `eventually("the sale opens", async || ...).await`.
pub async fn eventually<O: Outcome>(what: &str, probe: impl AsyncFnMut() -> O) -> O::Value {
    within(TIMEOUT, what, probe).await
}

/// `eventually`, with a deadline of the caller's.
pub async fn within<O: Outcome>(limit: Duration, what: &str, mut probe: impl AsyncFnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        match probe().await.outcome() {
            Ok(value) => return value,
            Err(last) => assert!(start.elapsed() < limit, "waited {limit:?} until {what}: {last}"),
        }
        tokio::time::sleep((start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200))).await;
    }
}

/// Repeats `probe` until it gives `expected`.
pub async fn eventually_eq<T: PartialEq + std::fmt::Debug>(what: &str, expected: T, mut probe: impl AsyncFnMut() -> T) {
    eventually(&format!("{what} is {expected:?}"), async || {
        let found = probe().await;
        if found == expected { Ok(()) } else { Err(found) }
    })
    .await;
}
