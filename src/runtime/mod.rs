//! The life of a running process: start, reload, upgrade and drain.

mod background;
mod listeners;
mod reload;
mod stop;
mod systemd;
mod upgrade;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use self::listeners::Listeners;
use self::reload::Services;
use self::stop::Stop;
use self::systemd::Watchdog;
use self::upgrade::{Predecessor, Successor};
use crate::admin::{self, Command};
use crate::config::Config;
use crate::deduct::Store;
use crate::domain::store_error::is_transient;
use crate::domain::view::RESTOCK_DELAY;
use crate::edge::origins::Origins;
use crate::edge::{Gateway, Threads};
use crate::tasks::supervise;
use crate::telemetry::log;

const WAITING_COMMANDS: usize = 16;
/// For the last tally, and for closing the ledger.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Serves buyers and owns the ledger
    All,
    /// Serves buyers, and needs only Redis
    Gateway,
    /// Owns the ledger and the stock totals
    Worker,
}

impl Role {
    fn name(self) -> &'static str {
        ["all", "gateway", "worker"][self as usize]
    }
}

/// Whether the process may hand over to the binary on disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upgrades {
    Allowed,
    Refused,
}

/// Returns when the process has been told to stop, or has handed over. `on_ready` runs once it serves.
pub fn run(path: &Path, role: Role, upgrades: Upgrades, on_ready: impl FnOnce()) -> Result<()> {
    let stop = Stop::listen()?;
    let files = rustix::process::getrlimit(Resource::Nofile);
    // If this fails, the bound on connections follows the limit that there is.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("control")
        .enable_all()
        .build()?;
    let result = runtime.block_on(serve(path, role, upgrades, &stop, on_ready));
    runtime.shutdown_background();
    log::flush();
    result
}

async fn serve(path: &Path, role: Role, upgrades: Upgrades, stop: &Stop, on_ready: impl FnOnce()) -> Result<()> {
    // First, as an unhandled SIGHUP or SIGUSR2 would end the process.
    let (hangup, user2) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);
    let successor = Successor::new(path, role)?;
    let mut predecessor = Predecessor::find()?;
    let config = Arc::new(Config::load(path)?);
    log::init(config.log.format == crate::config::file::LogFormat::Json);
    ensure!(
        role == Role::All || config.redis.is_some(),
        "the `{}` role needs `redis` in {}",
        role.name(),
        path.display()
    );
    let listeners = Listeners::open(&config, role, predecessor.as_mut().map(Predecessor::sockets).unwrap_or_default())?;

    let mut services = Services::new(role);
    let Some(gateway) = stop.or(start(&config, role, &mut services, predecessor.is_some())).await.transpose()? else {
        tracing::info!("stopped");
        return Ok(());
    };

    stop.allow_for(config.timeouts.drain.0);
    drop(config);
    let threads = Threads::start(gateway, &listeners.public)?;
    let (commands, commanded) = mpsc::channel(WAITING_COMMANDS);
    let admin = admin::Server::start(listeners.admin.try_clone()?, gateway, role.name(), commands)?;
    let tallies = background::start(gateway);
    if role != Role::Worker {
        tokio::spawn(supervise("watching the origins", move || Origins::watch(gateway)));
        crate::service::room::spawn(&gateway.service, &gateway.rules);
        tokio::spawn(supervise("renewing the certificate", move || gateway.certificates.keep_fresh(&gateway.rules)));
        tokio::spawn(supervise("renewing sessions", move || gateway.service.renew_sessions(&gateway.rules)));
    }
    tracing::info!("ready as `{}`: {listeners}", role.name());
    match predecessor {
        Some(predecessor) => predecessor.release()?,
        None => systemd::notify(&[NotifyState::Ready]),
    }
    on_ready();

    let successor = (upgrades == Upgrades::Allowed).then_some(successor);
    let mut control = Control { hangup, user2, commanded, successor, listeners };
    let handed_over =
        stop.or(Watchdog::new().during(&threads, control.obey(gateway, &mut services, stop))).await.is_some();

    tracing::info!("draining");
    drop(control);
    let timeout = gateway.rules.load().config.timeouts.drain.0;
    if !handed_over {
        systemd::notify_stopping(timeout.saturating_add(stop::MARGIN));
    }
    tokio::join!(threads.drain(timeout), admin.drain(timeout));
    let closing = async {
        tallies.lock().await.send(gateway).await;
        // Background tasks end with the process, and until then find the ledger closed.
        log::hush();
        futures_util::future::OptionFuture::from(gateway.service.store.ledger().map(|ledger| ledger.close())).await;
    };
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    tracing::info!("stopped");
    Ok(())
}

