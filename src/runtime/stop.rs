//! SIGTERM and SIGINT. They have a thread of their own, so they end the process whatever else is stuck.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::telemetry::log;

/// What a stop may take beyond `timeouts.drain`.
pub const MARGIN: Duration = Duration::from_secs(3);

pub struct Stop {
    asked: watch::Receiver<bool>,
    drain: Arc<Mutex<Duration>>,
}

impl Stop {
    pub fn listen() -> Result<Stop> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut terminate, mut interrupt) = {
            let _on_that_runtime = runtime.enter();
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
        };
        let ((ask, asked), drain) = (watch::channel(false), Arc::new(Mutex::new(Duration::ZERO)));
        let stop = Stop { asked, drain: drain.clone() };
        let watch = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = ask.closed() => return,
            }
            let limit = drain.lock().saturating_add(MARGIN);
            ask.send_replace(true);
            if tokio::time::timeout(limit, ask.closed()).await.is_err() {
                tracing::error!("the process has not stopped in {limit:?}, and ends now");
                log::flush();
                std::process::exit(1);
            }
        };
        std::thread::Builder::new().name("stop".into()).spawn(move || runtime.block_on(watch))?;
        Ok(stop)
    }

    pub fn allow_for(&self, drain: Duration) {
        *self.drain.lock() = drain;
    }

    /// Drops `work`, and gives `None`, once the process is told to stop.
    pub async fn or<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut asked = self.asked.clone();
        tokio::select! {
            biased;
            _ = asked.wait_for(|asked| *asked) => None,
            done = work => Some(done),
        }
    }
}
