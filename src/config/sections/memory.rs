//! The default of `bounds.memory`.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// Three quarters of what the cgroup or the machine has. Under a limit on address space, a third of that, because much
/// of it is reserved and never touched.
pub fn default_budget() -> usize {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let total = read(Path::new("/proc/meminfo")).split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok());
    let groups = read(Path::new("/proc/self/cgroup"));
    let limit_files = groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
        ("", group) => Some(("/sys/fs/cgroup", group, "memory.max")),
        ("memory", group) => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    // A limit may be on any group above ours.
    let limits = limit_files.flat_map(|(root, group, file)| {
        let folders = Path::new(group.trim_start_matches('/')).ancestors();
        folders.filter_map(move |folder| read(&Path::new(root).join(folder).join(file)).trim().parse::<u64>().ok())
    });
    let resident = limits.chain(total.map(|kib| kib << 10)).map(|limit| limit / 4 * 3);
    resident
        .chain(getrlimit(Resource::As).current.map(|limit| limit / 3))
        .min()
        .map_or(usize::MAX, |bytes| bytes as usize)
}
