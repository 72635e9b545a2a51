//! Shapes that background tasks share.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use crate::health;

/// The wait after a failure, so that an outage is neither hammered nor logged in a flood.
pub const AFTER_FAILURE: Duration = Duration::from_millis(250);
/// A process is not ready for this long after a panic, so a task that keeps panicking keeps it unready.
const UNREADY_AFTER_PANIC: Duration = Duration::from_secs(10);

/// Runs `work`. A panic is logged and reported to [`health`], and gives `None`.
pub async fn catch_panic<T>(doing: &'static str, work: impl Future<Output = T>) -> Option<T> {
    let done = AssertUnwindSafe(work).catch_unwind().await.ok();
    if done.is_none() {
        tracing::error!("{doing}: the task panicked, and starts again");
        health::report_for(UNREADY_AFTER_PANIC, doing, "the task panicked");
    }
    done
}

/// Runs the task that `start` makes, and makes another whenever it panics.
pub async fn supervise<Work: Future<Output = ()>>(doing: &'static str, mut start: impl FnMut() -> Work) {
    while catch_panic(doing, start()).await.is_none() {
        tokio::time::sleep(AFTER_FAILURE).await;
    }
}

/// Runs `step` for ever, resting in between. A failure or a panic is logged and the step tried again.
pub async fn repeat<Done>(doing: &'static str, rest: Duration, mut step: impl FnMut() -> Done)
where
    Done: Future<Output = anyhow::Result<()>>,
{
    loop {
        let result = catch_panic(doing, step()).await;
        let failed = result.is_none_or(|done| done.inspect_err(|error| tracing::warn!("{doing}: {error:#}")).is_err());
        tokio::time::sleep(if failed { rest.max(AFTER_FAILURE) } else { rest }).await;
    }
}

/// A task that ends when this is dropped.
pub struct Task(tokio::task::JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Task {
        Task(tokio::spawn(work))
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A client for the services that the configuration names. It follows no redirect.
pub fn http_client(timeout: Duration) -> reqwest::ClientBuilder {
    let agent = concat!("dropgate/", env!("CARGO_PKG_VERSION"));
    reqwest::Client::builder().timeout(timeout).redirect(reqwest::redirect::Policy::none()).user_agent(agent)
}

/// The body of a successful reply, up to `most` bytes. Errors leave out the URL, which may hold a secret.
pub async fn fetch(request: reqwest::RequestBuilder, most: usize) -> anyhow::Result<Vec<u8>> {
    let reply = request.send().await.map_err(reqwest::Error::without_url)?;
    anyhow::ensure!(reply.status().is_success(), "the reply has status {}", reply.status());
    read_body(reply, most).await
}

pub async fn read_body(mut reply: reqwest::Response, most: usize) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        anyhow::ensure!(body.len() <= most, "the reply is longer than {most} bytes");
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    fn is_reported(doing: &str) -> bool {
        health::problems().contains(&format!("{doing}: the task panicked"))
    }

    #[tokio::test]
    async fn a_supervised_task_starts_again_after_a_panic_and_not_after_its_end() {
        let starts = AtomicUsize::new(0);
        supervise("supervised", || async { assert!(starts.fetch_add(1, Relaxed) > 0) }).await;
        assert_eq!(starts.into_inner(), 2);
        assert!(is_reported("supervised"));
    }

    #[tokio::test]
    async fn a_repeated_step_runs_again_after_a_panic() {
        let (steps, done) = (AtomicUsize::new(0), tokio::sync::Notify::new());
        let step = || async {
            assert!(steps.fetch_add(1, Relaxed) > 0);
            done.notify_one();
            Ok(())
        };
        tokio::select! {
            () = repeat("repeated", Duration::ZERO, step) => unreachable!(),
            () = done.notified() => assert!(is_reported("repeated")),
        }
    }
}
