//! SIGTERM and SIGINT. They have a thread of their own, so they end the process whatever else is stuck.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::config::file::Timeouts;
use crate::health;
use crate::telemetry::log;

/// What a stop may take beyond `timeouts.drain`.
pub const MARGIN: Duration = Duration::from_secs(3);

pub struct Stop {
    asked: watch::Receiver<bool>,
    /// `timeouts.shutdown_delay` and `timeouts.drain`.
    spans: Arc<Mutex<(Duration, Duration)>>,
}

impl Stop {
    pub fn listen() -> Result<Stop> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut terminate, mut interrupt) = {
            let _on_that_runtime = runtime.enter();
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
        };
        let ((ask, asked), spans) = (watch::channel(false), Arc::default());
        let stop = Stop { asked, spans: Arc::clone(&spans) };
        let watch = async move {
            let is_interrupt = tokio::select! {
                _ = terminate.recv() => false,
                _ = interrupt.recv() => true,
                () = ask.closed() => return,
            };
            let (delay, drain) = *spans.lock();
            let limit = drain.saturating_add(MARGIN);
            // A load balancer goes on sending until it has seen the probe fail.
            if !is_interrupt && !delay.is_zero() {
                tracing::info!("serving for another {delay:?}, with /readyz at 503");
                health::report("process", "it is stopping");
                super::systemd::notify_stopping(delay.saturating_add(limit));
                let _ = tokio::time::timeout(delay, interrupt.recv()).await;
            }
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

    pub fn allow_for(&self, timeouts: &Timeouts) {
        *self.spans.lock() = (timeouts.shutdown_delay.0, timeouts.drain.0);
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
