//! Child processes that cannot outlive their owner.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

/// How long anything may take on a loaded machine.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Blocks until `probe` gives a value.
#[track_caller]
pub fn block_until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < TIMEOUT, "waited {TIMEOUT:?} until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A child in a process group of its own, which is killed on drop. The group's leader is a shell that waits on a
/// pipe from this process, so the group also dies when this process is interrupted or killed.
pub struct Process {
    child: Child,
    leader: Child,
    log: PathBuf,
}

impl Process {
    /// Appends the child's standard output and error to `log`.
    pub fn spawn(mut command: Command, log: &Path) -> Self {
        let mut leader = Command::new("sh");
        leader.args(["-c", "trap '' HUP; read -r _; kill -s KILL 0"]).process_group(0);
        let leader = leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let file = File::options().create(true).append(true).open(log).unwrap();
        command.process_group(leader.id() as i32).stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot start {:?}: {error}; scripts/setup.sh installs what tests need", command.get_program())
        });
        Self { child, leader, log: log.into() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Blocks until `ready`, and fails with the log if the child ends first.
    pub fn await_ready(&mut self, mut ready: impl FnMut() -> bool) {
        block_until("the server is ready", || {
            if let Some(status) = self.exit_status() {
                panic!("the server ended with {status}:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
            }
            ready().then_some(())
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.leader), Signal::KILL);
        let _ = self.child.wait();
        let _ = self.leader.wait();
    }
}
