//! The life of a running process: start, reload, upgrade and drain.

mod audits;
mod background;
mod control;
mod listeners;
mod rules;
mod services;
mod stop;
mod systemd;
mod upgrade;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::control::Control;
use self::listeners::Listeners;
use self::rules::{Rulebook, RulesFile};
use self::stop::Stop;
use self::systemd::Watchdog;
use self::upgrade::{Predecessor, Successor};
use crate::admin::{self, Api, Fleet};
use crate::config::database::Database;
use crate::config::{Config, Secrets};
use crate::deduct::Store;
use crate::domain::view::RESTOCK_DELAY;
use crate::edge::origins::Origins;
use crate::edge::{Gateway, Threads};
use crate::tasks::supervise;
use crate::telemetry::log;

const WAITING_COMMANDS: usize = 16;
/// For the last tally and actions, and for closing the ledger.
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

    pub fn secrets(self) -> Secrets {
        [Secrets::All, Secrets::OfGateway, Secrets::OfWorker][self as usize]
    }
}

/// How the process was started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launch {
    /// It may hand over to the binary on disk, and is missed when it has stopped.
    Lasting,
    /// Whatever started it replaces it, or has no more need of it.
    Ephemeral,
}

/// Returns when the process has been told to stop, or has handed over. `on_ready` runs once it serves.
pub fn run(path: &Path, role: Role, launch: Launch, on_ready: impl FnOnce()) -> Result<()> {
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
    let result = runtime.block_on(serve(path, role, launch, &stop, on_ready));
    runtime.shutdown_background();
    log::flush();
    result
}

async fn serve(path: &Path, role: Role, launch: Launch, stop: &Stop, on_ready: impl FnOnce()) -> Result<()> {
    // First, as an unhandled SIGHUP or SIGUSR2 would end the process.
    let (hangup, user2) = (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?);
    let successor = Successor::new(path, role)?;
    let mut predecessor = Predecessor::find()?;
    let mut file = RulesFile::new(path, role.secrets());
    let (config, body) = file.load().await?;
    log::init(config.log.format == crate::config::file::LogFormat::Json);
    ensure!(
        role == Role::All || config.redis.is_some(),
        "the `{}` role needs `redis` in {}",
        role.name(),
        path.display()
    );
    ensure!(
        !(launch == Launch::Ephemeral && role == Role::Worker && matches!(config.database, Database::Sqlite(_))),
        "ledger: an ephemeral worker needs PostgreSQL or MySQL, or its orders would be lost with it"
    );
    let listeners = Listeners::open(&config, role, predecessor.as_mut().map(Predecessor::sockets).unwrap_or_default())?;

    let (fleet, timeouts) = (Fleet::new(&config, role.name()), config.timeouts);
    let mut rulebook = Rulebook::new(file, &config, body, role, fleet.clone());
    let Some(gateway) = stop.or(start(config, role, &mut rulebook, predecessor.is_some())).await.transpose()? else {
        tracing::info!("stopped");
        return Ok(());
    };

    stop.allow_for(&timeouts);
    let threads = Threads::start(gateway, &listeners.public)?;
    let (commands, commanded) = mpsc::channel(WAITING_COMMANDS);
    let api = Api::new(gateway, fleet.clone(), commands);
    let admin = admin::Server::start(listeners.admin.try_clone()?, gateway, api)?;
    let watcher = rulebook.spawn_watcher(gateway);
    fleet.spawn(gateway);
    let tallies = background::start(gateway, fleet.clone());
    if role != Role::Worker {
        tokio::spawn(supervise("watching the origins", move || Origins::watch(gateway)));
        tokio::spawn(supervise("renewing the certificate", move || gateway.certificates.keep_fresh(&gateway.rules)));
    }
    tracing::info!("ready as `{}`: {listeners}", role.name());
    match predecessor {
        Some(predecessor) => predecessor.release()?,
        None => systemd::notify(&[NotifyState::Ready]),
    }
    on_ready();

    let successor = (launch == Launch::Lasting).then_some(successor);
    let mut control = Control { hangup, user2, commanded, successor, listeners, fleet: fleet.clone() };
    let handed_over =
        stop.or(Watchdog::new().during(&threads, control.obey(gateway, &mut rulebook, stop))).await.is_some();

    tracing::info!("draining");
    drop((control, watcher));
    let timeout = gateway.rules.load().config.timeouts.drain.0;
    if !handed_over {
        systemd::notify_stopping(timeout.saturating_add(stop::MARGIN));
    }
    let _ = tokio::join!(
        threads.drain(timeout),
        admin.drain(timeout),
        tokio::time::timeout(timeout, fleet.channel.drain())
    );
    let closing = async {
        let (sent, ()) = tokio::join!(
            async { tallies.lock().await.send(gateway).await },
            fleet.leave(gateway, handed_over || launch == Launch::Ephemeral)
        );
        sent.unwrap_or_else(|error| tracing::warn!("sending the last tallies: {error:#}"));
        gateway.service.leave_room(&gateway.rules.load_full().config).await;
        // Background tasks end with the process, and until then find the ledger closed.
        log::hush();
        futures_util::future::OptionFuture::from(gateway.service.store.ledger().map(|ledger| ledger.close())).await;
    };
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    tracing::info!("stopped");
    Ok(())
}

/// The part of the start that waits on stores and other services.
async fn start(config: Arc<Config>, role: Role, rulebook: &mut Rulebook, is_upgrade: bool) -> Result<&'static Gateway> {
    let store = Store::open(&config, role != Role::Gateway).await?;
    let gateway = rulebook.start(config, store, is_upgrade).await?;
    let store = &gateway.service.store;
    if role != Role::Worker {
        gateway.certificates.load(&gateway.rules.load_full().config).await;
        background::join_fleet(gateway).await;
        crate::service::room::start(&gateway.service, &gateway.rules).await;
    }
    // Until then all stock is new to this process, and its first buyers would get 503.
    if !store.has_redis() && store.ledger().is_some_and(|ledger| ledger.id().is_ok() && ledger.may_be_shared()) {
        tokio::time::sleep(RESTOCK_DELAY).await;
    }
    Ok(gateway)
}
