//! The main loop of a running process. It carries out one command at a time, so no two change the rules at once.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use sd_notify::NotifyState;
use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot};

use super::listeners::Listeners;
use super::rules::Rulebook;
use super::stop::Stop;
use super::systemd;
use super::upgrade::Successor;
use crate::admin::{Command, Fleet, Options, status_of};
use crate::edge::Gateway;

/// Where an operator's commands come from, and what an upgrade hands over.
pub struct Control {
    pub hangup: Signal,
    pub user2: Signal,
    pub commanded: mpsc::Receiver<Command>,
    pub successor: Option<Successor>,
    pub listeners: Listeners,
    pub fleet: Arc<Fleet>,
}

impl Control {
    /// Returns once another process has taken over.
    pub async fn obey(&mut self, gateway: &'static Gateway, rulebook: &mut Rulebook, stop: &Stop) {
        loop {
            let command = tokio::select! {
                biased;
                _ = self.hangup.recv() => {
                    Command::Reload { options: Options { who: "SIGHUP".into(), force: false, dry_run: false }, done: None }
                }
                _ = self.user2.recv() => Command::Upgrade { done: None },
                Some(command) = self.commanded.recv() => command,
                due = rulebook.due() => {
                    rulebook.refresh(gateway, due).await;
                    continue;
                }
            };
            match command {
                Command::Reload { options, done } => {
                    systemd::notify_reloading();
                    let result = rulebook.reload(gateway, &options, done.is_none()).await;
                    stop.allow_for(&gateway.rules.load().config.timeouts);
                    systemd::notify(&[NotifyState::Ready]);
                    self.finish(result, done, "SIGHUP", "POST /reload");
                }
                Command::Rollback { to, options, done } => {
                    let result = rulebook.rollback(gateway, to, &options).await;
                    let _ = done.map(|done| done.send(result));
                }
                Command::Apply { body, options, done } => {
                    let result = rulebook.apply(gateway, body, &options).await;
                    let _ = done.map(|done| done.send(result));
                }
                Command::Upgrade { done } => {
                    let result = match &self.successor {
                        Some(successor) => successor.start(&self.listeners).await,
                        None => Err(anyhow!("this process is ephemeral; replace it to upgrade it")),
                    };
                    let has_handed_over = result.is_ok();
                    self.finish(result, done, "SIGUSR2", "POST /upgrade");
                    if has_handed_over {
                        return;
                    }
                }
            }
        }
    }

    /// The operator API records its own calls. A signal is recorded here, as the call that it stands for.
    fn finish<T>(&self, result: Result<T>, done: Option<oneshot::Sender<Result<T>>>, signal: &str, call: &str) {
        match done {
            Some(done) => drop(done.send(result)),
            None => self.fleet.record(signal, call, "", "", status_of(result)),
        }
    }
}
