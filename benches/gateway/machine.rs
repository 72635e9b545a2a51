//! The two cores of the benchmark, and what processes cost on them. Linux only.

use std::collections::HashMap;
use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const DESCRIPTORS: u64 = 18_500;

/// The cores that this process was given, read before it pins itself.
static CORES: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect()
});

pub fn prepare() -> Result<()> {
    ensure!(CORES.len() >= 2, "the benchmark needs two cores");
    let maximum = getrlimit(Resource::Nofile).maximum;
    ensure!(maximum.is_none_or(|most| most >= DESCRIPTORS), "raise `ulimit -Hn` to {DESCRIPTORS}");
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

#[derive(Clone, Copy)]
pub enum Core {
    Server,
    Load,
}

impl Core {
    /// Moves the calling thread here.
    pub fn pin(self) {
        let mut set = CpuSet::new();
        set.set(CORES[self as usize]);
        sched_setaffinity(None, &set).expect("the core is among those allowed");
    }

    /// Processes that `start` spawns inherit this core.
    pub fn host<T>(self, start: impl FnOnce() -> T) -> T {
        self.pin();
        let started = start();
        Self::Load.pin();
        started
    }
}

fn numbered(dir: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(dir).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

fn number(path: &str, name: &str) -> Option<u64> {
    field(path, name)?.trim_end_matches(" kB").parse().ok()
}

/// A process and its children, such as nginx's worker.
pub fn family(pid: u32) -> Vec<u32> {
    let is_child = |other: &u32| number(&format!("/proc/{other}/status"), "PPid") == Some(pid.into());
    numbered("/proc").filter(is_child).chain([pid]).collect()
}

/// Resident memory that is not a mapped file, with shared pages counted once.
pub fn memory_bytes(pids: &[u32]) -> f64 {
    let kib = |pid, kind| number(&format!("/proc/{pid}/smaps_rollup"), kind).unwrap_or_default();
    pids.iter().map(|pid| kib(pid, "Pss_Anon") + kib(pid, "Pss_Shmem")).sum::<u64>() as f64 * 1024.0
}

/// Runs `job`, and also gives the most memory that the processes had meanwhile.
pub async fn peak_memory_during<T>(pids: &[u32], job: impl Future<Output = T>) -> (T, f64) {
    let (mut job, mut peak) = (std::pin::pin!(job), 0_f64);
    loop {
        let ended = tokio::time::timeout(Duration::from_millis(200), &mut job).await;
        peak = peak.max(memory_bytes(pids));
        if let Ok(result) = ended {
            return (result, peak);
        }
    }
}

/// User and kernel time of every thread of some processes, from the scheduler's own nanosecond count.
pub struct CpuMeter<'a> {
    pids: &'a [u32],
    before: HashMap<u32, u64>,
}

impl<'a> CpuMeter<'a> {
    pub fn start(pids: &'a [u32]) -> Self {
        Self { pids, before: thread_nanos(pids) }
    }

    pub fn read(&self) -> Duration {
        let since = |(thread, now): (u32, u64)| now.saturating_sub(self.before.get(&thread).copied().unwrap_or(0));
        Duration::from_nanos(thread_nanos(self.pids).into_iter().map(since).sum())
    }
}

fn thread_nanos(pids: &[u32]) -> HashMap<u32, u64> {
    let nanos = |pid: u32, thread: u32| {
        let text = fs::read_to_string(format!("/proc/{pid}/task/{thread}/schedstat")).ok()?;
        Some((thread, text.split(' ').next()?.parse().ok()?))
    };
    pids.iter().flat_map(|&pid| numbered(&format!("/proc/{pid}/task")).filter_map(move |t| nanos(pid, t))).collect()
}

pub fn describe() -> String {
    format!(
        "{}, {} cores, {:.0} GiB",
        field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into()),
        CORES.len(),
        number("/proc/meminfo", "MemTotal").unwrap_or_default() as f64 / f64::from(1 << 20),
    )
}
