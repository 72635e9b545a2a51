//! Shapes that background tasks share, and the record of their failures, which the log, the status and the metrics show.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::domain::store_error::is_transient;
use crate::health;

/// The wait after a failure, so that an outage is neither hammered nor logged in a flood.
pub const AFTER_FAILURE: Duration = Duration::from_millis(250);
/// A process is not ready for this long after a panic, so a task that keeps panicking keeps it unready.
const UNREADY_AFTER_PANIC: Duration = Duration::from_secs(10);
/// A task raises an alarm once it has been failing for this long.
const ALARM_AFTER: Duration = Duration::from_secs(3);
/// Failures closer than this are one run, even with successes between them. Several loops may share a name.
const RUN_GAP: Duration = Duration::from_secs(3);
const LOG_EVERY: Duration = Duration::from_secs(10);
/// The least time between log lines of one task, if the cause has changed.
const LOG_NEW_EVERY: Duration = Duration::from_secs(1);

/// Each task by its description, with its latest run of failures.
static TASKS: Mutex<BTreeMap<&'static str, Option<FailureRun>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskFailure {
    pub cause: String,
    /// A store does not answer, which has an alarm of its own.
    pub is_outage: bool,
}

struct FailureRun {
    latest: TaskFailure,
    began: Instant,
    failed: Instant,
    /// When it was last logged, and with which cause.
    logged: (Instant, String),
    has_passed_since: bool,
}

impl FailureRun {
    fn is_over(&self, now: Instant) -> bool {
        self.has_passed_since && now - self.failed > RUN_GAP
    }

    fn is_alarming(&self, now: Instant) -> bool {
        !self.is_over(now) && (if self.has_passed_since { self.failed } else { now }) - self.began >= ALARM_AFTER
    }
}

/// Every round of a background loop ends here. A failure is logged, and raises an alarm if it lasts.
pub fn report<T>(doing: &'static str, result: anyhow::Result<T>) -> Option<T> {
    match &result {
        Ok(_) => TASKS.lock().entry(doing).or_default().iter_mut().for_each(|run| run.has_passed_since = true),
        Err(error) => record_failure(doing, error),
    }
    result.ok()
}

fn record_failure(doing: &'static str, error: &anyhow::Error) {
    let (latest, now) = (TaskFailure { cause: format!("{error:#}"), is_outage: is_transient(error) }, Instant::now());
    let mut tasks = TASKS.lock();
    let slot = tasks.entry(doing).or_default();
    let before = slot.take().filter(|run| !run.is_over(now));
    let pause = |cause: &str| if cause == latest.cause { LOG_EVERY } else { LOG_NEW_EVERY };
    let recent = before.as_ref().map(|run| run.logged.clone()).filter(|(at, cause)| now - *at < pause(cause));
    let logged = recent.unwrap_or_else(|| {
        tracing::warn!("{doing}: {}", latest.cause);
        (now, latest.cause.clone())
    });
    let began = before.map_or(now, |run| run.began);
    *slot = Some(FailureRun { latest, began, failed: now, logged, has_passed_since: false });
}

/// Every task that has reported, with its failure if that has lasted.
pub fn failures() -> Vec<(&'static str, Option<TaskFailure>)> {
    let now = Instant::now();
    let lasting = |run: &Option<FailureRun>| Some(run.as_ref().filter(|run| run.is_alarming(now))?.latest.clone());
    TASKS.lock().iter().map(|(doing, run)| (*doing, lasting(run))).collect()
}

/// Ends a task's alarm when the task ends, as after a reload that has no use for it.
pub struct Running(pub &'static str);

impl Drop for Running {
    fn drop(&mut self) {
        report(self.0, Ok(()));
    }
}

/// Runs `work`. A panic is logged and reported to [`health`], and gives `None`.
pub async fn catch_panic<T>(doing: &'static str, work: impl Future<Output = T>) -> Option<T> {
    let done = AssertUnwindSafe(work).catch_unwind().await.ok();
    if done.is_none() {
        record_failure(doing, &anyhow::anyhow!("the task panicked, and starts again"));
        // Not every task reports its successes, so only another panic continues the run.
        report(doing, Ok(()));
        health::report_for(UNREADY_AFTER_PANIC, doing, "the task panicked");
    }
    done
}

/// Runs the task that `start` makes, and makes another whenever it panics. The task passes its results to [`report`].
pub async fn supervise<Work: Future<Output = ()>>(doing: &'static str, mut start: impl FnMut() -> Work) {
    let _running = Running(doing);
    while catch_panic(doing, start()).await.is_none() {
        tokio::time::sleep(AFTER_FAILURE).await;
    }
}

/// Runs `step` for ever, resting in between. A failure or a panic is reported and the step tried again.
pub async fn repeat<Done>(doing: &'static str, rest: Duration, mut step: impl FnMut() -> Done)
where
    Done: Future<Output = anyhow::Result<()>>,
{
    let _running = Running(doing);
    loop {
        let failed = catch_panic(doing, step()).await.and_then(|result| report(doing, result)).is_none();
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
    // By default reqwest builds no client on a machine without root certificates, not even for http://.
    static HAS_ROOTS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        let warn = |_: &_| {
            tracing::warn!("this machine has no root certificates; install ca-certificates to call https:// addresses")
        };
        reqwest::Client::builder().build().inspect_err(warn).is_ok()
    });
    let client =
        reqwest::Client::builder().timeout(timeout).redirect(reqwest::redirect::Policy::none()).user_agent(agent);
    if *HAS_ROOTS { client } else { client.tls_certs_only([]) }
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

    #[test]
    fn failures_raise_an_alarm_only_while_they_last() {
        let (began, latest) = (Instant::now(), TaskFailure { cause: String::new(), is_outage: false });
        let at = |seconds| began + Duration::from_secs(seconds);
        let alarms = |failed, has_passed_since| {
            let run = FailureRun {
                latest: latest.clone(),
                began,
                failed: at(failed),
                logged: (began, String::new()),
                has_passed_since,
            };
            [0, 2, 60].map(|later| run.is_alarming(at(failed + later)))
        };
        assert_eq!(alarms(0, true), [false, false, false], "one failure");
        assert_eq!(alarms(0, false), [false, false, true], "a slow loop that has not passed again");
        assert_eq!(alarms(5, true), [true, true, false], "failures with successes between them");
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