/// The part of the start that waits on stores and other services.
async fn start(
    config: &Arc<Config>,
    role: Role,
    services: &mut Services,
    is_upgrade: bool,
) -> Result<&'static Gateway> {
    let store = Store::open(config, role != Role::Gateway).await?;
    let prepared = services.prepare(config, None, &store).await?;
    let joining = async {
        // Opening the store has just tried to reach the ledger, and a second try would delay the site.
        store.ledger().map(|ledger| ledger.id()).transpose()?;
        services.join(config, &store).await
    };
    let is_joined = match joining.await {
        Ok(()) => true,
        // The URL may be wrong, and the old process still has one that works.
        Err(error) if is_upgrade => return Err(error).context("an upgrade needs the ledger"),
        Err(error) if is_transient(&error) => {
            tracing::warn!("starting without the ledger, to join it when it answers: {error:#}");
            false
        }
        Err(error) => return Err(error),
    };
    let gateway = Gateway::new(crate::service::rules(config.clone(), &store, None), store)?;
    services.start(prepared, config, gateway).await;
    if role != Role::Worker {
        gateway.certificates.load(config).await;
        background::join_fleet(gateway).await;
    }
    if is_joined {
        reload::wait_for_stock(&gateway.rules.load_full()).await;
        // Until then all stock is new to this process, and its first buyers would get 503.
        if !gateway.service.store.has_redis()
            && gateway.service.store.ledger().is_some_and(|ledger| ledger.may_be_shared())
        {
            tokio::time::sleep(RESTOCK_DELAY).await;
        }
    }
    Ok(gateway)
}

/// Where an operator's commands come from, and what an upgrade hands over.
struct Control {
    hangup: Signal,
    user2: Signal,
    commanded: mpsc::Receiver<Command>,
    successor: Option<Successor>,
    listeners: Listeners,
}

impl Control {
    /// Carries out one command at a time. Returns once another process has taken over.
    async fn obey(&mut self, gateway: &'static Gateway, services: &mut Services, stop: &Stop) {
        loop {
            let command = tokio::select! {
                _ = self.hangup.recv() => Command::Reload { force: false, done: None },
                _ = self.user2.recv() => Command::Upgrade { done: None },
                Some(command) = self.commanded.recv() => command,
                () = services.join_is_due() => {
                    services.join_late(gateway).await;
                    continue;
                }
            };
            match command {
                Command::Reload { force, done } => {
                    systemd::notify_reloading();
                    let result = services.reload(gateway, force).await;
                    stop.allow_for(gateway.rules.load().config.timeouts.drain.0);
                    systemd::notify(&[NotifyState::Ready]);
                    let _ = done.map(|done| done.send(result));
                }
                Command::Upgrade { done } => {
                    let result = match &self.successor {
                        Some(successor) => successor.start(&self.listeners).await,
                        None => Err(anyhow::anyhow!("only `dropgate run` can be upgraded")),
                    };
                    let handed_over = result.is_ok();
                    let _ = done.map(|done| done.send(result));
                    if handed_over {
                        return;
                    }
                }
            }
        }
    }
}
