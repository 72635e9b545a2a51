//! The default of `bounds.memory`.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// Three quarters of what the cgroup or the machine has. Under a limit on address space, a third of that, because much
/// of it is reserved and never touched.
pub fn default_budget() -> usize {
    budget(|path| std::fs::read_to_string(path).unwrap_or_default(), getrlimit(Resource::As).current)
}

fn budget(read: impl Fn(&Path) -> String + Copy, address_space: Option<u64>) -> usize {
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
    resident.chain(address_space.map(|limit| limit / 3)).min().map_or(usize::MAX, |bytes| bytes as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lowest_limit_of_the_machine_and_of_any_cgroup_above_ours_counts() {
        let budget_in = |groups: &str, address_space| {
            let read = |path: &Path| match path.to_str().unwrap() {
                "/proc/meminfo" => "MemTotal:  8 kB\nMemFree:  1 kB\n".to_owned(),
                "/proc/self/cgroup" => groups.into(),
                "/sys/fs/cgroup/shop.slice/dropgate.service/memory.max" => "max\n".into(),
                "/sys/fs/cgroup/shop.slice/memory.max" => "4000\n".into(),
                "/sys/fs/cgroup/memory/memory.limit_in_bytes" => "2000\n".into(),
                _ => String::new(),
            };
            budget(read, address_space)
        };
        assert_eq!(budget_in("0::/\n", None), 6144);
        assert_eq!(budget_in("0::/shop.slice/dropgate.service\n", None), 3000);
        assert_eq!(budget_in("5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n", None), 1500);
        assert_eq!(budget_in("0::/shop.slice\n", Some(3000)), 1000);
    }
}
