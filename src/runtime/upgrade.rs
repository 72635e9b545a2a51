//! Hands the listening sockets to a new process. The old one serves until the new one says that it does,
//! so a failed upgrade changes nothing. They talk over the child's standard input, which nobody else can reach.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use sd_notify::NotifyState;
use tokio::io::AsyncReadExt;

use super::listeners::Listeners;
use super::{Role, systemd};

const MARK: &str = "DROPGATE_UPGRADE";
const READY_TIMEOUT: Duration = Duration::from_secs(60);
const ROOM: usize = rustix::cmsg_space!(ScmRights(3));

pub struct Successor {
    program: PathBuf,
    config: PathBuf,
    role: Role,
}

impl Successor {
    /// Call at the start: once the binary is replaced, the kernel no longer knows its path.
    pub fn new(config: &Path, role: Role) -> Result<Successor> {
        // The path as typed, so that a symbolic link may be pointed at a new release.
        let typed = std::env::args_os().next().map(PathBuf::from).filter(|path| path.components().count() > 1);
        let program = typed.map_or_else(std::env::current_exe, std::path::absolute)?;
        Ok(Successor { program, config: std::path::absolute(config)?, role })
    }

    /// Returns the new process's id once it is serving.
    pub async fn start(&self, listeners: &Listeners) -> Result<u32> {
        let result = self.spawn(listeners).await;
        match &result {
            Ok(pid) => {
                systemd::notify(&[NotifyState::MainPid(*pid)]);
                tracing::info!("upgraded: process {pid} has taken over");
            }
            Err(error) => tracing::error!("the upgrade failed, and this process goes on: {error:#}"),
        }
        result
    }

    async fn spawn(&self, listeners: &Listeners) -> Result<u32> {
        ensure!(
            std::process::id() != 1,
            "this is process 1, and its end would stop the container; roll out a new image instead"
        );
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let sockets: Vec<_> = listeners.all().map(AsFd::as_fd).collect();
        let mut room = [MaybeUninit::uninit(); ROOM];
        let mut control = SendAncillaryBuffer::new(&mut room);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        rustix::net::sendmsg(&ours, &[IoSlice::new(b"s")], &mut control, SendFlags::empty())?;

        let spawned = tokio::process::Command::new(&self.program)
            .args(["run", "--role", self.role.name(), "-c"])
            .arg(&self.config)
            .env(MARK, "1")
            .stdin(OwnedFd::from(theirs))
            // A stop drops this call, and must not leave the new process behind with the sockets.
            .kill_on_drop(true)
            .spawn();
        let mut child = spawned.with_context(|| format!("cannot start {}", self.program.display()))?;
        ours.set_nonblocking(true)?;
        let mut ours = tokio::net::UnixStream::from_std(ours)?;
        if let (Ok(Ok(_)), Some(pid)) = (tokio::time::timeout(READY_TIMEOUT, ours.read_u8()).await, child.id()) {
            // Dropping it would kill it.
            std::mem::forget(child);
            return Ok(pid);
        }
        child.kill().await?;
        bail!("the new process did not become ready ({}); the log has its reason", child.wait().await?)
    }
}

pub struct Predecessor(Vec<TcpListener>);

impl Predecessor {
    pub fn find() -> Result<Option<Predecessor>> {
        if std::env::var_os(MARK).is_none() {
            return Ok(None);
        }
        let mut room = [MaybeUninit::uninit(); ROOM];
        let mut control = RecvAncillaryBuffer::new(&mut room);
        rustix::net::recvmsg(std::io::stdin(), &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
            .context("cannot take over the sockets")?;
        let sockets = control.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(sockets) => sockets.map(TcpListener::from).collect(),
            _ => Vec::new(),
        });
        Ok(Some(Predecessor(sockets.collect())))
    }

    pub fn sockets(&mut self) -> Vec<TcpListener> {
        std::mem::take(&mut self.0)
    }

    /// Tells the old process that it may drain.
    pub fn release(self) -> Result<()> {
        rustix::io::write(std::io::stdin(), b"r").map(drop).context("the old process has gone")
    }
}
