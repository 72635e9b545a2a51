//! The life of a running process: start, reload, upgrade and drain.

mod chores;
mod listeners;
mod reload;
mod systemd;
mod upgrade;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use self::listeners::Listeners;
use self::reload::Services;
use self::upgrade::{Predecessor, Successor};
use crate::admin::{self, Command};
use crate::config::Config;
use crate::deduct::Store;
use crate::edge::origins::Origins;
use crate::edge::{Gateway, Threads};
use crate::gate::Rules;
use crate::telemetry::log;

const WAITING_COMMANDS: usize = 16;
const LAST_WORDS: Duration = Duration::from_secs(1);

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
    let files = rustix::process::getrlimit(Resource::Nofile);
    // If this fails, the bound on connections follows the limit that there is.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("control")
        .enable_all()
        .build()?;
    let result = runtime.block_on(serve(path, role, upgrades, on_ready));
    runtime.shutdown_background();
    log::flush();
    result
}

async fn serve(path: &Path, role: Role, upgrades: Upgrades, on_ready: impl FnOnce()) -> Result<()> {
    // First, as an unhandled SIGHUP or SIGUSR2 would end the process.
    let (mut hangup, mut user2) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);
    let successor = Successor::new(path, role)?;
    let mut predecessor = Predecessor::find()?;
    let config = Arc::new(Config::load(path)?);
    log::init(config.log.format);
    ensure!(
        role == Role::All || config.redis.is_some(),
        "the `{}` role needs `redis` in {}",
        role.name(),
        path.display()
    );
    let listeners = Listeners::open(&config, role, predecessor.as_mut().map(Predecessor::sockets).unwrap_or_default())?;

    let store = Store::open(&config, role != Role::Gateway).await?;
    let mut services = Services::new(role);
    let prepared = services.prepare(&config, None, &store).await?;
    store.start_worker();
    let gateway = Gateway::new(Rules::new(config.clone(), &store, None), store)?;
    services.start(prepared, &config, gateway).await;
    if role != Role::Worker {
        chores::join_fleet(gateway).await;
    }
    reload::wait_for_stock(&gateway.rules.load_full()).await;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let threads = Threads::start(gateway, &listeners.public)?;
    let (commands, mut commanded) = tokio::sync::mpsc::channel(WAITING_COMMANDS);
    let admin = admin::Server::start(listeners.admin.try_clone()?, gateway, role.name(), commands)?;
    let tallies = chores::start(gateway);
    if role != Role::Worker {
        tokio::spawn(Origins::watch(gateway));
    }
    tracing::info!("ready as `{}`: {listeners}", role.name());
    match predecessor {
        Some(predecessor) => predecessor.release()?,
        None => systemd::notify(&[NotifyState::Ready]),
    }
    on_ready();

    let mut watchdog = systemd::Watchdog::new();
    loop {
        let command = tokio::select! {
            _ = terminate.recv() => None,
            _ = interrupt.recv() => None,
            _ = hangup.recv() => Some(Command::Reload { force: false, done: None }),
            _ = user2.recv() => Some(Command::Upgrade { done: None }),
            command = commanded.recv() => command,
            () = watchdog.feed(&threads) => continue,
        };
        match command {
            None => break systemd::notify(&[NotifyState::Stopping]),
            Some(Command::Reload { force, done }) => {
                systemd::notify_reloading();
                let result = watchdog.during(&threads, services.reload(gateway, force)).await;
                systemd::notify(&[NotifyState::Ready]);
                let _ = done.map(|done| done.send(result));
            }
            Some(Command::Upgrade { done }) if upgrades == Upgrades::Refused => {
                let _ = done.map(|done| done.send(Err(anyhow::anyhow!("only `dropgate run` can be upgraded"))));
            }
            Some(Command::Upgrade { done }) => {
                let result = watchdog.during(&threads, successor.start(&listeners)).await;
                let handed_over = result.is_ok();
                let _ = done.map(|done| done.send(result));
                if handed_over {
                    break;
                }
            }
        }
    }

    tracing::info!("draining");
    drop((listeners, commanded));
    let patience = gateway.rules.load().config.timeouts.drain.0;
    tokio::join!(threads.drain(patience), admin.drain(patience));
    let last_words = async {
        tallies.lock().await.send(gateway).await;
        // Background tasks end with the process, and until then find the ledger closed.
        log::hush();
        futures_util::future::OptionFuture::from(gateway.store.ledger().map(|ledger| ledger.close())).await;
    };
    let _ = tokio::time::timeout(LAST_WORDS, last_words).await;
    tracing::info!("stopped");
    Ok(())
}
